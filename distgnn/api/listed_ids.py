"""The nodes or pairs that a user lists, by their ids."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn.api.csv_text import read_back, restored
from distgnn.api.paths import expanded
from distgnn.data.config import DataConfig
from distgnn.data.tables import column_names, read_columns, read_pair_times
from distgnn.data.tables.frames import is_frame
from distgnn.errors import DataError
from distgnn.graph import Outline


@dataclass(frozen=True)
class ListedIds:
    """`source` names the list in messages. If a header was guessed, these ids stand under its cell at `position`.

    `end` is 0 or 1 for a list of nodes that is headed like the run's src or dst column, and so has that end's type.
    """

    ids: pa.Array
    source: str
    guessed_header: Sequence[str] = ()
    position: int = 0
    end: int | None = None

    def rows_in(self, store: Outline, node_types: Sequence[int]) -> np.ndarray:
        """Each id's row in each of these types that has it."""
        if self.end is not None and len(store.node_types) > 1:
            node_types = [self._type_of_end(store, self.end, node_types)]
        ids, header = self.ids, _as_text(list(self.guessed_header))
        all_types = range(len(store.node_types))
        if len(header) > 0 and any((store.rows_of(header, number) >= 0).any() for number in all_types):
            ids = pa.concat_arrays([header.slice(self.position, 1), ids])  # it names a node, so it is the first row
        rows = np.column_stack([store.rows_of(ids, number) for number in node_types])
        if (rows < 0).all(1).any():  # a CSV file of results keeps its apostrophes when another program saves it
            ids = restored(ids)
            rows = np.column_stack([store.rows_of(ids, number) for number in node_types])
        # A new graph may keep blank rows for the run's ids that it lacks.
        is_known = np.isin(rows, store.input_rows, kind="table")
        unknown = np.flatnonzero(~is_known.any(1))
        if len(unknown) > 0:
            first, what = int(unknown[0]), "an id"
            if len(node_types) < len(store.node_types):
                what = f"an id of type {store.node_types[node_types[0]].name}"
            raise DataError(
                f"{self.source}, entry {first + 1:,}: {ids[first].as_py()!r} is not {what} in {store.name} "
                f"({len(unknown):,} such).\nRemove those, or give a graph that has them as data.nodes and data.edges."
            )
        return rows[is_known]

    def _type_of_end(self, store: Outline, end: int, allowed: Sequence[int]) -> int:
        number = store.relation_types[0][end]
        if number not in allowed:
            listed, needed = (store.node_types[each].name for each in (number, allowed[0]))
            raise DataError(f"{self.source} lists nodes of type {listed}, but this asks about {needed}. List those.")
        return number


def listed_nodes(nodes: Any, keys: DataConfig, encoding: dict[str, Any] | None) -> ListedIds:
    """`nodes` is a file, a data frame or a sequence."""
    if not _is_table(nodes):
        return ListedIds(_as_text(_as_list(nodes)), "the listed nodes")
    columns, table, spelling = (encoding or {}).get("columns", {}), _located(nodes), _spelling(nodes, keys)
    id_column, ends = columns.get("id") or "id", [columns.get(end) or end for end in ("src", "dst")]
    names = column_names(table, spelling, [id_column, *ends])
    end = next((end for end, name in enumerate(ends) if name in names and id_column not in names), None)
    (ids,), header = read_columns(table, 1, spelling, [id_column if end is None else ends[end]])
    return ListedIds(ids, "the listed nodes" if is_frame(nodes) else os.fspath(nodes), header, end=end)


def listed_pairs(pairs: Any, keys: DataConfig, encoding: dict[str, Any] | None) -> list[ListedIds]:
    """The sources and the targets. `pairs` is a file, a data frame, a sequence or an `[n, 2]` array."""
    if _is_table(pairs):
        columns = (encoding or {}).get("columns", {})
        ends = [columns.get(end) or end for end in ("src", "dst")]
        (src, dst), header = read_columns(_located(pairs), 2, _spelling(pairs, keys), ends)
    else:
        rows, header = _as_list(pairs), []
        if not all(isinstance(row, list | tuple) and len(row) == 2 for row in rows):
            raise DataError("pairs must be a file, a data frame, a list of (src, dst) ids, or an [n, 2] array.")
        src, dst = _as_text([row[0] for row in rows]), _as_text([row[1] for row in rows])
    name = os.fspath(pairs) if isinstance(pairs, str | os.PathLike) else "pairs"
    return [ListedIds(src, f"{name}, src", header), ListedIds(dst, f"{name}, dst", header, position=1)]


def listed_times(pairs: Any, keys: DataConfig, encoding: dict[str, Any] | None) -> np.ndarray | None:
    """When each pair is asked, if the run has times and `pairs` is a table that has them too."""
    if encoding is None or "time" not in encoding or not _is_table(pairs):
        return None
    return read_pair_times(_located(pairs), _spelling(pairs, keys), encoding)


def _is_table(given: Any) -> bool:
    return isinstance(given, str | os.PathLike) or is_frame(given)


def _located(table: Any) -> Any:
    if is_frame(table):
        return table
    own_file = read_back(expanded(table))
    return expanded(table) if own_file is None else own_file


def _spelling(table: Any, keys: DataConfig) -> DataConfig:
    return DataConfig() if is_frame(table) else DataConfig(quotes=keys.quotes, text_encoding=keys.text_encoding)


def _as_list(values: Any) -> list[Any]:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.to_pylist()
    if not isinstance(values, Iterable):
        raise DataError(f"{values!r} is not a list of ids. Put it in brackets.")
    return values.tolist() if hasattr(values, "tolist") else list(values)


def _as_text(ids: list[Any]) -> pa.Array:
    return pa.array([str(each) for each in ids], pa.large_string())
