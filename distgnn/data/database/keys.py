"""Infers each table's id, and the tables that its other columns point to, from names and values together."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.database.folder import Source, name_among
from distgnn.data.database.ids import DANGLING, Ids, key_text, may_be_keys
from distgnn.data.database.words import ATTRIBUTES, ID_WORDS, ROLES, ColumnName, has_word, roots_of, table_names
from distgnn.data.tables.ids import whole_floats_as_integers
from distgnn.data.tables.names import IDS, LABELS
from distgnn.data.tables.roles import ends_by_name, may_be_ids
from distgnn.data.tables.table import PLACE
from distgnn.data.tables.values import flags
from distgnn.errors import ConfigError, suggest

SAMPLE_ROWS = 100_000
NEARLY_ALL, MOST = 0.9, 0.5  # shares of a column's different keys that are among a table's ids
MANY_KEYS = 20  # fewer small numbers fit a table by chance
COMMON_NAMES = ("id", "uuid", "guid", "key", "pk", "code", "name", "no", "number")  # these tie no two tables together
NAMED, NAMED_ALIKE, UNNAMED = range(3)  # how well a column's name says that it is its table's id


class Keys:
    """Reads no more of the tables than a question needs. `bare` names those that have no file, but only ids."""

    def __init__(self, sources: Mapping[str, Source], bare: list[str]) -> None:
        self._sources, self._bare = sources, bare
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
            for name in other.table.names if other is not source else ():
                if own_names & set(ColumnName.of(other.table.spelled(name)).endings()):
                    shares.append(self._share(_sample(other, name), source.name, column))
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

    def links(self, name: str, not_keys: list[str], bare: Mapping[str, str] | None = None) -> dict[str, str]:
        """By column, in the table's order. `bare` has the columns that point to tables of bare ids."""
        source, found = self._sources[name], dict[str, str | None]()
        table = source.table
        given = {table.column(column, source.key("links")): to for column, to in source.keys.links.items()}
        for column in table.names:
            if column in given:
                found[column] = None if given[column] == "none" else self._named_table(source, column, given[column])
            elif column not in (self.id_columns[name], *not_keys) and may_be_keys(table.head[column]):
                found[column] = (
                    (bare or {}).get(column) or self._by_name(source, column) or self._by_values(source, column)
                )
        return {column: to for column, to in found.items() if to is not None}

    def _named_table(self, source: Source, column: str, given: str) -> str:
        names, key = [*self._sources, *self._bare], source.key(f"links.{column}")
        name = name_among(given, names)
        if name is None:
            raise ConfigError(
                f"{key} is {given!r}, but must be none, or one of the tables {', '.join(names)}."
                f"{suggest(given, names)} For a table that has no file, set data.schema.{given}.path=none."
            )
        if name in self._sources and self.id_columns[name] is None:
            raise ConfigError(
                f"{key} is {name}, which has no id. Set data.schema.{name}.id to the column that it means."
            )
        return name

    @cached_property
    def _names(self) -> dict[str, list[str]]:
        """Of each table that has an id: what columns may call it, the surest first."""
        names = {}
        for name, column in self.id_columns.items():
            if column is not None:
                in_full, short, last = table_names(name)
                by_id = "".join(ColumnName.of(self._sources[name].table.spelled(column)).stem)
                names[name] = [in_full, short, "" if column in COMMON_NAMES else by_id, last]
        return names

    def _by_name(self, source: Source, column: str) -> str | None:
        """A name such as home_team_id is trusted here, and checked when the keys are read. Any other must also fit."""
        parsed = ColumnName.of(source.table.spelled(column))
        if parsed.is_plural:
            return None
        same = [name for name, own in self.id_columns.items() if own == column not in COMMON_NAMES]
        matches = [(0, 0, name) for name in same] + [
            (place, names.index(ending), name)
            for place, ending in enumerate(parsed.endings())
            for name, names in self._names.items()
            if ending and ending in names and (name != source.name or place > 0)
        ]
        if not matches:
            return None
        best = min(matches)[:2]
        tables = list(dict.fromkeys(name for *rank, name in matches if tuple(rank) == best))
        if len(tables) == 1 and (same or (parsed.suffix in ID_WORDS and best[1] < 3)):
            return tables[0]
        keys = _sample(source, column)
        fitting = [name for name in tables if self._share(keys, name) >= MOST]
        if parsed.suffix not in ID_WORDS:
            is_flag = set(keys[:3].to_pylist()) <= {"0", "1"}
            fitting = [name for name in fitting if not is_flag and self._fit(keys, name) is not False]
        return self._only(source, column, fitting)

    def _by_values(self, source: Source, column: str) -> str | None:
        """Text that is among a table's ids points to it. Numbers do only under a name like a key's."""
        table, spelled = source.table, source.table.spelled(column)
        parsed, own = ColumnName.of(spelled), self.id_columns[source.name]
        is_end = column in ends_by_name(table.names) or table.is_among(column, [source.config.src, source.config.dst])
        meant = (
            [name for name in self._names if name != source.name] if is_end else self._meant_by_role(source, spelled)
        )
        is_attribute = bool(roots_of(ATTRIBUTES) & set(parsed.stem[-1:]))
        is_key_like = is_end or (parsed.suffix in ID_WORDS and bool(parsed.stem) and not is_attribute)
        is_text = source.head.kind(column) == "text" and may_be_ids(table.head[column])
        tables = list(self._names) if is_key_like else [] if is_attribute or parsed.is_plural else meant
        if is_text:
            tables = [
                name for name in self._names if self._sources[name].head.kind(str(self.id_columns[name])) == "text"
            ]
        if not tables or (own is not None and table.head[column].equals(table.head[own])):
            return None

        keys = _sample(source, column)
        shares = {name: self._share(keys, name) for name in tables}
        meant = [name for name in meant if shares.get(name, 0) >= MOST]
        if len(meant) == 1:
            return meant[0]
        fits = {name: self._fit(keys, name) for name in meant or tables if name in meant or shares[name] >= NEARLY_ALL}
        sure, possible = [name for name in fits if fits[name]], [name for name in fits if fits[name] is not False]
        if sure:
            return self._only(source, column, sure)
        if meant or (possible and len(keys) > 1):
            raise _unsure(source, column, meant or possible)
        return None

    def _meant_by_role(self, source: Source, spelled: str) -> list[str]:
        meant = []
        for roles, kinds in ROLES.items():
            if has_word(spelled, roles):
                meant += [name for name, names in self._names.items() if roots_of(kinds) & set(names)]
                meant += [source.name] if not kinds and source.name in self._names else []
        return list(dict.fromkeys(meant))

    def _share(self, keys: pa.Array, name: str, column: str | None = None) -> float:
        rows = self.ids(name, column or self.id_columns[name]).rows_of(keys)
        return np.count_nonzero(rows >= 0) / max(1, np.count_nonzero((rows >= 0) | (rows == DANGLING)))

    def _fit(self, keys: pa.Array, name: str) -> bool | None:
        """Whether these different keys, which are among the table's ids, look drawn from them. None if they may be.

        Any small numbers are among the ids 1 to n. Keys reach to the top of these, and a count or a code does not.
        """
        ids = self.ids(name, self.id_columns[name])
        found = whole_floats_as_integers(keys.filter(ids.rows_of(keys) >= 0))
        if len(found) == 0 or not pc.all(pc.match_substring_regex(found, r"^(0|[1-9]\d{0,17})$")).as_py():
            return len(found) > 0
        numbers, every = found.cast(pa.int64()).to_numpy(), ids.array([])
        if not pa.types.is_integer(every.type):
            return None
        below = np.count_nonzero(every.to_numpy() <= numbers.max())
        if (below / (numbers.max() + 1.0)) ** len(numbers) < 1e-6 and below < numbers.max() / 2:
            return True  # the ids are so sparse that no other numbers would be among them
        reach = below / len(every)
        if reach < NEARLY_ALL and reach ** len(numbers) < 0.01:
            return False
        return True if len(numbers) >= MANY_KEYS else None

    def _only(self, source: Source, column: str, tables: list[str]) -> str | None:
        if len(tables) > 1:
            raise _unsure(source, column, tables)
        return tables[0] if tables else None


def _unsure(source: Source, column: str, tables: list[str]) -> ConfigError:
    key = source.key(f"links.{column}")
    return ConfigError(
        f"In {source.path}, {source.table.spelled(column)} may point to {' or to '.join(tables)}, and its name and "
        f"values do not settle it. Set {' or '.join(f'{key}={name}' for name in tables)}, or {key}=none."
    )


def _sample(source: Source, column: str) -> pa.Array:
    """Different keys from all over the table."""
    spool, parts = source.values.spool, [pa.array([], pa.large_string())]
    for batch in spool.batches([column, PLACE]) if may_be_keys(source.table.head[column]) else ():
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
