"""Streams Parquet and .npy files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from distgnn.data.tables.files import reading
from distgnn.data.tables.text_file import Rows
from distgnn.errors import DataError
from distgnn.graph.arrays import slices
from distgnn.graph.folder import set_aside

VALUES_AT_ONCE = 1 << 21


class ParquetFile:
    unit = "row"

    def __init__(self, path: Path) -> None:
        with reading(path), pyarrow.parquet.ParquetFile(path) as file:
            schema, meta = file.schema_arrow, file.metadata
        self.path, self.width = path, len(schema)
        self.header: list[str] | None = schema.names
        self.types = [plain_type(kind, pa.string()) for kind in schema.types]
        group = meta.row_group(0) if meta.num_row_groups else None
        values = sum(group.column(i).num_values for i in range(group.num_columns)) if group else 1
        self._rows_at_once = max(1, VALUES_AT_ONCE * (group.num_rows if group else 1) // max(1, values))

    def batches(self, columns: list[int]) -> Iterator[Rows]:
        names, row = [(self.header or [])[i] for i in columns], 1
        with (
            reading(self.path),
            pyarrow.parquet.ParquetFile(self.path, buffer_size=1 << 18, pre_buffer=False) as file,
        ):
            for batch in file.iter_batches(self._rows_at_once, columns=names, use_threads=False):
                cells = [batch[name].cast(self.types[i]) for name, i in zip(names, columns, strict=True)]
                for column in cells:
                    column.validate(full=True)  # Parquet's reader takes any bytes for text
                yield cells, np.arange(row, row := row + len(batch))


def plain_type(kind: pa.DataType, text: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type, text)
    if isinstance(kind, pa.FixedShapeTensorType):
        return kind.storage_type
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return text
    return pa.float32() if pa.types.is_float16(kind) else kind


class ArrayFile:
    """Edges as `[edges, 2 or more]` or as `[2, edges]`."""

    unit, header = "row", None

    def __init__(self, path: Path) -> None:
        array = open_array(path)
        if array.ndim != 2 or not (len(array) == 2 or 2 <= array.shape[1] <= 100):
            raise DataError(f"{path} has shape {array.shape}, but edges must be edges x 2 or 2 x edges.")
        if array.dtype.kind == "f" and array.itemsize not in (4, 8):
            raise DataError(f"{path} is {array.dtype}, which does not suit ids. Save it as integers.")
        if array.shape == (2, 2) and array[0, 1] != array[1, 0]:
            raise DataError(f"{path} is 2 x 2, so its edges may be its rows or its columns. Use a CSV file.")
        self.path, self._array = path, array.T if len(array) == 2 else array
        self.width = self._array.shape[1]
        self.types = [pa.from_numpy_dtype(array.dtype.newbyteorder("="))] * self.width

    def batches(self, columns: list[int]) -> Iterator[Rows]:
        row = 1
        for rows in array_rows(self._array):
            native = rows.dtype.newbyteorder("=")
            yield [pa.array(rows[:, i].astype(native)) for i in columns], np.arange(row, row := row + len(rows))


def open_array(path: Path) -> np.ndarray:
    """Map a .npy file of numbers. Objects are refused, since they would be unpickled."""
    with reading(path):
        try:
            array = np.lib.format.open_memmap(path, "r")
        except (ValueError, OverflowError, SyntaxError) as error:
            raise DataError(f"{path} is not a whole .npy file of numbers ({error}). Save it again.") from None
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2):
        raise DataError(f"{path} is {array.dtype} of shape {array.shape}, but must be a table of numbers.")
    if array.shape[1:] == (0,) and len(array) != 2:  # 2 x 0 is a graph without edges
        raise DataError(f"{path} has shape {array.shape}, and so no columns. Save it again.")
    return array if array.ndim == 2 else array[:, None]


def array_rows(array: np.ndarray, length: int | None = None) -> Iterator[np.ndarray]:
    for part in slices(len(array), length or max(1, VALUES_AT_ONCE // max(1, array.shape[1]))):
        rows = np.array(array[part])
        set_aside(array)
        yield rows
