"""A checkpoint's learned vectors, for looking up a few at a time in one process."""

from functools import cached_property

import numpy as np

from distgnn.graph import Outline
from distgnn.graph.arrays import slices
from distgnn.training.embeddings.index import KeyIndex, RowIndex
from distgnn.training.folder.shards import SavedRows, ShardFolder


class MappedRows:
    """The files are mapped at once, so the run may prune them afterwards. Any thread may call the methods.

    `store` need not be the run's. An id that was not saved, or whose type has no vectors, gets zeros.
    """

    def __init__(self, saved: SavedRows, folder: ShardFolder, store: Outline) -> None:
        self._saved, self._index = saved, RowIndex(store, saved.types)
        sizes = [saved.rows_in(shard) for shard in range(len(saved.keys))]
        self._keys = [folder.map(name, "<u8", (size,)) for name, size in zip(saved.keys, sizes, strict=True)]
        self._vectors = [
            folder.map(name, saved.dtype, (size, saved.width)) for name, size in zip(saved.vectors, sizes, strict=True)
        ]

    def take(self, nodes: np.ndarray) -> np.ndarray:
        """`[n, width]`. Numbers beyond the store's nodes count as unseen ids."""
        store = self._index.store
        rows = np.where(nodes < store.num_nodes, self._index.rows_of(nodes), -1)
        if store.fingerprint != self._saved.data:
            rows[rows >= 0] = self._by_key.rows_of(self._index.keys(rows[rows >= 0]))
        return self._vectors_of(rows)

    def knows_any(self) -> bool:
        """Whether some node of the store has a saved vector."""
        if self._index.store.fingerprint == self._saved.data:
            return True
        keys = (self._index.keys(np.arange(part.start, part.stop)) for part in slices(self._index.count, 1 << 16))
        return any((self._by_key.rows_of(some) >= 0).any() for some in keys)

    @cached_property
    def _by_key(self) -> KeyIndex:
        return KeyIndex(np.concatenate([np.empty(0, np.uint64), *self._keys]))

    def _vectors_of(self, rows: np.ndarray) -> np.ndarray:
        vectors = np.zeros((len(rows), self._saved.width), self._saved.dtype)
        shards, places = np.divmod(rows, self._saved.shard_rows)
        for shard in np.unique(shards[rows >= 0]):
            some = np.flatnonzero(shards == shard)
            vectors[some] = self._vectors[shard][places[some]]
        return vectors
