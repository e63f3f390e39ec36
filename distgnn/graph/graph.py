"""A directed graph in CSC form."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from distgnn import _native
from distgnn.errors import ConfigError, DataError, suggest
from distgnn.graph.arrays import as_ids, as_numpy, as_times, entries_of, read_only, slices
from distgnn.graph.derived import Derived

MOST_NODES = 2**40 - 1
MOST_RELATIONS = 2**31 - 1


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Each node's in-edges, by relation, then by time, then as given. Build one with `from_edges` or `from_csc`.

    Attributes:
        indptr: `[num_nodes + 1]` int64. Node v's in-edges have positions `indptr[v]:indptr[v + 1]`.
        indices: `[num_edges]`. The source at each position; int32 where the ids fit.
        edge_data: `[num_edges, ...]` arrays by name, by position.
        edge_ids: `[num_edges]`. At each position, the edge's id: its place in the input, such as the lists given to
            `from_edges` or a table's rows. An added reverse has its original's. None where ids are positions.
        times: `[num_edges]` int64, by position, in any one unit. A seed sees only the edges before its own time.
            The lowest int64 marks an edge that has always been there: it lies in every window.
        relations: `[num_edges]` int32 below `num_relations`, by position. None where all edges are of one kind.
    """

    indptr: np.ndarray
    indices: np.ndarray
    edge_data: Mapping[str, np.ndarray] = field(default_factory=dict)
    edge_ids: np.ndarray | None = None
    times: np.ndarray | None = None
    relations: np.ndarray | None = None
    num_relations: int = 1
    _derived: Derived = field(default_factory=Derived)
    # Where this is one partition's rows: each row's node id. `indices` then holds ids, not rows.
    _row_ids: np.ndarray | None = None
    _num_edge_ids: int | None = None

    @classmethod
    def from_edges(
        cls,
        src: Any,
        dst: Any,
        num_nodes: int | None = None,
        edge_data: Mapping[str, Any] | None = None,
        *,
        times: Any = None,
        relations: Any = None,
        num_relations: int | None = None,
    ) -> Graph:
        """Build a graph with an edge from each `src[i]` to `dst[i]`, whose id is i. Repeated edges are kept.

        `times` and `relations` are one integer per edge. Relations count from 0.
        """
        if num_nodes is None:
            ends = [as_ids(ids, name, MOST_NODES) for name, ids in (("src", src), ("dst", dst))]
            num_nodes = 1 + max(int(ids.max(initial=-1)) for ids in ends)
        if not 0 <= operator.index(num_nodes) <= MOST_NODES:
            raise DataError(f"num_nodes is {num_nodes}, but must be at least 0 and below 2**40.")
        src, dst = as_ids(src, "src", num_nodes), as_ids(dst, "dst", num_nodes)
        if len(src) != len(dst):
            raise DataError(f"src has {len(src)} items and dst has {len(dst)}. Give one of each per edge.")
        data = _checked_edge_data(edge_data, len(src))
        times = None if times is None else as_times(times, "times", len(src), "edge")
        relations, num_relations = _checked_relations(relations, num_relations, len(src))
        indptr, order = _sorted_into_rows(dst, int(num_nodes), relations, times)
        return cls(
            indptr,
            read_only(src[order]),
            edge_data={name: read_only(data[name][order]) for name in data},
            edge_ids=order,
            times=None if times is None else read_only(times[order]),
            relations=None if relations is None else read_only(relations[order]),
            num_relations=num_relations,
        )

    @classmethod
    def from_csc(
        cls,
        indptr: Any,
        indices: Any,
        edge_data: Mapping[str, Any] | None = None,
        *,
        times: Any = None,
        relations: Any = None,
        num_relations: int | None = None,
    ) -> Graph:
        """Build a graph in which node v's sources are `indices[indptr[v]:indptr[v + 1]]`.

        The arrays are shared, not copied, if they have the right type, the edge data is read-only, and each row is
        in order of relation and time. Do not change them afterwards. An edge's id is its place in `indices`.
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
        times = None if times is None else as_times(times, "times", len(indices), "edge")
        relations, num_relations = _checked_relations(relations, num_relations, len(indices))
        if not _rows_are_sorted(indptr, relations, times):
            num_nodes = len(indptr) - 1
            dst = np.repeat(np.arange(num_nodes, dtype=indices.dtype), np.diff(indptr))
            return cls.from_edges(
                indices, dst, num_nodes, data, times=times, relations=relations, num_relations=num_relations
            )
        owned = {name: read_only(array.copy()) if array.flags.writeable else array for name, array in data.items()}
        return cls(
            read_only(np.require(indptr, np.int64)),
            read_only(indices),
            owned,
            times=None if times is None else read_only(times),
            relations=None if relations is None else read_only(relations),
            num_relations=num_relations,
        )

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

    @property
    def plain(self) -> bool:
        """Whether it has neither relations nor times."""
        return self.relations is None and self.times is None

    @cached_property
    def end_time(self) -> int:
        """In a graph with times, the first time at which all edges are seen."""
        assert self.times is not None
        return min(int(self.times.max()) + 1, 2**63 - 1) if self.num_edges > 0 else 0

    def __repr__(self) -> str:
        parts = [f"num_nodes={self.num_nodes}", f"num_edges={self.num_edges}", f"edge_data={list(self.edge_data)}"]
        if self.relations is not None:
            parts.append(f"num_relations={self.num_relations}")
        if self.times is not None:
            parts.append("with times")
        return f"Graph({', '.join(parts)})"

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


def _checked_relations(relations: Any, num_relations: int | None, num_edges: int) -> tuple[np.ndarray | None, int]:
    if num_relations is not None and not 1 <= operator.index(num_relations) <= MOST_RELATIONS:
        raise DataError(f"num_relations is {num_relations}, but must be at least 1 and below 2**31.")
    if relations is None:
        if num_relations not in (None, 1):
            raise DataError(f"num_relations is {num_relations}, so give each edge's relation in relations=.")
        return None, 1
    checked = as_ids(relations, "relations", num_relations or MOST_RELATIONS, np.int32)
    if len(checked) != num_edges:
        raise DataError(f"relations has {len(checked)} items, but there are {num_edges} edges.")
    return checked, int(num_relations or checked.max(initial=0) + 1)


def _sorted_into_rows(
    dst: np.ndarray, num_nodes: int, relations: np.ndarray | None, times: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of the nodes' rows, and the edge at each position."""
    keys = [key for key in (times, relations) if key is not None]
    if not keys:
        return _native.group_by(dst, num_nodes)
    by_keys = np.lexsort(keys)
    indptr, by_node = _native.group_by(dst[by_keys], num_nodes)
    return indptr, read_only(by_keys.astype(by_node.dtype)[by_node])


def _rows_are_sorted(indptr: np.ndarray, relations: np.ndarray | None, times: np.ndarray | None) -> bool:
    if relations is None and times is None:
        return True
    for part in slices(int(indptr[-1]) - 1):
        following = slice(part.start + 1, part.stop + 1)
        falls = np.zeros(part.stop - part.start, bool) if times is None else times[following] < times[part]
        if relations is not None:
            falls = np.where(relations[following] == relations[part], falls, relations[following] < relations[part])
        positions = np.flatnonzero(falls) + following.start
        starts_row = indptr[np.searchsorted(indptr, positions)] == positions
        if not starts_row.all():
            return False
    return True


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
