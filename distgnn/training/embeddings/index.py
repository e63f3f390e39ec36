"""Which nodes have a learned vector, and in which row of the table."""

from __future__ import annotations

import hashlib
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from distgnn import _native
from distgnn.graph import Outline

if TYPE_CHECKING:
    import pyarrow as pa


class RowIndex:
    """The table has a row for each node of `types`, in the order of the nodes.

    Attributes:
        is_identity: Whether every node's row is its own number.
    """

    def __init__(self, store: Outline, types: Collection[str]) -> None:
        self.store = store
        self.types = [kind.name for kind in store.node_types if kind.name in types]
        ranges = sorted(ends for kind in store.node_types if kind.name in types for ends in kind.ranges)
        # The empty first range gives every node one that starts at or before it.
        self._starts, self._stops = np.minimum(np.array([(0, 0), *ranges], np.int64), store.num_rows).T
        self._first_rows = np.concatenate([[0], np.cumsum(self._stops - self._starts)])
        self.count = int(self._first_rows[-1])
        self.is_identity = self.count == store.num_nodes

    def rows_of(self, nodes: np.ndarray) -> np.ndarray:
        """int64, with -1 for a node without a row."""
        if self.is_identity:
            return nodes.astype(np.int64)
        nodes = self.store.rows_of_nodes(nodes)
        ranges = np.searchsorted(self._starts, nodes, side="right") - 1
        return np.where(nodes < self._stops[ranges], nodes - self._starts[ranges] + self._first_rows[ranges], -1)

    def keys(self, rows: np.ndarray) -> np.ndarray:
        """`id_keys` of these rows' nodes."""
        ranges = np.searchsorted(self._first_rows, rows, side="right") - 1
        nodes = rows - self._first_rows[ranges] + self._starts[ranges]
        keys, types = np.empty(len(rows), np.uint64), self.store.types_of(nodes)
        for number in np.unique(types):
            some = types == number
            keys[some] = id_keys(self.store.node_types[number].name, self.store.ids(nodes[some]))
        return keys


def id_keys(node_type: str, ids: pa.Array) -> np.ndarray:
    """64 bits for each id, which depend on its text and its type's name alone."""
    from distgnn.data.draws import id_hashes

    key = int.from_bytes(hashlib.sha256(node_type.encode()).digest()[:8], "little")
    return _native.draw_each(key, id_hashes(ids).view(np.int64))


class KeyIndex:
    """Finds rows by their keys."""

    def __init__(self, keys: np.ndarray) -> None:
        self._order = np.argsort(keys)
        self._sorted = keys[self._order]

    def rows_of(self, keys: np.ndarray) -> np.ndarray:
        """-1 for an unknown key."""
        if len(self._sorted) == 0:
            return np.full(len(keys), -1)
        places = np.minimum(np.searchsorted(self._sorted, keys), len(self._sorted) - 1)
        return np.where(self._sorted[places] == keys, self._order[places], -1)
