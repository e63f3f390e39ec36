"""Which task a run has: chosen once from its config and data, and later read from its checkpoint."""

from collections.abc import Mapping
from typing import Any

from distgnn._names import imported
from distgnn.errors import require
from distgnn.graph import Outline
from distgnn.training.tasks.classes import Classes
from distgnn.training.tasks.labels import SeveralLabels
from distgnn.training.tasks.links import Links
from distgnn.training.tasks.number import Number
from distgnn.training.tasks.task import Options, Task
from distgnn.training.tasks.two_classes import TwoClasses

BUILT_IN: dict[str, type[Task]] = {task.kind: task for task in (Classes, TwoClasses, SeveralLabels, Number, Links)}


def store_kind(name: str) -> str:
    """The kind of store that `train.task` needs: "node" or "link"."""
    return name if name == "node" else _task_class(name).reads


def choose_task(options: Options, store: Outline) -> Task:
    """`train.task=node` leaves the choice to the labels."""
    if options.train.task != "node":
        return _task_class(options.train.task).fit(store, options)
    if store.regression:
        return Number.fit(store, options)
    if store.multilabel:
        return SeveralLabels.fit(store, options)
    if store.num_classes == 2:
        return TwoClasses.fit(store, options)
    return Classes.fit(store, options)


def task_from(description: Mapping[str, Any]) -> Task:
    """The task that `Task.describe` describes."""
    fields = dict(description)
    return _task_class(fields.pop("kind")).from_fields(fields)


def _task_class(name: str) -> type[Task]:
    found = BUILT_IN.get(name) or imported("train.task", name)
    require(isinstance(found, type) and issubclass(found, Task), "train.task", name, "the name of a subclass of Task")
    return found
