"""A trainer's part in scoring and predicting. It is driven in bounded pieces, so that each has a deadline."""

from pathlib import Path
from typing import Any

import numpy as np

from distgnn._system import release_freed_memory
from distgnn.features.source import RowSource
from distgnn.partition import PartitionSpec
from distgnn.partition.client import Partitions
from distgnn.training.device import Device
from distgnn.training.group import Group
from distgnn.training.inference import Inference, Reporting
from distgnn.training.replica import Replica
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

    def start_scoring(self, splits: list[str], fanouts: tuple[int, ...], step: int, folder: Path) -> None:
        self._work = self._score(splits, self._inference(fanouts, step, folder))

    def start_outputs(self, nodes: np.ndarray, hidden: bool, step: int, folder: Path) -> None:
        """Compute the outputs of these distinct nodes over all neighbours, for `rows` to hand out."""
        inference = self._inference((-1,) * len(self._data.sampler.fanouts), step, folder)

        def work() -> Reporting[None]:
            self._outputs = yield from inference.run(self._replica.model, self._features, nodes, hidden=hidden)

        self._work = work()

    def rows(self, nodes: np.ndarray) -> np.ndarray | None:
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

    def _score(self, splits: list[str], inference: Inference) -> Reporting[dict[str, Any]]:
        task = self._replica.task
        if len(nodes := task.nodes(splits)) == 0:
            return {name: {} for name in splits}
        outputs = yield from inference.run(self._replica.model, self._features, nodes, task.reduce)
        if self._group.rank > 0:
            return {}
        scores = yield from task.score(outputs.rows, splits)
        outputs.release()
        return scores
