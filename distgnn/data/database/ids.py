"""A table's ids, and the rows that other tables' keys point to."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.database.folder import Source
from distgnn.data.draws import Purpose, draw, id_hashes
from distgnn.data.tables.ids import Numbering, has_only_whole_floats, whole_floats_as_integers
from distgnn.data.tables.names import MISSING
from distgnn.data.tables.table import PLACE, Table, id_column
from distgnn.data.tables.values import flags
from distgnn.errors import DataError
from distgnn.graph.arrays import with_slices

EMPTY, DANGLING = -1, -2  # in place of a row
NO_KEY = (*MISSING, "none")  # in any letter case, unless it is an id


class Ids:
    """Without a `column`, the ids are row numbers. Without a `source`, they are the keys that are looked up."""

    def __init__(self, name: str, source: Source | None, column: str | None) -> None:
        self._name, self._source, self._column = name, source, column

    def __len__(self) -> int:
        return len(self._numbering) if self._source is None else self._source.values.spool.count

    def array(self, notes: list[str]) -> pa.Array:
        if len(self) == 0 or (self._source is not None and self._column is None):
            return pa.array(np.arange(len(self)))
        if self._source is not None and self._column is not None:
            spool = self._source.values.spool
            if pa.types.is_signed_integer(spool.schema.field(self._column).type):
                ids = spool.column(self._column).combine_chunks().cast(pa.int64())
                if ids.null_count == 0 and np.all(np.diff(ids) > 0):  # distinct, as a database exports them
                    return ids
        return self._numbering.finish(self._name if self._source is None else self._source.path, notes)

    def rows_of(self, keys: pa.Array) -> np.ndarray:
        """`keys` are as `key_text` gives them. A word such as NULL is an empty key, unless it is an id."""
        rows, filled = np.full(len(keys), EMPTY, np.int32), np.flatnonzero(flags(keys.is_valid()))
        keys = keys.drop_null()
        if self._source is None:
            is_key = ~_is_missing(keys)
            filled, keys = filled[is_key], whole_floats_as_integers(keys.filter(is_key))
        rows[filled] = found = self._numbering.rows_of(keys, self._source is None, self._name)
        missed = np.flatnonzero(found < 0)
        rows[filled[missed]] = np.where(_is_missing(keys.take(missed)), EMPTY, DANGLING)
        return rows

    def rows_of_column(self, source: Source, column: str) -> np.ndarray:
        batches = source.values.spool.batches([column, PLACE])
        parts = [self.rows_of(key_text(source.table, batch, column)) for batch in batches]
        return np.concatenate([np.empty(0, np.int32), *parts])

    @cached_property
    def _numbering(self) -> Numbering:
        numbering, source = Numbering(), self._source
        if source is not None and self._column is not None:
            try:
                as_integers = has_only_whole_floats(source.table.head[self._column])
                numbering.add_column(source.values.spool, self._column, as_integers)
            except DataError as error:
                raise DataError(f"{error}\nOr set {source.key('id')} to another column, or to none.") from None
        elif source is not None:
            numbering.add_rows(0, len(self), source.path)
        return numbering


def key_text(table: Table, batch: pa.RecordBatch | pa.Table, column: str) -> pa.Array:
    """A column of keys as large strings, with null for the empty ones."""
    cells = batch[column].combine_chunks() if isinstance(batch, pa.Table) else batch[column]
    is_filled = flags(
        pc.not_equal(cells, "") if cells.type == pa.string() else pc.invert(cells.is_null(nan_is_null=True))
    )
    if not is_filled.any():
        return pa.nulls(len(cells), pa.large_string())
    if is_filled.all():
        return id_column(table, batch, column)
    return id_column(table, batch.filter(is_filled), column).take(pa.array(np.cumsum(is_filled) - 1, mask=~is_filled))


def keys_in_rows(source: Source, column: str, rows: np.ndarray) -> pa.Array:
    """As text, which is empty for no key. `rows` are sorted."""
    parts = [pa.array([], pa.large_string())]
    for part, batch in with_slices(source.values.spool.batches([column, PLACE])):
        first, stop = np.searchsorted(rows, [part.start, part.stop])
        some = rows[first:stop] - part.start
        keys = key_text(source.table, batch.take(some), column).fill_null("")
        parts.append(pc.if_else(_is_missing(keys), "", keys))
    return pa.concat_arrays(parts)


def row_hashes(source: Source, columns: list[str]) -> np.ndarray:
    """Bits for each row, which are the same wherever these columns have the same keys."""
    parts = [np.empty(0, np.uint64)]
    for batch in source.values.spool.batches([*columns, PLACE]):
        parts.append(np.zeros(len(batch), np.uint64))
        for column in columns:
            keys = whole_floats_as_integers(key_text(source.table, batch, column).fill_null(""))
            parts[-1] = draw(0, Purpose.ID, parts[-1] + id_hashes(keys))
    return np.concatenate(parts)


def may_be_keys(cells: pa.ChunkedArray) -> bool:
    if pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type):  # integers with gaps
        numbers = cells.cast(pa.float64(), safe=False).to_numpy()
        return not (np.nan_to_num(numbers, posinf=0.5, neginf=0.5) % 1).any()
    return cells.type == pa.string() or pa.types.is_integer(cells.type) or pa.types.is_null(cells.type)


def _is_missing(keys: pa.Array) -> np.ndarray:
    return flags(pc.is_in(pc.utf8_lower(keys), pa.array(NO_KEY, pa.large_string())))
