"""New rows for a run on `data.tables`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from distgnn.data.added.encoder import RowEncoder
from distgnn.data.added.rows import End, NewEdges, NewNodes, NewRows, Reading
from distgnn.data.answers import ANSWERS
from distgnn.data.database.dating import dating_links, latest_of, link_times
from distgnn.data.database.graph import Connection, connections_of
from distgnn.data.database.ids import NO_KEY
from distgnn.data.database.late_columns import have_labels
from distgnn.data.database.row_times import UNKNOWN
from distgnn.data.edge_streams import ENCODED, RELATION, TIME
from distgnn.data.encoder.encoding import width_of
from distgnn.data.schema import EDGES, NODES, QUESTIONS, TableSchema
from distgnn.data.tables.given_rows import GivenRows
from distgnn.data.times import ALWAYS
from distgnn.errors import DataError


class Database:
    """A row gives a node with an edge for each key that is not empty, or else one edge.

    A key that names no row gives no edge if its stored column has such keys too. Where it has none, it is a slip.
    """

    def __init__(self, reading: Reading) -> None:
        self._reading, self._store, encoding = reading, reading.store, reading.store.encoding
        self._schemas = {name: TableSchema(**schema) for name, schema in encoding["tables"].items()}
        self._target, self._connections = encoding["target"], connections_of(self._schemas)
        self._types = {node_type.name: number for number, node_type in enumerate(self._store.node_types)}
        self.names = [name for name, schema in self._schemas.items() if schema.role != QUESTIONS and schema.has_file]
        self._encoders = {name: RowEncoder(schema.features) for name, schema in self._schemas.items()}
        self._answers = encoding.get("questions", {}).get("answers")
        if self._answers is not None:  # a question's label is then an input too
            self.names = list(dict.fromkeys([*self.names, self._target]))
            self._encoders[ANSWERS] = RowEncoder(self._answers["features"])
            self._num_questions = reading.manifest["num_questions"]
        bare = [name for name, schema in self._schemas.items() if not schema.has_file]
        self._unlisted = {self._types[name]: np.empty(0, np.float32) for name in bare}
        links = reading.manifest["links"]
        self._dangling = {(name, column) for name in links for column in links[name] if links[name][column]["dangling"]}
        # Each dated table comes after those that it has its time from.
        self._dated: dict[str, list[str]] = {}
        if self._store.timed:
            for name in self.names:
                self._find_time(name)
        widths = [sum(map(width_of, each.features)) if each.role == EDGES else 0 for each in self._schemas.values()]
        self._first_columns = dict(zip(self._schemas, (np.cumsum(widths) - widths).tolist(), strict=True))

    def read(self, tables: Mapping[str, GivenRows]) -> NewRows:
        new = NewRows(unlisted=self._unlisted)
        ids = {name: self._ids(name, rows) for name, rows in tables.items() if self._schemas[name].role == NODES}
        keys = {name: self._keys(name, rows, ids) for name, rows in tables.items()}
        times = _Times(self._reading, self._types, ids, keys)
        for name, inherited_by in self._dated.items():
            if name in tables:
                times.read(name, self._schemas, tables, inherited_by)
        for name, given in ids.items():
            rows, encoder = tables[name], self._encoders[name]
            own = times.of_tables.get(name, np.full(rows.count, ALWAYS))
            new.nodes.append(NewNodes(self._types[name], given, encoder(rows), own, rows.spool.where))
        for number, connection in enumerate(self._connections):
            if connection.table in tables:
                new.edges.append(self._edges(number, connection, tables[connection.table], times))
        if self._answers is not None and self._target in tables:
            self._add_answers(new, tables[self._target], self._answers, times)
        return new

    def examples(self, rows: GivenRows) -> dict[str, np.ndarray]:
        """ENCODED of rows that an edge task is asked about."""
        schema = self._schemas[self._target]
        return {ENCODED: self._encoders[self._target](rows)} if schema.role == EDGES and schema.features else {}

    def _find_time(self, name: str) -> bool:
        """Whether the table has times. If it inherits them, note the links by which it does."""
        schema = self._schemas[name]
        if name not in self._dated:
            if schema.time or (schema.owner and self._schemas[schema.owner].time and self._find_time(schema.owner)):
                self._dated[name] = []
            elif columns := [c for c, to in dating_links(self._schemas, name).items() if self._find_time(to)]:
                self._dated[name] = columns
        return name in self._dated

    def _ids(self, name: str, rows: GivenRows) -> np.ndarray:
        """A table without ids goes on counting its rows."""
        column, first = self._schemas[name].id, self._store.node_types[self._types[name]].num_nodes
        return _counted(first, rows.count) if column is None else rows.ids(column)

    def _keys(self, name: str, rows: GivenRows, new_ids: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """By link, with None for an empty key. A word such as NULL is one, unless it is an id."""
        found = {}
        for column, parent in self._schemas[name].links.items():
            found[column] = keys = rows.keys(column)
            for word in {key for key in keys if key is not None and key.lower() in NO_KEY}:
                is_stored = self._store.rows_of(np.array([word], object), self._types[parent])[0] >= 0
                if not is_stored and word not in new_ids.get(parent, ()):
                    keys[keys == word] = None
        return found

    def _end(self, table: str, column: str | None, node_type: int, ids: np.ndarray) -> End:
        return End(node_type, column or "id", ids, (table, column) in self._dangling)

    def _edges(self, number: int, connection: Connection, rows: GivenRows, times: "_Times") -> NewEdges:
        name, schema, store = connection.table, self._schemas[connection.table], self._store
        named = [times.ids[name] if column is None else times.keys[name][column] for column in connection.ends]
        kept = np.flatnonzero(_are_filled(named))
        data = self._blank_edges(number, len(kept))
        reverse = {RELATION: data[RELATION] + len(self._connections)}
        if schema.role == EDGES and schema.features:
            own, first = self._encoders[name](rows)[kept], self._first_columns[name]
            data[ENCODED][:, first : first + own.shape[1]] = own
        if store.timed:
            data[TIME] = of_row = times.of_tables.get(name, np.full(rows.count, ALWAYS))[kept]
            keeps_own_time = name == self._target and schema.role == EDGES
            for column in connection.ends:
                if not keeps_own_time and column is not None and schema.links[column] in self._dated:
                    parents = times.of_parents(name, column, schema.links[column])[kept]
                    data[TIME] = link_times(data[TIME], parents, is_dated=True)
            if name == self._target and schema.role == NODES and store.has_questions:  # as `with_own_keys_known` does
                reverse[TIME] = data[TIME] - ((data[TIME] == of_row) & (of_row != ALWAYS))
        ends = zip(connection.relation[1:], connection.ends, named, strict=True)
        src, dst = (self._end(name, column, node_type, ids[kept]) for node_type, column, ids in ends)
        return NewEdges(src, dst, data, reverse, _where(rows, kept))

    def _add_answers(self, new: NewRows, rows: GivenRows, fitted: dict[str, Any], times: "_Times") -> None:
        """As `add_answers` does: a label is a node, which sends to what its row is about and to that row's keys."""
        store, schema, keys = self._store, self._schemas[self._target], times.keys[self._target]
        if not set(fitted["labels"]) <= set(rows.names):
            return
        asked = [times.ids[self._target]] if schema.role == NODES else list(keys.values())
        subjects = {f"key{end}": ids for end, ids in enumerate(asked, 1)} | dict(keys if schema.role == NODES else {})
        is_known = have_labels(rows, fitted) & _are_filled(asked)
        ids, answers = _counted(self._num_questions, rows.count), self._types[ANSWERS]
        known_from = times.of_tables[self._target] + fitted["delay"]
        if not is_known.any():
            return
        features = self._encoders[ANSWERS](rows)[is_known]
        new.nodes.append(NewNodes(answers, ids[is_known], features, known_from[is_known], rows.spool.where))
        for name, named in subjects.items():
            kept = np.flatnonzero(is_known & _are_filled([named]))
            number = store.relation_names.index(f"{ANSWERS}.{name}")
            data = self._blank_edges(number, len(kept)) | {TIME: known_from[kept]}
            src = End(answers, "id", ids[kept])
            dst = self._end(self._target, name, store.relation_types[number][1], named[kept])
            new.edges.append(NewEdges(src, dst, data, None, _where(rows, kept)))

    def _blank_edges(self, relation: int, count: int) -> dict[str, np.ndarray]:
        width = self._store.num_edge_features
        features = {ENCODED: np.zeros((count, width), np.float32)} if width > 0 else {}
        return {RELATION: np.full(count, relation, np.int32), **features}


def _counted(first: int, count: int) -> np.ndarray:
    return np.array(list(map(str, range(first, first + count))), object)


def _are_filled(columns: list[np.ndarray]) -> np.ndarray:
    return np.array([None not in ids for ids in zip(*columns, strict=True)], bool)


def _where(rows: GivenRows, kept: np.ndarray) -> Callable[[int], str]:
    return lambda place: rows.spool.where(int(kept[place]))


class _Times:
    """The ticks of one call's rows. `ids` and `keys` are those rows', by table, and the keys then by column."""

    def __init__(
        self,
        reading: Reading,
        types: Mapping[str, int],
        ids: Mapping[str, np.ndarray],
        keys: Mapping[str, Mapping[str, np.ndarray]],
    ) -> None:
        self._reading, self._types, self.ids, self.keys = reading, types, ids, keys
        self.of_tables: dict[str, np.ndarray] = {}

    def read(
        self, name: str, schemas: Mapping[str, TableSchema], tables: Mapping[str, GivenRows], inherited_by: list[str]
    ) -> None:
        schema, rows = schemas[name], tables[name]
        if schema.time is not None:
            self.of_tables[name] = self._reading.ticks(rows, schema.time)
            return
        if inherited_by:
            times = latest_of([self.of_parents(name, column, schema.links[column]) for column in inherited_by])
            problem = f"{' or '.join(inherited_by)}, which names no row that has one. Correct the key"
        else:
            assert schema.owner is not None
            time = str(schemas[schema.owner].time)
            times = self._reading.ticks(rows, time) if time in rows.names else self._of_owners(schema, rows, tables)
            key = " and ".join(schema.owner_key)
            problem = f"the row of {schema.owner} with its {key}, which a store does not keep. Give it that {time}"
        if (times == UNKNOWN).any():
            where = rows.spool.where(int(np.argmax(times == UNKNOWN)))
            raise DataError(f"{where} has its time from {problem}, or add that row too if it is new.")
        self.of_tables[name] = times

    def _of_owners(self, schema: TableSchema, rows: GivenRows, tables: Mapping[str, GivenRows]) -> np.ndarray:
        """As `owners_times` gives them, where the owners are among this call's rows."""

        def keys(some: GivenRows) -> Iterator[tuple[str, ...]]:
            return zip(*map(some.keys, schema.owner_key), strict=True)

        latest: dict[tuple[str, ...], int] = {}
        if schema.owner is not None and schema.owner in tables:
            for key, time in zip(keys(tables[schema.owner]), self.of_tables[schema.owner].tolist(), strict=True):
                latest[key] = max(time, latest.get(key, time))
        return np.array([latest.get(key, UNKNOWN) for key in keys(rows)], np.int64)

    def of_parents(self, name: str, column: str, parent: str) -> np.ndarray:
        """As `latest_of` takes them."""
        store, keys = self._reading.store, self.keys[name][column]
        stored, unstored = store.rows_of(keys, self._types[parent]), {None: ALWAYS}
        if parent in self.ids:
            unstored |= zip(self.ids[parent], self.of_tables[parent].tolist(), strict=True)
        return np.where(stored >= 0, store.row_times[stored], [unstored.get(key, UNKNOWN) for key in keys])
