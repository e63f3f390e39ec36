"""Takes pandas, Polars and Arrow tables in place of files."""

import hashlib
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from distgnn.data.tables.binary_files import plain_type
from distgnn.errors import DataError


def is_frame(value: Any) -> bool:
    """A single column, such as a Series, offers a stream too, but is no table."""
    return hasattr(value, "__arrow_c_stream__") and (hasattr(value, "columns") or hasattr(value, "schema"))


def save_frame(frame: Any, name: str, folder: Path) -> str:
    """Write a Parquet file that is named by its content, so that equal tables share a path, and with it a store."""
    try:
        table = pa.table(frame)
        fields = [field.with_type(plain_type(field.type, pa.large_string())) for field in table.schema]
        schema = pa.schema(fields, table.schema.metadata)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            written = Path(scratch) / name
            with pyarrow.parquet.ParquetWriter(written, schema) as writer:
                for start in range(0, len(table), 1 << 16):
                    writer.write_table(table.slice(start, 1 << 16).cast(schema))
            with written.open("rb") as file:
                path = folder / f"{name}.{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}.parquet"
            if not path.exists():
                written.replace(path)
    except OSError as error:
        raise DataError(f"{folder} cannot be written: {error}. Set data.cache to another folder.") from None
    except (ValueError, TypeError, OverflowError, pa.ArrowNotImplementedError) as error:
        raise DataError(f"The table of {name} cannot be read ({error}). Give each column one name and type.") from None
    return str(path)
