"""A few rows in memory as a table's `Values`, without the files that a large table goes through."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn.data.database.ids import key_text
from distgnn.data.tables.binary_files import pandas_ranges, plain_cells
from distgnn.data.tables.frames import is_frame
from distgnn.data.tables.spool import TableSpool
from distgnn.data.tables.table import PLACE, Table, id_column
from distgnn.data.tables.values import Values
from distgnn.errors import DataError
from distgnn.graph.column_names import plain_name

FORMS = "an Arrow, pandas or Polars table, a list of dicts, or a dict of columns"
_PLAIN = (pa.float64(), pa.int64(), pa.string())


def is_rows(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return len(given) > 0 and isinstance(given[0], Mapping)
    return isinstance(given, Mapping) or is_frame(given)


def count_rows(given: Any) -> int:
    """Before anything is converted. A dict without lists is one row."""
    if isinstance(given, Mapping):
        return len(next(iter(given.values()))) if _is_columns(given) else 1
    if is_frame(given) and not hasattr(given, "__len__"):
        raise DataError(f"A {type(given).__name__} does not say how many rows it has. Give {FORMS}.")
    return len(given) if hasattr(given, "__len__") else 0


class GivenRows(Values):
    """Columns go by their `plain_name`. `name` stands for the table in messages.

    A few cells cannot show what 1.200 means, so `had_commas` says whether the run's tables had decimal commas.
    """

    def __init__(self, given: Any, name: str, decimal: str | None = None, had_commas: bool = False) -> None:
        try:
            columns = _columns(given, name)
            names = [plain_name(str(column)) for column, _ in columns]
            cells = [column if column.type in _PLAIN else plain_cells(column) for _, column in columns]
            self.names, self.count = names, len(cells[0]) if cells else 0
            self._batch = pa.RecordBatch.from_arrays([*cells, pa.array(np.arange(self.count))], [*names, PLACE])
        except DataError:
            raise
        except (ValueError, TypeError, OverflowError, pa.ArrowException) as error:
            raise DataError(f"{name} cannot be read ({error}). Give {FORMS}, with one type in each column.") from None
        if len(set(names)) < len(names):
            twice = Counter(names).most_common(1)[0][0]
            raise DataError(f"{name} has two columns called {twice!r}, letter case aside. Rename one.")
        self._cells = dict(zip(names, cells, strict=True))
        super().__init__(_HeldSpool(_HeldTable(name, names, self._batch.schema, decimal), self._batch))
        if had_commas:
            self._usual_marks = ["comma"]

    def cells(self, column: str) -> pa.Array:
        if column not in self._cells:
            raise DataError(
                f"{self.table.given} lacks the column {column}, which the run needs; it has {', '.join(self.names)}. "
                "Add it, with None where a value is missing."
            )
        return self._cells[column]

    def numbers(self, column: str) -> np.ndarray:
        """With NaN for none."""
        cells = self.cells(column)
        if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
            return cells.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
        return self.convert(cells, column, "number", 0)

    def ids(self, column: str, what: str = "id") -> np.ndarray:
        """An array of Python strings. None may be missing."""
        return self._texts(column, lambda: id_column(self.table, self._batch, column, what))

    def keys(self, column: str) -> np.ndarray:
        """The same, with None for an empty one."""
        return self._texts(column, lambda: key_text(self.table, self._batch, column))

    def _texts(self, column: str, with_care: Callable[[], pa.Array]) -> np.ndarray:
        cells = self.cells(column).to_pylist()
        is_plain = all(type(cell) is int or (type(cell) is str and cell) for cell in cells)
        return np.array(list(map(str, cells)) if is_plain else with_care().to_pylist(), object)


class _HeldTable(Table):
    def __init__(self, given: str, names: list[str], schema: pa.Schema, decimal: str | None) -> None:
        self.given, self.names, self.schema, self.decimal, self.separator = given, names, schema, decimal, None

    def where(self, place: int) -> str:
        return f"{self.given}, row {place + 1:,}"


class _HeldSpool(TableSpool):
    def __init__(self, table: Table, batch: pa.RecordBatch) -> None:
        self.table, self.schema, self.count, self._batch = table, batch.schema, len(batch), batch

    def batches(self, names: Iterable[str]) -> Iterator[pa.RecordBatch]:
        yield self._batch


def _is_columns(given: Mapping[str, Any]) -> bool:
    return len(given) > 0 and all(hasattr(x, "__len__") and not isinstance(x, str | bytes) for x in given.values())


def _columns(given: Any, name: str) -> list[tuple[str, pa.Array]]:
    if is_frame(given):
        table = given if isinstance(given, pa.Table) else pa.table(given)
        columns = [(column, cells.combine_chunks()) for column, cells in zip(table.column_names, table, strict=True)]
        return columns + [(column, pa.array(ids)) for column, ids in pandas_ranges(table.schema, len(table)).items()]
    if isinstance(given, Mapping) and _is_columns(given):
        return [(column, _array(cells)) for column, cells in given.items()]
    rows = [given] if isinstance(given, Mapping) else given
    if not isinstance(rows, list | tuple) or not all(isinstance(row, Mapping) for row in rows):
        raise DataError(f"{name} is a {type(given).__name__}, but must be {FORMS}.")
    names = dict.fromkeys(column for row in rows for column in row)
    with suppress(pa.ArrowException, TypeError, OverflowError):  # all columns at once, unless one has mixed types
        structs = pa.array(rows, from_pandas=True)
        if structs.type.num_fields == len(names) > 0:
            return [(field.name, cells) for field, cells in zip(structs.type, structs.flatten(), strict=True)]
    return [(column, _array([row.get(column) for row in rows])) for column in names]


def _array(cells: Any) -> pa.Array:
    """Cells of mixed types become text, so that the one at fault is named where the column is read."""
    if isinstance(cells, pa.ChunkedArray):
        return cells.combine_chunks()
    if getattr(cells, "ndim", 1) > 1 or hasattr(cells, "detach"):
        cells = cells.tolist()
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
