"""A directed graph in CSC form."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distgnn import _native
from distgnn.errors import ConfigError, DataError, suggest
from distgnn.graph.arrays import as_ids, as_numpy, entries_of, read_only, slices
from distgnn.graph.derived import Derived

MOST_NODES = 2**40 - 1


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Each node's in-edges, in one fixed order. Build one with `from_edges` or `from_csc`.

    Attributes:
        indptr: `[num_nodes + 1]` int64. Node v's in-edges have positions `indptr[v]:indptr[v + 1]`.
        indices: `[num_edges]`. The source at each position; int32 where the ids fit.
        edge_data: `[num_edges, ...]` arrays by name, by position.
        edge_ids: `[num_edges]`. At each position, the edge's id: its place in the input, such as the lists given to
            `from_edges` or a table's rows. An added reverse has its original's. None where ids are positions.
    """

    indptr: np.ndarray
    indices: np.ndarray
    edge_data: Mapping[str, np.ndarray] = field(default_factory=dict)
    edge_ids: np.ndarray | None = None
    _derived: Derived = field(default_factory=Derived)
    # Where this is one partition's rows: each row's node id. `indices` then holds ids, not rows.
    _row_ids: np.ndarray | None = None
    _num_edge_ids: int | None = None

    @classmethod
    def from_edges(
        cls, src: Any, dst: Any, num_nodes: int | None = None, edge_data: Mapping[str, Any] | None = None
    ) -> Graph:
        """Build a graph with an edge from each `src[i]` to `dst[i]`, whose id is i. Repeated edges are kept."""
        if num_nodes is None:
            ends = [as_ids(ids, name, MOST_NODES) for name, ids in (("src", src), ("dst", dst))]
            num_nodes = 1 + max(int(ids.max(initial=-1)) for ids in ends)
        if not 0 <= operator.index(num_nodes) <= MOST_NODES:
            raise DataError(f"num_nodes is {num_nodes}, but must be at least 0 and below 2**40.")
        src, dst = as_ids(src, "src", num_nodes), as_ids(dst, "dst", num_nodes)
        if len(src) != len(dst):
            raise DataError(f"src has {len(src)} items and dst has {len(dst)}. Give one of each per edge.")
        data = _checked_edge_data(edge_data, len(src))
        indptr, order = _native.group_by(dst, int(num_nodes))
        return cls(indptr, read_only(src[order]), {name: read_only(data[name][order]) for name in data}, order)

    @classmethod
    def from_csc(cls, indptr: Any, indices: Any, edge_data: Mapping[str, Any] | None = None) -> Graph:
        """Build a graph in which node v's sources are `indices[indptr[v]:indptr[v + 1]]`.

        `indptr`, `indices` and read-only edge data are shared, not copied, if they have the right type. Do not
        change them afterwards.
        """
        indptr = as_ids(indptr, "indptr", 2**63 - 1)
        if len(indptr) == 0:
            raise DataError("indptr is empty, but needs one item more than there are nodes.")
        indices = as_ids(indices, "indices", len(indptr) - 1)
        if indptr[0] != 0 or indptr[-1] != len(indices):
            raise DataError(
                f"indptr runs from {indptr[0]} to {indptr[-1]}, but must run from 0 to len(indices), {len(indices)}."
            )
        for part in slices(len(indptr) - 1):
            falls = indptr[1:][part] < indptr[part]
            if falls.any():
                node = part.start + int(np.argmax(falls))
                raise DataError(f"indptr[{node + 1}] is below indptr[{node}], but offsets must not decrease.")
        data = _checked_edge_data(edge_data, len(indices))
        owned = {name: read_only(array.copy()) if array.flags.writeable else array for name, array in data.items()}
        return cls(read_only(np.require(indptr, np.int64)), read_only(indices), owned)

    @property
    def num_nodes(self) -> int:
        return len(self.indptr) - 1

    @property
    def num_edges(self) -> int:
        return len(self.indices)

    @property
    def num_edge_ids(self) -> int:
        """The number of edges in the input. Reverses add none, and edges that were left out keep their ids."""
        return self.num_edges if self._num_edge_ids is None else self._num_edge_ids

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges}, edge_data={list(self.edge_data)})"

    def _edge_array(self, name: str, argument: str) -> np.ndarray:
        if not isinstance(name, str) or name not in self.edge_data:
            known = ", ".join(self.edge_data) or "none"
            hint = suggest(name, self.edge_data) if isinstance(name, str) else " Give a name, not an array."
            raise ConfigError(f"{argument} names edge data {name!r}, but the graph has: {known}.{hint}")
        return self.edge_data[name]

    def _edge_column(self, name: str, argument: str) -> np.ndarray:
        """One number per edge. "feat:2" is column 2 of the edge data "feat"."""
        stem, _, column = name.rpartition(":") if isinstance(name, str) else ("", "", "")
        if column.isdecimal() and name not in self.edge_data:
            table = self._edge_array(stem, argument)
            if table.ndim != 2 or int(column) >= table.shape[1]:
                raise ConfigError(f"{argument} is {name!r}, but {stem} has shape {table.shape}.")
            return table[:, int(column)]
        array = self._edge_array(name, argument)
        if array.size != self.num_edges:
            raise ConfigError(
                f"{argument} needs one number per edge, but {name} has shape {array.shape}. Try {name}:0."
            )
        return array.reshape(-1)

    def _describe_edge(self, position: int) -> str:
        dst = int(np.searchsorted(self.indptr, position, side="right")) - 1
        if self._row_ids is not None:  # a position in a partition means nothing to the user
            return f"the edge {self.indices[position]} -> {self._row_ids[dst]}"
        edge = position if self.edge_ids is None else self.edge_ids[position]
        return f"edge {edge} ({self.indices[position]} -> {dst})"

    def _positions_of(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positions of each of these edge ids in turn, and how many each has."""
        ids = self.edge_ids
        assert ids is not None
        order = self._derived.get(("edge-order-v1",), lambda: {"order": np.argsort(ids)})["order"]
        edges = edges.astype(ids.dtype)  # or NumPy would convert all of `ids`
        firsts = np.searchsorted(ids, edges, side="left", sorter=order)
        counts = np.searchsorted(ids, edges, side="right", sorter=order) - firsts
        return order[entries_of(firsts, counts)], counts


def _checked_edge_data(edge_data: Mapping[str, Any] | None, num_edges: int) -> dict[str, np.ndarray]:
    if not isinstance(edge_data, Mapping | None):
        raise DataError('edge_data must map names to arrays, as in {"w": weights}.')
    checked = {}
    for name, values in (edge_data or {}).items():
        array = as_numpy(values, f"edge_data[{name!r}]")
        if array.shape[:1] != (num_edges,):
            raise DataError(f"edge_data[{name!r}] has shape {array.shape}, but there are {num_edges} edges.")
        checked[name] = np.require(array, array.dtype.newbyteorder("="), ["C", "A", "E"])
    return checked
