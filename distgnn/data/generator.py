"""Generated graphs with skewed degrees, communities and learnable labels."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from distgnn.errors import require
from distgnn.graph.arrays import id_dtype, row_slices, slices

COMMUNITY_NODES = 2000
LOCAL_SHARE = 0.8
EDGES_AT_ONCE = 1 << 21


@dataclass
class GeneratorConfig:
    nodes: int = 20_000
    """The number of nodes."""
    edges: int = 200_000
    """About this many undirected edges, each listed once."""
    features: int = 32
    """Features per node."""
    classes: int = 8
    """The number of classes. A community's nodes share one."""
    signal: float = 0.12
    """How far a class moves its nodes' features, against noise of size 1."""
    train: float = 0.2
    """The share of nodes to train on. They lean to high degrees, as ogbn-products' do."""
    valid: float = 0.1
    """The share of nodes to validate on. The rest are test nodes."""
    seed: int = 0
    """The same seed gives the same graph."""

    def check(self, prefix: str = "") -> None:
        most_edges = self.nodes * (self.nodes - 1) // 4
        for key, holds, rule in (
            ("nodes", 4 <= self.nodes < 2**31, "at least 4 and below 2**31"),
            ("edges", 0 <= self.edges <= most_edges, f"from 0 to {most_edges} for {self.nodes} nodes"),
            ("features", self.features >= 1, "at least 1"),
            ("classes", 2 <= self.classes <= self.nodes, "from 2 to the number of nodes"),
            ("signal", 0 <= self.signal <= 1e6, "from 0 to 1e6"),
            ("train", 0 < self.train <= 1, "above 0 and at most 1"),
            ("valid", self.valid >= 0 and self.train + self.valid <= 1, f"from 0 to 1 - {prefix}train"),
            ("seed", self.seed >= 0, "at least 0"),
        ):
            require(holds, prefix + key, getattr(self, key), rule)


class _Line:
    """Each place has a stretch of a line, as long as its pull."""

    def __init__(self, pull: np.ndarray) -> None:
        self.bounds = np.concatenate([[0], np.cumsum(pull)])
        self._scale = len(pull) / self.bounds[-1]
        # A binary search misses the cache more often as the graph grows. So the line is cut into equal cells, and a
        # search starts from the last place that begins before its cell.
        begun = np.bincount(self._cells(self.bounds[1:-1]) + 1, minlength=len(pull) + 2)
        self._starts = np.cumsum(begun, dtype=id_dtype(len(pull)))

    def place(self, points: np.ndarray) -> np.ndarray:
        places, ends = self._starts[self._cells(points)].astype(np.int64), self.bounds[1:]
        short = np.flatnonzero(ends[places] <= points)
        while len(short := short[places[short] < len(ends) - 1]):
            places[short] += 1
            short = short[ends[places[short]] <= points[short]]
        return places

    def _cells(self, points: np.ndarray) -> np.ndarray:
        return (points * self._scale).astype(np.int64)


class GeneratedGraph:
    """Degrees are log-normal, most edges stay within a community, and ids say nothing about either.

    Nodes are generated in places, community by community, and `_ids` gives each place its id.
    """

    def __init__(self, config: GeneratorConfig) -> None:
        self._config, self.num_nodes, self.num_edges = config, config.nodes, config.edges
        rng = self._rng(0)
        self._ids = rng.permutation(config.nodes).astype(id_dtype(config.nodes))
        self._pull = np.minimum(rng.lognormal(0, 1.15, config.nodes), 600)  # in proportion to the expected degree
        self._community_nodes = max(1, min(COMMUNITY_NODES, config.nodes // (4 * config.classes)))
        self.labels = np.empty(config.nodes, np.int64)
        self.labels[self._ids] = np.arange(config.nodes) // self._community_nodes % config.classes
        self._ranked = self._ids[np.argsort(-np.log(self._pull) - rng.normal(size=config.nodes))]

    def split(self, name: str) -> np.ndarray:
        train = max(1, round(self._config.train * self.num_nodes))
        valid = train + round(self._config.valid * self.num_nodes)
        return self._ranked[{"train": slice(train), "valid": slice(train, valid), "test": slice(valid, None)}[name]]

    def features(self) -> Iterator[np.ndarray]:
        config, rng = self._config, self._rng(1)
        centres = config.signal * rng.standard_normal((config.classes, config.features), np.float32)
        for part in row_slices(self.num_nodes, config.features):
            labels = self.labels[part]
            yield rng.standard_normal((len(labels), config.features), np.float32) + centres[labels]

    def edges(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rng, size = self._rng(2), self._community_nodes
        line = _Line(self._pull)
        bounds = line.bounds
        communities = max(1, EDGES_AT_ONCE * self.num_nodes // max(1, self.num_edges) // size)
        for part in slices(self.num_nodes, communities * size):
            before, after = (round(self.num_edges * bounds[i] / bounds[-1]) for i in (part.start, part.stop))
            pairs = np.empty(0, np.int64)
            for _ in range(20):  # each round replaces the repeats and self-loops of the one before
                if (missing := after - before - len(pairs)) == 0:
                    break
                pairs = np.concatenate([pairs, np.sort(self._draw_pairs(rng, line, part, missing))])
                pairs.sort(kind="stable")  # merges the two runs
                pairs = pairs[np.diff(pairs, prepend=-1) > 0]
            yield self._ids[pairs // self.num_nodes], self._ids[pairs % self.num_nodes]

    def _draw_pairs(self, rng: np.random.Generator, line: _Line, part: slice, count: int) -> np.ndarray:
        """Edges with one end in `part`, each as lower place * num_nodes + higher place."""
        size, nodes, bounds, place = self._community_nodes, self.num_nodes, line.bounds, line.place
        u = place(np.sort(rng.uniform(bounds[part.start], bounds[part.stop], count)))
        local = rng.random(count) < LOCAL_SHARE
        first = np.where(local, u // size * size, 0)
        v = place(rng.uniform(bounds[first], bounds[np.where(local, np.minimum(first + size, nodes), nodes)]))
        return (np.minimum(u, v) * nodes + np.maximum(u, v))[u != v]

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._config.seed, purpose])
