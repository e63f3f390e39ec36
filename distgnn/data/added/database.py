"""New rows for a run on `data.tables`."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from distgnn.data.added.rows import End, NewEdges, NewNodes, NewRows, Reading, blank, encoded
from distgnn.data.database.graph import Connection, connections_of
from distgnn.data.database.row_times import UNKNOWN, reachable
from distgnn.data.edge_streams import ENCODED, RELATION, TIME
from distgnn.data.encoder.encoding import width_of
from distgnn.data.schema import EDGES, NODES, QUESTIONS, TableSchema
from distgnn.data.tables.given_rows import GivenRows
from distgnn.data.times import ALWAYS
from distgnn.errors import DataError


class Database:
    """A row gives a node with an edge for each key that is not empty, or else one edge."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self._store, encoding = reading, reading.store, reading.store.encoding
        self._schemas = {name: TableSchema(**schema) for name, schema in encoding["tables"].items()}
        self._target, self._connections = encoding["target"], connections_of(self._schemas)
        self._types = {node_type.name: number for number, node_type in enumerate(self._store.node_types)}
        self.names = [name for name, schema in self._schemas.items() if schema.role != QUESTIONS and schema.has_file]
        bare = [name for name, schema in self._schemas.items() if not schema.has_file]
        self._unlisted = {self._types[name]: blank([]) for name in bare}
        # Each dated table comes after those that it has its time from.
        self._dated: dict[str, list[str]] = {}
        for name in self.names if self._store.timed else ():
            self._find_time(name)
        widths = [sum(map(width_of, each.features)) * (each.role == EDGES) for each in self._schemas.values()]
        self._first_columns = dict(zip(self._schemas, (np.cumsum(widths) - widths).tolist(), strict=True))

    def read(self, tables: Mapping[str, GivenRows]) -> NewRows:
        new = NewRows(unlisted=self._unlisted)
        ids = {name: self._ids(name, rows) for name, rows in tables.items() if self._schemas[name].role == NODES}
        keys = {name: {c: rows.keys(c) for c in self._schemas[name].links} for name, rows in tables.items()}
        times = _Times(self._reading, self._types, ids, keys)
        for name, inherited_by in self._dated.items():
            if name in tables:
                times.read(name, self._schemas[name], tables[name], inherited_by)
        for name, given in ids.items():
            rows, fitted = tables[name], self._schemas[name].features
            own = times.of_tables.get(name, np.full(rows.count, ALWAYS))
            new.nodes.append(NewNodes(self._types[name], given, encoded(fitted, rows), own, rows.spool.where))
        for number, connection in enumerate(self._connections):
            if connection.table in tables:
                new.edges.append(self._edges(number, connection, tables[connection.table], times))
        return new

    def examples(self, rows: GivenRows) -> dict[str, np.ndarray]:
        """ENCODED of rows that an edge task is asked about."""
        schema = self._schemas[self._target]
        return {ENCODED: encoded(schema.features, rows)} if schema.role == EDGES and schema.features else {}

    def _find_time(self, name: str) -> bool:
        """Whether the table has times. If it inherits them, note the links by which it does."""
        schema = self._schemas[name]
        if name not in self._dated:
            links = {c: to for c, to in schema.links.items() if name not in reachable(self._schemas, to)}
            columns = [] if schema.time else [column for column, to in links.items() if self._find_time(to)]
            if schema.time or columns:
                self._dated[name] = columns
        return name in self._dated

    def _ids(self, name: str, rows: GivenRows) -> pa.Array:
        """A table without ids goes on counting its rows."""
        column, first = self._schemas[name].id, self._store.node_types[self._types[name]].num_nodes
        return (
            pa.array(map(str, range(first, first + rows.count)), pa.large_string())
            if column is None
            else rows.ids(column)
        )

    def _edges(self, number: int, connection: Connection, rows: GivenRows, times: "_Times") -> NewEdges:
        name, schema, store = connection.table, self._schemas[connection.table], self._store
        named = [times.ids[name] if column is None else times.keys[name][column] for column in connection.ends]
        kept = np.arange(rows.count)
        if any(ids.null_count for ids in named):
            kept = np.flatnonzero(np.all([ids.is_valid().to_numpy(zero_copy_only=False) for ids in named], axis=0))
            named = [ids.take(kept) for ids in named]
        data = {RELATION: np.full(len(kept), number, np.int32)}
        reverse = {RELATION: data[RELATION] + len(self._connections)}
        if store.num_edge_features > 0:
            data[ENCODED] = np.zeros((len(kept), store.num_edge_features), np.float32)
            if schema.role == EDGES:
                own, first = encoded(schema.features, rows)[kept], self._first_columns[name]
                data[ENCODED][:, first : first + own.shape[1]] = own
        if store.timed:
            data[TIME] = of_row = times.of_tables.get(name, np.full(rows.count, ALWAYS))[kept]
            for column in connection.ends if name != self._target or schema.role != EDGES else ():
                if column is not None and schema.links[column] in self._dated:
                    later = times.of_parents(name, column, schema.links[column])[kept]
                    data[TIME] = np.where(later == UNKNOWN, data[TIME], np.maximum(data[TIME], later))
            if name == self._target and schema.role == NODES and store.has_questions:  # as `with_own_keys_known` does
                reverse[TIME] = data[TIME] - ((data[TIME] == of_row) & (of_row != ALWAYS))
        ends = zip(connection.relation[1:], connection.ends, named, strict=True)
        src, dst = (End(node_type, column or "id", ids) for node_type, column, ids in ends)
        return NewEdges(src, dst, data, reverse, lambda row: rows.spool.where(int(kept[row])))


class _Times:
    """The ticks of one call's rows. `ids` and `keys` are those rows', by table, and the keys then by column."""

    def __init__(
        self,
        reading: Reading,
        types: Mapping[str, int],
        ids: Mapping[str, pa.Array],
        keys: Mapping[str, Mapping[str, pa.Array]],
    ) -> None:
        self._reading, self._types, self.ids, self.keys = reading, types, ids, keys
        self.of_tables: dict[str, np.ndarray] = {}

    def read(self, name: str, schema: TableSchema, rows: GivenRows, inherited_by: list[str]) -> None:
        if schema.time is not None:
            self.of_tables[name] = self._reading.ticks(rows, schema.time)
            return
        latest = np.max([self.of_parents(name, column, schema.links[column]) for column in inherited_by], axis=0)
        if (is_undated := (latest == ALWAYS) | (latest == UNKNOWN)).any():
            raise DataError(
                f"{rows.spool.where(int(np.argmax(is_undated)))} has its time from {' or '.join(inherited_by)}, which "
                "names no row that has one. Correct the key, or add that row too."
            )
        self.of_tables[name] = latest

    def of_parents(self, name: str, column: str, parent: str) -> np.ndarray:
        """ALWAYS where the key is empty or unknown."""
        store, keys = self._reading.store, self.keys[name][column]
        stored = store.rows_of(keys, self._types[parent])
        times = np.where(stored >= 0, store.row_times[stored], ALWAYS)
        if parent in self.ids:
            new = dict(zip(self.ids[parent].to_pylist(), self.of_tables[parent].tolist(), strict=True))
            times = np.where(stored >= 0, times, [new.get(key, ALWAYS) for key in keys.to_pylist()])
        return times
