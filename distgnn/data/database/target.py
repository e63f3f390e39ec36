"""Which of a database's tables is predicted, what its rows are about, and which task that makes."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from distgnn._text import shortened
from distgnn.data.config import DataConfig
from distgnn.data.database.folder import Source, name_among
from distgnn.data.database.keys import COMMON_NAMES, Keys
from distgnn.data.database.links import Links
from distgnn.data.database.words import ID_WORDS, ColumnName
from distgnn.data.schema import TableSchema
from distgnn.data.tables.labels import named_labels
from distgnn.data.tables.names import stem_of
from distgnn.data.tables.roles import ends_by_name, identifiers
from distgnn.data.tables.splits import split_like
from distgnn.data.tables.time_columns import date_columns
from distgnn.errors import ConfigError, suggest

FRAME_INDEX = r"unnamed|index_level_|index$"


def target_name(config: DataConfig, sources: Mapping[str, Source]) -> str:
    """Without `data.target`, the only table, or the only one that has the label."""
    given, names = config.target, list(sources)
    if given is None:
        found = [name for name, source in sources.items() if _labels_in(source)]
        if len(found) != 1 and len(names) != 1:
            raise ConfigError(f"Set data.target to the table to predict, one of: {shortened(found or names)}.")
        return (found or names)[0]
    name = name_among(given, names) or name_among(Path(given).name.partition(".")[0], names)
    if name is None:
        raise ConfigError(f"data.target is {given!r}, but the tables are: {shortened(names)}.{suggest(given, names)}")
    return name


def label_columns(source: Source, schema: TableSchema, is_needed: bool) -> list[str]:
    """Those that are asked for; or the one that is named like a label; or the only one that has no other role."""
    table, roles = source.table, [schema.id, schema.time, *schema.links]
    found = [table.column(name, "data.label") for name in source.config.listed("label")]
    for name in found:
        if name in roles:
            raise ConfigError(f"{name} is the id, the time or a link of {source.name}, so it cannot be data.label.")
    if found:
        return found
    free = [name for name in free_columns(source, schema) if name not in identifiers(table)]
    found = named_labels(table, roles) or free
    if len(found) != 1 and is_needed:
        raise ConfigError(f"{table.given} has no clear label. Set data.label to one of: {shortened(free) or 'none'}.")
    return found if len(found) == 1 else []


def free_columns(source: Source, schema: TableSchema) -> list[str]:
    """Those that are no id, time, link or split, nor a data frame's index."""
    taken = {schema.id, schema.time, *schema.links, *split_like(source.table)}
    return [name for name in source.table.names if name not in taken and not re.match(FRAME_INDEX, name)]


def _labels_in(source: Source) -> list[str]:
    table, asked = source.table, source.config.listed("label")
    if asked:
        return [name for name in table.names if table.is_among(name, asked)]
    return named_labels(table, ends_by_name(table.names))


class Target:
    def __init__(self, name: str, sources: Mapping[str, Source], keys: Keys, links: Links) -> None:
        self._source, self._sources, self._keys, self._links = sources[name], sources, keys, links
        self._config, self._labels = self._source.config, _labels_in(self._source)

    def task(self) -> str:
        """Two links make a pair, unless a labelled row has an id of its own. Most targets tell by their header."""
        config, source, table = self._config, self._source, self._source.table
        is_labelled = bool(config.listed("label") or self._labels)
        if not (config.src or config.dst):
            others = set(table.names) - {*self._labels, *split_like(table), *date_columns(source.head, table.names)}
            if len(others) < 2 or (is_labelled and self._keys.id_columns[source.name] is not None):
                return "node"
            if len(self.links) < 2 or (len(self.links) > 2 and is_labelled):
                return "node"
        return "edge" if is_labelled else "link"

    @cached_property
    def links(self) -> dict[str, str]:
        """A key that fits no table points to one of bare ids, where the graph needs that."""
        table = self._source.table
        links, alike = self._links.of(self._source.name, self._labels), ends_by_name(table.names)
        for name in self._needed_keys(links):
            linked = [links[end] for end in alike if end in links and name in alike]
            kind = "node" if name in alike else stem_of(name) or name
            bare = f"{kind}_ids" if kind in self._sources else kind
            links.setdefault(name, linked[0] if linked else bare)
        if not links and self._keys.id_columns[self._source.name] is None:
            taken = [*self._labels, *self._source.keys.links, *date_columns(self._source.head, table.names)]
            free = free_columns(self._source, TableSchema())
            links = self._links.needed(self._source, [name for name in free if not table.is_among(name, taken)])
        return {name: links[name] for name in table.names if name in links}

    def _needed_keys(self, links: Mapping[str, str]) -> list[str]:
        """The ends of an edge, and a key that other tables have too."""
        source, table = self._source, self._source.table
        has_id, alike = self._keys.id_columns[source.name] is not None, ends_by_name(table.names)
        if given := [name for name in self._given_ends() if name is not None]:
            return given
        if has_id or alike:
            return [] if has_id and links else alike
        taken = [*links, *self._labels, *source.keys.links]
        unlinked = [name for name in table.names if not table.is_among(name, taken)]
        unlinked = [name for name in unlinked if ColumnName.of(table.spelled(name)).suffix in ID_WORDS]
        others = [other.table.names for other in self._sources.values() if other is not source]
        may_ask_about_one = self._labels and date_columns(source.head, table.names)  # its other key is then its own
        if not others or (len(links) + len(unlinked) == 2 and not may_ask_about_one):
            return unlinked
        return [name for name in unlinked if name not in COMMON_NAMES and any(name in names for names in others)]

    def _given_ends(self) -> list[str | None]:
        table, given = self._source.table, {"data.src": self._config.src, "data.dst": self._config.dst}
        return [None if name is None else table.column(name, key) for key, name in given.items()]

    def ends(self, task: str) -> list[str]:
        """Its src and its dst, for a task on pairs."""
        name, given, links = self._source.name, self._given_ends(), self.links
        by_name = [end for end in ends_by_name(self._source.table.names) if end in links]
        others = [end for end in (by_name if len(by_name) == 2 else links) if end not in given]
        if (None in given and len(others) != given.count(None)) or (given[0] and given[0] == given[1]):
            raise ConfigError(
                f"train.task={task} needs the two ends of {name}, whose links are: {', '.join(links) or 'none'}. "
                "Set data.src and data.dst to two of its columns, or data.label to the column to predict."
            )
        ends = [end or others.pop(0) for end in given]
        if name in (links[end] for end in ends):
            raise ConfigError(f"{name} points to itself, so its rows are no edges. Set data.label to what to predict.")
        return ends
