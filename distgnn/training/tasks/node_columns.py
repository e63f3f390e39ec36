"""What `predict` writes for single nodes: their ids, and columns made from their outputs."""

from collections.abc import Callable, Iterator

import numpy as np

from distgnn._console import progress
from distgnn.graph import Outline
from distgnn.graph.arrays import slices
from distgnn.training.tasks.asked import ids_under_own_names
from distgnn.training.tasks.query import Columns, Lookup, Predictor

# A file is written in parts of about this many numbers.
NUMBERS_AT_ONCE = 1 << 23


def node_columns(
    store: Outline,
    rows: np.ndarray,
    outputs: Callable[[np.ndarray], Lookup],
    columns_of: Callable[[np.ndarray], Columns],
    rows_per_pass: int | None = None,
    with_types: bool = False,
) -> Iterator[Columns]:
    """Each row's id and what `columns_of` makes of its output. `outputs` computes `rows_per_pass` nodes at a time."""
    if len(rows) == 0:  # an empty file has its columns too
        yield {**_id_columns(store, rows, with_types), **columns_of(outputs(rows)(rows))}
        return
    with progress("writing", len(rows)) as bar:
        for some in slices(len(rows), rows_per_pass or len(rows)):
            nodes = store.nodes_of(rows[some])
            outputs_of = outputs(nodes)
            width = outputs_of(nodes[:1]).shape[1]
            for part in slices(len(nodes), max(1, NUMBERS_AT_ONCE // max(width, 32))):
                yield {**_id_columns(store, rows[some][part], with_types), **columns_of(outputs_of(nodes[part]))}
                bar(some.start + part.stop)


def _id_columns(store: Outline, rows: np.ndarray, with_types: bool = False) -> Columns:
    """Nodes of several types need their `type`, since an id is unique only within it."""
    import pyarrow as pa

    if not with_types:
        return ids_under_own_names(store, rows[:, None]) if store.task == "node" else {"id": store.ids(rows)}
    names = pa.array([node_type.name for node_type in store.node_types])
    return {"type": names.take(store.types_of(rows)), "id": store.ids(rows).cast(pa.large_string())}


def embedding_columns(store: Outline, rows: np.ndarray | None, predictor: Predictor) -> Iterator[Columns]:
    """The model's outputs for these rows, or for all. In a timed graph they see all edges."""
    rows = store.input_rows if rows is None else rows
    with_types = len(store.node_types) > 1
    return node_columns(store, rows, predictor.outputs, lambda outputs: {"embedding": outputs}, with_types=with_types)
