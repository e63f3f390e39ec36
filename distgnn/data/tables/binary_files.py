"""Streams Parquet and .npy files."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from distgnn.data.tables.files import batch_bytes, reading
from distgnn.data.tables.text_file import Rows
from distgnn.errors import DataError
from distgnn.graph.arrays import slices
from distgnn.graph.folder import set_aside

VALUES_AT_ONCE = 1 << 21
BATCH_BYTES = 32 << 20


class ParquetFile:
    unit = "row"

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path), self._open() as file:
            schema, count = file.schema_arrow, file.metadata.num_rows
        self._ranges = pandas_ranges(schema, count)
        self.header: list[str] | None = [*schema.names, *self._ranges]
        self.types = [plain_type(kind) for kind in schema.types] + [pa.int64()] * len(self._ranges)

    def batches(self, columns: list[int], skipped: Counter[str]) -> Iterator[Rows]:
        types = {(self.header or [])[i]: self.types[i] for i in columns}
        stored, row = [name for name in types if name not in self._ranges], 0
        with reading(self.path), self._open() as file:
            for group in range(file.num_row_groups):
                size = self._rows_at_once(file.metadata, group, stored)
                for batch in file.iter_batches(size, [group], stored, use_threads=False):
                    rows = np.arange(row, row + len(batch))
                    cells = {name: plain_cells(batch[name]) for name in stored}
                    cells |= {name: pa.array(ids.start + ids.step * rows) for name, ids in self._ranges.items()}
                    for column in cells.values():
                        column.validate(full=True)  # Parquet's reader takes any bytes for text
                    row += len(batch)
                    yield [cells[name] for name in types], rows + 1

    def _rows_at_once(self, footer: pyarrow.parquet.FileMetaData, group: int, names: list[str]) -> int:
        """As many as fit in BATCH_BYTES. A dictionary stores a text once, though each row may get its longest."""
        metadata, wanted = footer.row_group(group), set(names)
        chunks = [metadata.column(i) for i in range(metadata.num_columns)]
        chunks = [chunk for chunk in chunks if {chunk.path_in_schema, chunk.path_in_schema.split(".")[0]} & wanted]
        size = sum(chunk.total_uncompressed_size + 16 * chunk.num_values for chunk in chunks) / (metadata.num_rows or 1)
        for chunk in chunks:
            if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page and metadata.num_rows:
                size += self._longest_text(footer, group, chunk.path_in_schema) * chunk.num_values / metadata.num_rows
        return max(1, int(batch_bytes(BATCH_BYTES, len(names)) / max(size, 32)))

    def _longest_text(self, footer: pyarrow.parquet.FileMetaData, group: int, column: str) -> int:
        """Of a dictionary, which comes whole with the first row."""
        with self._open(metadata=footer, read_dictionary=[column]) as file:
            cells = next(file.iter_batches(1, [group], [column], use_threads=False)).column(0)
        while cells.type.num_fields:
            cells = cells.field(0) if pa.types.is_struct(cells.type) else cells.values
        return pc.max(pc.binary_length(getattr(cells, "dictionary", pa.array([b""])))).as_py() or 0

    def _open(self, **options: Any) -> pyarrow.parquet.ParquetFile:
        # As nanoseconds, the times that Spark writes would wrap round after the year 2262.
        options |= {"coerce_int96_timestamp_unit": "us", "buffer_size": 1 << 16, "pre_buffer": False}
        return pyarrow.parquet.ParquetFile(self.path, **options)


def pandas_ranges(schema: pa.Schema, count: int) -> dict[str, range]:
    """pandas stores an index of evenly spaced ids as a range, and not as a column. `count` is the table's length."""
    ranges = {}
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] not in (None, *schema.names):
            ids = range(index["start"], index["stop"], index["step"])
            if len(ids) == count:  # a table that was cut since still describes all of the earlier rows
                ranges[str(index["name"])] = ids
    return ranges


def plain_cells(cells: pa.Array) -> pa.Array:
    if _is_uuid(cells.type):
        return pa.array([None if cell is None else str(cell) for cell in cells.to_pylist()], pa.string())
    return cells.cast(plain_type(cells.type))


def _is_uuid(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.BaseExtensionType) and kind.extension_name == "arrow.uuid"


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type without the ways in which it may be encoded."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if isinstance(kind, pa.FixedShapeTensorType):
        return kind.storage_type
    if kind in (pa.large_string(), pa.string_view()) or _is_uuid(kind):
        return pa.string()
    if (pa.types.is_list(kind) or pa.types.is_large_list(kind)) and not pa.types.is_primitive(kind.value_type):
        return pa.list_(plain_type(kind.value_type))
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
        self.types = [pa.from_numpy_dtype(array.dtype.newbyteorder("="))] * self._array.shape[1]

    def batches(self, columns: list[int], skipped: Counter[str]) -> Iterator[Rows]:
        row = 1
        for rows in array_rows(self._array):
            native = rows.dtype.newbyteorder("=")
            yield [pa.array(rows[:, i].astype(native)) for i in columns], np.arange(row, row + len(rows))
            row += len(rows)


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
