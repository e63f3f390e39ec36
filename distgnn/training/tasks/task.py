"""What all tasks have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeVar

import numpy as np

from distgnn._text import Rows
from distgnn.errors import require
from distgnn.graph import Outline, Seeds
from distgnn.sampling.link_config import LinkConfig
from distgnn.sampling.schedule import Order
from distgnn.training.config import TrainConfig
from distgnn.training.tasks.metric_names import family, lower_is_better
from distgnn.training.tasks.query import Columns, Lookup, Predictor, Query, Reduce

if TYPE_CHECKING:
    from torch import Tensor, nn

    from distgnn.training.group import Group

T = TypeVar("T")
# Long work, which yields a note on its progress now and then.
Reporting = Generator[str, None, T]

SCORED_SPLITS = ("valid", "test")


def finished(work: Reporting[T]) -> T:
    """Its result, for a caller that shows no progress."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        return end.value


@dataclass(frozen=True)
class Options:
    """What the user has said about the task. `metric` is None for the task's own default."""

    train: TrainConfig = field(default_factory=TrainConfig)
    link: LinkConfig = field(default_factory=LinkConfig)
    metric: str | None = None


@dataclass(frozen=True)
class Wording:
    """How messages speak of a task's seeds."""

    seed: str
    seeds: str
    nodes: str  # that the seeds consist of
    seeds_have: str  # something that one of those nodes has


@dataclass(frozen=True)
class Step:
    """What a trainer has for one loss.

    Attributes:
        outputs: `[n * k, out_dim]`, a row for each of `seeds.all_nodes`. There is at least one.
        tensor: Brings an array to the device.
        head: What `Task.build_head` built.
        own_loss: The user's, which takes the place of the task's.
        history: For timed pairs, what `PairQuery` finds between each seed's first node and each of its others.
        learned: `[n * k, model.embeddings]`, those nodes' own learned vectors, for a penalty. Only training has them.
    """

    outputs: Tensor
    seeds: Seeds
    tensor: Callable[[np.ndarray], Tensor]
    head: nn.Module | None = None
    own_loss: Callable[[Tensor, Tensor], Tensor] | None = None
    history: np.ndarray | None = None
    learned: Tensor | None = None


class Model(Protocol):
    """The model as scoring sees it. `splits` are those being scored, on all trainers alike."""

    splits: list[str]
    head: nn.Module | None
    group: Group

    def outputs(self, reduce: Reduce | None = None) -> Reporting[Lookup]:
        """Compute the outputs of `Task.scored_nodes`, on all trainers together. Earlier lookups become invalid.

        Trainers other than the first may use the lookup only up to a reduction in which the first takes part.
        """

    def answers(self, seeds: Seeds, reduce: Reduce | None = None) -> Reporting[np.ndarray]:
        """Compute `Task.answers` for these seeds, each at its own time, on all trainers together."""


@dataclass
class Scored:
    """
    Attributes:
        task: The task with what it has tuned on the validation split for these weights, such as F1's threshold.
        scores: By split and metric, the deciding one first. An empty split has no entry.
        details: For reports, as JSON.
        tie_break: Of two validations with the same score, the one where this is lower is better. None: the earlier.
    """

    task: Task
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    tie_break: float | None = None


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """Seeds, head, loss, metrics and output columns. Its fields are JSON, and with `kind` they describe it whole.

    Attributes:
        kind: Its name in a checkpoint. Default: `module:Class`.
        reads: The kind of store that it learns from, "node", "edge" or "link".
        holds_out_edges: Whether that store's graph lacks the validation and test seeds, which are edges.
        metric_choices: What `metric`, which picks the best epoch, may be.
    """

    kind: ClassVar[str]
    reads: ClassVar[str]
    holds_out_edges: ClassVar[bool] = False
    explains_log_odds: ClassVar[bool] = False  # whether `explained` gives those
    wording: ClassVar[Wording]
    metric_choices: ClassVar[tuple[str, ...]]

    metric: str

    def __init_subclass__(cls) -> None:
        if "kind" not in vars(cls):
            cls.kind = f"{cls.__module__}:{cls.__qualname__}"

    # Choosing

    @classmethod
    def check_options(cls, options: Options, samples_on_cpu: bool) -> None:
        """Refuse keys that this task would ignore or cannot follow."""
        options.link.check_unused()

    @classmethod
    @abstractmethod
    def fit(cls, store: Outline, options: Options) -> Self:
        """The task for this data, with its defaults settled."""

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        return cls(**fields)

    def describe(self) -> dict[str, Any]:
        """What `task_from` takes."""
        return {"kind": self.kind, **asdict(self)}

    def settled_keys(self) -> dict[str, Any]:
        """The config's keys whose defaults depend on the data, with the values that `fit` has given them."""
        return {"eval.metric": self.metric}

    def default_keys(self, store: Outline, given: Mapping[str, Any]) -> dict[str, Any]:
        """Keys that suit this task better than the general defaults. A new run takes those that are not `given`."""
        return {}

    def check(self, store: Outline) -> None:
        """Refuse a metric that this data cannot have, before training rather than at the first validation."""
        choices = f"one of {', '.join(self.metric_choices)} for {self.title}"
        require(family(self.metric) in self.metric_choices, "eval.metric", self.metric, choices)

    def warnings(self, store: Outline, batch_size: int) -> list[str]:
        """What the user should know before a run starts."""
        return []

    @property
    @abstractmethod
    def title(self) -> str:
        """What is predicted, such as "7 classes"."""

    def split_figures(self, store: Outline) -> Rows:
        """For `distgnn inspect`: rows of a name, and a figure for each split."""
        return []

    def doubts(self, store: Outline) -> Iterator[str]:
        """For `distgnn inspect`: what looks wrong in the seeds."""
        return iter(())

    # Training

    @property
    @abstractmethod
    def out_dim(self) -> int:
        """The width of the model's output."""

    @property
    def nodes_per_seed(self) -> int:
        """In a training batch."""
        return 1

    @abstractmethod
    def order(self, store: Outline, seed: int) -> Order:
        """How an epoch goes through the training seeds."""

    def build_head(self) -> nn.Module | None:
        """The task's own layers, which are trained and saved with the model."""
        return None

    def answers(self, step: Step) -> Tensor:
        """`[n, width]`: what the head, if there is one, makes of each seed's outputs."""
        return step.outputs

    @abstractmethod
    def loss(self, step: Step) -> tuple[Tensor, float]:
        """The summed loss, and what it is divided by once all trainers' are added up."""

    # Scoring

    @property
    def lower_is_better(self) -> bool:
        return lower_is_better(self.metric)

    @abstractmethod
    def scored_nodes(self, store: Outline, splits: list[str]) -> np.ndarray:
        """The sorted, distinct nodes whose outputs `score` needs."""

    @abstractmethod
    def score(self, model: Model, store: Outline, splits: list[str], every_metric: bool) -> Reporting[Scored]:
        """Measure `metric`, or else every metric that applies, on `splits`, none of which is empty.

        Only the first trainer is given splits, and the others help with the outputs. So the calls of `model`
        must not depend on `splits`, and notes may be yielded only after the last of them.
        """

    @abstractmethod
    def guessing(self, store: Outline, split: str) -> float:
        """The `metric` of a model that gives the same answer to everything."""

    # Predicting

    def explained(self, answers: Tensor) -> tuple[str, Tensor]:
        """The output column that reasons are given for, and `[n]` numbers that rise with it.

        `answers` are those of one example, and then of `n - 1` changed copies of it.
        """
        return "score", answers[:, 0]

    @abstractmethod
    def check_query(self, query: Query, layers: int) -> None:
        """Refuse what this task has no answer to."""

    @abstractmethod
    def columns(
        self, query: Query, rows: np.ndarray | None, pairs: np.ndarray | None, predictor: Predictor
    ) -> Iterator[Columns]:
        """A file of predictions in parts, at least one. `rows` and `[n, 2]` `pairs` are those that the user listed."""
