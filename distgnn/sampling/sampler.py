"""What all samplers share: hop after hop, pick in-edges and relabel their sources."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from distgnn import _native
from distgnn._system import usable_cores
from distgnn.errors import require
from distgnn.graph import Batch, Block, Graph
from distgnn.graph.arrays import as_ids, read_only, take
from distgnn.sampling.history import Change, WeightHistory
from distgnn.sampling.weights import Weights


class Hop(NamedTuple):
    """The in-edges picked for some nodes, as a CSR over global ids."""

    indptr: np.ndarray
    sources: np.ndarray
    positions: np.ndarray | None
    edge_weights: np.ndarray | None


def checked_int(key: str, value: Any, low: int, high: int = 2**63 - 1) -> int:
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    whole = isinstance(number, Integral) and not isinstance(number, bool)
    rule = f"an integer of at least {low}" if high == 2**63 - 1 else f"an integer from {low} to {high}"
    require(whole and low <= number <= high, key, value, rule)
    return int(number)


def checked_fanouts(key: str, fanouts: Any) -> tuple[int, ...]:
    values = fanouts.tolist() if hasattr(fanouts, "tolist") else fanouts
    valid = isinstance(values, Sequence) and len(values) > 0
    valid = valid and all(isinstance(f, Integral) and (f == -1 or 0 < int(f) < 2**31) for f in values)
    require(valid, key, fanouts, "a list with a positive integer, or -1 for all neighbours, for each layer")
    return tuple(int(fanout) for fanout in values)


def step_key(seed: int, stream: Any, step: int, hop: int) -> int:
    return _native.draw(_native.draw(_native.stream_key(seed, stream), step), hop)


class Sampler(ABC):
    """A batch is a pure function of the graph, the arguments, the seeds and the step."""

    def __init__(
        self,
        graph: Graph,
        fanouts: Sequence[int],
        prob: str | None,
        mask: str | None,
        seed: int,
        threads: int | None,
        edge_ids: bool,
        edge_data: Sequence[str],
        values: str | None,
    ) -> None:
        require(isinstance(graph, Graph), "graph", type(graph).__name__, "a distgnn.Graph")
        self.graph = graph
        self.fanouts = checked_fanouts("fanouts", fanouts)
        self.seed = checked_int("seed", seed, 0)
        self._threads = usable_cores() if threads is None else checked_int("threads", threads, 1, 4096)
        names = [edge_data] if isinstance(edge_data, str) else edge_data
        self._edge_data = {name: graph._edge_array(name, "edge_data") for name in names}
        self._edge_ids, self._prob = bool(edge_ids), prob
        self._want_edges = bool(edge_ids or names or values is not None)
        self._history = WeightHistory(Weights.load(graph, prob, mask, values, self._threads), self._threads)

    def sample(self, seeds: Any, step: int = 0) -> Batch:
        """Sample the blocks that compute `seeds`, which may repeat. Each step draws afresh."""
        self._history.consumed = step = checked_int("step", step, 0)
        return self._sample(seeds, step)

    def set_weights(self, weights: Any, edges: Any = None, *, step: int) -> None:
        """Change the probabilities of `edges` (ids; all edges if None) for `step` and later steps.

        A mask still applies on top, and a sampler without `prob` starts from ones. Nothing is rebuilt: from that
        step on, picks scan the rows.
        """
        self._add_change(Change.checked(self.graph, weights, edges, checked_int("step", step, 0)))

    def _add_change(self, change: Change) -> None:
        self._history.add(change)

    @abstractmethod
    def _pick(self, weights: Weights, nodes: np.ndarray, fanout: int, step: int, hop: int) -> Hop:
        """Pick in-edges for distinct `nodes`. Hop 0 is the one from the seeds."""

    def _sample(self, seeds: Any, step: int, hops: range | None = None) -> Batch:
        num_nodes, threads = self.graph.num_nodes, self._threads
        # Native code runs without the GIL, so it gets a copy that no other thread can change under it.
        seeds = as_ids(seeds, "seeds", num_nodes).copy()
        nodes, seed_index = _native.relabel(seeds[:0], seeds, num_nodes, threads)
        with self._history.at(step) as weights:
            picks = []
            for hop in hops or range(len(self.fanouts)):
                picked = self._pick(weights, nodes, self.fanouts[hop], step, hop)
                nodes, indices = _native.relabel(nodes, picked.sources, num_nodes, threads)
                picks.append((hop, picked, indices, len(nodes)))
            # Each hop's nodes start with those of the hop before, so all blocks share these arrays.
            per_node: dict[str, Any] = {name: take(table, nodes, threads) for name, table in weights.totals.items()}
            per_node["src_nodes"] = nodes
            blocks = tuple(
                Block(
                    indptr=picked.indptr,
                    indices=indices,
                    key=step_key(self.seed, _native.Stream.dropout, step, hop) >> 1,
                    edge_weights=picked.edge_weights,
                    **{name: array[:num_src] for name, array in per_node.items()},
                    **self._per_edge(weights, picked.positions),
                )
                for hop, picked, indices, num_src in reversed(picks)
            )
        return Batch(blocks, read_only(seed_index.astype(np.int64)))

    def _per_edge(self, weights: Weights, positions: np.ndarray | None) -> dict[str, Any]:
        if positions is None:
            return {}
        tables = dict(self._edge_data)
        if weights.names is None and weights.prob is not None and self._prob in tables:
            tables[self._prob] = weights.prob
        fields: dict[str, Any] = {"edge_data": {name: take(t, positions, self._threads) for name, t in tables.items()}}
        if self._edge_ids:
            ids = self.graph.edge_ids
            fields["edge_ids"] = positions if ids is None else take(ids, positions, self._threads)
        if weights.values is not None:
            fields["values"] = take(weights.values, positions, self._threads)
        return fields
