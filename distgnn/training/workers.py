"""What the driver and the trainers send each other. Nothing here imports torch, which the driver does without."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

from distgnn.gpu.config import GpuConfig
from distgnn.graph.derived import Arrays
from distgnn.nn.config import ModelConfig
from distgnn.partition import PartitionSpec
from distgnn.partition.peers import Pending
from distgnn.training.config import OptimConfig, TrainConfig
from distgnn.training.folder.shards import SavedRows
from distgnn.training.tasks.task import Task

T = TypeVar("T")


@dataclass(frozen=True)
class Own:
    """The user's code, where it takes the place of a built-in part."""

    model: Any = None  # a module, or what builds one
    loss: Callable[..., Any] | None = None
    optimizer: Callable[..., Any] | None = None


@dataclass(frozen=True)
class TrainerSpec:
    """All that a worker needs to know about a run. Importing it does not import torch."""

    data: PartitionSpec
    model: ModelConfig
    train: TrainConfig  # with its device resolved
    optim: OptimConfig | None  # None for predicting
    gpu: GpuConfig
    task: Task
    own: Own = field(default_factory=Own)
    validated: int | None = None  # `eval.sample`

    @property
    def steps_per_epoch(self) -> int:
        return self.train.epoch_steps or self.data.steps_per_epoch


@dataclass(frozen=True)
class State:
    """A trainer's state after `step`, with the losses of its latest span, which ended there.

    `rows` are the learned vectors of all trainers, once the coordinator has written them.
    """

    step: int
    model: Arrays
    optimizer: Arrays
    losses: list[float] = field(default_factory=list)
    rows: SavedRows | None = None


@dataclass(frozen=True)
class Span:
    """Some steps' losses, and what they cost in all: seconds by stage, and "bytes" moved between hosts."""

    losses: list[float]
    costs: Mapping[str, float]


def total_costs(spans: list[Span]) -> dict[str, float]:
    """The trainers' bytes add up. Their seconds pass side by side, so those are averaged."""
    totals: Counter[str] = Counter()
    for span in spans:
        totals.update(span.costs)
    return {name: total if name == "bytes" else total / len(spans) for name, total in totals.items()}


@dataclass(frozen=True)
class Progress:
    """Where long work stands after one piece of it: a `note` for the user, or once it has finished its `result`."""

    finished: bool
    note: str = ""
    result: Any = None


def run_ahead(calls: Iterable[Pending[T]], depth: int) -> Iterator[T]:
    """Yield each call's result, with `depth` later ones under way. Taking a call from `calls` must start it."""
    calls = iter(calls)
    started = deque(islice(calls, depth))
    while started:
        started.extend(islice(calls, 1))
        yield started.popleft()()
