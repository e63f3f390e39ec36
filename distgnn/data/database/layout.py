"""How a folder of related tables makes a graph."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np

from distgnn._text import shortened, with_share
from distgnn.data.contents import Contents, Request, Timeline
from distgnn.data.database.columns import choice_for_edges, choice_for_nodes, leave_out, taken_columns
from distgnn.data.database.dating import Dating
from distgnn.data.database.examples import Examples
from distgnn.data.database.folder import Source
from distgnn.data.database.graph import RowGraph
from distgnn.data.database.hindsight import kept_up_to_date
from distgnn.data.database.ids import DANGLING, EMPTY, Ids
from distgnn.data.database.row_times import UNKNOWN
from distgnn.data.database.survey import Survey
from distgnn.data.database.target import free_columns
from distgnn.data.edge_streams import Edges
from distgnn.data.encoder.fitting import Feature
from distgnn.data.encoder.tables import Choice, TableToEncode
from distgnn.data.schema import EDGES, NODES, QUESTIONS, Schema, TableSchema
from distgnn.data.tables.layout import Layout
from distgnn.data.tables.triples import relation_column
from distgnn.data.times import ALWAYS, given_cuts, with_span
from distgnn.errors import ConfigError, DataError
from distgnn.graph.clock import END_OF_TIME, Clock
from distgnn.graph.node_ids import joined

MAY_HOLD_ROWS = ("", ".csv", ".tsv", ".parquet", ".xlsx", ".xls", ".ods", ".jsonl", ".feather", ".arrow", ".gz")


def _refuse_triples(source: Source, schema: TableSchema, request: Request) -> None:
    column = relation_column(source.table, list(schema.links), request)
    if column is not None and schema.time is None and source.keys.features is None:
        raise ConfigError(
            f"{source.path} has triples. To predict each {column} apart, give the table as data.edges in place of "
            f"data.tables; or to predict whether there is any, set {source.key('features')}={column}."
        )


class Database(Layout):
    """Each table's role is inferred. A row is a node, and a key an edge with its reverse."""

    graph: RowGraph  # set by `link`

    def __init__(self, contents: Contents, request: Request, scratch: Path) -> None:
        super().__init__(contents, request)
        self.scratch = scratch
        contents.meta["links"] = {}
        self.survey = survey = Survey(request.config, scratch, request.like)
        self.schemas, self.target = survey.schemas(request.task), survey.target
        self.sources = {name: survey.sources[name] for name in self.schemas if name in survey.sources}
        self.tables = [source.table for source in self.sources.values()]
        for name in self.config.listed("categorical"):
            if not any(table.is_among(column, [name]) for table in self.tables for column in table.names):
                self.config.refuse(["categorical"], f"no table of the graph has the column {name}")
        if request.task == "link" and request.like is None:
            _refuse_triples(self.sources[self.target], self.schemas[self.target], request)
        self.examples = Examples(self.target, self.sources.get(self.target), self.schemas, contents, request)

    def link(self) -> None:
        rows = {name: self._linked_rows(name) for name in self.schemas}
        dating = Dating(self.sources, self.schemas, self.target, rows, self.contents, self.request)
        clock, times = dating.times(self.examples.is_asked_then)
        counts = {name: len(self._ids(name)) for name in self.schemas}
        self.graph = RowGraph(self.schemas, counts, rows, times, self.target)
        self._add_nodes(self.graph)
        if clock is not None:
            self.contents.timeline = self._timeline(self.graph, clock)

    def split(self) -> None:
        timeline = self.contents.timeline
        self.examples.settle(self.graph)
        if timeline is not None and self.request.like is None:
            timeline.clock = with_span(timeline.clock, self.graph.span(timeline.train_until))

    def tables_to_encode(self) -> dict[str, TableToEncode]:
        tables = {}
        for name, schema in self.schemas.items():
            source, count, is_edges = self.sources.get(name), self.graph.counts[name], schema.role == EDGES
            if schema.role == QUESTIONS:
                continue
            if source is None:
                tables[name] = TableToEncode(None, count, is_edges, [], self.scratch)
            else:
                is_settled = self.request.like is not None or count == 0 or source.keys.features == []
                encoder = schema.features if is_settled else self._choice(source, schema)
                tables[name] = TableToEncode(source.values, count, is_edges, encoder, source.scratch, name=name)
        return tables

    def _choice(self, source: Source, schema: TableSchema) -> Choice:
        name, graph, columns = source.name, self.graph, self.examples.label_columns
        # A dated row of another table may well hold what the label held earlier.
        target = self.schemas[self.target]
        is_asked_about = target.role == QUESTIONS and name in target.links.values()
        alike = columns if name == self.target or is_asked_about or name not in (graph.times or ()) else []
        taken = taken_columns(source, schema, columns if name == self.target else [], alike, self.notes)
        timeline = self.contents.timeline
        if source.keys.features is None and timeline is not None and timeline.train_until != END_OF_TIME:
            free = [column for column in source.table.names if column not in taken]
            later = kept_up_to_date(source, free, graph, self.sources, self.examples.last_labels(graph, name))
            leave_out(source, later, f"filled in later, unless {source.key('features')} lists them", taken, self.notes)
        known, labels = self.examples.known_rows(graph, name)
        if schema.role == EDGES:
            return choice_for_edges(source, taken, known, labels, self.notes)
        return choice_for_nodes(source, taken, known, labels, graph.num_nodes)

    def record(self, fitted: Mapping[str, list[Feature]], widths: list[int]) -> None:
        self.contents.schema.widths = widths
        for name, features in fitted.items():
            self.schemas[name].features = features
        self.examples.add_answers()
        self._describe(self.graph)
        self._note_tables(self.graph)

    def edges(self, encoded: Mapping[str, np.ndarray]) -> Iterable[Edges]:
        if self.contents.questions is not None and self.target in encoded:
            self.contents.questions.features = encoded[self.target][self.examples.kept]
        self.graph.features = dict(encoded)
        return self.graph.edges()

    def _ids(self, name: str) -> Ids:
        return self.survey.keys.ids(name, self.schemas[name].id)

    def _linked_rows(self, name: str) -> dict[str, np.ndarray]:
        source, found = self.sources.get(name), {}
        for column, parent in self.schemas[name].links.items():
            if source is None:
                found[column] = np.empty(0, np.int32)
                continue
            ids = self._ids(parent)
            rows = found[column] = ids.rows_of_column(source, column)
            empty, dangling = (np.count_nonzero(rows == mark) for mark in (EMPTY, DANGLING))
            counts = {"rows": len(rows), "empty": int(empty), "dangling": int(dangling)}
            self.contents.meta["links"].setdefault(name, {})[column] = counts
            if 0 < dangling == len(rows) - empty and len(ids) and not self.request.scoring:
                place = source.values.spool.where(int(np.argmax(rows == DANGLING)))
                raise DataError(
                    f"{place}: {column} is not among the ids of {parent}, nor is any other. Save both alike, or set "
                    f"{source.key(f'links.{column}')} to another table or to none, or data.schema.{parent}.id."
                )
            if empty or dangling:
                warning = "warning: " if dangling > len(rows) / 10 else ""
                self.notes.append(
                    f"{warning}{name}.{column} gives no edge for {with_share(int(empty), len(rows))} empty keys, and "
                    f"{with_share(int(dangling), len(rows))} that are not in {parent}"
                )
        return found

    def _add_nodes(self, graph: RowGraph) -> None:
        target, relations = self.schemas[self.target], [each.relation for each in graph.connections]
        if not relations:
            raise DataError(
                f"No key links {'the table that is asked about' if target.role == QUESTIONS else self.target} to "
                "another, so there is no graph. Set data.schema.TABLE.links.COLUMN to the table that a column means."
            )
        contents, ids = self.contents, [self._ids(name).array(self.notes) for name in graph.types]
        self.survey.keys.forget_ids()
        contents.num_nodes, contents.num_edges, contents.ids = graph.num_nodes, graph.num_edges, joined(ids)
        schema = Schema(graph.types, id_types=[str(each.type) for each in ids], relations=relations, is_complete=True)
        schema.relations = relations + schema.reverses()
        schema.type_of = np.repeat(np.arange(len(graph.types), dtype=np.int32), [graph.counts[n] for n in graph.types])
        asked = [self.target] if target.role == NODES else target.links.values()
        schema.seed_types = tuple(map(graph.types.index, asked))
        if target.role == EDGES:
            schema.target = [each.table for each in graph.connections].index(self.target)
        contents.schema = schema

    def _timeline(self, graph: RowGraph, clock: Clock) -> Timeline:
        """To an encoder, and as a link's candidate, an undated row appears with its first dated edge."""
        assert graph.times is not None
        first_times, appeared = np.full((2, graph.num_nodes), ALWAYS)
        linked = self.schemas[self.target].links.values() if self.request.task == "link" else ()
        for name in graph.types:
            nodes = graph.nodes_of(name)
            first_times[nodes] = appeared[nodes] = graph.times.get(name, ALWAYS)
            if name in linked or name not in graph.times:
                appeared[nodes] = np.minimum(graph.first_edges(name), graph.times.get(name, UNKNOWN))
            if name in linked:
                first_times[nodes] = appeared[nodes]
        horizon = int(given_cuts(self.config, clock)[-1])
        return Timeline(clock, first_times, np.empty(0, np.int64), horizon=horizon, first_edges=appeared)

    def _describe(self, graph: RowGraph) -> None:
        contents, survey, target = self.contents, self.survey, self.schemas[self.target]
        encoding, source = contents.encoding, self.sources.get(self.target)
        encoding["tables"] = {name: asdict(schema) for name, schema in self.schemas.items()}
        encoding["target"] = self.target
        keys = [target.id or "row"] if target.role == NODES else list(target.links)
        encoding["columns"] = dict(zip(("id",) if len(keys) == 1 else ("src", "dst"), keys, strict=True))
        if contents.timeline is not None:
            encoding["time"] = {"column": target.time, "node_column": None}
        if source is not None:
            spelled = source.table.spelled
            encoding["target_columns"] = {
                "keys": list(map(spelled, keys)),
                "time": target.time and spelled(target.time),
            }
            if target.role == NODES and target.id is None and target.links:
                encoding["target_columns"]["links"] = list(map(spelled, target.links))
                parents = [(graph.rows[self.target][column], graph.starts[to]) for column, to in target.links.items()]
                contents.target_links = np.column_stack([np.where(rows < 0, -1, rows + at) for rows, at in parents])
            unused = set(free_columns(source, target)) - set(self.examples.label_columns)
            if target.role == QUESTIONS and unused and not self.request.scoring:
                self.notes.append(
                    f"{self.target}: a question's other columns are not used: {shortened(sorted(unused))}"
                )
        if self.config.target is None and self.request.like is None:
            contents.inferred["target"] = self.target
        contents.meta |= {"rows": dict(graph.counts), "left_out": survey.left_out}

    def _note_tables(self, graph: RowGraph) -> None:
        survey, source = self.survey, self.sources.get(self.target)
        tables = [f"{name} ({graph.counts[name]:,} {schema.role})" for name, schema in self.schemas.items()]
        notes = [f"tables: {shortened(tables)}"]
        for reason in dict.fromkeys(survey.left_out.values()):
            names = shortened([name for name, why in survey.left_out.items() if why == reason])
            said = "other tables of questions, unless data.schema.TABLE.skip=false" if reason == QUESTIONS else reason
            notes.append(f"left out ({said}): {names}")
        if survey.strays:
            may_hold_rows = any(Path(name).suffix.lower() in MAY_HOLD_ROWS for name in survey.strays)
            warning = "warning: " if may_hold_rows else ""
            notes.append(f"{warning}not read, as empty or no CSV or Parquet table: {shortened(survey.strays)}")
        if self.request.task == "link" and source is not None and free_columns(source, self.schemas[self.target]):
            notes.append(
                f"the rows of {self.target} are links to predict; data.label names a column to predict instead"
            )
        self.notes[:0] = notes
