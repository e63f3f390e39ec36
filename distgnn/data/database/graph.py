"""A database's rows as nodes, and its keys as edges."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from distgnn.data.database.dating import link_times
from distgnn.data.database.row_times import UNKNOWN
from distgnn.data.edge_streams import EDGE_ID, ENCODED, PERIOD, RELATION, TIME, Edges
from distgnn.data.schema import EDGES, NODES, Relation, TableSchema
from distgnn.data.times import ALWAYS
from distgnn.graph.arrays import id_dtype, slices

VALUES_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Connection:
    """The edges of one relation, at most one for each row of `table`. An end is a link, or None for the row."""

    relation: Relation
    table: str
    ends: tuple[str | None, str]


def connections_of(schemas: Mapping[str, TableSchema]) -> list[Connection]:
    """In the order of their relations' numbers. Their reverses follow in the same order."""
    types, found = [name for name, schema in schemas.items() if schema.role == NODES], []
    for name, schema in schemas.items():
        parents = {column: types.index(to) for column, to in schema.links.items()}
        if schema.role == EDGES:
            src, dst = parents
            found.append(Connection(Relation(name, parents[src], parents[dst]), name, (src, dst)))
        elif schema.role == NODES:
            for column, parent in parents.items():
                found.append(Connection(Relation(f"{name}.{column}", types.index(name), parent), name, (None, column)))
    return found


class RowGraph:
    """All arrays are by table, with an item for each of its rows.

    Attributes:
        rows: By link, the row that it points to, or a negative number.
        times: Ticks, of the tables that have or inherit them. None in a database without time.
        target: The table whose edges keep their own time, at which they are asked.
        starts: The first node of each table of nodes.
        features, periods: Of tables that are stored as edges, where they have them.
    """

    def __init__(
        self,
        schemas: Mapping[str, TableSchema],
        counts: Mapping[str, int],
        rows: Mapping[str, Mapping[str, np.ndarray]],
        times: Mapping[str, np.ndarray] | None,
        target: str,
    ) -> None:
        self.schemas, self.counts, self.rows, self.times, self.target = schemas, counts, rows, times, target
        self.types = [name for name, schema in schemas.items() if schema.role == NODES]
        *starts, self.num_nodes = np.cumsum([0, *(counts[name] for name in self.types)]).tolist()
        self.starts = dict(zip(self.types, starts, strict=True))
        self.connections = connections_of(schemas)
        self.num_edges = 2 * sum(counts[each.table] for each in self.connections)  # with those that lack an end
        self.features: dict[str, np.ndarray] = {}
        self.periods: dict[str, np.ndarray] = {}

    def nodes_of(self, name: str) -> slice:
        return slice(self.starts[name], self.starts[name] + self.counts[name])

    def parents(self, name: str, column: str, rows: np.ndarray) -> np.ndarray:
        """The nodes that these rows' keys point to."""
        parents = self.rows[name][column][rows].astype(id_dtype(self.num_nodes))
        return parents + self.starts[self.schemas[name].links[column]]

    def linked_rows(self, name: str, columns: list[str], part: slice = slice(None)) -> np.ndarray:
        """Those that have these links, and whose time is not unknown."""
        keep = np.ones(len(range(self.counts[name])[part]), bool)
        for column in columns:
            keep &= self.rows[name][column][part] >= 0
        if self.times is not None and name in self.times:
            keep &= self.times[name][part] != UNKNOWN
        return (part.start or 0) + np.flatnonzero(keep)

    def forward(self, connection: Connection, length: int = VALUES_AT_ONCE // 4) -> Iterator[tuple[np.ndarray, Edges]]:
        """Some rows at a time, and their edges, with TIME. It yields at least once."""
        name, (src_column, dst_column) = connection.table, connection.ends
        columns = [column for column in connection.ends if column is not None]
        for part in slices(max(1, self.counts[name]), length):
            rows, data = self.linked_rows(name, columns, part), {}
            if self.times is not None:
                times = self._edge_times(name, columns, rows, self.times)
                rows, data[TIME] = rows[times != UNKNOWN], times[times != UNKNOWN]
            dst = self.parents(name, dst_column, rows)
            if src_column is None:
                src = (rows + self.starts[name]).astype(dst.dtype)
            else:
                src = self.parents(name, src_column, rows)
            yield rows, Edges(src, dst, data)

    def _edge_times(
        self, name: str, columns: list[str], rows: np.ndarray, dated: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        times = dated[name][rows] if name in dated else np.full(len(rows), ALWAYS)
        if name == self.target and self.schemas[name].role == EDGES:
            return times
        for column in columns:
            if (parent := self.schemas[name].links[column]) in dated:
                times = link_times(times, dated[parent][self.rows[name][column][rows]], name in dated)
        return times

    def first_edges(self, name: str) -> np.ndarray:
        """The time of each row's first dated edge, or UNKNOWN. Its own keys count only where nothing points to it."""
        first, number = np.full(self.counts[name], UNKNOWN), self.types.index(name)
        pointing = [each for each in self.connections if name in self._tables_named_by(each)]
        for connection in pointing or self.connections:
            ends = [end for end in (0, 1) if connection.relation[1 + end] == number]
            if not ends:
                continue
            for _, edges in self.forward(connection):
                times = np.where(edges.data[TIME] == ALWAYS, UNKNOWN, edges.data[TIME])
                for end in ends:
                    np.minimum.at(first, np.asarray(edges[end], np.int64) - self.starts[name], times)
        return first

    def _tables_named_by(self, connection: Connection) -> list[str]:
        return [self.schemas[connection.table].links[column] for column in connection.ends if column is not None]

    def span(self, until: int) -> np.ndarray:
        """Some times before `until`, among them the first and the last that an edge has."""
        ends = [np.empty(0, np.int64)]
        for connection in self.connections:
            for _, edges in self.forward(connection):
                seen = edges.data[TIME][(edges.data[TIME] != ALWAYS) & (edges.data[TIME] < until)]
                if len(seen):
                    ends.append(np.array([seen.min(), seen.max()]))
        return np.concatenate(ends)

    def edges(self) -> Iterator[Edges]:
        """Each with its reverse. Each table's features have columns of their own."""
        first_id, first_column, width = 0, 0, sum(features.shape[1] for features in self.features.values())
        for number, connection in enumerate(self.connections):
            features, periods = self.features.get(connection.table), self.periods.get(connection.table)
            for rows, (src, dst, dated) in self.forward(connection, VALUES_AT_ONCE // (4 + width)):
                data = dict(dated)
                if width:
                    data[ENCODED] = np.zeros((len(rows), width), np.float32)
                if features is not None:
                    data[ENCODED][:, first_column : first_column + features.shape[1]] = features[rows]
                if self.periods:
                    data[PERIOD] = np.zeros(len(rows), np.int8) if periods is None else periods[rows]
                ids, relations = first_id + rows, np.full(len(rows), number, np.int32)
                yield Edges(src, dst, data | {EDGE_ID: ids, RELATION: relations})
                back = {EDGE_ID: ids + self.num_edges // 2, RELATION: relations + len(self.connections)}
                yield Edges(dst, src, data | back)
            first_id += self.counts[connection.table]
            first_column += 0 if features is None else features.shape[1]
