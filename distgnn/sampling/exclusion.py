"""Keeps a step's target edges out of its blocks, so that a model cannot read off what it should predict."""

from collections.abc import Mapping

import numpy as np

from distgnn import _native
from distgnn.graph.arrays import as_bytes, entries_of, starts_of_runs


class Exclusion:
    """Every edge between the two ends of one of `edges`, in either direction and however often it is repeated.

    They are dropped from each hop's picks. `recount` then takes them off the degrees and edge weights.

    Args:
        edges: `[n, 2]` edges of the graph, as src and dst, in the type of its ids.

    Attributes:
        nodes: The nodes that may lose in-edges, sorted.
        listed: Per node, the in-edges that it is sure to lose: each of `edges` once, and on an `undirected` graph its
            reverse. `listed_loops` counts the self-loops among them.
    """

    def __init__(self, edges: np.ndarray, undirected: bool) -> None:
        src, dst = np.concatenate([edges, edges[:, ::-1]]).T
        order = np.lexsort((src, dst))  # stable, so an edge comes before a reverse that equals it
        order = order[starts_of_runs(dst[order]) | starts_of_runs(src[order])]
        src, dst = src[order], dst[order]
        counted = (order < len(edges)) | undirected
        starts = np.flatnonzero(starts_of_runs(dst))
        # A CSR of the sources that each of `nodes` must not have.
        self.nodes = dst[starts]
        self._indptr, self._sources = np.append(starts, len(dst)), src
        self.listed = np.add.reduceat(counted, starts, dtype=np.int32)
        self.listed_loops = np.add.reduceat(counted & (src == dst), starts, dtype=np.int32)
        self.num_edges = int(self.listed.sum())

    def drop(
        self, nodes: np.ndarray, indptr: np.ndarray, sources: np.ndarray, entries: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """The in-edges picked for `nodes`, and their per-entry arrays, without these edges."""
        rows = _native.locate(self.nodes, nodes)
        indptr, dropped = _native.find_banned(indptr, sources, rows, self._indptr, self._sources)
        return indptr, _without(sources, dropped), {name: _without(array, dropped) for name, array in entries.items()}

    def bans_of(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each of any distinct nodes' row, or -1, in a CSR of the sources that it must not have, and that CSR."""
        places = _native.locate(self.nodes, nodes)
        rows = np.full(len(nodes), -1, np.int64)
        rows[places[places >= 0]] = np.flatnonzero(places >= 0)
        return rows, self._indptr, self._sources

    def sources_of(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For some of `self.nodes`, a CSR of the sources that each must not have, sorted."""
        places = np.searchsorted(self.nodes, nodes)
        counts = np.diff(self._indptr)[places]
        return np.concatenate([[0], np.cumsum(counts)]), self._sources[entries_of(self._indptr[places], counts)]


def _without(array: np.ndarray, dropped: np.ndarray) -> np.ndarray:
    if len(dropped) == 0:
        return array
    kept = _native.without_rows(as_bytes(np.ascontiguousarray(array)), dropped)
    return kept.view(array.dtype).reshape(len(array) - len(dropped), *array.shape[1:])
