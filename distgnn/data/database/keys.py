"""Infers each table's id, from names and values together."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa

from distgnn.data.database.folder import Source
from distgnn.data.database.ids import EMPTY, Ids, key_text, may_be_keys
from distgnn.data.database.words import ID_WORDS, ColumnName, table_names
from distgnn.data.tables.names import IDS, LABELS
from distgnn.data.tables.roles import ends_by_name, may_be_ids
from distgnn.data.tables.table import PLACE
from distgnn.data.tables.values import flags

SAMPLE_ROWS = 100_000
COMMON_NAMES = ("id", "uuid", "guid", "key", "pk", "code", "name", "no", "number")  # these tie no two tables together
NAMED, NAMED_ALIKE, UNNAMED = range(3)  # how well a column's name says that it is its table's id


class Keys:
    """Reads no more of the tables than a question needs."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = sources
        self._ids: dict[tuple[str, str | None], Ids] = {}

    def ids(self, name: str, column: str | None) -> Ids:
        return self._ids.setdefault((name, column), Ids(name, self._sources.get(name), column))

    def forget_ids(self) -> None:
        """Frees their memory."""
        self._ids.clear()

    @cached_property
    def id_columns(self) -> dict[str, str | None]:
        """A column of distinct values that several tables have is the id of one, and a key in the others."""
        claims = {name: claim for name, source in self._sources.items() if (claim := self._claim(source))}
        return {name: claims[name][0] if self._wins(name, claims) else None for name in self._sources}

    def _claim(self, source: Source) -> tuple[str, int] | None:
        table, given = source.table, source.keys.id
        if given is not None:
            return None if given == "none" else (table.column(given, source.key("id")), -1)
        taken = [*source.keys.links, source.keys.time, source.config.src, source.config.dst]
        free = [name for name in table.names if not table.is_among(name, taken) and may_be_keys(table.head[name])]
        parsed, own_names = {name: ColumnName.of(table.spelled(name)) for name in free}, table_names(source.name)
        named = [
            name
            for name, (stem, suffix, _) in parsed.items()
            if (name in IDS or (suffix in ID_WORDS and "".join(stem) in ("", *own_names[:2])))
            and _distinct_share(table.head[name]) > 0.8  # a few repeats are an error later
        ]
        if named:
            column = named[0] if len(named) == 1 else max(named, key=lambda name: self._use_of(source, name))
            return column, NAMED_ALIKE if "".join(parsed[column].stem) == own_names[1] != own_names[0] else NAMED

        first = next((name for name in table.names if not name.startswith("unnamed")), None)
        likely = [name for name, (stem, suffix, _) in parsed.items() if suffix and "".join(stem) in ("", *own_names)]
        if first in parsed and first not in (*ends_by_name(table.names), *LABELS):
            if parsed[first].suffix:
                likely.insert(0, first)
            elif "".join(parsed[first].stem) in own_names or (
                source.head.kind(first) == "text" and may_be_ids(table.head[first])
            ):
                likely.append(first)
        return next(((name, UNNAMED) for name in likely if _has_distinct_values(source, name)), None)

    def _use_of(self, source: Source, column: str) -> float:
        """How well the keys that are named after the table fit this column."""
        shares, own_names = [0.0], set(table_names(source.name))
        for other in self._sources.values():
            if other is source:
                continue
            for name in other.table.names:
                if own_names & set(ColumnName.of(other.table.spelled(name)).endings()):
                    shares.append(self.share(sample_of_keys(other, name), source.name, column))
        return max(shares)

    def _wins(self, name: str, claims: Mapping[str, tuple[str, int]]) -> bool:
        if name not in claims:
            return False
        column, rank = claims[name]
        if rank <= NAMED:
            return True
        endings = set(ColumnName.of(self._sources[name].table.spelled(column)).endings())
        others = [other for other in claims if other != name]
        if any(claims[other][1] < rank and endings & set(table_names(other)[:2]) for other in others):
            return False
        if rank == UNNAMED and any(endings & {table_names(other)[0]} for other in others):
            return False
        rivals = [other for other in claims if claims[other][0] == column and column not in COMMON_NAMES]
        if len(rivals) < 2:
            return True

        def standing(other: str) -> tuple[int, int, bool]:
            source = self._sources[other]
            return claims[other][1], -source.values.spool.count, any(name in LABELS for name in source.table.names)

        return name == min(rivals, key=standing)

    def share(self, keys: pa.Array, name: str, column: str | None = None) -> float:
        """Of the keys that are not empty, those that are among a table's ids."""
        rows = self.ids(name, column or self.id_columns[name]).rows_of(keys)
        return int(np.count_nonzero(rows >= 0)) / max(1, int(np.count_nonzero(rows != EMPTY)))


def sample_of_keys(source: Source, column: str) -> pa.Array:
    """Different keys from all over the table."""
    spool, parts = source.values.spool, [pa.array([], pa.large_string())]
    if not may_be_keys(source.table.head[column]):
        return parts[0]
    for batch in spool.batches([column, PLACE]):
        some = batch.take(np.arange(0, len(batch), 1 + spool.count // SAMPLE_ROWS))
        if may_be_keys(pa.chunked_array([some[column]])):
            parts.append(key_text(source.table, some, column))
    return pa.concat_arrays(parts).unique().drop_null()


def _distinct_share(cells: pa.ChunkedArray) -> float:
    """One repeat or gap does not count, so that a slip in a short table is reported."""
    return (len(cells.unique()) + 1) / len(cells) if len(cells) else 1.0


def _has_distinct_values(source: Source, column: str) -> bool:
    def are_distinct(cells: pa.ChunkedArray) -> bool:
        return not flags(cells.is_null(nan_is_null=True).combine_chunks()).any() and len(cells.unique()) == len(cells)

    return are_distinct(source.table.head[column]) and are_distinct(source.values.spool.column(column))
