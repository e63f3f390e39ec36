"""A trainer's part in scoring and predicting. It is driven in bounded pieces, so that each has a deadline."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from distgnn._system import release_freed_memory
from distgnn.features.source import RowSource
from distgnn.graph import Seeds
from distgnn.partition import PartitionSpec
from distgnn.partition.client import Partitions
from distgnn.training.answers import Answers
from distgnn.training.device import Device
from distgnn.training.final_outputs import FinalOutputs
from distgnn.training.group import Group
from distgnn.training.inference import Inference
from distgnn.training.replica import Replica
from distgnn.training.tasks.link_search import Ranker
from distgnn.training.tasks.query import Lookup, Reduce
from distgnn.training.tasks.searches import Best, Search
from distgnn.training.tasks.task import SCORED_SPLITS, Reporting, Scored, Task
from distgnn.training.verdict import Baseline
from distgnn.training.without_graph import without_graph
from distgnn.training.workers import Progress


class Evaluator:
    """`scratch` is this host's folder for layers' outputs, where that is not the one that the coordinator names.

    `validated` is `eval.sample`.
    """

    def __init__(
        self,
        data: PartitionSpec,
        replica: Replica,
        features: RowSource,
        partitions: Partitions,
        group: Group,
        device: Device,
        scratch: Path | None,
        validated: int | None = None,
    ) -> None:
        self._data, self._replica, self._features, self._scratch = data, replica, features, scratch
        self._partitions, self._group, self._device = partitions, group, device
        self._validated = data.store if validated is None else data.store.with_fewer("valid", validated)
        self._work: Reporting[Any] | None = None
        self._outputs: FinalOutputs | None = None

    def start_scoring(self, task: Task, final: bool, fanouts: tuple[int, ...] | None, step: int, folder: Path) -> None:
        """Validate, or if `final` measure every metric on both splits. Without `fanouts`, the scores are exact."""
        self._work = self._score(task, final, *self._prepare(fanouts, step, folder))

    def start_baseline(self, task: Task, run_steps: int) -> None:
        """Fit and score a model of the examples' own columns, which the first trainer does alone."""

        def work() -> Reporting[Baseline | None]:
            if self._group.rank > 0:
                return None
            data, table = self._data, self._device.feature_table
            return (yield from without_graph(task, data.store, table, data.seed, run_steps))

        self._work = work()

    def start_outputs(
        self, nodes: np.ndarray, reduce: Reduce | None, hidden: bool, step: int, folder: Path, at: int | None = None
    ) -> None:
        """Compute the exact outputs of these distinct nodes, for `rows` to hand out."""
        inference, _ = self._prepare(None, step, folder)

        def work() -> Reporting[None]:
            self._release_outputs()
            self._outputs = yield from inference.run(self._replica.model, self._features, nodes, reduce, hidden, at)

        self._work = work()

    def start_answers(self, seeds: Seeds, hidden: bool, step: int, folder: Path) -> None:
        """Compute the task's exact answers to these seeds."""
        _, answers = self._prepare(None, step, folder)

        def work() -> Reporting[np.ndarray | None]:
            self._release_outputs()
            found = yield from answers.run(seeds, hidden=hidden)
            return found if self._group.rank == 0 else None

        self._work = work()

    def start_search(self, search: Search, k: int) -> None:
        """Find the best links among the outputs that were computed last."""
        assert self._outputs is not None
        ranker = Ranker(self._replica.head, self._outputs.rows, self._group)

        def work() -> Reporting[Best | None]:
            best = yield from ranker.best(search, k)
            return best if self._group.rank == 0 else None

        self._work = work()

    def rows(self, nodes: np.ndarray) -> np.ndarray | None:
        assert self._outputs is not None
        return self._outputs.rows(nodes) if self._group.rank == 0 else None

    def advance(self) -> Progress:
        """Do one bounded piece of the work that was started. Only rank 0 gets its result."""
        assert self._work is not None
        with self._device.working():
            try:
                return Progress(finished=False, note=next(self._work))
            except StopIteration as end:
                return Progress(finished=True, result=end.value)

    def _release_outputs(self) -> None:
        if self._outputs is not None and self._group.rank == 0:
            self._outputs.release()
        self._outputs = None
        self._group.barrier()  # so that they are gone before new ones are written

    def _prepare(self, fanouts: tuple[int, ...] | None, step: int, folder: Path) -> tuple[Inference, Answers]:
        self._replica.set_training(False)
        release_freed_memory()
        data, partitions, group, device = self._data, self._partitions, self._group, self._device
        fanouts = fanouts or exact_fanouts(data)
        scratch, out_dim = self._scratch or folder, self._replica.task.out_dim
        inference = Inference(data, partitions, group, device, fanouts, step, scratch, out_dim)
        answers = Answers(
            data.store, self._replica, self._features, inference, partitions, group, device, fanouts, step
        )
        return inference, answers

    def _score(self, task: Task, final: bool, inference: Inference, answers: Answers) -> Reporting[Scored]:
        store = self._data.store if final else self._validated
        splits = [name for name in (SCORED_SPLITS if final else ["valid"]) if len(store.seeds[name]) > 0]
        if not splits:
            return Scored(task)

        nodes = cache(partial(task.scored_nodes, store, splits))

        def compute(reduce: Reduce | None) -> Reporting[FinalOutputs]:
            return inference.run(self._replica.model, self._features, nodes(), reduce)

        model = _ScoredModel(splits, self._replica.head, compute, answers, self._group)
        is_first = self._group.rank == 0
        scored = yield from task.score(model, store, splits if is_first else [], every_metric=final)
        model.release()
        return scored


def exact_fanouts(data: PartitionSpec) -> tuple[int, ...]:
    """All neighbours, unless the sampler takes the latest: which those are is part of what the model computes."""
    sampler = data.sampler
    if not sampler.fanouts or (data.store.timed and sampler.takes_latest):
        return sampler.hops
    return (-1,) * len(sampler.fanouts)


class _ScoredModel:
    """A replica as a task's scoring sees it. It keeps one table of outputs at a time."""

    def __init__(
        self,
        splits: list[str],
        head: nn.Module | None,
        compute: Callable[[Reduce | None], Reporting[FinalOutputs]],
        answers: Answers,
        group: Group,
    ) -> None:
        self.splits, self.head = splits, head
        self._compute, self._answers, self.group = compute, answers, group
        self._outputs: FinalOutputs | None = None

    def answers(self, seeds: Seeds, reduce: Reduce | None = None) -> Reporting[np.ndarray]:
        return self._answers.run(seeds, reduce)

    def outputs(self, reduce: Reduce | None = None) -> Reporting[Lookup]:
        if self._outputs is not None:
            self.release()
            self.group.barrier()  # or a new table could replace the one that is still being read
        self._outputs = yield from self._compute(reduce)
        return self._outputs.rows

    def release(self) -> None:
        """Only the first trainer reads the table, and the others may be done long before it."""
        if self._outputs is not None and self.group.rank == 0:
            self._outputs.release()
        self._outputs = None
