"""Infers the table that each column points to, from names and values together."""

import re
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.database.folder import Source, name_among
from distgnn.data.database.ids import may_be_keys
from distgnn.data.database.keys import COMMON_NAMES, Keys, sample_of_keys
from distgnn.data.database.words import ATTRIBUTES, ID_WORDS, ROLES, ColumnName, roots_of, table_names
from distgnn.data.tables.ids import whole_floats_as_integers
from distgnn.data.tables.names import words_of
from distgnn.data.tables.roles import ends_by_name, may_be_ids
from distgnn.errors import ConfigError, suggest

NEARLY_ALL, MOST, SOME = 0.9, 0.5, 0.1  # shares of a column's different keys that are among a table's ids
MANY_KEYS = 20  # fewer small numbers fit a table by chance


class Links:
    """`bare` names the tables that have no file, but only ids."""

    def __init__(self, sources: Mapping[str, Source], keys: Keys, bare: list[str]) -> None:
        self._sources, self._keys, self._bare = sources, keys, bare

    def of(self, name: str, not_keys: list[str], bare: Mapping[str, str] | None = None) -> dict[str, str]:
        """By column, in the table's order. `bare` has the columns that point to tables of bare ids."""
        source, found = self._sources[name], dict[str, str | None]()
        table = source.table
        given = {table.column(column, source.key("links")): to for column, to in source.keys.links.items()}
        for column in table.names:
            if column in given:
                found[column] = None if given[column] == "none" else self._named_table(source, column, given[column])
            elif column not in (self._keys.id_columns[name], *not_keys) and may_be_keys(table.head[column]):
                found[column] = (
                    (bare or {}).get(column) or self._by_name(source, column) or self._by_values(source, column)
                )
        return {column: to for column, to in found.items() if to is not None}

    def needed(self, source: Source, columns: list[str]) -> dict[str, str]:
        """The one link of a table that must have one, whatever its name: the column with the most different values."""
        samples = {column: sample_of_keys(source, column) for column in columns}
        column = max(samples, key=lambda name: len(samples[name]), default=None)
        if column is None or _are_flags(keys := samples[column]):
            return {}
        tables = [name for name in self._names if name != source.name and self._keys.share(keys, name) >= NEARLY_ALL]
        stem = "".join(ColumnName.of(source.table.spelled(column)).stem)
        abbreviated = [name for name in tables if stem and self._names[name][1].startswith(stem)]
        table = _only(source, column, abbreviated or [name for name in tables if self._fit(keys, name)] or tables)
        return {} if table is None else {column: table}

    def _named_table(self, source: Source, column: str, given: str) -> str:
        names, key = [*self._sources, *self._bare], source.key(f"links.{column}")
        name = name_among(given, names)
        if name is None:
            raise ConfigError(
                f"{key} is {given!r}, but must be none, or one of the tables {', '.join(names)}."
                f"{suggest(given, names)} For a table that has no file, set data.schema.{given}.path=none."
            )
        if name in self._sources and self._keys.id_columns[name] is None:
            raise ConfigError(
                f"{key} is {name}, which has no id. Set data.schema.{name}.id to the column that it means."
            )
        return name

    @cached_property
    def _names(self) -> dict[str, list[str]]:
        """Of each table that has an id: what columns may call it, the surest first."""
        names = {}
        for name, column in self._keys.id_columns.items():
            if column is not None:
                in_full, short, last = table_names(name)
                by_id = "".join(ColumnName.of(self._sources[name].table.spelled(column)).stem)
                names[name] = [in_full, short, "" if column in COMMON_NAMES else by_id, last]
        return names

    def _by_name(self, source: Source, column: str) -> str | None:
        """A name such as team_id is trusted here, and checked when the keys are read. Any other must also fit."""
        parsed = ColumnName.of(source.table.spelled(column))
        if parsed.is_plural or "".join(parsed.stem) == table_names(source.name)[0]:
            return None
        same = [name for name, own in self._keys.id_columns.items() if own == column not in COMMON_NAMES]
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
        if len(tables) == 1 and (same or (parsed.suffix in ID_WORDS and best < (0, 3))):
            return tables[0]
        keys = sample_of_keys(source, column)
        shares = {name: self._keys.share(keys, name) for name in tables}
        if parsed.suffix in ID_WORDS:
            least = max(SOME, MOST * max(shares.values())) if len(keys) else 0
            return _only(source, column, [name for name in tables if shares[name] >= least])
        fitting = [name for name in tables if shares[name] >= MOST and self._fit(keys, name) is not False]
        return None if _are_flags(keys) else _only(source, column, fitting)

    def _by_values(self, source: Source, column: str) -> str | None:
        """Text that is among a table's ids points to it. Numbers do only under a name like a key's."""
        table, spelled = source.table, source.table.spelled(column)
        parsed, own = ColumnName.of(spelled), self._keys.id_columns[source.name]
        is_end = column in ends_by_name(table.names) or table.is_among(column, [source.config.src, source.config.dst])
        if is_end:
            meant = [name for name in self._names if name != source.name]
        else:
            meant = self._meant_by_role(source, spelled)
        is_attribute = bool(roots_of(ATTRIBUTES) & set(parsed.stem[-1:]))
        is_key_like = is_end or (parsed.suffix in ID_WORDS and bool(parsed.stem) and not is_attribute)
        if source.head.kind(column) == "text" and may_be_ids(table.head[column]):
            ids = self._keys.id_columns
            tables = [name for name in self._names if self._sources[name].head.kind(str(ids[name])) == "text"]
        elif is_key_like:
            tables = list(self._names)
        else:
            tables = [] if is_attribute or parsed.is_plural else meant
        if not tables or (own is not None and table.head[column].equals(table.head[own])):
            return None

        keys = sample_of_keys(source, column)
        if _are_flags(keys) and not is_key_like:
            return None
        shares = {name: self._keys.share(keys, name) for name in tables}
        meant = [name for name in meant if shares.get(name, 0) >= MOST]
        if len(meant) == 1:
            return meant[0]
        fits = {name: self._fit(keys, name) for name in meant or tables if name in meant or shares[name] >= NEARLY_ALL}
        sure, possible = [name for name in fits if fits[name]], [name for name in fits if fits[name] is not False]
        if sure:
            return _only(source, column, sure)
        if meant or (possible and len(keys) > 1):
            raise _unsure(source, column, meant or possible)
        return None

    def _meant_by_role(self, source: Source, spelled: str) -> list[str]:
        """The role is the name's last word: seller_id and reports_to have one, and seller_rating has none."""
        words, meant = [word for word in words_of(spelled) if word not in (*ID_WORDS, "to")], []
        for roles, kinds in ROLES.items():
            if words and re.sub(r"id$", "", words[-1]) in roles.split():
                meant += [name for name, names in self._names.items() if roots_of(kinds) & set(names)]
                if not kinds and source.name in self._names:
                    meant.append(source.name)
        return list(dict.fromkeys(meant))

    def _fit(self, keys: pa.Array, name: str) -> bool | None:
        """Whether these different keys, which are among the table's ids, look drawn from them. None if they may be.

        Any small numbers are among the ids 1 to n. Keys reach to the top of these, and a count or a code does not.
        """
        ids = self._keys.ids(name, self._keys.id_columns[name])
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


def _only(source: Source, column: str, tables: list[str]) -> str | None:
    if len(tables) > 1:
        raise _unsure(source, column, tables)
    return tables[0] if tables else None


def _are_flags(keys: pa.Array) -> bool:
    return set(keys[:3].to_pylist()) <= {"0", "1"}


def _unsure(source: Source, column: str, tables: list[str]) -> ConfigError:
    key = source.key(f"links.{column}")
    return ConfigError(
        f"In {source.path}, {source.table.spelled(column)} may point to {' or to '.join(tables)}, and its name and "
        f"values do not settle it. Set {' or '.join(f'{key}={name}' for name in tables)}, or {key}=none."
    )
