"""The outputs of all nodes that a link may join, which `top_k` searches among."""

import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from distgnn.api.scorer.call import Call
from distgnn.api.scorer.loaded_run import LoadedRun
from distgnn.cluster.local import LocalPartitions
from distgnn.features.source import BatchRows
from distgnn.graph.arrays import id_dtype
from distgnn.partition import Partition
from distgnn.training.device import Device
from distgnn.training.group import Group
from distgnn.training.inference import Inference
from distgnn.training.tasks.task import finished


class AllVectors:
    """A `Lookup`. Its table is computed at first need, layer by layer as in `predict`, and then kept."""

    def __init__(self, run: LoadedRun) -> None:
        self._run, self._lock = run, threading.Lock()
        self._found: tuple[np.ndarray, np.ndarray] | None = None

    def __call__(self, nodes: np.ndarray) -> np.ndarray:
        with self._lock:
            if self._found is None:
                self._found = self._compute()
        table, places = self._found[0], self._found[1][nodes]
        is_stretch = len(places) > 1 and (np.diff(places) == 1).all()  # as all candidates are, which spares a copy
        return table[places[0] : places[-1] + 1] if is_stretch else table[places]

    def _compute(self) -> tuple[np.ndarray, np.ndarray]:
        """The table, and each node's row in it."""
        run, store = self._run, self._run.store
        nodes = np.unique(np.concatenate([store.node_types[number].nodes() for number in store.seed_types]))
        nodes, places = nodes.astype(id_dtype(store.num_nodes)), np.zeros(store.num_nodes, id_dtype(store.num_nodes))
        places[nodes] = np.arange(len(nodes))
        partition = Partition(run.data, 0, 1, torch.get_num_threads())
        partition.change_weights(run.weight_changes, run.step)
        partitions = LocalPartitions(partition, None)
        device = Device(run.spec, partitions)
        device.load()
        with tempfile.TemporaryDirectory() as scratch, run.turn:
            work = Inference(
                run.data, partitions, Group(), device, run.fanouts, run.step, Path(scratch), run.task.out_dim
            )
            outputs = finished(work.run(run.model, _Inputs(Call(run).inputs, device.dtype), nodes))
            return outputs.rows(nodes), places


@dataclass
class _Inputs:
    """A `RowSource`."""

    rows_of: Callable[[np.ndarray], np.ndarray]
    dtype: torch.dtype
    fetches: bool = False

    def fetch(self, nodes: np.ndarray) -> BatchRows:
        return BatchRows(lambda _: torch.from_numpy(self.rows_of(nodes)).to(self.dtype))
