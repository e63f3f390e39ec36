"""A trainer's part in scoring and predicting. It is driven in bounded pieces, so that each has a deadline."""

from pathlib import Path
from typing import Any

import numpy as np

from distgnn._system import release_freed_memory
from distgnn.features.source import RowSource
from distgnn.partition import PartitionSpec
from distgnn.partition.client import Partitions
from distgnn.training.device import Device
from distgnn.training.final_outputs import FinalOutputs
from distgnn.training.group import Group
from distgnn.training.inference import Inference
from distgnn.training.replica import Replica
from distgnn.training.tasks.query import Lookup, Reduce
from distgnn.training.tasks.task import SCORED_SPLITS, Reporting, Scored, Task
from distgnn.training.workers import Progress


class Evaluator:
    """`scratch` is this host's folder for layers' outputs, where that is not the one that the coordinator names."""

    def __init__(
        self,
        data: PartitionSpec,
        replica: Replica,
        features: RowSource,
        partitions: Partitions,
        group: Group,
        device: Device,
        scratch: Path | None,
    ) -> None:
        self._data, self._replica, self._features, self._scratch = data, replica, features, scratch
        self._partitions, self._group, self._device = partitions, group, device
        self._work: Reporting[Any] | None = None
        self._outputs: FinalOutputs | None = None

    def start_scoring(self, task: Task, final: bool, fanouts: tuple[int, ...], step: int, folder: Path) -> None:
        """Validate, or if `final` measure every metric on the validation and test splits."""
        self._work = self._score(task, final, self._inference(fanouts, step, folder))

    def start_outputs(self, nodes: np.ndarray, reduce: Reduce | None, hidden: bool, step: int, folder: Path) -> None:
        """Compute the outputs of these distinct nodes over all neighbours, for `rows` to hand out."""
        if self._outputs is not None and self._group.rank == 0:
            self._outputs.release()
        self._outputs = None
        inference = self._inference((-1,) * len(self._data.sampler.fanouts), step, folder)

        def work() -> Reporting[None]:
            self._group.barrier()  # so that the earlier outputs are gone before new ones are written
            self._outputs = yield from inference.run(self._replica.model, self._features, nodes, reduce, hidden)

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

    def _inference(self, fanouts: tuple[int, ...], step: int, folder: Path) -> Inference:
        self._replica.set_training(False)
        release_freed_memory()
        scratch, out_dim = self._scratch or folder, self._replica.task.out_dim
        return Inference(self._data, self._partitions, self._group, self._device, fanouts, step, scratch, out_dim)

    def _score(self, task: Task, final: bool, inference: Inference) -> Reporting[Scored]:
        store = self._data.store
        splits = [name for name in (SCORED_SPLITS if final else ["valid"]) if len(store.seeds[name]) > 0]
        if not splits:
            return Scored(task)
        model = _ScoredModel(self._replica, self._features, inference, task.scored_nodes(store, splits), self._group)
        is_first = self._group.rank == 0
        scored = yield from task.score(model, store, splits if is_first else [], every_metric=final)
        model.release()
        return scored


class _ScoredModel:
    """A replica as a task's scoring sees it. It keeps one table of outputs at a time."""

    def __init__(
        self, replica: Replica, features: RowSource, inference: Inference, nodes: np.ndarray, group: Group
    ) -> None:
        self.nodes, self.head = nodes, replica.head
        self._model, self._features, self._inference, self._group = replica.model, features, inference, group
        self._outputs: FinalOutputs | None = None

    def outputs(self, reduce: Reduce | None = None) -> Reporting[Lookup]:
        if self._outputs is not None:
            self.release()
            self._group.barrier()  # or a new table could replace the one that is still being read
        self._outputs = yield from self._inference.run(self._model, self._features, self.nodes, reduce)
        return self._outputs.rows

    def release(self) -> None:
        """Only the first trainer reads the table, and the others may be done long before it."""
        if self._outputs is not None and self._group.rank == 0:
            self._outputs.release()
        self._outputs = None
