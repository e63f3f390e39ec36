"""Settles a database's schema: from the config where it speaks, from a run that is repeated, or from the tables."""

import tempfile
from pathlib import Path
from typing import Any

from distgnn.data.config import DataConfig
from distgnn.data.database.composite_keys import find_owner
from distgnn.data.database.folder import Source, name_among, table_paths
from distgnn.data.database.keys import Keys
from distgnn.data.database.links import Links
from distgnn.data.database.roles import asks_questions, holds_other_questions, is_pointed_to, is_stored_as_edges
from distgnn.data.database.row_times import infer_time, reachable, settle_periods
from distgnn.data.database.target import Target, target_name
from distgnn.data.schema import EDGES, QUESTIONS, TableSchema
from distgnn.data.tables.time_columns import date_columns
from distgnn.errors import ConfigError, DataError
from distgnn.graph.column_names import plain_name

MAY_BE_NO_TABLE = (".txt", ".dat", ".zip")


def infer_task(config: DataConfig) -> str:
    """The `train.task` that the target's shape asks for."""
    with tempfile.TemporaryDirectory() as scratch:
        return Survey(config, Path(scratch)).task()


class Survey:
    """`left_out` has the reason for each table that is no part of the store, and `strays` the files that are none."""

    def __init__(self, config: DataConfig, scratch: Path, like: dict[str, Any] | None = None) -> None:
        self._config, self._like = config, like
        self.sources: dict[str, Source] = {}
        self.left_out: dict[str, str] = {}
        paths, self.strays = table_paths(config)
        for number, (name, path) in enumerate(paths.items()):
            keys, saved = config.table_keys(name), None if like is None else name_among(name, list(like["tables"]))
            if like is not None and saved is None:
                self.left_out[name] = "not in the run"
            elif like is None and keys.skip and name != name_among(config.target or "", list(paths)):
                self.left_out[name] = "skipped"
            else:
                self._add(Source(saved or name, path, keys, config, scratch / f"table-{number}"))
        if not self.sources:
            raise DataError(f"{config.tables} has no tables. Save each as a CSV or Parquet file, or a folder of parts.")
        self.target = target_name(config, self.sources) if like is None else like["target"]
        self.keys = Keys(self.sources)
        bare = [name for name in config.schema if config.table_keys(name).path == "none"]
        self._links = Links(self.sources, self.keys, bare)

    def _add(self, source: Source) -> None:
        try:
            source.table.head  # noqa: B018 - reads it
        except DataError as error:
            if not source.path.lower().endswith(MAY_BE_NO_TABLE) or source.keys.path or self._like is not None:
                raise DataError(f"{error}\nIf it is no table of the database, set {source.key('skip')}=true.") from None
            self.strays.append(Path(source.path).name)
        else:
            self.sources[source.name] = source

    def task(self) -> str:
        return Target(self.target, self.sources, self.keys, self._links).task()

    def schemas(self, task: str) -> dict[str, TableSchema]:
        """Of the graph's tables and the target, in order of their names."""
        if self._like is not None:
            return self._saved_schemas(self._like)
        schemas = self._linked_schemas(task)
        is_alone = not schemas[self.target].links and not is_pointed_to(self.target, schemas)
        if is_alone and self.sources[self.target].keys.id is None:  # then its id is that of another table
            self.keys.id_columns[self.target] = None
            schemas = self._linked_schemas(task)
        self._leave_out_unlinked(schemas)
        self._find_times(schemas)
        if task != "link" and asks_questions(self.sources[self.target], schemas):
            schemas[self.target].role, schemas[self.target].id = QUESTIONS, None
        others = [source for name, source in self.sources.items() if name in schemas and name != self.target]
        for source in others:
            if holds_other_questions(source, self.sources[self.target], schemas):
                self.left_out[source.name] = QUESTIONS
                del schemas[source.name]
        self._leave_out_unlinked(schemas)
        for source in others:
            if source.name in schemas and is_stored_as_edges(source, schemas):
                schemas[source.name].role = EDGES
            if source.name in schemas and schemas[source.name].time is None:
                find_owner(source.name, self.sources, schemas)
        return dict(sorted(schemas.items()))

    def _linked_schemas(self, task: str) -> dict[str, TableSchema]:
        target, schemas = Target(self.target, self.sources, self.keys, self._links), {}
        bare = {column: to for column, to in target.links.items() if to not in self.sources}
        for name in self.sources:
            links = target.links if name == self.target else self._links.of(name, [], bare)
            schemas[name] = TableSchema(id=self.keys.id_columns[name], links=dict(links))
            schemas |= {to: TableSchema(has_file=False) for to in links.values() if to not in self.sources}
        if task == "node":
            self._config.refuse(["src", "dst"], "train.task=node predicts for rows, not for pairs")
            return schemas
        schemas[self.target] = TableSchema(EDGES, links={end: target.links[end] for end in target.ends(task)})
        for schema in schemas.values():  # an edge cannot be pointed to
            schema.links = {column: to for column, to in schema.links.items() if to != self.target}
        return schemas

    def _saved_schemas(self, like: dict[str, Any]) -> dict[str, TableSchema]:
        schemas = {name: TableSchema(**saved) for name, saved in like["tables"].items()}
        if name_among(self._config.target or self.target, [self.target]) is None:
            raise ConfigError(f"data.target is {self._config.target!r}, but the run's was {self.target}. Leave it out.")
        for name, schema in schemas.items():
            if not schema.has_file:
                self.sources.pop(name, None)
            elif name in self.sources:
                for column in filter(None, (schema.id, schema.time, *schema.links, *schema.owner_key)):
                    self.sources[name].table.column(column, "the run's schema")
                _refuse_changes(self.sources[name], schema)
            elif schema.role != QUESTIONS:
                raise DataError(f"The run needs the table {name}. Add it, or set data.schema.{name}.path.")
        return schemas

    def _leave_out_unlinked(self, schemas: dict[str, TableSchema]) -> None:
        linked, count = {self.target}, 0
        while count < len(linked):
            count = len(linked)
            for name, schema in schemas.items():
                if not linked.isdisjoint(group := {name, *schema.links.values()}):
                    linked |= group
        for name in [name for name in schemas if name not in linked]:
            if schemas.pop(name).has_file:
                self.left_out[name] = f"not linked to {self.target}"

    def _find_times(self, schemas: dict[str, TableSchema]) -> None:
        config = self._config
        if config.time == "none":
            return
        sources = {name: self.sources[name] for name in schemas if name in self.sources}
        with_dates = {name for name, each in sources.items() if date_columns(each.head, each.table.names)}
        for name, source in sources.items():
            key, given = source.key("time"), source.keys.time
            if name == self.target and (config.time or config.node_time):
                key, given = ("data.node_time", config.node_time) if config.node_time else ("data.time", config.time)
            if given is None:
                may_inherit = not with_dates.isdisjoint(reachable(schemas, name))
                is_target, is_parent = name == self.target, is_pointed_to(name, schemas)
                schemas[name].time = infer_time(source, schemas[name], is_target, is_parent, may_inherit)
            elif given != "none":
                schemas[name].time = source.table.column(given, key)
        if self._config.node_time is None:
            settle_periods(self.target, sources, schemas)


def _refuse_changes(source: Source, saved: TableSchema) -> None:
    """A run's schema may be repeated, but not changed."""
    keys = source.keys
    pairs = {"id": (keys.id, saved.id), "time": (keys.time if source.config.time is None else None, saved.time)}
    pairs |= {f"links.{column}": (to, saved.links.get(plain_name(column))) for column, to in keys.links.items()}
    for key, (given, settled) in pairs.items():
        if given is not None and plain_name(given) != plain_name(settled or "none"):
            raise ConfigError(
                f"{source.key(key)} is {given}, but the run's was {settled or 'none'}. Leave that key out."
            )
