"""An order of training edges, each with its negatives."""

import math

import numpy as np

from distgnn import _native
from distgnn.graph import Outline, Seeds
from distgnn.sampling.link_config import LinkConfig
from distgnn.sampling.schedule import Order

ROUNDS = 8

# What a key is for, below the shuffle's stream. Epochs count from 1, so counter 0 of that stream is free.
NEGATIVES, ENDS, EVALUATION = range(3)


def link_key(seed: int, use: int, counter: int) -> int:
    unused_by_epochs = _native.draw(_native.stream_key(seed, _native.Stream.shuffle), 0)
    return _native.draw(_native.draw(unused_by_epochs, use), counter)


def draws_below(key: int, counters: np.ndarray, limit: int) -> np.ndarray:
    return (_native.draw_each(key, counters) % np.uint64(limit)).astype(np.int64)


def permute(key: int, places: np.ndarray, size: int) -> np.ndarray:
    """The items at `places` of a keyed permutation of `range(size)`, without building it.

    A Feistel network permutes the smallest square that holds the range. What lands outside goes through it again.
    """
    side = math.isqrt(size - 1) + 1
    items, outside = places.astype(np.int64), np.arange(len(places))
    while len(outside):
        left, right = np.divmod(items[outside], side)
        for i in range(ROUNDS):
            left, right = right, (left + draws_below(_native.draw(key, i), right, side)) % side
        items[outside] = left * side + right
        outside = outside[items[outside] >= size]
    return items


class WithNegatives(Order):
    """Permutes the training edges without a table of their order. A batch's seed is `src, dst, negative, ...`."""

    def __init__(self, store: Outline, seed: int, config: LinkConfig) -> None:
        super().__init__(store.seeds["train"], seed)
        self._indptr, self.undirected, self._config = store.indptr, store.undirected, config

    def batch(self, epoch: int, places: slice, step: int) -> Seeds:
        rows = permute(self._epoch_key(epoch), np.arange(places.start, places.stop), len(self.seeds))
        edges = self.seeds.nodes[rows]
        if self._config.corrupt == "either":
            turned = draws_below(link_key(self._seed, ENDS, step), np.arange(len(edges)), 2) == 1
            edges = np.where(turned[:, None], edges[:, ::-1], edges)
        nodes = np.concatenate([edges, self._negatives(step, edges)], axis=1, dtype=edges.dtype)
        return Seeds(nodes, edges=self._with_reverses(rows) if self._config.exclude else None)

    def _with_reverses(self, rows: np.ndarray) -> np.ndarray:
        """A directed store lists an edge next to its reverse, if it has that. Naming it takes it off the degrees."""
        edges = self.seeds.nodes[rows]
        if self.undirected:
            return edges
        found = [edges]
        for shift in (-1, 1):
            beside = self.seeds.nodes.take(rows + shift, axis=0, mode="clip")
            found.append(beside[(beside[:, ::-1] == edges).all(1)])
        return np.concatenate(found)

    def _negatives(self, step: int, edges: np.ndarray) -> np.ndarray:
        """`[len(edges), link.negatives]` nodes."""
        count, kind, key = self._config.negatives, self._config.negative_kind, link_key(self._seed, NEGATIVES, step)
        counters = np.arange(len(edges) * count)
        if kind == "degree":
            positions = draws_below(key, counters, int(self._indptr[-1]))
            nodes = np.searchsorted(self._indptr, positions, side="right") - 1
        elif kind == "in-batch" and len(edges) > 1:
            others = counters // count + 1 + draws_below(key, counters, len(edges) - 1)
            nodes = edges[others % len(edges), 1]
        else:
            nodes = draws_below(key, counters, len(self._indptr) - 1)
        return nodes.reshape(len(edges), count)
