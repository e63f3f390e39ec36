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

    def number_timed_seeds(self, seeds: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes and times of the distinct (node, time) seeds in first-seen order, and each seed's place there."""
        order = np.lexsort((seeds, times))  # stable, so each run of equal seeds starts with its first
        starts_run = np.ones(len(seeds), bool)
        starts_run[1:] = (seeds[order[1:]] != seeds[order[:-1]]) | (times[order[1:]] != times[order[:-1]])
        first_equal = np.empty_like(order)
        first_equal[order] = order[starts_run][np.cumsum(starts_run) - 1]
        is_first = first_equal == np.arange(len(seeds))
        return seeds[is_first], times[is_first], read_only((np.cumsum(is_first) - 1)[first_equal])

    def relabel_timed(
        self, known: np.ndarray, times: np.ndarray, indptr: np.ndarray, sources: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`relabel` by (node, time), where the sources in each known node's row take its time: nodes, times, places."""
        return _native.relabel_timed(known, times, indptr, sources, self._num_nodes, self._threads)

    def take(self, table: np.ndarray, index: np.ndarray) -> np.ndarray:
        return take(table, index, self._threads)

    def as_int64(self, array: np.ndarray) -> np.ndarray:
        return read_only(array.astype(np.int64, copy=False))
