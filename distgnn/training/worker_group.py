"""All trainers and partitions of a run, as the driver calls on them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from distgnn._console import say
from distgnn.graph import Seeds
from distgnn.graph.derived import Arrays
from distgnn.partition import Partition
from distgnn.sampling.history import Change
from distgnn.training.tasks.query import Reduce
from distgnn.training.tasks.searches import Best, Search
from distgnn.training.tasks.task import Scored, Task
from distgnn.training.verdict import Baseline
from distgnn.training.workers import Span, State

if TYPE_CHECKING:  # the driver does not import torch
    from distgnn.training.trainer import Trainer

T = TypeVar("T")


class Workers(ABC):
    """Any method that reaches a worker may raise WorkerLost. A subclass places the workers and carries the calls.

    A call may be pickled, so its lambda must not refer to `self`.
    """

    @abstractmethod
    def on_trainers(self, call: Callable[[Trainer], T], loading: bool = False) -> list[T]:
        """Return each trainer's result, by rank. Work that is `loading` gets the longer deadlines of a start."""

    @abstractmethod
    def on_partitions(self, call: Callable[[Partition], T], loading: bool = False) -> list[T]:
        """Return each partition's result."""

    @abstractmethod
    def regroup(self) -> None:
        """Put fresh partitions and trainers on the hosts that there are now. They have no data and no state."""

    @abstractmethod
    def rescue(self) -> State | None:
        """After a loss: stop the workers that are left, and return the state of the trainer that got furthest."""

    @abstractmethod
    def can_grow(self) -> bool:
        """Whether `regroup` would use a further host."""

    def on_each_trainer(self, call_for: Callable[[int, int], Callable[[Trainer], T]], loading: bool = False) -> list[T]:
        """Make the call `call_for(rank, number of trainers)` on each. A subclass sends each trainer only its own."""
        return self.on_trainers(lambda trainer: call_for(*trainer.share)(trainer), loading)

    def recent_output(self) -> str | None:
        """The end of what each worker of the latest group has printed, if that did not go to our own terminal."""
        return None

    def start(self) -> None:
        """Regroup, and load the data. The trainers still need a state."""
        self.regroup()
        for note in self.load():
            say(f"gpu: {note}")

    def load(self) -> list[str]:
        """Get the data ready, and return notes for the user on where it is."""
        self.on_partitions(lambda partition: partition.load(), loading=True)
        return self.on_trainers(lambda trainer: trainer.load(), loading=True)[0]

    def load_state(self, step: int, model: Arrays | None = None, optimizer: Arrays | None = None) -> None:
        """Without a `model`, the initial weights stay."""
        self.on_trainers(lambda trainer: trainer.load_state(step, model, optimizer))

    def state(self) -> State:
        """All trainers hold the same, so only the first sends it."""
        state = self.on_trainers(lambda trainer: trainer.state(rank=0))[0]
        assert state is not None, "load_state comes first"
        return state

    def learned_rows(self, start: int, stop: int) -> np.ndarray:
        """`[stop - start, 1 + moments, width]`, from the trainers that own them."""
        parts = self.on_trainers(lambda trainer: trainer.embeddings.rows_between(start, stop))
        rows = np.empty((stop - start, *parts[0].shape[1:]), parts[0].dtype)
        for rank, part in enumerate(parts):
            rows[(rank - start) % len(parts) :: len(parts)] = part
        return rows

    def put_learned_rows(self, rows: np.ndarray, vectors: np.ndarray, moments: np.ndarray | None) -> None:
        """Send each to its owner, except where `rows` is -1."""

        def call_for(rank: int, size: int) -> Callable[[Trainer], None]:
            own = (rows >= 0) & (rows % size == rank)
            part = rows[own], vectors[own], None if moments is None else moments[own]
            return lambda trainer: trainer.embeddings.put(*part)

        self.on_each_trainer(call_for)

    def clear_learned_rows(self) -> None:
        self.on_trainers(lambda trainer: trainer.embeddings.clear())

    def train(self, first: int, last: int) -> list[Span]:
        """Run these steps. The trainers' spans have the same losses, and each its own costs."""
        return self.on_trainers(lambda trainer: trainer.train(first, last))

    def change_weights(self, changes: list[Change], consumed: int, trainers_sample: bool = False) -> None:
        """`consumed` is the last step done. Trainers that do not sample only drop the batches that they prefetched."""
        self.on_partitions(lambda partition: partition.change_weights(changes, consumed))
        for_trainers = changes if trainers_sample else []
        self.on_trainers(lambda trainer: trainer.change_weights(for_trainers, consumed))

    def weight_changes(self, step: int) -> list[Change]:
        """What a checkpoint at `step` needs."""
        parts = self.on_partitions(lambda partition: partition.weight_changes(step))
        return [change for part in parts for change in part]

    def score(
        self,
        task: Task,
        final: bool,
        fanouts: tuple[int, ...] | None,
        step: int,
        scratch: Path,
        show: Callable[[str], None],
    ) -> Scored:
        """Validate, or if `final` measure every metric on both splits. Without `fanouts`, the scores are exact.

        `show` is given a note after each piece.
        """
        self.on_trainers(lambda trainer: trainer.evaluator.start_scoring(task, final, fanouts, step, scratch))
        return self._finish_evaluation(show)

    def baseline(self, task: Task, run_steps: int, show: Callable[[str], None]) -> Baseline:
        """What the examples' own columns score without the graph."""
        self.on_trainers(lambda trainer: trainer.evaluator.start_baseline(task, run_steps))
        return self._finish_evaluation(show)

    def compute_outputs(
        self,
        nodes: np.ndarray,
        reduce: Reduce | None,
        hidden: bool,
        step: int,
        scratch: Path,
        show: Callable[[str], None],
        at: int | None = None,
    ) -> None:
        """Compute the exact outputs of these distinct nodes, for `output_rows` to hand out."""
        self.on_trainers(lambda trainer: trainer.evaluator.start_outputs(nodes, reduce, hidden, step, scratch, at))
        self._finish_evaluation(show)

    def answers(self, seeds: Seeds, hidden: bool, step: int, scratch: Path, show: Callable[[str], None]) -> np.ndarray:
        """The task's exact answers to these seeds. What `compute_outputs` left is gone afterwards."""
        self.on_trainers(lambda trainer: trainer.evaluator.start_answers(seeds, hidden, step, scratch))
        return self._finish_evaluation(show)

    def search(self, search: Search, k: int, show: Callable[[str], None]) -> Best:
        """Each source's best links, among what `compute_outputs` left."""
        self.on_trainers(lambda trainer: trainer.evaluator.start_search(search, k))
        return self._finish_evaluation(show)

    def output_rows(self, nodes: np.ndarray) -> np.ndarray:
        rows = self.on_trainers(lambda trainer: trainer.evaluator.rows(nodes))[0]
        assert rows is not None
        return rows

    def _finish_evaluation(self, show: Callable[[str], None]) -> Any:
        while True:
            progress = self.on_trainers(lambda trainer: trainer.evaluator.advance())[0]
            if progress.finished:
                return progress.result
            show(progress.note)
