"""Moves learned vectors between the trainers and a checkpoint's files. The driver holds one shard at a time."""

from collections.abc import Callable

import numpy as np

from distgnn.graph.arrays import slices
from distgnn.training.embeddings.index import KeyIndex, RowIndex
from distgnn.training.folder.shards import SavedRows, ShardFolder
from distgnn.training.worker_group import Workers

SHARD_NUMBERS = 1 << 22  # of vectors; the moments are up to twice as many


class NotFinite(ArithmeticError):
    pass


def save_rows(
    workers: Workers,
    index: RowIndex,
    width: int,
    write: Callable[[np.ndarray], str],
    before: SavedRows | None,
    with_moments: bool,
) -> SavedRows:
    """`write` stores an array and returns its name. `before` is the run's previous table, whose keys still hold."""
    shard_rows = max(1, SHARD_NUMBERS // width) if before is None else before.shard_rows
    parts = list(slices(index.count, shard_rows))
    vectors, moments, dtype = [], [], np.dtype(np.float32)
    for part in parts:
        rows = workers.learned_rows(part.start, part.stop)
        if not np.isfinite(rows).all():
            raise NotFinite
        dtype = rows.dtype
        vectors.append(write(rows[:, 0]))
        if with_moments and rows.shape[1] > 1:
            moments.append(write(rows[:, 1:]))
    if before is not None and before.data == index.store.fingerprint:
        keys = before.keys
    else:
        keys = [write(index.keys(np.arange(part.start, part.stop))) for part in parts]
    return SavedRows(
        index.store.fingerprint, index.types, index.count, width, dtype.str, shard_rows, keys, vectors, moments
    )


def load_rows(workers: Workers, index: RowIndex, saved: SavedRows, folder: ShardFolder) -> int:
    """Give the trainers the saved rows, and return how many they have got.

    On another store those go by id, and the rows of ids that were not saved become 0. If no id was, nothing changes.
    """
    by_key = None
    if (saved.data, saved.types) != (index.store.fingerprint, index.types):
        keys = [index.keys(np.arange(part.start, part.stop)) for part in slices(index.count, 1 << 20)]
        by_key = KeyIndex(np.concatenate([np.empty(0, np.uint64), *keys]))
    loaded = 0
    for shard, name in enumerate(saved.vectors):
        count = saved.rows_in(shard)
        rows = shard * saved.shard_rows + np.arange(count)
        if by_key is not None:
            rows = by_key.rows_of(np.frombuffer(folder.read(saved.keys[shard]), "<u8"))
        if (rows < 0).all():
            continue
        if by_key is not None and loaded == 0:
            workers.clear_learned_rows()
        vectors = np.frombuffer(folder.read(name), saved.dtype).reshape(count, saved.width)
        moments = None
        if saved.moments:
            moments = np.frombuffer(folder.read(saved.moments[shard]), saved.dtype).reshape(count, -1, saved.width)
        workers.put_learned_rows(rows, vectors, moments)
        loaded += int(np.count_nonzero(rows >= 0))
    return loaded
