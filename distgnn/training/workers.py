"""How the coordinator reaches trainers and partitions, and how trainers reach partitions."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol, TypeVar

from distgnn.gpu.config import GpuConfig
from distgnn.nn.config import ModelConfig
from distgnn.partition import PartitionSpec
from distgnn.training.config import OptimConfig, TrainConfig

T = TypeVar("T")

# Waits for a call that has been started, and returns its result.
Pending = Callable[[], T]


@dataclass(frozen=True)
class TrainerSpec:
    """All that a worker needs to know about a run. Importing it does not import torch."""

    data: PartitionSpec
    model: ModelConfig
    train: TrainConfig  # with its device resolved
    optim: OptimConfig
    gpu: GpuConfig
    metric: str
    ogb_name: str | None  # score with OGB's Evaluator for this data set


class Workers(Protocol):
    """Each call runs a method on every `Trainer` or `Partition`, within a deadline, and returns the first's result."""

    def trainers(self, method: str, *arguments: Any) -> Any: ...

    def partitions(self, method: str, *arguments: Any) -> Any: ...


class Partitions(Protocol):
    def start(self, turn: int, method: str, *arguments: Any) -> Pending[Any]:
        """Start a `Partition` method. Consecutive turns go to different partitions."""


def run_ahead(calls: Iterable[Pending[T]], depth: int) -> Iterator[T]:
    """Yield each call's result, with `depth` later ones under way. Taking a call from `calls` must start it."""
    calls = iter(calls)
    started = deque(islice(calls, depth))
    while started:
        started.extend(islice(calls, 1))
        yield started.popleft()()
