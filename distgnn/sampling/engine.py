"""The array operations of sampling. `HostEngine` does them with NumPy arrays, and `gpu.engine` with tensors."""

from typing import Protocol

import numpy as np

from distgnn import _native
from distgnn.graph.arrays import read_only, take
from distgnn.graph.batch import Array


class Engine(Protocol):
    def number_seeds(self, seeds: np.ndarray) -> tuple[Array, Array]:
        """The distinct seeds, and each seed's place among them."""

    def relabel(self, known: Array, ids: Array) -> tuple[Array, Array]:
        """`known` followed by the other ids in first-seen order, and each id's place there."""

    def take(self, table: np.ndarray, index: Array) -> Array: ...

    def as_int64(self, array: Array) -> Array: ...


class HostEngine:
    def __init__(self, num_nodes: int, threads: int) -> None:
        self._num_nodes, self._threads = num_nodes, threads

    def number_seeds(self, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nodes, seed_index = self.relabel(seeds[:0], seeds)
        return nodes, self.as_int64(seed_index)

    def relabel(self, known: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _native.relabel(known, ids, self._num_nodes, self._threads)

    def relabel_timed(
        self, known: np.ndarray, known_times: np.ndarray, ids: np.ndarray, indptr: np.ndarray, row_times: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`relabel` by (node, time), where each id has the time of its row in `indptr`: nodes, times and places."""
        nodes, times, places, count = _native.relabel_timed(known, known_times, ids, indptr, row_times, self._num_nodes)
        return nodes[:count], times[:count], places

    def take(self, table: np.ndarray, index: np.ndarray) -> np.ndarray:
        return take(table, index, self._threads)

    def as_int64(self, array: np.ndarray) -> np.ndarray:
        return read_only(array.astype(np.int64, copy=False))
