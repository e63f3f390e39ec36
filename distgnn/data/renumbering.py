"""Gives a new graph's nodes the numbers that they had in a run, since an own model may index by them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from distgnn.data.contents import Contents, Edges, EdgeSpool, Links
from distgnn.graph.arrays import id_dtype, row_slices
from distgnn.graph.node_ids import find


def renumber(contents: Contents, run_ids: pa.Array, scratch: Path) -> np.ndarray:
    """Put the run's ids first, and return each input row's new row. An id that is gone stays as a blank node."""
    ids, read_features = contents.all_ids(), contents.features
    rows = find(ids, run_ids).astype(np.int64)
    is_new = rows < 0
    count = len(run_ids) + int(is_new.sum())
    rows[is_new] = np.arange(len(run_ids), count)
    rows = rows.astype(id_dtype(count))
    if np.array_equal(rows, np.arange(count)):
        return rows

    def features() -> Iterator[np.ndarray]:
        assert read_features is not None
        width, start = next(read_features()).shape[1], 0
        table = np.memmap(scratch / "renumbered-features", np.float32, "w+", shape=(count, width))
        for some in read_features():
            table[rows[start : start + len(some)]] = some
            start += len(some)
        return (np.array(table[part]) for part in row_slices(count, width))

    id_type = ids.type if ids.type == run_ids.type else pa.large_string()
    contents.num_nodes, contents.ids = (
        count,
        pa.concat_arrays([run_ids.cast(id_type), ids.filter(is_new).cast(id_type)]),
    )
    moved = (Edges(rows[src], rows[dst], data) for src, dst, data in contents.edges)
    contents.edges, contents.features = EdgeSpool(scratch / "renumbered-edges", moved), read_features and features
    if contents.labels is not None and contents.splits is not None:
        contents.labels = contents.labels.placed(rows, count)
        contents.splits = {name: rows[nodes] for name, nodes in contents.splits.items()}
    if contents.links is not None:
        contents.links = Links(*({name: rows[part[name]] for name in part} for part in contents.links))
    return rows
