"""Streams tables of numbers from headerless CSV files and from arrays in .npz files."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from distgnn.data.config import DataConfig
from distgnn.data.tables.csv_rows import CsvRows
from distgnn.data.tables.dialect import Dialect
from distgnn.data.tables.files import read_ahead, reading, text_blocks
from distgnn.errors import DataError
from distgnn.graph.arrays import slices

BLOCK_BYTES = 16 << 20


@dataclass(frozen=True)
class Numbers:
    """`[rows, columns]` values, and each row's place in its file."""

    values: np.ndarray
    places: np.ndarray
    origin: str  # such as "edge.csv.gz, line"

    def require(self, good: np.ndarray, problem: str) -> None:
        """Raise an error for the first value that is not `good`. `problem` follows the value in the message."""
        if not good.all():
            row, column = divmod(int(np.argmin(good)), good.shape[1])
            where = f", column {column + 1}" if good.shape[1] > 1 else ""
            value = self.values[row, column]
            shown = "an empty field or nan" if value != value else f"{value:.15g}"
            raise DataError(f"{self.origin} {self.places[row]}{where}: {shown} {problem}")


def read_csv(path: Path, dtype: type, keep_empty_lines: bool = False) -> Iterator[Numbers]:
    """Empty cells are NaN. `dtype` is np.float32 or np.float64."""
    first_line = next(text_blocks(path, None, 1 << 16), b"").lstrip().partition(b"\n")[0]
    dialect = Dialect(",", width=first_line.count(b",") + 1)
    for table, lines in read_ahead(iter(CsvRows(path, dialect, DataConfig(), pa.from_numpy_dtype(dtype)))):
        values = np.column_stack([column.to_numpy() for column in table.columns])
        if not keep_empty_lines and table.column(0).null_count:
            filled = np.any([np.asarray(column.is_valid()) for column in table.columns], axis=0)
            values, lines = values[filled], lines[filled]
        yield Numbers(values, lines, f"{path}, line")


class NpzArray:
    """One array of an .npz file, read a part at a time. Objects are refused, since they would be unpickled."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = path, name
        with self._open() as (_, shape, by_column, dtype):
            self.shape, self._by_column, self._dtype = shape, by_column, dtype
        if dtype.kind not in "biuf" or len(shape) > 2:
            raise DataError(f"{path}: {name} is {dtype} of shape {shape}, but must be a table of numbers.")

    def rows(self, transpose: bool = False) -> Iterator[Numbers]:
        """Stream the array, or its transpose, as a table."""
        shape = (*self.shape, 1, 1)[:2]
        count, width = shape[::-1] if transpose else shape
        parts = list(slices(count, max(1, BLOCK_BYTES // (8 * max(1, width)))))
        if self._by_column == transpose or width == 1:
            tables = (flat.reshape(-1, width) for flat in self._flat(0, [(p.stop - p.start) * width for p in parts]))
        elif width <= 2:
            columns = [self._flat(i * count, [p.stop - p.start for p in parts]) for i in range(width)]
            tables = (np.column_stack(pieces) for pieces in zip(*columns, strict=True))
        else:
            raise DataError(f"{self._path}: {self._name} is stored column by column. Save it in C order.")
        origin = f"{self._path}, {self._name}, {'column' if transpose else 'row'}"
        for part, table in zip(parts, tables, strict=True):
            yield Numbers(table, np.arange(part.start, part.stop), origin)

    def _flat(self, skip: int, counts: list[int]) -> Iterator[np.ndarray]:
        item = self._dtype.itemsize
        with self._open() as (file, *_):
            for part in slices(skip * item, BLOCK_BYTES):  # reading, unlike seeking, checks the checksum
                file.read(part.stop - part.start)
            for count in counts:
                data = file.read(count * item)
                if len(data) != count * item:
                    raise EOFError(f"{self._name} has fewer than {math.prod(self.shape):,} items")
                yield np.frombuffer(data, self._dtype)

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, np.dtype[Any]]]:
        if self._name not in npz_names(self._path):
            raise DataError(f"{self._path} has no array {self._name}, only: {', '.join(npz_names(self._path))}.")
        with reading(self._path), zipfile.ZipFile(self._path) as archive, archive.open(f"{self._name}.npy") as file:
            try:
                old = npy.read_magic(file) == (1, 0)
                header = npy.read_array_header_1_0(file) if old else npy.read_array_header_2_0(file)
            except ValueError as error:
                raise EOFError(error) from None
            yield file, *header


def npz_names(path: Path) -> list[str]:
    with reading(path), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]
