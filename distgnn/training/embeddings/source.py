"""The row source that puts each node's learned vector after its features."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from distgnn.features.source import BatchRows, RowSource
from distgnn.graph.batch import Array
from distgnn.nn.aggregate import gathered
from distgnn.training.embeddings.table import Embeddings, Served, Wanted


@dataclass(frozen=True)
class _Read:
    """`vectors` has each distinct row once, and gets their gradient. `by_node` has a row for each input node."""

    wanted: Wanted
    served: Served
    vectors: Tensor
    by_node: Tensor


@dataclass
class _StepRows:
    fetches: bool
    fetch: Callable[[Array], BatchRows]


class LearnedRows:
    """All trainers read together, so one without a batch must call `sit_out`. Without `features`, x is the vectors.

    One that `trains` remembers its latest read, for `collect` and then `update`.
    """

    def __init__(self, table: Embeddings, features: RowSource | None, trains: bool) -> None:
        self._table, self._features, self._trains = table, features, trains
        self.fetches = features is not None and features.fetches

    def in_step(self, step: int) -> RowSource:
        """The source for a training step, which sees some nodes as if they were new."""
        return _StepRows(self.fetches, partial(self.fetch, step=step))

    def fetch(self, nodes: Array, step: int | None = None) -> BatchRows:
        wanted = self._table.wanted(nodes.cpu().numpy() if isinstance(nodes, Tensor) else nodes, step)
        features = None if self._features is None else self._features.fetch(nodes)
        moved = self._table.moved_by(wanted) + (0 if features is None else features.moved)
        return BatchRows(partial(self._read, wanted, features), moved)

    def sit_out(self) -> None:
        self._read(self._table.wanted(np.empty(0, np.int64)), None, torch.empty(0))

    def _read(self, wanted: Wanted, features: BatchRows | None, nodes: Tensor) -> Tensor:
        vectors, served = self._table.read(wanted)
        by_node = vectors = vectors.to(nodes.device).requires_grad_(self._trains)
        if wanted.places is not None:
            after_zeros = torch.nn.functional.pad(vectors, (0, 0, 1, 0))
            by_node = after_zeros.index_select(0, torch.from_numpy(wanted.places).to(nodes.device))
        if self._trains:
            self._latest = _Read(wanted, served, vectors, by_node)
        return by_node if features is None else torch.cat([gathered(features.read(nodes)), by_node], dim=1)

    def of_seeds(self, num_dst: int, seed_index: Tensor) -> Tensor:
        """The vectors of the latest batch's seeds, which are its first nodes."""
        return self._latest.by_node[:num_dst].index_select(0, seed_index)

    def collect(self) -> Tensor:
        """After the backward pass, on all trainers together: the summed gradients of the rows that this one owns."""
        read = self._latest
        del self._latest
        gradients = torch.zeros_like(read.vectors) if read.vectors.grad is None else read.vectors.grad
        self._slots, self._gradients = self._table.collect(read.wanted, read.served, gradients.cpu())
        return self._gradients

    def update(self, scale: float, lr_factor: float, step: int) -> None:
        self._table.update(self._slots, self._gradients, scale, lr_factor, step)
        del self._slots, self._gradients


def sit_out(source: RowSource) -> None:
    """A trainer calls this in a round in which it has no batch and others may."""
    if isinstance(source, LearnedRows):
        source.sit_out()
