"""Which task a run has: chosen once from its config and data, and later read from its checkpoint."""

from collections.abc import Mapping
from typing import Any

from distgnn._names import imported, is_name
from distgnn.errors import require
from distgnn.graph import Outline
from distgnn.training.tasks.classes import Classes
from distgnn.training.tasks.edges import EdgeClasses, EdgeLabels, EdgeNumber, EdgeTask, EdgeTwoClasses
from distgnn.training.tasks.labels import SeveralLabels
from distgnn.training.tasks.links import Links
from distgnn.training.tasks.metric_names import check_metric
from distgnn.training.tasks.nodes import NodeTask
from distgnn.training.tasks.number import Number
from distgnn.training.tasks.task import Options, Task
from distgnn.training.tasks.timed_links import TimedLinks
from distgnn.training.tasks.triples import Triples
from distgnn.training.tasks.two_classes import TwoClasses

# By `train.task`: the tasks for a number, for several labels, for two classes and for more.
LABELLED: dict[str, tuple[type[Task], ...]] = {
    "node": (Number, SeveralLabels, TwoClasses, Classes),
    "edge": (EdgeNumber, EdgeLabels, EdgeTwoClasses, EdgeClasses),
}
BASE_CLASSES: dict[str, type] = {"node": NodeTask, "edge": EdgeTask}
LINK_TASKS: tuple[type[Task], ...] = (Links, TimedLinks, Triples)
BUILT_IN = {task.kind: task for task in LABELLED["node"] + LABELLED["edge"] + LINK_TASKS}


def store_kind(name: str) -> str:
    """The kind of store that `train.task` needs: "node", "edge" or "link"."""
    return _base_class(name).reads


def check_options(options: Options, samples_on_cpu: bool) -> None:
    """Refuse what no data could make right, before any is read."""
    name = options.train.task
    if options.metric is not None and not is_name(name):  # a user's task may have others
        check_metric("eval.metric", options.metric)
    _base_class(name).check_options(options, samples_on_cpu)


def choose_task(options: Options, store: Outline) -> Task:
    """`train.task=node` and `edge` leave the choice to the labels."""
    name = options.train.task
    if name == "link" and store.timed:
        return TimedLinks.fit(store, options)
    if name == "link" and store.seeds["train"].relations is not None:
        return Triples.fit(store, options)
    if name not in LABELLED:
        return _task_class(name).fit(store, options)
    number, several_labels, two_classes, classes = LABELLED[name]
    if store.regression:
        return number.fit(store, options)
    if store.multilabel:
        return several_labels.fit(store, options)
    if store.num_classes == 2:
        return two_classes.fit(store, options)
    return classes.fit(store, options)


def task_from(description: Mapping[str, Any]) -> Task:
    """The task that `Task.describe` describes."""
    fields = dict(description)
    return _task_class(fields.pop("kind")).from_fields(fields)


def _base_class(name: str) -> type[Task]:
    return BASE_CLASSES.get(name) or _task_class(name)


def _task_class(name: str) -> type[Task]:
    found = BUILT_IN.get(name) or imported("train.task", name)
    require(isinstance(found, type) and issubclass(found, Task), "train.task", name, "the name of a subclass of Task")
    return found
