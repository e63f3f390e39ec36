"""What the edges of a validation or test split are ranked against."""

from collections.abc import Iterator

import numpy as np

from distgnn import _native
from distgnn.graph import Outline
from distgnn.graph.arrays import SLICE, slices
from distgnn.graph.store import SPLITS
from distgnn.sampling.negatives import EVALUATION, below, link_key


class Negatives:
    """Either non-edges that all edges share, or other targets for each edge: the data set's, or `drawn` of them.

    Attributes:
        shared: `[m, 2]` pairs, or None where each edge has its own.
        count: How many each edge is ranked against.
    """

    def __init__(self, store: Outline, split: str, drawn: int | None) -> None:
        self._store, self._split, self._drawn = store, split, drawn
        self.shared: np.ndarray | None = None
        if drawn is not None:
            self.count = drawn
        elif split in store.negatives:
            self.count = store.negatives[split].shape[1]
        else:
            self.shared = store.negative_pairs[split]
            self.count = len(self.shared)

    def pairs(self) -> np.ndarray:
        """All of them, as `[m, 2]`."""
        if self.shared is not None:
            return self.shared
        edges = self._store.seeds[self._split].nodes
        parts = [edges[:0]]
        for rows, targets in self.own(SLICE):
            parts.append(np.column_stack([np.repeat(edges[rows, 0], self.count), targets.ravel()]).astype(edges.dtype))
        return np.concatenate(parts)

    def own(self, part_size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Rows of the split with their `[n, count]` targets, in parts of about `part_size` targets.

        Drawn targets are the same for any seed. An edge whose src is linked to every node has none, and is left out.
        """
        sources = self._store.seeds[self._split].nodes[:, 0]
        free = None if self._drawn is None else FreeTargets(self._store, sources)
        key = link_key(0, EVALUATION, SPLITS.index(self._split))
        for part in slices(len(sources), max(part_size // self.count, 1)):
            rows = np.arange(part.start, part.stop)
            if free is None:
                yield rows, self._store.negatives[self._split][part]
                continue
            rows = rows[free.count(sources[rows]) > 0]
            if len(rows) > 0:
                counters = (rows[:, None] * self.count + np.arange(self.count)).ravel()
                yield rows, free.pick(sources[rows], _native.draw_each(key, counters).reshape(len(rows), -1))


class FreeTargets:
    """For some sources, the other nodes of a dst's type to which no split has an edge from them.

    It reads only the splits, since the graph may be on other hosts.
    """

    def __init__(self, store: Outline, sources: np.ndarray) -> None:
        self._targets = store.node_types[store.seed_types[1]].nodes()
        self._size = size = len(self._targets)
        place = np.full(store.num_nodes, -1)  # among the targets
        place[self._targets] = np.arange(size)
        is_source = np.zeros(store.num_nodes, bool)
        is_source[sources] = True

        def keys_of(src: np.ndarray, dst: np.ndarray) -> np.ndarray:
            """A pair's key is src * size + the place of dst."""
            matters = is_source[src] & (place[dst] >= 0)
            return src[matters].astype(np.int64) * size + place[dst[matters]]

        keys = [keys_of(sources, sources)]
        for seeds in store.seeds.values():
            for part in slices(len(seeds)):
                src, dst = seeds.nodes[part].T
                keys.append(keys_of(src, dst))
                if store.undirected:
                    keys.append(keys_of(dst, src))
        taken = np.unique(np.concatenate(keys))
        # With its place among its src's taken targets subtracted, a key counts the free targets before it.
        places = np.arange(len(taken)) - np.searchsorted(taken, taken - taken % size)
        self._free_before = taken - places

    def count(self, sources: np.ndarray) -> np.ndarray:
        first = sources.astype(np.int64) * self._size
        taken = np.searchsorted(self._free_before, first + self._size) - np.searchsorted(self._free_before, first)
        return self._size - taken

    def pick(self, sources: np.ndarray, bits: np.ndarray) -> np.ndarray:
        """`[n, k]` uniform free targets, from as many random 64-bit numbers."""
        first = sources.astype(np.int64)[:, None] * self._size
        nth = below(bits, self.count(sources)[:, None])
        skipped = np.searchsorted(self._free_before, first + nth, "right") - np.searchsorted(self._free_before, first)
        return self._targets[nth + skipped]
