"""Makes the rows of a database's target its examples, and splits them."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from distgnn.data.config import CUT_KEYS
from distgnn.data.contents import Contents, Questions, Request, Unasked
from distgnn.data.database.folder import Source
from distgnn.data.database.graph import RowGraph
from distgnn.data.database.ids import keys_in_rows
from distgnn.data.database.late_columns import fit_answers, read_answers
from distgnn.data.database.roles import is_pointed_to
from distgnn.data.database.target import label_columns
from distgnn.data.edge_streams import NEVER
from distgnn.data.examples import EdgeRows, NodeRows, settle
from distgnn.data.labels import Labels
from distgnn.data.node_split import split_mask
from distgnn.data.questions import LACKING, TEST, settle_questions, start_of_test
from distgnn.data.schema import NODES, QUESTIONS, TableSchema
from distgnn.data.tables.splits import choose_split_columns
from distgnn.data.tables.target_rows import TargetRows
from distgnn.errors import DataError
from distgnn.graph.clock import END_OF_TIME


class Examples:
    """`source` is None where newer tables come without their questions.

    Attributes:
        is_asked_then: Whether a row with a time is asked at that time. Otherwise, it is asked at its split's cut.
        kept: Set by `settle`: the rows that have their links and their time.
        is_training: Set by `settle`: a mask of the table's rows.
    """

    def __init__(
        self, name: str, source: Source | None, schemas: Mapping[str, TableSchema], contents: Contents, request: Request
    ) -> None:
        self.name, self._source, self._schema = name, source, schemas[name]
        self._contents, self._request, self._config = contents, request, request.config
        self.kept, self.is_training = np.empty(0, np.int64), np.empty(0, bool)
        self.is_asked_then = self._is_asked_then(schemas)
        self._rows = TargetRows(None, [], [], contents, request.config)
        if not request.scoring and source is not None:
            self._rows = self._read(source)
            time = self._schema.time
            if self.is_asked_then and time is not None and is_pointed_to(name, schemas):
                contents.notes.append(
                    f"warning: each row of {name} is asked at its {time}, and sees none of the later rows that point "
                    f"to it. To judge it by those, set {source.key('time')}=none"
                )
        self.label_columns, self.labels = self._rows.label_columns, self._rows.labels

    def _is_asked_then(self, schemas: Mapping[str, TableSchema]) -> bool:
        request, schema = self._request, self._schema
        if request.like is not None:
            return "questions" in request.like or request.task != "node"
        if schema.role != NODES:
            self._config.refuse(["node_time"], f"{self.name} is not a table of nodes")
            return True
        # What others point to is a thing with a history. The time that it inherits is not when it is of interest.
        return self._config.node_time is None and (schema.time is not None or not is_pointed_to(self.name, schemas))

    def _read(self, source: Source) -> TargetRows:
        config, request, split = self._config, self._request, list[str]()
        if source.values.spool.count == 0:
            raise DataError(f"{source.path} has no rows, so there is nothing to learn. Check data.target.")
        labels = [] if request.task == "link" else label_columns(source, self._schema, request.need_labels)
        if config.split is not None or (config.train_until is None and config.node_time is None):
            taken = [*self._schema.links, *labels]
            split = choose_split_columns(source.table, config.split, taken, self._contents.notes)
        return TargetRows(source.values, labels, split, self._contents, config)

    def settle(self, graph: RowGraph) -> None:
        name, schema, contents = self.name, self._schema, self._contents
        times, periods = (graph.times or {}).get(name), self._rows.periods
        self.is_training = np.zeros(graph.counts[name], bool)
        if contents.timeline is None:
            self._config.refuse(("node_time", *CUT_KEYS), "no table has a time")
        if schema.role == NODES and (times is None or not self.is_asked_then):
            self._settle_nodes(graph)
            return

        columns = [] if schema.role == NODES else list(schema.links)
        self.kept = kept = graph.linked_rows(name, columns)
        if lacking := graph.counts[name] - len(kept):
            contents.notes.append(f"warning: {lacking:,} rows of {name} {LACKING}")
        ends = [graph.parents(name, column, kept) for column in columns] or [graph.starts[name] + kept]
        times, periods = (None if each is None else each[kept] for each in (times, periods))
        if self._request.task == "link":
            self._settle_links(graph, EdgeRows(lambda: [(ends[0], ends[1])], len(kept), times, periods))
        else:
            labels = None if self.labels is None else self.labels.at(kept)
            questions = Questions(np.column_stack(ends), times, labels, periods, in_graph=schema.role != QUESTIONS)
            settle_questions(contents, self._request, questions)
            self.is_training[kept] = questions.periods == 0
            if lacking and self._source is not None:
                questions.unasked = self._unasked(graph, self._source, questions, columns)

    def _unasked(self, graph: RowGraph, source: Source, questions: Questions, links: list[str]) -> Unasked:
        rows = np.setdiff1d(np.arange(graph.counts[self.name]), self.kept, assume_unique=True)
        keys = [keys_in_rows(source, column, rows) for column in links]
        if not links:
            keys = [self._contents.all_ids().take(graph.starts[self.name] + rows).cast(pa.large_string())]
        dated = (graph.times or {}).get(self.name)
        times = np.full(len(rows), END_OF_TIME) if dated is None else dated[rows]
        given = self._rows.periods
        if given is not None and (given == TEST).any():
            return Unasked(rows, keys, times, given[rows] == TEST)
        return Unasked(rows, keys, times, (times >= start_of_test(questions)) & (times != END_OF_TIME))

    def _settle_links(self, graph: RowGraph, links: EdgeRows) -> None:
        settle(self._contents, self._request, NodeRows(), links, None)
        if links.periods is not None:
            graph.periods[self.name] = np.full(graph.counts[self.name], NEVER, np.int8)
            graph.periods[self.name][self.kept] = links.periods
        self.is_training[self.kept] = True if links.seen_in_training is None else links.seen_in_training

    def _settle_nodes(self, graph: RowGraph) -> None:
        contents, timeline, nodes = self._contents, self._contents.timeline, graph.nodes_of(self.name)
        if timeline is not None:
            timeline.node_times = np.full(graph.num_nodes, END_OF_TIME)
            timeline.nodes_have_times = self._schema.time is not None
            if self._schema.time is None:
                timeline.first_times[nodes] = graph.first_edges(self.name)
        settle(contents, self._request, self._rows.as_nodes(nodes.start), EdgeRows(list, 0), None)
        self.is_training = split_mask(contents, "train")[nodes]

    def known_rows(self, graph: RowGraph, name: str) -> tuple[np.ndarray, Labels | None]:
        """The mask of a table's rows that training knows, and the labels that a column of theirs might restate."""
        timeline, labels = self._contents.timeline, self.labels
        if name == self.name:
            return self.is_training, labels
        known = np.ones(graph.counts[name], bool)
        if timeline is not None and timeline.first_edges is not None and name in graph.types:
            known = timeline.first_edges[graph.nodes_of(name)] < timeline.train_until
        elif timeline is not None and graph.times is not None and name in graph.times:
            known = graph.times[name] < timeline.train_until
        if self._asks_about(name) and labels is not None:
            (rows,) = (parents[self.is_training] for parents in graph.rows[self.name].values())
            if len(np.unique(rows)) == len(rows):  # one question each, so the label is as good as a column
                by_row = labels.at(self.is_training).placed(rows, len(known))
                return np.isin(np.arange(len(known)), rows), by_row
            known[rows] = True
        return known, None

    def last_labels(self, graph: RowGraph, name: str) -> Labels | None:
        """By row of a table that is asked about again and again. A column that is kept up to date may repeat these."""
        if not self._asks_about(name) or self.labels is None or self.name not in (graph.times or ()):
            return None
        assert graph.times is not None
        (parents,) = graph.rows[self.name].values()
        asked = self.kept[self.labels.known[self.kept]]
        latest_first = asked[np.argsort(graph.times[self.name][asked], kind="stable")[::-1]]
        rows, places = np.unique(parents[latest_first], return_index=True)
        if len(rows) == len(asked):
            return None
        return self.labels.at(latest_first[places]).placed(rows, graph.counts[name])

    def _asks_about(self, name: str) -> bool:
        return self._schema.role == QUESTIONS and [*self._schema.links.values()] == [name]

    def add_answers(self) -> None:
        """Under `data.label_delay`. The target's other features must have been fitted."""
        contents, source, like = self._contents, self._source, self._request.like
        questions, timeline, delay = contents.questions, contents.timeline, self._config.label_delay
        if questions is None or timeline is None:
            return
        fitted = (like or {}).get("questions", {}).get("answers")
        if like is None and delay is not None and source is not None and self.labels is not None:
            fitted = fit_answers(
                source, self._schema, self.labels, self.label_columns, self.is_training, contents.notes
            )
        if fitted is None:
            return
        if delay is not None:
            fitted = fitted | {"delay": timeline.clock.duration(delay, "data.label_delay")}
        contents.encoding["questions"]["answers"] = fitted
        questions.answers = read_answers(self.name, source, fitted, self.kept)
