"""A store that also knows the nodes of one call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from distgnn.data.edge_streams import TIME, Edges
from distgnn.graph import Store
from distgnn.graph.clock import END_OF_TIME
from distgnn.graph.id_index import PLAIN_INTEGER, Ids

_STORE_FIELDS = [each.name for each in fields(Store)]


class NewNode(NamedTuple):
    """`features` are its table's own columns. `time` is END_OF_TIME if its row has none."""

    id: str
    type: int
    features: np.ndarray
    time: int = END_OF_TIME


def with_room(store: Store, room: int) -> Store:
    """Each type also owns `room` numbers past the graph's, so that a model can tell a new node's type by its number."""
    if len(store.node_types) == 1:
        return store
    types = []
    for number, kind in enumerate(store.node_types):
        start = store.num_nodes + number * room
        types.append(kind._replace(ranges=[*kind.ranges, (start, start + room)]))
    return replace(store, node_types=types)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WithAdded(Store):
    """Its ids and times are those of a store that was rebuilt with the rows. Its graph and features are `base`'s.

    Attributes:
        new_nodes: By number.
        numbers: Those numbers by type and id.
        edges: The added ones.
    """

    base: Store
    new_nodes: Mapping[int, NewNode]
    numbers: Mapping[tuple[int, str], int]
    edges: Edges

    @classmethod
    def over(cls, base: Store, roomy: Store, new_nodes: Mapping[int, NewNode], edges: Edges) -> WithAdded:
        """`roomy` is `with_room` of the base."""
        numbers = {(node.type, node.id): number for number, node in new_nodes.items()}
        same = {name: getattr(roomy, name) for name in _STORE_FIELDS}
        return cls(**same, base=base, new_nodes=new_nodes, numbers=numbers, edges=edges)

    @property
    def end_time(self) -> int:
        return int(self.edges.data[TIME].max(initial=self.base.end_time - 1)) + 1

    @property
    def first_times(self) -> Any:
        return _ByNode(self._own_times)

    def existing(self, node_type: int, at: int | None = None) -> np.ndarray:
        """In order of number."""
        known = self.edges if at is None else self.edges.where(self.edges.data[TIME] <= at)
        new = np.array([number for number, node in self.new_nodes.items() if at is None or node.time <= at], np.int64)
        rows = np.concatenate([new, known.src, known.dst])
        return np.union1d(self.base.existing(node_type, at), rows[self.types_of(rows) == node_type])

    def rows_of_nodes(self, nodes: np.ndarray) -> np.ndarray:
        return np.asarray(nodes, np.int64)

    def has_rows(self, rows: np.ndarray) -> np.ndarray:
        return (rows >= self.num_nodes) | self.base.has_rows(np.where(rows >= self.num_nodes, -1, rows))

    def rows_of(self, ids: Ids, node_type: int | None = None) -> np.ndarray:
        number = self.seed_types[0] if node_type is None else node_type
        rows = self.base.rows_of(ids, number)
        if self.numbers:
            for place in np.flatnonzero(rows < 0):
                rows[place] = self.numbers.get((number, str(ids[place])), -1)
        return rows

    def ids(self, rows: np.ndarray) -> pa.Array:
        """New ids are integers if the others of their type are, and if they can be."""
        rows = np.asarray(rows, np.int64)
        is_new = rows >= self.num_nodes
        old = self.base.ids(rows[~is_new])
        if not is_new.any():
            return old
        nodes = [self.new_nodes[row] for row in rows[is_new].tolist()]
        new, kinds = pa.array([node.id for node in nodes], pa.large_string()), {str(old.type)}
        if len(self.node_types) > 1:
            kinds = {self._id_types[number] for number in np.unique(self.types_of(rows))}
        if kinds == {"int64"} and all(PLAIN_INTEGER.fullmatch(n.id) and abs(int(n.id)) < 2**63 for n in nodes):
            new = new.cast(pa.int64())
        places = np.argsort(np.argsort(is_new, kind="stable"))
        return pa.concat_arrays([old.cast(new.type), new]).take(places)

    def _own_times(self, nodes: np.ndarray) -> np.ndarray:
        is_new = nodes >= self.num_nodes
        times = self.base.first_times[np.where(is_new, 0, nodes)]
        times[is_new] = [self.new_nodes[node].time for node in nodes[is_new].tolist()]
        return times


@dataclass(frozen=True)
class _ByNode:
    """Stands for an array with an item for each node, which no call may build."""

    of: Callable[[np.ndarray], np.ndarray]

    def __getitem__(self, nodes: np.ndarray) -> np.ndarray:
        return self.of(nodes)
