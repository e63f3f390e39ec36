"""Edge weights in the form that native code reads, and the per-node totals that follow from them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from distgnn import _native
from distgnn.errors import DataError
from distgnn.graph import Graph
from distgnn.graph.arrays import slices
from distgnn.graph.batch import Array
from distgnn.sampling.engine import Engine
from distgnn.sampling.exclusion import Exclusion

FLOAT32 = np.finfo(np.float32)
TOTALS = ("degrees", "weighted_degrees", "loop_values")


@dataclass(frozen=True)
class Weights:
    """An edge weighs `prob * mask`, where None stands for ones, and is eligible if that is above 0.

    Attributes:
        prob: `[num_edges]` float32.
        mask: `[num_edges]` uint8.
        values: `[num_edges]` float32 or float64, for `Block.values`.
        totals: `[num_nodes]` tables of Block's `degrees` and, where needed, `weighted_degrees` and `loop_values`.
        names: The edge data that prob and mask are, or None once the weights have changed.
        bounds: `[num_nodes, 2]` int64 that hold each row's RowBound (ops/sampling/rejection_rules.h), where edges are
            drawn from these weights by rejection.
    """

    graph: Graph
    prob: np.ndarray | None
    mask: np.ndarray | None
    values: np.ndarray | None
    totals: dict[str, np.ndarray]
    names: tuple[str | None, str | None] | None
    bounds: np.ndarray | None = None

    @classmethod
    def load(cls, graph: Graph, prob: str | None, mask: str | None, values: str | None, threads: int) -> Weights:
        weights = cls(
            graph,
            prob=None if prob is None else _column(graph, prob, "prob", as_prob),
            mask=None if mask is None else _column(graph, mask, "mask", _as_mask),
            values=None if values is None else _column(graph, values, "values", _as_values),
            totals={},
            names=(prob, mask),
        )

        def build() -> dict[str, np.ndarray]:
            totals = weights.tally(None, threads)
            if values is not None:
                return totals
            # Changed weights may bring in a self-loop that these leave out, so the bare graph decides.
            bare = totals if weights.uniform else cls.load(graph, None, None, None, threads).totals
            has_loops = not np.array_equal(bare["degrees"], bare.get("weighted_degrees", bare["degrees"]))
            names = ["degrees", "weighted_degrees"] if has_loops else ["degrees"]
            return {name: totals[name] for name in names}

        weights.totals.update(graph._derived.get(("degrees-v1", prob, mask, values), build))
        return weights

    @property
    def uniform(self) -> bool:
        return self.prob is None and self.mask is None

    @property
    def changed(self) -> bool:
        return self.names is None

    @property
    def native(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray | None]:
        return self.graph.indptr, self.graph.indices, self.prob, self.mask

    def with_bounds(self, threads: int) -> Weights:
        def build() -> dict[str, np.ndarray]:
            bounds = np.empty((self.graph.num_nodes, 2), np.int64)
            replace(self, bounds=bounds).update_bounds(None, threads)
            return {"bounds": bounds}

        arrays = build() if self.changed else self.graph._derived.get(("bounds-v1", self.names), build)
        return replace(self, bounds=arrays["bounds"])

    def update_bounds(self, nodes: np.ndarray | None, threads: int) -> None:
        """Bring the bounds of distinct `nodes`, or of every node, in line with `prob`."""
        _native.fill_bounds(self.native, self._as_ids(nodes), self.bounds, threads)

    def totals_of(self, engine: Engine, nodes: Array, excluded: Exclusion | None, threads: int) -> dict[str, Array]:
        """`GraphRows.totals`, over all times."""
        if excluded is not None:
            return self.tally_without(nodes, excluded, threads)
        return {name: engine.take(table, nodes) for name, table in self.totals.items()}

    def tally(self, nodes: np.ndarray | None, threads: int) -> dict[str, np.ndarray]:
        """Compute all three totals for `nodes`, or for every node."""
        degrees, weighted_degrees, loop_values, _, _ = _native.tally(
            *self.native, self.values, self._as_ids(nodes), threads, self.graph._row_ids
        )
        return {"degrees": degrees, "weighted_degrees": weighted_degrees, "loop_values": loop_values}

    def tally_without(self, nodes: np.ndarray, excluded: Exclusion, threads: int) -> dict[str, np.ndarray]:
        """The totals of nodes that lose edges, how many eligible ones are `lost`, and `kept_shares` of their weight."""
        row_ids = self.graph._row_ids
        banned = excluded.sources_of(nodes if row_ids is None else row_ids[nodes])
        arrays = _native.tally(*self.native, self.values, nodes, threads, row_ids, banned)
        return dict(zip((*TOTALS, "lost", "kept_shares"), arrays, strict=True))

    def _as_ids(self, nodes: np.ndarray | None) -> np.ndarray:
        dtype = self.graph.indices.dtype
        return np.arange(self.graph.num_nodes, dtype=dtype) if nodes is None else nodes.astype(dtype)


Describe = Callable[[int], str]


def as_prob(array: np.ndarray, describe: Describe) -> np.ndarray:
    """Return float32 weights, `array` itself if it is that. `describe` names the item at a place for an error."""
    _check_float32(array, describe)
    prob = np.ascontiguousarray(array, np.float32)
    if array.dtype.itemsize > 4:
        for part in slices(len(array)):  # a weight too small for float32 stays eligible
            prob[part][(prob[part] == 0) & (array[part] > 0)] = FLOAT32.smallest_subnormal
    return prob


def _as_mask(array: np.ndarray, describe: Describe) -> np.ndarray:
    if array.dtype != bool:
        _check_up_to(array, float(np.finfo(np.float64).max), describe, "finite and at least 0")
    return np.ascontiguousarray(array, bool).view(np.uint8)


def _as_values(array: np.ndarray, describe: Describe) -> np.ndarray:
    _check_float32(array, describe)
    return np.ascontiguousarray(array, np.float64 if array.dtype.itemsize > 4 else np.float32)


def _check_float32(array: np.ndarray, describe: Describe) -> None:
    _check_up_to(array, float(FLOAT32.max), describe, "finite, at least 0 and at most 3.4e38")


def _check_up_to(array: np.ndarray, high: float, describe: Describe, rule: str) -> None:
    for part in slices(len(array)):
        if not 0 <= float(array[part].min()) <= float(array[part].max()) <= high:  # NaN fails too
            wide = array[part].astype(np.float64)
            place = part.start + int(np.argmin((wide >= 0) & (wide <= high)))
            raise DataError(f"{describe(place)} is {array[place]}, but must be {rule}.")


def _column(
    graph: Graph, name: str, argument: str, convert: Callable[[np.ndarray, Describe], np.ndarray]
) -> np.ndarray:
    column = graph._edge_column(name, argument)

    def build() -> dict[str, np.ndarray]:
        converted = convert(column, lambda position: f"{argument} {name!r} of {graph._describe_edge(position)}")
        return {} if np.may_share_memory(converted, column) else {"converted": converted}

    derived = graph._derived.get((f"{argument}-v1", name), build)
    return derived.get("converted", column.view(np.uint8) if column.dtype == bool else column)
