"""Keeps a file of predictions in step with the target's table: a row that cannot be asked has its keys alone."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.graph import Outline
from distgnn.graph.clock import END_OF_TIME
from distgnn.graph.folder import under
from distgnn.graph.node_ids import from_arrays
from distgnn.training.tasks.query import Columns


def with_unasked_rows(
    parts: Iterator[Columns], store: Outline, questions: np.ndarray, split: str | None
) -> Iterator[Columns]:
    """`parts` answer the questions of these rising numbers, which are those of the test split, or else all."""
    rows = store.unasked["rows"]
    is_listed = store.unasked["is_test"] if split == "test" else np.ones(len(rows), bool)
    questions_before = (rows - np.arange(len(rows)))[is_listed]
    places = np.searchsorted(questions, questions_before)
    known = {name: cells.filter(is_listed) for name, cells in _keys_and_time(store).items()}
    start, first = 0, 0
    for columns in parts:
        count = len(next(iter(columns.values())))
        last = int(np.searchsorted(places, start + count, side="right"))
        order = np.insert(np.arange(count), places[first:last] - start, count + np.arange(last - first))
        yield {name: _joined(cells, known.get(name), slice(first, last), order) for name, cells in columns.items()}
        start, first = start + count, last


def _keys_and_time(store: Outline) -> dict[str, pa.Array]:
    names, times, columns = store.encoding["target_columns"], store.unasked["times"], {}
    for number, name in enumerate(names["keys"]):
        keys = from_arrays(under(f"{number}/", store.unasked), len(times))
        columns[name] = pc.if_else(pc.equal(keys, ""), None, keys)
    if names["time"] is not None and store.clock is not None:
        columns[names["time"]] = pc.if_else(times == END_OF_TIME, None, store.clock.values(times))
    return columns


def _joined(answered: Any, known: pa.Array | None, part: slice, order: np.ndarray) -> Any:
    """The `answered` cells and then that part of the `known` ones, or else as many empty cells, put in `order`."""
    count = len(answered)
    if isinstance(answered, np.ndarray) and answered.ndim == 2:
        blank = np.full((len(order) - count, answered.shape[1]), np.nan, answered.dtype)
        return np.concatenate([answered, blank])[order]
    cells = answered if isinstance(answered, pa.Array) else pa.array(answered)
    if known is None:
        return cells.take(pa.array(order, mask=order >= count))
    with suppress(pa.ArrowInvalid):  # integer ids stay integers, unless a key such as x7 or 007 is none
        if known.cast(cells.type).cast(known.type).equals(known):
            known = known.cast(cells.type)
    return pa.concat_arrays([cells.cast(known.type), known[part]]).take(order)
