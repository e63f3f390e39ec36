"""One trainer's part of the table of learned vectors, and its exchanges with the other trainers."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from distgnn import _native
from distgnn._progress import report_progress
from distgnn._system import available_memory
from distgnn.errors import RunError
from distgnn.graph.arrays import divide_up, slices
from distgnn.sampling.request import step_key
from distgnn.training.embeddings.index import RowIndex
from distgnn.training.embeddings.optimizer import RowOptimizer
from distgnn.training.group import Group
from distgnn.training.workers import TrainerSpec

FIRST_DEVIATION = 0.1  # the standard deviation of a new row's numbers
FIRST_DRAWS = 2**62  # in place of a step's number
HIDING_DRAWS = 2**34, 2**35  # in place of a hop's number


class Wanted(NamedTuple):
    """The distinct rows that some nodes have, grouped by owner.

    Attributes:
        slots: Each row's place with its owner.
        counts: How many each trainer has.
        places: For each node, 1 + its row's place in `slots`, or 0 if it has none. None: the nodes are in that order.
    """

    slots: np.ndarray
    counts: list[int]
    places: np.ndarray | None


class Served(NamedTuple):
    """The `slots` of this trainer that all trainers have read, and how many each of them."""

    slots: np.ndarray
    counts: list[int]


class Embeddings:
    """Row r lives with trainer r % size, in host memory, whatever the graph's partitions: shares are always equal.

    `read` and `collect` are collective. So no row is read before its owner has applied the previous step.

    Attributes:
        held: `[slots, 1 + moments, width]`: this trainer's vectors, each with its optimizer's state.
    """

    def __init__(self, spec: TrainerSpec, group: Group) -> None:
        data = spec.data
        self.index, self.width, self._group = RowIndex(data.store, data.embedded), data.embeddings, group
        self._optimizer = None if spec.optim is None else RowOptimizer.of(spec.optim)
        self._seed, self._dropout = data.seed, spec.model.embedding_dropout or 0
        self._nodes_are_rows = self.index.is_identity and not data.store.timed and group.size == 1

        slots = len(range(group.rank, self.index.count, group.size))
        shape = slots, 1 + (self._optimizer.moments if self._optimizer else 0), self.width
        dtype = np.dtype(np.float64 if spec.train.precision == "float64" else np.float32)
        _require_memory(math.prod(shape) * dtype.itemsize * group.hosts.count(group.hosts[group.rank]), group)
        self.held = np.zeros(shape, dtype)
        if self._optimizer is not None:
            self._draw()

    def _draw(self) -> None:
        key = _native.draw(_native.stream_key(self._seed, _native.Stream.dropout), FIRST_DRAWS)
        for part in slices(len(self.held), 1 << 18):
            rows = np.arange(part.start, part.stop) * self._group.size + self._group.rank
            keys = _native.draw_each(key, self.index.keys(rows).view(np.int64))
            _native.draw_rows(self.held[part], keys, FIRST_DEVIATION * math.sqrt(3), torch.get_num_threads())
            report_progress(f"drawing learned vectors, {part.stop / len(self.held):.0%}")

    # A step

    def wanted(self, nodes: np.ndarray, step: int | None = None) -> Wanted:
        """It reads no row, so any thread may call it ahead. In a training `step`, the hidden nodes have none."""
        rows, size = self.index.rows_of(nodes), self._group.size
        if step is not None and self._dropout > 0:
            rows = np.where(self._are_hidden(rows, step), -1, rows)
        elif self._nodes_are_rows:
            return Wanted(rows, [len(rows)], None)
        most = max(1, divide_up(self.index.count, size))
        by_owner = np.where(rows < 0, -1, rows % size * most + rows // size)
        distinct, places = np.unique(np.append(by_owner, -1), return_inverse=True)
        owners, slots = np.divmod(distinct[1:], most)
        return Wanted(slots, np.bincount(owners, minlength=size).tolist(), places[:-1])

    def _are_hidden(self, rows: np.ndarray, step: int) -> np.ndarray:
        """The share differs from step to step, since a later graph may have a few new ids or nothing else."""
        share_key, rows_key = (step_key(self._seed, _native.Stream.dropout, step, draws) for draws in HIDING_DRAWS)
        share = 2 * self._dropout * share_key / 2**64
        return _native.draw_each(rows_key, rows) / 2**64 < share

    def moved_by(self, wanted: Wanted) -> int:
        """The bytes that a step sends to other hosts and receives from them, for these rows."""
        hosts = self._group.hosts
        away = sum(count for count, host in zip(wanted.counts, hosts, strict=True) if host != hosts[self._group.rank])
        return away * (wanted.slots.itemsize + 2 * self.width * self.held.itemsize)

    def read(self, wanted: Wanted) -> tuple[Tensor, Served]:
        """The vectors of `wanted.slots`, on the host."""
        group, each = self._group, [1] * self._group.size
        counts = group.exchange(torch.tensor(wanted.counts), each, each).tolist()
        slots = group.exchange(torch.from_numpy(wanted.slots), wanted.counts, counts).numpy()
        vectors = np.empty((len(slots), self.width), self.held.dtype)
        _native.read_rows(self.held, slots, vectors, torch.get_num_threads())
        return group.exchange(torch.from_numpy(vectors), counts, wanted.counts), Served(slots, counts)

    def collect(self, wanted: Wanted, served: Served, gradients: Tensor) -> tuple[np.ndarray, Tensor]:
        """Send the gradients of what was read to its owners. Return this trainer's distinct slots, with their sums."""
        received = self._group.exchange(gradients.contiguous(), wanted.counts, served.counts)
        if self._group.size == 1:
            return served.slots, received
        slots, places = np.unique(served.slots, return_inverse=True)
        return slots, received.new_zeros(len(slots), self.width).index_add_(0, torch.from_numpy(places), received)

    def update(self, slots: np.ndarray, gradients: Tensor, scale: float, lr_factor: float, step: int) -> None:
        assert self._optimizer is not None
        self._optimizer.update(self.held, slots, gradients.numpy(), scale, lr_factor, step, torch.get_num_threads())

    # Checkpoints

    def rows_between(self, start: int, stop: int) -> np.ndarray:
        """What this trainer holds of these rows. It is no copy."""
        rank, size = self._group.rank, self._group.size
        return self.held[len(range(rank, start, size)) : len(range(rank, stop, size))]

    def put(self, rows: np.ndarray, vectors: np.ndarray, moments: np.ndarray | None) -> None:
        """Replace some of this trainer's rows."""
        slots = rows // self._group.size
        self.held[slots, 0] = vectors
        if moments is not None:
            self.held[slots, 1:] = moments

    def clear(self) -> None:
        self.held.fill(0)


def _require_memory(needed: int, group: Group) -> None:
    """`needed` is for all trainers of this host, so none of them may begin to fill its part before all have looked."""
    available = available_memory()
    if needed > available:
        raise RunError(
            f"The learned vectors and their optimizer's state take {needed / 1e9:,.1f} GB on a host that has "
            f"{available / 1e9:,.1f} GB free. Add hosts, lower model.embeddings, or name fewer types in model.embedded."
        )
    group.barrier()
