"""Takes pandas, Polars and Arrow tables in place of files."""

import hashlib
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from distgnn.errors import DataError

IDLE_SECONDS = 7 * 24 * 3600


def is_frame(value: Any) -> bool:
    """A single column, such as a Series, offers a stream too, but is no table."""
    return hasattr(value, "__arrow_c_stream__") and (hasattr(value, "columns") or hasattr(value, "schema"))


def save_frame(frame: Any, name: str, folder: Path) -> str:
    """Write a Parquet file that is named by its content, so that equal tables share a path, and with it a store."""
    try:
        table = pa.table(frame)
        fields = [field.with_type(_without_views(field.type)) for field in table.schema]
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            written = Path(scratch) / name
            pyarrow.parquet.write_table(table.cast(pa.schema(fields, table.schema.metadata)), written)
            with written.open("rb") as file:
                path = folder / f"{name}.{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}.parquet"
            _mark_of_use(path).touch()  # the file's own times must stay, as they name its stores
            if not path.exists():
                written.replace(path)
    except OSError as error:
        raise DataError(f"{folder} cannot be written: {error}. Set data.cache to another folder.") from None
    except (ValueError, TypeError, OverflowError, pa.ArrowNotImplementedError) as error:
        raise DataError(f"The table of {name} cannot be read ({error}). Give each column one name and type.") from None
    return str(path)


def link_frames(paths: dict[str, str], folder: Path) -> str:
    """A folder in which these saved frames have these names."""
    linked = folder / f"database.{hashlib.sha256(repr(sorted(paths.items())).encode()).hexdigest()[:16]}"
    try:
        linked.mkdir(parents=True, exist_ok=True)
        for name, path in paths.items():
            if not re.fullmatch(r"[^\W_][\w -]*", name):
                raise DataError(f"data.tables has a table called {name!r}. Use letters, digits and underscores.")
            with suppress(FileExistsError):
                (linked / f"{name}.parquet").symlink_to(path)
    except OSError as error:
        raise DataError(f"{folder} cannot be written: {error}. Set data.cache to another folder.") from None
    return str(linked)


def idle_frames(folder: Path) -> list[Path]:
    """The saved tables that no program has passed for a while."""
    marks = [mark for mark in folder.glob(".*.used") if time.time() - mark.stat().st_mtime > IDLE_SECONDS]
    return [folder / mark.stem.removeprefix(".") for mark in marks]


def delete_frame(path: Path) -> None:
    path.unlink(missing_ok=True)
    _mark_of_use(path).unlink(missing_ok=True)


def _mark_of_use(path: Path) -> Path:
    return path.with_name(f".{path.name}.used")


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Polars holds text as views, which pyarrow can write only in places."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), _without_views(kind.value_type))
    if pa.types.is_large_list(kind):
        return pa.large_list(_without_views(kind.value_type))
    return pa.large_string() if kind == pa.string_view() else kind
