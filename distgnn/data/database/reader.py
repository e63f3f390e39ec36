"""From a database's tables to a store's contents."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from distgnn._text import with_share
from distgnn.data.config import CUT_KEYS
from distgnn.data.contents import Contents, Questions, Request, Timeline
from distgnn.data.database.features import about, fit_table, node_features
from distgnn.data.database.graph import RowGraph
from distgnn.data.database.ids import DANGLING, EMPTY
from distgnn.data.database.late_columns import fit_answers, read_answers
from distgnn.data.database.row_times import UNKNOWN, inherited_times
from distgnn.data.database.survey import Survey
from distgnn.data.edge_streams import NEVER, TIME
from distgnn.data.encoder.edge_columns import encode_edges
from distgnn.data.encoder.encoding import check_later_rows
from distgnn.data.encoder.fitting import shortened
from distgnn.data.examples import EdgeRows, NodeRows, settle
from distgnn.data.labels import Labels
from distgnn.data.questions import settle_questions
from distgnn.data.schema import EDGES, NODES, QUESTIONS, Schema
from distgnn.data.tables.labels import read_labels
from distgnn.data.tables.splits import choose_split_columns, given_periods, split_like
from distgnn.data.tables.time_columns import read_times
from distgnn.data.times import ALWAYS, choose_clock, given_cuts, with_span
from distgnn.errors import ConfigError, DataError
from distgnn.graph.clock import END_OF_TIME, Clock
from distgnn.graph.node_ids import joined
from distgnn.graph.store import SPLITS


def read_database(request: Request, scratch: Path) -> Contents:
    if request.like is not None and "tables" not in request.like:
        raise ConfigError("The run was not trained on data.tables. Give the new graph in the form that it had.")
    return _Reader(request, scratch).read()


class _Reader:
    def __init__(self, request: Request, scratch: Path) -> None:
        self.request, self.config = request, request.config
        self.survey = survey = Survey(request.config, scratch, request.like)
        self.schemas, self.target = survey.schemas(request.task), survey.target
        self.sources = {
            name: survey.sources[name]
            for name, each in self.schemas.items()
            if name in survey.sources and each.has_file
        }
        self.contents = Contents(str(self.config.tables), 0, 0, (), undirected=False)
        self.notes = self.contents.notes
        self.label_columns: list[str] = []
        self.kept = np.empty(0, np.int64)  # the rows of the target that are examples
        if request.task != "link" and not request.scoring and self.target in self.sources:
            self.label_columns = survey.label_columns(self.schemas[self.target], request.need_labels)

    def read(self) -> Contents:
        contents, ids = (
            self.contents,
            {name: self.survey.keys.ids(name, each.id) for name, each in self.schemas.items()},
        )
        labels = self._labels()
        rows = {name: self._linked_rows(name) for name in self.schemas}
        clock, times = self._times(rows)
        graph = RowGraph(self.schemas, {name: len(each) for name, each in ids.items()}, rows, times, self.target)
        arrays = [ids[name].array(self.notes) for name in graph.types]
        contents.num_nodes, contents.num_edges, contents.ids = graph.num_nodes, graph.num_edges, joined(arrays)
        contents.schema = self._schema(graph, [str(each.type) for each in arrays])
        del arrays, ids
        self.survey.keys.forget_ids()

        if clock is not None:
            contents.timeline = self._timeline(graph, clock)
        is_training = self._settle(graph, labels)
        self._add_features(graph, is_training, labels)
        self._add_answers(is_training, labels)
        if contents.timeline is not None and self.request.like is None:
            contents.timeline.clock = with_span(contents.timeline.clock, self._training_span(graph, contents.timeline))
        contents.edges = graph.edges()
        self._describe(graph)
        return contents

    def _labels(self) -> Labels | None:
        if not self.label_columns:
            return None
        if not self.config.listed("label"):
            self.contents.inferred["label"] = self.label_columns[0]
        self.contents.encoding["label"] = {"columns": self.label_columns}
        values = self.sources[self.target].values
        if values.spool.count == 0:
            raise DataError(f"{values.table.given} has no rows, so there is nothing to learn. Check data.target.")
        return read_labels(values, self.label_columns, self.config, self.notes)

    def _linked_rows(self, name: str) -> dict[str, np.ndarray]:
        source, found = self.sources.get(name), {}
        for column, parent in self.schemas[name].links.items():
            if source is None:
                found[column] = np.empty(0, np.int32)
                continue
            ids = self.survey.keys.ids(parent, self.schemas[parent].id)
            rows = found[column] = ids.rows_of_column(source, column)
            empty, dangling = (np.count_nonzero(rows == mark) for mark in (EMPTY, DANGLING))
            counts = {"rows": len(rows), "empty": int(empty), "dangling": int(dangling)}
            self.contents.meta.setdefault("links", {}).setdefault(name, {})[column] = counts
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

    def _times(self, rows: dict[str, dict[str, np.ndarray]]) -> tuple[Clock | None, dict[str, np.ndarray] | None]:
        like, target = self.request.like, self.schemas[self.target]
        given = {
            name: read_times(
                source.values, time, "row of the target" if name == self.target and self._is_asked_then() else None
            )
            for name, source in self.sources.items()
            if (time := self.schemas[name].time) is not None
        }
        if not (given if like is None else "time" in like):
            return None, None
        clock = choose_clock(list(given.values()), like)
        times = {name: given.pop(name).ticks(clock) for name in list(given)}
        askable = {name: schema for name, schema in self.schemas.items() if schema.role != QUESTIONS}
        inherited = inherited_times(askable, times, rows)
        if target.role == EDGES and self.target not in (*times, *inherited) and self.request.task == "link":
            self.notes.append(f"warning: {self.target} has no time, so the other tables' times are not used")
            return None, None
        self.contents.meta["inherited_times"] = list(inherited)
        for name, ticks in (times | inherited).items():
            if unknown := int(np.count_nonzero(ticks == UNKNOWN)):
                reason = (
                    "point to no row that has a time" if name in inherited else f"have no {self.schemas[name].time}"
                )
                self.notes.append(f"warning: {name}: {unknown:,} rows {reason}, and their links are left out")
        return clock, times | inherited

    def _is_asked_then(self) -> bool:
        """Whether a target of nodes is asked at its rows' times, rather than at its splits' cuts."""
        if self.request.like is not None:
            return "questions" in self.request.like or self.request.task != "node"
        schema = self.schemas[self.target]
        if schema.role != NODES:
            self.config.refuse(["node_time"], f"{self.target} is not a table of nodes")
            return True
        is_pointed_to = any(self.target in other.links.values() for other in self.schemas.values())
        return self.config.node_time is None and (schema.time is not None or not is_pointed_to)

    def _schema(self, graph: RowGraph, id_types: list[str]) -> Schema:
        target, relations = self.schemas[self.target], [each.relation for each in graph.connections]
        if not relations:
            raise DataError(
                f"No key links {'the table that is asked about' if target.role == QUESTIONS else self.target} to "
                "another, so there is no graph. Set data.schema.TABLE.links.COLUMN to the table that a column means."
            )
        schema = Schema(graph.types, id_types=id_types, relations=relations, is_complete=True)
        schema.relations = relations + schema.reverses()
        schema.type_of = np.repeat(np.arange(len(graph.types), dtype=np.int32), [graph.counts[n] for n in graph.types])
        asked = [self.target] if target.role == NODES else target.links.values()
        schema.seed_types = tuple(map(graph.types.index, asked))
        if target.role == EDGES:
            schema.target = [each.table for each in graph.connections].index(self.target)
        return schema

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

    def _given_periods(self) -> np.ndarray | None:
        config, schema = self.config, self.schemas[self.target]
        time_decides = config.split is None and (config.train_until is not None or config.node_time is not None)
        if self.request.scoring or time_decides or self.target not in self.sources:
            return None
        source = self.sources[self.target]
        columns = choose_split_columns(source.table, config.split, [*schema.links, *self.label_columns], self.notes)
        if config.split is None and len(columns) == 1:
            self.contents.inferred["split"] = columns[0]
        return given_periods(source.values, columns)

    def _settle(self, graph: RowGraph, labels: Labels | None) -> np.ndarray:
        """Split the target's rows, and return the mask of those that are trained on."""
        contents, name, schema = self.contents, self.target, self.schemas[self.target]
        times, given = (graph.times or {}).get(name), self._given_periods()
        if contents.timeline is None:
            self.config.refuse(("node_time", *CUT_KEYS), "no table has a time")
        if schema.role == NODES and (times is None or not self._is_asked_then()):
            return self._settle_nodes(graph, labels, given)

        columns = [] if schema.role == NODES else list(schema.links)
        kept = self.kept = graph.linked_rows(name, columns)
        if lacking := graph.counts[name] - len(kept):
            self.notes.append(f"warning: {lacking:,} rows of {name} are left out, as they lack a link or a time")
        ends = [graph.parents(name, column, kept) for column in columns] or [graph.starts[name] + kept]
        times, given = (None if each is None else each[kept] for each in (times, given))
        is_training = np.zeros(graph.counts[name], bool)
        if self.request.task == "link":
            links = EdgeRows(lambda: [(ends[0], ends[1])], len(kept), times, given)
            settle(contents, self.request, NodeRows(), links, None)
            if links.periods is not None:
                graph.periods[name] = np.full(graph.counts[name], NEVER, np.int8)
                graph.periods[name][kept] = links.periods
            is_training[kept] = True if links.seen_in_training is None else links.seen_in_training
            return is_training
        labels = None if labels is None else labels._replace(values=labels.values[kept])
        questions = Questions(np.column_stack(ends), times, labels, given, in_graph=schema.role != QUESTIONS)
        settle_questions(contents, self.request, questions)
        is_training[kept] = questions.periods == 0
        return is_training

    def _settle_nodes(self, graph: RowGraph, labels: Labels | None, given: np.ndarray | None) -> np.ndarray:
        """Rows without a time at which they are asked are asked at their split's cut."""
        contents, name, nodes = self.contents, self.target, graph.nodes_of(self.target)
        rows, timeline = NodeRows(), contents.timeline
        if timeline is not None:
            timeline.node_times = np.full(graph.num_nodes, END_OF_TIME)
            if self.schemas[name].time is None:
                timeline.first_times[nodes] = graph.first_edges(name)
            timeline.nodes_have_times = self.schemas[name].time is not None
        if labels is not None:
            rows = NodeRows(labels.placed(np.arange(nodes.start, nodes.stop), graph.num_nodes))
        if labels is not None and given is not None:
            rows = replace(rows, splits={key: nodes.start + np.flatnonzero(given == p) for p, key in enumerate(SPLITS)})
        settle(contents, self.request, rows, EdgeRows(list, 0), None)
        is_training = np.zeros(graph.num_nodes, bool)
        if contents.splits is not None:
            is_training[contents.splits["train"]] = True
        return is_training[nodes]

    def _add_features(self, graph: RowGraph, is_training: np.ndarray, labels: Labels | None) -> None:
        contents, questions = self.contents, self.contents.questions
        for name, source in self.sources.items():
            schema = self.schemas[name]
            if self.request.like is not None and graph.counts[name]:
                said: list[str] = []
                check_later_rows(schema.features, source.values, {}, said)
                self.notes += [about(name, note) for note in said]
            elif self.request.like is None and schema.role != QUESTIONS:
                known, row_labels = self._known_rows(graph, name, is_training, labels)
                own = self.label_columns if name == self.target else []
                # A dated row of another table may well hold what the label held earlier.
                alike = self.label_columns if name == self.target or name not in (graph.times or ()) else []
                schema.features = fit_table(source, schema, known, row_labels, own, alike, graph.num_nodes, self.notes)
            if schema.role == EDGES and schema.features:
                graph.features[name] = encode_edges(schema.features, source.values, source.scratch)
        if questions is not None and self.target in graph.features:
            questions.features = graph.features[self.target][self.kept]
        counts = {name: graph.counts[name] for name in graph.types}
        contents.features, contents.schema.widths = node_features(self.sources, self.schemas, counts)
        contents.schema.edge_width = graph.edge_width

    def _add_answers(self, is_training: np.ndarray, labels: Labels | None) -> None:
        contents, source, like = self.contents, self.sources.get(self.target), self.request.like
        questions, timeline, delay = contents.questions, contents.timeline, self.config.label_delay
        if questions is None or timeline is None:
            return
        fitted = (like or {}).get("questions", {}).get("answers")
        if like is None and delay is not None and source is not None and labels is not None:
            fitted = fit_answers(source, self.schemas[self.target], labels, self.label_columns, is_training, self.notes)
        if fitted is None:
            return
        if delay is not None:
            fitted = fitted | {"delay": timeline.clock.duration(delay, "data.label_delay")}
        contents.encoding["questions"]["answers"] = fitted
        questions.answers = read_answers(self.target, source, fitted, self.kept)

    def _known_rows(
        self, graph: RowGraph, name: str, is_training: np.ndarray, labels: Labels | None
    ) -> tuple[np.ndarray, Labels | None]:
        """The mask of the table's rows that training knows, and the labels that a column of theirs might restate."""
        timeline, questions, target = self.contents.timeline, self.contents.questions, self.schemas[self.target]
        if name == self.target:
            return is_training if labels is None else is_training & labels.known, labels
        known = np.ones(graph.counts[name], bool)
        if timeline is not None and timeline.first_edges is not None and name in graph.types:
            known = timeline.first_edges[graph.nodes_of(name)] < timeline.train_until
        elif timeline is not None and graph.times is not None and name in graph.times:
            known = graph.times[name] < timeline.train_until
        if (
            target.role == QUESTIONS
            and [*target.links.values()] == [name]
            and labels is not None
            and questions is not None
        ):
            asked = np.flatnonzero(is_training)
            (rows,) = (parents[asked] for parents in graph.rows[self.target].values())
            if len(np.unique(rows)) == len(rows):  # one question each, so the label is as good as a column
                known = np.isin(np.arange(len(known)), rows)
                return known, labels._replace(values=labels.values[asked]).placed(rows, len(known))
            known[rows] = True
        return known, None

    def _training_span(self, graph: RowGraph, timeline: Timeline) -> np.ndarray:
        """Among them the first and the last time that training sees."""
        ends = [np.empty(0, np.int64)]
        for connection in graph.connections:
            for _, edges in graph.forward(connection):
                times = edges.data[TIME]
                seen = times[(times != ALWAYS) & (times < timeline.train_until)]
                ends += [np.array([seen.min(), seen.max()])] if len(seen) else []
        return np.concatenate(ends)

    def _describe(self, graph: RowGraph) -> None:
        contents, survey, target = self.contents, self.survey, self.schemas[self.target]
        encoding, source = contents.encoding, self.sources.get(self.target)
        encoding["tables"] = {name: asdict(schema) for name, schema in self.schemas.items()}
        encoding["target"], keys = self.target, [target.id or "row"] if target.role == NODES else list(target.links)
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
            unused = set(source.table.names) - {*keys, target.time, *self.label_columns, *split_like(source.table)}
            if target.role == QUESTIONS and unused and not self.request.scoring:
                self.notes.append(
                    f"{self.target}: a question's other columns are not used: {shortened(sorted(unused))}"
                )
        if self.config.target is None and self.request.like is None:
            contents.inferred["target"] = self.target
        contents.meta |= {"rows": dict(graph.counts), "left_out": survey.left_out}

        tables = [f"{name} ({graph.counts[name]:,} {schema.role})" for name, schema in self.schemas.items()]
        notes = [f"tables: {shortened(tables)}"]
        for reason in dict.fromkeys(survey.left_out.values()):
            names = shortened([name for name, why in survey.left_out.items() if why == reason])
            notes.append(f"{'other tables of questions' if reason == 'questions' else reason}, and left out: {names}")
        if survey.strays:
            notes.append(f"not read, as no CSV or Parquet table: {shortened(survey.strays)}")
        for name, each in self.sources.items():
            notes += [f"{name}: left out {count:,} {reason}" for reason, count in each.table.skipped.items()]
        self.notes[:0] = notes
