"""Streams tables of numbers from headerless CSV files and from arrays in .npz files."""

import gzip
import math
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.lib import format as npy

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
    """Empty fields are NaN. `dtype` is np.float32 or np.float64."""
    line, width = 1, 0
    for text in _whole_lines(path):
        width = width or text.lstrip().partition(b"\n")[0].partition(b"\r")[0].count(b",") + 1
        names = [str(i) for i in range(width)]
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(text),
                pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES // 4),
                pyarrow.csv.ParseOptions(ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.from_numpy_dtype(dtype))),
            )
        except pa.ArrowInvalid as error:
            raise _explain(path, text, line, width, error) from None
        values = np.column_stack([column.to_numpy() for column in table.columns])
        places = np.arange(line, line + len(values))
        line += len(values)
        if not keep_empty_lines and table.column(0).null_count:
            filled = np.array([bool(row.strip()) for row in text.splitlines()][: len(values)])
            values, places = values[filled], places[filled]
        yield Numbers(values, places, f"{path}, line")


def _whole_lines(path: Path) -> Iterator[bytes]:
    with (
        _reading(path),
        (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file,
        ThreadPoolExecutor(1) as pool,
    ):
        rest, ahead = b"", pool.submit(file.read, BLOCK_BYTES)  # unpacks one block while the caller parses another
        while block := ahead.result():
            ahead = pool.submit(file.read, BLOCK_BYTES)
            text = rest + block
            cut = text.rfind(b"\n") + 1
            if cut:
                yield text[:cut]
            rest = text[cut:]
        if rest.strip():
            yield rest


def _explain(path: Path, text: bytes, first_line: int, width: int, error: Exception) -> DataError:
    layout = "OGB's layout has numbers separated by commas, in UTF-8, with no header."
    for line, row in enumerate(text.decode("utf-8-sig", "replace").splitlines(), first_line):
        fields = row.split(",")
        if row and len(fields) != width:
            return DataError(f"{path}, line {line}: {len(fields)} fields, but the first line has {width}. {layout}")
        for field in fields:
            try:
                float(field.strip('"') or 0)
            except ValueError:
                return DataError(f"{path}, line {line}: {field[:40]!r} is not a number. {layout}")
    return DataError(f"{path}, from line {first_line} on: {error}. {layout}")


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
        with _reading(self._path), zipfile.ZipFile(self._path) as archive, archive.open(f"{self._name}.npy") as file:
            try:
                old = npy.read_magic(file) == (1, 0)
                header = npy.read_array_header_1_0(file) if old else npy.read_array_header_2_0(file)
            except ValueError as error:
                raise EOFError(error) from None
            yield file, *header


def npz_names(path: Path) -> list[str]:
    with _reading(path), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise DataError(f"{path} is cut off or damaged ({error}). Copy or download it again.") from None
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from None
