"""Settles a database's schema: from the config where it speaks, from a run that is repeated, or from the tables."""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from distgnn.data.config import DataConfig
from distgnn.data.database.folder import Source, name_among, table_paths
from distgnn.data.database.keys import Keys
from distgnn.data.database.row_times import infer_time
from distgnn.data.database.words import ID_WORDS, ColumnName
from distgnn.data.encoder.fitting import shortened
from distgnn.data.schema import EDGES, NODES, QUESTIONS, TableSchema
from distgnn.data.tables.names import LABELS, stem_of
from distgnn.data.tables.roles import ends_by_name, identifiers
from distgnn.data.tables.splits import split_like, worded_splits
from distgnn.data.tables.time_columns import date_columns
from distgnn.errors import ConfigError, DataError, suggest

ANSWERS = ("label", "labels", "target", "y", "prediction")  # a table with one of these may hold the future
LEAST_PERIOD = 6 * 86_400  # seconds between the dates at which questions are asked


def infer_task(config: DataConfig) -> str:
    """The `train.task` that the target's shape asks for."""
    with tempfile.TemporaryDirectory() as scratch:
        return Survey(config, Path(scratch)).task()


class Survey:
    """Attributes: `left_out` has the reason for each table that is no part of the store."""

    def __init__(self, config: DataConfig, scratch: Path, like: dict[str, Any] | None = None) -> None:
        self._config, self._like = config, like
        paths, self.strays = table_paths(config)
        self.left_out: dict[str, str] = {}
        self.sources = {
            name: Source(name, path, config.table_keys(name), config, scratch / f"table-{number}")
            for number, (name, path) in enumerate(paths.items())
        }
        if not self.sources:
            raise DataError(f"{config.tables} has no tables. Save each as a CSV or Parquet file, or a folder of parts.")
        for name, source in list(self.sources.items()):
            if source.keys.skip and name != name_among(config.target or "", list(paths)) and like is None:
                self.left_out[name] = "skipped"
                del self.sources[name]
        if like is not None:  # its spellings, if the new files' differ
            saved = list(like["tables"])
            self.sources = {name_among(name, saved) or name: source for name, source in self.sources.items()}
        self.target = like["target"] if like is not None else self._find_target()
        self.keys = Keys(self.sources, [name for name in config.schema if config.table_keys(name).path == "none"])

    def _find_target(self) -> str:
        given, names = self._config.target, list(self.sources)
        if given is None:
            labels = [*self._config.listed("label")] or list(LABELS)
            found = [
                name
                for name, each in self.sources.items()
                if any(each.table.is_among(c, [*labels]) for c in each.table.names)
            ]
            if len(found) != 1 and len(names) != 1:
                raise ConfigError(f"Set data.target to the table to predict, one of: {shortened(found or names)}.")
            return (found or names)[0]
        name = name_among(given, names) or name_among(Path(given).name.partition(".")[0], names)
        if name is None:
            raise ConfigError(
                f"data.target is {given!r}, but the tables are: {shortened(names)}.{suggest(given, names)}"
            )
        return name

    def task(self) -> str:
        config, table = self._config, self.sources[self.target].table
        is_labelled = bool(config.listed("label") or self._named_labels())
        if not (config.src or config.dst):
            others = set(table.names) - {
                *self._named_labels(),
                *split_like(table),
                *date_columns(self.sources[self.target].head, table.names),
            }
            if len(others) < 2 or (is_labelled and self.keys.id_columns[self.target] is not None):
                return "node"
            count = len(self._target_links)
            if count < 2 or (count > 2 and is_labelled):
                return "node"
        return "edge" if is_labelled else "link"

    def _named_labels(self) -> list[str]:
        table = self.sources[self.target].table
        found = [name for name in LABELS if name in table.names and name not in ends_by_name(table.names)]
        return [name for name in found if name != "y" or "x" not in table.names]  # a position

    def label_columns(self, schema: TableSchema, is_needed: bool) -> list[str]:
        table, asked = self.sources[self.target].table, self._config.listed("label")
        roles = (schema.id, schema.time, *schema.links)
        free = [name for name in table.names if name not in (*roles, *split_like(table), *identifiers(table))]
        found = [table.column(name, "data.label") for name in asked]
        for name in set(found) & set(roles):
            raise ConfigError(f"{name} is the id, the time or a link of {self.target}, so it cannot be data.label.")
        if not asked:
            found = [name for name in self._named_labels() if name in free] or free
            found = found if len(found) == 1 else []
        if not found and is_needed:
            raise ConfigError(
                f"{table.given} has no clear label. Set data.label to one of: {shortened(free) or 'none'}."
            )
        return found

    @cached_property
    def _target_links(self) -> dict[str, str]:
        """A key of the target that fits no table points to one of bare ids, where the graph needs that."""
        config, source = self._config, self.sources[self.target]
        table, own = source.table, self.keys.id_columns[self.target]
        labels = [name for name in table.names if table.is_among(name, [*config.listed("label"), config.split])]
        links = self.keys.links(self.target, labels or self._named_labels())
        ends = [table.column(name, f"data.{key}") for key in ("src", "dst") if (name := getattr(config, key))]
        unlinked = [
            name
            for name in table.names
            if ColumnName.of(table.spelled(name)).suffix in ID_WORDS
            and name not in (own, *links, *labels)
            and not table.is_among(name, [*source.keys.links])
        ]
        shared = [
            name
            for name in unlinked
            if any(name in each.table.names for each in self.sources.values() if each is not source)
        ]
        alike = ends_by_name(table.names)
        bare = ends or (alike if own is None or not links else [])
        if own is None and not bare:
            bare = (
                unlinked
                if len(self.sources) == 1
                or (len(links) == 1 == len(unlinked) and not self._named_labels() and not labels)
                else shared
            )
        for name in bare:
            linked = [links[end] for end in alike if end in links]
            kind = (linked[0] if linked else "node") if name in alike else stem_of(name) or name
            links.setdefault(name, kind if kind not in self.sources or linked else f"{kind}_ids")
        return {name: links[name] for name in table.names if name in links}

    def schemas(self, task: str) -> dict[str, TableSchema]:
        """Of the graph's tables and the target, in order of their names."""
        if self._like is not None:
            return self._saved_schemas(self._like)
        schemas = {
            name: TableSchema(
                id=self.keys.id_columns[name],
                links=self._target_links if name == self.target else self.keys.links(name, []),
            )
            for name in self.sources
        }
        bare = {column: to for column, to in self._target_links.items() if to not in self.sources}
        for name, schema in schemas.items():
            source = self.sources[name]
            for column in bare.keys() & set(source.table.names) - {schema.id, *schema.links}:
                if not source.table.is_among(column, [*source.keys.links]):
                    schema.links[column] = bare[column]
        schemas |= {
            to: TableSchema(has_file=False)
            for each in list(schemas.values())
            for to in each.links.values()
            if to not in schemas
        }
        self._settle_target(schemas, task)
        self._leave_out_unlinked(schemas)
        self._find_times(schemas)
        if task != "link" and self._asks_questions(schemas):
            schemas[self.target].role, schemas[self.target].id = QUESTIONS, None
        for name in [name for name in schemas if name != self.target and self._holds_questions(name, schemas)]:
            self.left_out[name] = "questions"
            del schemas[name]
        self._leave_out_unlinked(schemas)
        for name, schema in schemas.items():
            if name != self.target and self._is_stored_as_edges(name, schemas):
                schema.role = EDGES
        return dict(sorted(schemas.items()))

    def _saved_schemas(self, like: dict[str, Any]) -> dict[str, TableSchema]:
        schemas = {name: TableSchema(**saved) for name, saved in like["tables"].items()}
        if name_among(self._config.target or self.target, [self.target]) is None:
            raise ConfigError(f"data.target is {self._config.target!r}, but the run's was {self.target}. Leave it out.")
        for name, schema in schemas.items():
            if name in self.sources and schema.has_file:
                table = self.sources[name].table
                for column in filter(None, (schema.id, schema.time, *schema.links)):
                    table.column(column, "the run's schema")
            elif schema.has_file and schema.role != QUESTIONS:
                raise DataError(
                    f"The run needs the table {name}. Add it to data.tables, or set data.schema.{name}.path."
                )
        self.left_out |= {name: "not in the run" for name in self.sources if name not in schemas}
        return schemas

    def _settle_target(self, schemas: dict[str, TableSchema], task: str) -> None:
        config, source, schema = self._config, self.sources[self.target], schemas[self.target]
        if task == "node":
            config.refuse(["src", "dst"], "train.task=node predicts for rows, not for pairs")
            return
        given = [name and source.table.column(name, "data.src or data.dst") for name in (config.src, config.dst)]
        by_name = [name for name in ends_by_name(source.table.names) if name in schema.links]
        others = [name for name in (by_name if len(by_name) == 2 else schema.links) if name not in given]
        if (None in given and len(others) != given.count(None)) or (given[0] and given[0] == given[1]):
            raise ConfigError(
                f"train.task={task} needs the two ends of {self.target}, whose links are: "
                f"{', '.join(schema.links) or 'none'}. Set data.src and data.dst to two of its columns."
            )
        ends = [name or others.pop(0) for name in given]
        if self.target in (schema.links[end] for end in ends):
            raise ConfigError(
                f"An end of {self.target} points to that table itself, so its rows are no edges. Set data.label."
            )
        schema.role, schema.id, schema.links = EDGES, None, {end: schema.links[end] for end in ends}
        for other in schemas.values():  # an edge cannot be pointed to
            other.links = {column: to for column, to in other.links.items() if to != self.target}

    def _leave_out_unlinked(self, schemas: dict[str, TableSchema]) -> None:
        linked, count = {self.target}, 0
        while count < len(linked):
            count = len(linked)
            for name, schema in schemas.items():
                if not linked.isdisjoint(group := {name, *schema.links.values()}):
                    linked |= group
        for name in [name for name in schemas if name not in linked]:
            self.left_out[name] = f"not linked to {self.target}"
            del schemas[name]

    def _find_times(self, schemas: dict[str, TableSchema]) -> None:
        config = self._config
        if config.time == "none":
            return
        sources = {name: self.sources[name] for name in schemas if name in self.sources}
        any_dates = any(date_columns(each.head, each.table.names) for each in sources.values())
        for name, source in sources.items():
            key, given = source.key("time"), source.keys.time
            if name == self.target and (config.time or config.node_time or given is None):
                key, given = ("data.node_time", config.node_time) if config.node_time else ("data.time", config.time)
            if given is None:
                schemas[name].time = infer_time(source, schemas[name], _is_pointed_to(name, schemas), any_dates, key)
            elif given != "none":
                schemas[name].time = source.table.column(given, key)

    def _asks_questions(self, schemas: dict[str, TableSchema]) -> bool:
        """Whether the target's rows only ask about others, rather than being things or events themselves."""
        schema, source = schemas[self.target], self.sources[self.target]
        is_alone = not any(other.links for name, other in schemas.items() if name != self.target)
        if len(schema.links) != (2 if schema.role == EDGES else 1) or is_alone or _is_pointed_to(self.target, schemas):
            return False
        roles = {schema.id, schema.time, *schema.links, *split_like(source.table), *self.label_columns(schema, False)}
        has_columns = any(name not in roles and not name.startswith("unnamed") for name in source.table.names)
        if source.keys.features:
            return False
        is_periodic = schema.time is not None and _is_periodic(source, schema.time)
        if schema.role == NODES and schema.id is None:
            return is_periodic or not has_columns
        return is_periodic and not has_columns

    def _holds_questions(self, name: str, schemas: dict[str, TableSchema]) -> bool:
        """Such a table has the future under an earlier date."""
        schema, source = schemas[name], self.sources.get(name)
        if source is None or source.keys.skip is False or not schema.links or _is_pointed_to(name, schemas):
            return False
        table, has_one_key = source.table, schema.id is None and len(schema.links) == 1
        free = [column for column in table.names if column not in (schema.id, schema.time, *schema.links)]
        has_answer, has_split = any(column in ANSWERS for column in free), bool(worded_splits(table))
        if (has_answer and (has_split or has_one_key)) or (has_split and has_one_key):
            return True
        if has_one_key and len(free) == 1 and schema.time is not None and _is_periodic(source, schema.time):
            raise ConfigError(
                f"{source.path} looks like a table of questions: if its {table.spelled(free[0])} was known only after "
                f"its {table.spelled(schema.time)}, it would show the future. Then set {source.key('skip')}=true, "
                f"and otherwise {source.key('skip')}=false."
            )
        return False

    def _is_stored_as_edges(self, name: str, schemas: dict[str, TableSchema]) -> bool:
        """That saves a hop. But every edge of a store has room for all edge features, so others' edges forbid them."""
        schema = schemas[name]
        if schema.id is not None or len(schema.links) != 2 or _is_pointed_to(name, schemas):
            return False
        source = self.sources[name]
        free = set(source.table.names) - {schema.time, *schema.links, *split_like(source.table)}
        if not free or source.keys.features == []:
            return True
        is_alone = not any(other.links for key, other in schemas.items() if key != name and other.role != QUESTIONS)
        return is_alone and all(source.head.kind(column) in ("number", "boolean", "empty") for column in free)


def _is_pointed_to(name: str, schemas: dict[str, TableSchema]) -> bool:
    return any(name in schema.links.values() for schema in schemas.values())


def _is_periodic(source: Source, time: str) -> bool:
    """Whether many rows share each of a few dates, which are a week or more apart."""
    if source.head.kind(time) != "time":
        return False
    times = source.values.whole(time, "time")
    distinct = np.unique(times[~np.isnan(times)])
    return 0 < 5 * len(distinct) <= len(times) and bool(np.all(np.diff(distinct) >= LEAST_PERIOD))
