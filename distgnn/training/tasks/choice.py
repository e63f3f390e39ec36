"""Which task a run has: chosen once from its config and data, and later read from its checkpoint."""

from collections.abc import Mapping
from typing import Any

from distgnn._names import imported, is_name
from distgnn.errors import require
from distgnn.graph import Outline
from distgnn.training.tasks.classes import Classes
from distgnn.training.tasks.labels import SeveralLabels
from distgnn.training.tasks.links import Links
from distgnn.training.tasks.metric_names import check_metric
from distgnn.training.tasks.nodes import NodeTask
from distgnn.training.tasks.number import Number
from distgnn.training.tasks.task import Options, Task
from distgnn.training.tasks.two_classes import TwoClasses

BUILT_IN: dict[str, type[Task]] = {task.kind: task for task in (Classes, TwoClasses, SeveralLabels, Number, Links)}


def store_kind(name: str) -> str:
    """The kind of store that `train.task` needs: "node" or "link"."""
    return _base_class(name).reads


def check_options(options: Options, samples_on_cpu: bool) -> None:
    """Refuse what no data could make right, before any is read."""
    name = options.train.task
    if options.metric is not None and not is_name(name):  # a user's task may have others
        check_metric("eval.metric", options.metric)
    _base_class(name).check_options(options, samples_on_cpu)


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


def _base_class(name: str) -> type[Task]:
    return NodeTask if name == "node" else _task_class(name)


def _task_class(name: str) -> type[Task]:
    found = BUILT_IN.get(name) or imported("train.task", name)
    require(isinstance(found, type) and issubclass(found, Task), "train.task", name, "the name of a subclass of Task")
    return found
