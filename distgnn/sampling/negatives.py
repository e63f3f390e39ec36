"""An order of training edges, each with its negatives."""

from __future__ import annotations

import math

import numpy as np

from distgnn import _native
from distgnn.graph import Outline, Seeds
from distgnn.graph.outline import NodeType
from distgnn.sampling.link_config import LinkConfig
from distgnn.sampling.schedule import Order, forward_relations, hash_of

ROUNDS, REDRAWS = 8, 32

# What a key is for, below the shuffle's stream. Epochs count from 1, so counter 0 of that stream is free.
NEGATIVES, ENDS, EVALUATION = range(3)


def link_key(seed: int, use: int, counter: int) -> int:
    unused_by_epochs = _native.draw(_native.stream_key(seed, _native.Stream.shuffle), 0)
    return _native.draw(_native.draw(unused_by_epochs, use), counter)


def below(bits: np.ndarray, limit: np.ndarray | int) -> np.ndarray:
    """An int64 from 0 to `limit - 1` for each random 64-bit number."""
    return (bits % np.asarray(limit, np.uint64)).astype(np.int64)


def draws_below(key: int, counters: np.ndarray, limit: int) -> np.ndarray:
    return below(_native.draw_each(key, counters), limit)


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


def uniform_nodes(node_type: NodeType, bits: np.ndarray) -> np.ndarray:
    """A node of this type for each random 64-bit number."""
    return _uniform_in(np.array(node_type.ranges), bits)


def _uniform_in(ranges: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """`ranges` is `[n, 2]`: starts and stops."""
    totals = np.cumsum(ranges[:, 1] - ranges[:, 0])
    places = below(bits, totals[-1])
    return places + (ranges[:, 1] - totals)[np.searchsorted(totals, places, side="right")]


def example_bits(key: int, seeds: Seeds, count: int) -> np.ndarray:
    """`[n, count]` random 64-bit numbers for timed pairs. They depend on no other example, and so on no later one."""
    assert seeds.times is not None
    hashes = hash_of(key, [*seeds.nodes.T, seeds.times]).view(np.int64)
    return _native.draw_each(key, (hashes[:, None] ^ np.arange(count)).ravel()).reshape(len(seeds), count)


def has_new_dst(store: Outline, edges: Seeds) -> np.ndarray:
    """Whether each timed edge's dst had not appeared before its time."""
    assert edges.times is not None
    return store.first_times[edges.nodes[:, 1]] >= edges.times


class Candidates:
    """Nodes, each with the time after which it may be drawn. `times` ascend."""

    def __init__(self, nodes: np.ndarray, times: np.ndarray) -> None:
        self._nodes, self._times = nodes, times

    @classmethod
    def existing(cls, store: Outline) -> Candidates:
        """Each node that can be a link's dst, from its first appearance."""
        return cls(store.arrivals(), store.first_times[store.arrivals()])

    @classmethod
    def by_degree(cls, train: Seeds) -> Candidates:
        """Each training edge's dst, so that a node is drawn as often as it has earlier edges."""
        assert train.times is not None
        order = np.argsort(train.times, kind="stable")
        return cls(train.nodes[order, 1], train.times[order])

    def draw(self, seeds: Seeds, bits: np.ndarray) -> np.ndarray:
        """`[n, k]` targets for timed pairs, from as many random numbers. With no candidate yet, a pair's own dst."""
        assert seeds.times is not None
        counts = np.searchsorted(self._times, seeds.times)[:, None]
        places = below(bits, np.maximum(counts, 1))
        return np.where(counts > 0, self._nodes[places], seeds.nodes[:, 1:2])

    def draw_others(self, seeds: Seeds, bits: np.ndarray) -> np.ndarray:
        """As `draw`, but a target that is one of the pair's own ends is drawn again, unless there are hardly others."""
        targets = self.draw(seeds, bits)
        for attempt in range(REDRAWS):
            is_own = (targets == seeds.nodes[:, :1]) | (targets == seeds.nodes[:, 1:2])
            rows = np.flatnonzero(is_own.any(1))
            if len(rows) == 0:
                break
            again = _native.draw_each(attempt, bits[rows].view(np.int64).ravel()).reshape(len(rows), -1)
            targets[rows] = np.where(is_own[rows], self.draw(seeds[rows], again), targets[rows])
        return targets


class WithNegatives(Order):
    """Permutes the training edges without a table of their order. A batch's seed is `src, dst, negative, ...`.

    Of R relations, a triple that is turned round has R + its own.
    """

    def __init__(self, store: Outline, seed: int, config: LinkConfig) -> None:
        super().__init__(store.seeds["train"], seed)
        self._store, self._config = store, config
        self.undirected = store.has_reverses
        self._num_relations = 1 if self.seeds.relations is None else len(forward_relations(store))

    def batch(self, epoch: int, places: slice, step: int) -> Seeds:
        rows = self._rows(epoch, places)
        edges = self.seeds.nodes[rows]
        turned = np.zeros(len(rows), bool)
        if self._config.corrupt == "either":
            turned = draws_below(link_key(self._seed, ENDS, step), np.arange(len(edges)), 2) == 1
        negatives = self._negatives(step, edges, turned)
        edges = np.where(turned[:, None], edges[:, ::-1], edges)
        nodes = np.concatenate([edges, negatives], axis=1, dtype=edges.dtype)
        relations = None if self.seeds.relations is None else self.seeds.relations[rows] + turned * self._num_relations
        return Seeds(nodes, edges=self._with_reverses(rows) if self._config.exclude else None, relations=relations)

    def _rows(self, epoch: int, places: slice) -> np.ndarray:
        return permute(self._epoch_key(epoch), np.arange(places.start, places.stop), len(self.seeds))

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

    def _negatives(self, step: int, edges: np.ndarray, turned: np.ndarray) -> np.ndarray:
        """`[len(edges), link.negatives]` nodes of the type of the end that they replace: the src where `turned`."""
        size, count = len(edges), self._config.negatives
        bits = _native.draw_each(link_key(self._seed, NEGATIVES, step), np.arange(size * count)).reshape(size, count)
        src_type, dst_type = (self._store.node_types[number] for number in self._store.seed_types)
        if self._config.negative_kind == "in-batch" and size > 1:
            others = (np.arange(size)[:, None] + 1 + below(bits, size - 1)) % size
            takes_src = turned[others] if src_type == dst_type else turned[:, None]
            return np.where(takes_src, edges[others, 0], edges[others, 1])
        nodes = np.empty((size, count), np.int64)
        nodes[~turned] = self._draw(dst_type, bits[~turned])
        nodes[turned] = self._draw(src_type, bits[turned])
        return nodes

    def _draw(self, node_type: NodeType, bits: np.ndarray) -> np.ndarray:
        indptr = self._store.indptr
        edges = indptr[np.array(node_type.ranges)]
        if self._config.negative_kind == "degree" and (edges[:, 0] < edges[:, 1]).any():
            return np.searchsorted(indptr, _uniform_in(edges, bits), side="right") - 1
        return uniform_nodes(node_type, bits)


class WithEarlierNegatives(WithNegatives):
    """For timed links. A negative exists by its example's time, and that time keeps the example out of its blocks."""

    def __init__(self, store: Outline, seed: int, config: LinkConfig) -> None:
        super().__init__(store, seed, config)
        self.forward_relations = forward_relations(store)
        by_degree = config.negative_kind == "degree"
        self._candidates = Candidates.by_degree(self.seeds) if by_degree else Candidates.existing(store)

    def batch(self, epoch: int, places: slice, step: int) -> Seeds:
        return self.with_negatives(self.seeds[self._rows(epoch, places)], epoch)

    def with_negatives(self, edges: Seeds, epoch: int) -> Seeds:
        bits = example_bits(link_key(self._seed, NEGATIVES, epoch), edges, self._config.negatives)
        # No negative is new, so a new dst would give itself away. As its own negative, it teaches no such thing.
        is_new = has_new_dst(self._store, edges)[:, None]
        negatives = np.where(is_new, edges.nodes[:, 1:], self._candidates.draw(edges, bits))
        nodes = np.concatenate([edges.nodes, negatives], axis=1, dtype=edges.nodes.dtype)
        return Seeds(nodes, times=edges.times)
