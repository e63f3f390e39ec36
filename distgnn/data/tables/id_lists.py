"""Reads a user's list of ids or of pairs, in any form that a table may have."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import fspath
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn._console import say
from distgnn.data.config import DataConfig
from distgnn.data.tables.frames import is_frame, save_frame
from distgnn.data.tables.names import KNOWN
from distgnn.data.tables.roles import ends_by_name, id_by_name
from distgnn.data.tables.spool import TableSpool
from distgnn.data.tables.table import Table, id_column
from distgnn.data.tables.time_columns import read_times
from distgnn.data.tables.values import Values
from distgnn.data.times import choose_clock
from distgnn.errors import DataError


def read_columns(
    source: Any, count: int, config: DataConfig, names_in_run: Sequence[str] = ()
) -> tuple[list[pa.Array], list[str]]:
    """Read a path or a data frame of ids (`count` 1) or pairs (2) as text: the columns named so, or else the first.

    Rows cut from the run's tables have their ids under `names_in_run`, wherever those stand. Also returns the columns'
    header if that is only a guess, since the graph may show it to be a row.
    """
    defaults = ["id"] if count == 1 else ["src", "dst"]
    with _as_file(source) as path:
        table = Table(path, config, defaults, expected=names_in_run)
        named = id_by_name(table.names) if count == 1 else ends_by_name(table.names)
        if names_in_run and set(names_in_run) <= set(table.names):
            named = list(names_in_run)
        names = named or table.names[:count]
        if not named and table.header is not None and not _looks_like_header(table, names):
            table = Table(path, config, defaults, header=False)
            names = table.names[:count]
        if len(names) < count:
            raise DataError(f"{path} has {len(names)} column, but needs {count}: {' and '.join(defaults)}.")
        batches = [table.empty(names), *table.batches(names)]
        for reason, lines in table.skipped.items():
            say(f"{path}: left out {lines:,} {reason}")
        columns = [pa.concat_arrays([id_column(table, batch, name) for batch in batches]) for name in names]
        return columns, [] if named or table.header is None else table.header[:count]


def column_names(source: Any, config: DataConfig, expected: Sequence[str]) -> list[str]:
    with _as_file(source) as path:
        return Table(path, config, ["id"], expected=expected).names


def read_listed_times(
    source: Any, config: DataConfig, in_run: Sequence[str], encoding: dict[str, Any]
) -> np.ndarray | None:
    """The ticks on a timed run's clock, if this path or data frame has one of the columns `in_run`."""
    with _as_file(source) as path:
        table = Table(path, config, ["id"], expected=in_run)
        names = [name for name in in_run if name in table.names][:1]
        if not names:
            return None
        values = Values(TableSpool(table, table.batches(names), table.empty(names)))
        times = read_times(values, names[0], "question")
    return times.ticks(choose_clock([times], encoding))


@contextmanager
def _as_file(source: Any) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch:
        yield save_frame(source, "ids", Path(scratch)) if is_frame(source) else fspath(source)


def _looks_like_header(table: Table, names: list[str]) -> bool:
    if set(table.names) & KNOWN or all(name.endswith("_id") for name in names) or len(table.names) > len(names):
        return True
    # Among names such as alice and bob, one more is an id. Taking it for a header would lose it without a word.
    if any(character.isdigit() for character in names[0]):
        return False
    return len(table.head) > 0 and pc.all(pc.match_substring_regex(table.head[names[0]], r"\d")).as_py()
