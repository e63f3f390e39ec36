"""Writes a table of results, some rows at a time, as Parquet or CSV."""

from __future__ import annotations

import fcntl
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from distgnn._console import say
from distgnn._files import sync_path
from distgnn.api.csv_text import defused, delimiter_of
from distgnn.api.paths import unwritable
from distgnn.errors import RunError, require

SUFFIXES = (".parquet", ".pq", ".csv", ".csv.gz", ".tsv", ".tsv.gz")

# Arrow or NumPy arrays by name. An `[n, width]` array is a column of vectors, or in CSV the columns NAME_0, NAME_1, ...
Columns = Mapping[str, Any]


@contextmanager
def table_file(path: Path) -> Iterator[Callable[[Columns], None]]:
    """Yield a function that appends rows, to be called at least once. The file appears whole, or not at all."""
    name = path.name.lower()
    require(name.endswith(SUFFIXES), "out", str(path), f"a file that ends in one of {', '.join(SUFFIXES)}")
    require(not path.is_dir(), "out", str(path), "a file, and not a folder")
    with _whole_file(path) as partial:
        stream = pa.output_stream(partial, "gzip" if name.endswith(".gz") else None)
        writer = _Writer(stream, delimiter_of(path))

        def append(columns: Columns) -> None:
            with _naming_failures(path):
                writer.append(columns)

        try:
            yield append
        except BaseException:
            with suppress(OSError, pa.ArrowException):  # the first error says more
                writer.close()
            raise
        with _naming_failures(path):
            writer.close()
    if writer.defused:
        say(
            f"{path.name}: {writer.defused:,} texts got a ' so that no spreadsheet runs them as formulas. "
            "Parquet keeps them exact."
        )


@contextmanager
def _whole_file(path: Path) -> Iterator[Path]:
    """Yield a hidden file that becomes `path` if the block ends well. It is locked for as long as it is written."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _delete_abandoned(path.parent)
        partial, lock = _locked_partial(path)
    except OSError as error:
        raise unwritable(path, error) from None
    try:
        yield partial
        with _naming_failures(path):
            sync_path(partial)
            partial.replace(path)
            sync_path(path.parent)
    finally:
        partial.unlink(missing_ok=True)
        lock.close()


def _locked_partial(path: Path) -> tuple[Path, BinaryIO]:
    while True:
        partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
        lock = partial.open("xb")
        fcntl.flock(lock, fcntl.LOCK_EX)
        if partial.exists():
            return partial, lock
        lock.close()  # another process took it for abandoned before it was locked


def _delete_abandoned(folder: Path) -> None:
    """A partial table that can be locked is that of a process which was killed."""
    for partial in folder.glob(".*.partial"):
        named = re.fullmatch(r"\.(.+)\.[0-9a-f]+\.partial", partial.name)
        if named and named[1].lower().endswith(SUFFIXES) and partial.is_file():
            with suppress(OSError), partial.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                partial.unlink()


@contextmanager
def _naming_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise RunError(f"{path} cannot be written: {cause}. Make room on that disk, or choose another out.") from None


class _Writer:
    def __init__(self, stream: pa.NativeFile, delimiter: str | None) -> None:
        self._stream = stream
        self._delimiter = delimiter
        self._writer: Any = None
        self.defused = 0

    def append(self, columns: Columns) -> None:
        table = self._for_csv(columns) if self._delimiter else as_table(columns)
        if self._writer is None:
            self._writer = self._open(table.schema)
        self._writer.write_table(table)

    def close(self) -> None:
        with self._stream:
            if self._writer is not None:
                self._writer.close()

    def _open(self, schema: pa.Schema) -> Any:
        if self._delimiter is None:  # scores never repeat, so a dictionary would only cost time
            return pyarrow.parquet.ParquetWriter(self._stream, schema, use_dictionary=["prediction"])
        options = pyarrow.csv.WriteOptions(delimiter=self._delimiter)
        return pyarrow.csv.CSVWriter(self._stream, schema, write_options=options)

    def _for_csv(self, columns: Columns) -> pa.Table:
        flat: dict[str, pa.Array] = {}
        for name, values in columns.items():
            if isinstance(values, np.ndarray) and values.ndim == 2:
                flat |= {f"{name}_{i}": pa.array(column) for i, column in enumerate(values.T)}
            else:
                flat[name] = self._as_plain_text(_without_idle_digits(_array(values)))
        return pa.table(list(flat.values()), names=self._as_plain_text(pa.array(list(flat))).to_pylist())

    def _as_plain_text(self, values: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        if values.type not in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary()):
            return values
        values = values.cast(pa.large_string())
        safe = defused(values)
        self.defused += pc.sum(pc.not_equal(safe, values), min_count=0).as_py()
        return safe


def as_table(columns: Columns) -> pa.Table:
    """As a Parquet file holds them."""
    return pa.table({name: _array(values) for name, values in columns.items()})


def _without_idle_digits(values: pa.Array) -> pa.Array:
    """Times as people save them: 2024-01-31, not 2024-01-31 00:00:00.000000."""
    if not pa.types.is_timestamp(values.type):
        return values
    text = values.cast(pa.string())
    for ending in (".000000", " 00:00:00"):
        if pc.all(pc.ends_with(text, ending)).as_py():
            text = pc.utf8_slice_codeunits(text, 0, -len(ending))
    return text


def _array(values: Any) -> pa.Array:
    if isinstance(values, np.ndarray) and values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])
    return values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
