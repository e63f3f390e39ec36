"""Finds a table's files, opens them, and names one that cannot be read."""

import glob
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
import pyarrow as pa

from distgnn.errors import DataError

T = TypeVar("T")
LONGEST_ROW = 16 << 20
CODECS = {rb"\x1f\x8b": "gzip", rb"BZh\d(1AY|\x17rE)": "bz2", rb"\x28\xb5\x2f\xfd": "zstd", rb"\x04\x22\x4d\x18": "lz4"}


def find_files(given: str) -> list[Path]:
    """A file, or the files under a folder or a pattern, with part-2 before part-10.

    Names that start with . or _ are a writer's marks and unfinished work, unless the pattern asks for such names.
    """
    path, base = Path(given), _fixed_part(given)
    if path.is_file():
        return [path]
    if (base / "_delta_log").is_dir():
        raise DataError(f"{given} is a Delta table, whose files may hold deleted rows. Export it as Parquet.")
    matches = [path] if path.exists() else [Path(name) for name in glob.glob(given, recursive=True)]  # noqa: PTH207
    if not _is_hidden(path.relative_to(base)):
        matches = [match for match in matches if not _is_hidden(match.relative_to(base))]
    found = [match for match in matches if match.is_file()]
    if not found:
        found = [file for folder in matches if folder.is_dir() for file in _files_under(folder)]
    if not found:
        problem = "does not exist"
        if path.exists():
            problem = "has no files" if path.is_dir() else "is not a regular file"
        remedy = "Tables are read from a local disk: copy it there" if "://" in given else "Check the path"
        raise DataError(f"{given} {problem}. {remedy}.")
    return sorted(found, key=lambda file: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)), file))


def partition_values(file: Path, given: str) -> dict[str, str | None]:
    """The columns in the names of the folders below `given`, as in day=2024-01-31/part-0.parquet."""
    below = file.absolute().relative_to(_fixed_part(given).absolute())
    names = dict.fromkeys(folder.partition("=")[0] for folder in below.parts[:-1] if "=" in folder)
    if not names:
        return {}
    import pyarrow.dataset

    partitioning = pyarrow.dataset.HivePartitioning(pa.schema([(name, pa.string()) for name in names]))
    with reading(file):
        return names | pyarrow.dataset.get_partition_keys(partitioning.parse(str(below)))


def _files_under(folder: Path) -> list[Path]:
    import pyarrow.dataset  # late, since it imports pandas

    with reading(folder):  # with a schema, no file is opened
        return list(map(Path, pyarrow.dataset.dataset(folder.absolute(), pa.schema([]), format="csv").files))


def _is_hidden(path: Path) -> bool:
    return any(part.startswith("_") for part in path.parts)


def _fixed_part(given: str) -> Path:
    """A pattern up to its first wildcard."""
    path = Path(given)
    return path if path.exists() else Path(*takewhile(lambda part: glob.escape(part) == part, path.parts))


def batch_bytes(usual: int, columns: int) -> int:
    """A batch costs time for each column, so a wide table keeps its rows per batch by larger ones."""
    return min(usual * (1 + columns // 500), 256 << 20)


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Make each item on a thread while the caller works on the one before."""
    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(next, items, None)
        while (item := ahead.result()) is not None:
            ahead = pool.submit(next, items, None)
            yield item


def text_blocks(path: Path, encoding: str | None, size: int) -> Iterator[bytes]:
    """Whole lines of about `size` characters, in UTF-8. Each ends in a line feed alone."""
    lines = 0
    with reading(path), io.TextIOWrapper(_unpacked(path), encoding or "utf-8", "surrogateescape") as file:
        try:
            while text := file.read(size):
                text += file.readline(LONGEST_ROW)
                if not text.endswith("\n") and file.read(1):
                    raise DataError(f"{path} has a line of over {LONGEST_ROW >> 20} MB. Check that it is a table.")
                # Files that were joined each bring a byte-order mark, and DOS marks the end of a file.
                text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n").rstrip("\x1a")
                block = text.replace("\0", "\udc00").encode()  # fails at a NUL as at a byte that was not decoded
                lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))  # faster than count()
                yield block if block.endswith(b"\n") else block + b"\n"
        except UnicodeError as error:
            if isinstance(error, UnicodeEncodeError):
                lines += error.object.count("\n", 0, error.start)
            raise DataError(
                f"{path}, line {lines + 1}: this is not text in {encoding or 'UTF-8'}. Set data.text_encoding to the "
                "file's encoding, such as cp1252 or utf-16, or save the table as UTF-8 CSV or as Parquet."
            ) from None


def _unpacked(path: Path) -> IO[bytes]:
    start = first_bytes(path)
    if start.startswith(b"\xfd7zXZ"):
        return lzma.open(path)
    if start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            files = [item for item in archive.infolist() if not item.is_dir() and "__MACOSX" not in item.filename]
            if len(files) != 1 or files[0].flag_bits & 1 or files[0].filename.endswith(".npy"):
                raise DataError(f"{path} is a workbook, or an archive of other than one text table. Save it as CSV.")
            return archive.open(files[0])
    return pa.input_stream(path, next((codec for mark, codec in CODECS.items() if re.match(mark, start)), None))


def first_bytes(path: Path) -> bytes:
    with reading(path), path.open("rb") as file:
        return file.read(10)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise DataError(f"Memory ran out while {path} was read. Free some, or use a larger host.") from None
    except (PermissionError, FileNotFoundError) as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from None
    except NotImplementedError as error:
        raise DataError(f"{path} is packed in a way that cannot be read ({error}). Save it without that.") from None
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException) as error:
        raise DataError(f"{path} is cut off or damaged ({error}). Copy or export it again.") from None
