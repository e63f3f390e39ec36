"""New rows for a run on a node table and an edge table, or on a graph that came as arrays."""

from collections.abc import Mapping

import numpy as np

from distgnn.data.added.changed_rows import num_given_relations
from distgnn.data.added.encoder import ARRAY_COLUMNS, RowEncoder, finite_vectors
from distgnn.data.added.rows import End, NewEdges, NewNodes, NewRows, Reading
from distgnn.data.edge_arrays import FEATURE_NAMES
from distgnn.data.edge_features import own_widths
from distgnn.data.edge_streams import ENCODED, RELATION, TIME
from distgnn.data.tables.given_rows import GivenRows
from distgnn.graph.column_names import plain_name


class TwoTables:
    """The tables are `nodes` and `edges`. A PyG `HeteroData` has one for each node type and each edge type instead."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self._store = reading, reading.store
        store, encoding = reading.store, reading.store.encoding
        self._columns, self._times = encoding.get("columns", {}), encoding.get("time", {})
        self._relations = store.relation_names[: num_given_relations(store)]
        self._own_widths = own_widths(store)
        self._is_hetero = not self._columns and "__" in self._relations[0]
        self.names = ["nodes", "edges"]
        if self._is_hetero:
            self.names = [*(node_type.name for node_type in store.node_types), *self._relations]
        self._encoders = {key: RowEncoder(encoding[key]) for key in ("features", "edge_features") if key in encoding}
        self._unlisted = self._unlisted_nodes()

    def read(self, tables: Mapping[str, GivenRows]) -> NewRows:
        new, num_types = NewRows(unlisted=self._unlisted), len(self._store.node_types) if self._is_hetero else 1
        for place, name in enumerate(self.names):
            if name in tables and place < num_types:
                new.nodes.append(self._nodes(tables[name], place))
            elif name in tables:
                new.edges.append(self._edges(tables, name, place - num_types))
        kinds = self._columns.get("kinds")
        if kinds is not None and new.nodes and new.edges and (not kinds["own_ids"] or 0 in self._unlisted):
            new.nodes = _by_end(new.nodes[0], new.edges[0])
        return new

    def examples(self, rows: GivenRows) -> dict[str, np.ndarray]:
        """RELATION and ENCODED of rows that an edge task is asked about."""
        target = self._store.encoding.get("schema", {}).get("target") or 0
        return self._inputs(rows, target)

    def _unlisted_nodes(self) -> dict[int, np.ndarray]:
        has_table = self._columns.get("id") is not None
        kinds = self._columns.get("kinds", {})
        found = {}
        for number, width in enumerate(self._own_widths):
            is_listed = width > 0 or (has_table and (number == 0 or not kinds.get("own_ids")))
            if not is_listed:
                found[number] = np.empty(0, np.float32)
            elif self._reading.unknown_nodes == "add" and self._columns:
                found[number] = self._encoders["features"].blank()
        return found

    def _nodes(self, rows: GivenRows, node_type: int) -> NewNodes:
        times = None
        if "features" in self._encoders:
            features = self._encoders["features"](rows)
        else:
            features = finite_vectors(rows, ARRAY_COLUMNS, self._own_widths[node_type])
        column = self._times.get("node_column")
        if not self._columns:  # the graph came as arrays
            column = "time" if "time" in rows.names else None
        if self._store.task == "node" and self._store.timed and column is not None:
            times = self._reading.ticks(rows, column, "node")
        return NewNodes(node_type, rows.ids(self._columns.get("id") or "id"), features, times, rows.spool.where)

    def _edges(self, tables: Mapping[str, GivenRows], name: str, relation: int) -> NewEdges:
        rows = tables[name]
        data = self._reading.edge_data(rows)
        data |= self._inputs(rows, relation)
        if self._store.timed:
            data[TIME] = self._reading.ticks(rows, self._times.get("column") or "time", "edge")
        names = [self._columns.get(end) or end for end in ("src", "dst")]
        ends = zip(self._store.relation_types[relation], names, strict=True)
        drops = self._reading.unknown_nodes == "drop"
        src, dst = (End(node_type, column, rows.ids(column), drops) for node_type, column in ends)
        reverse = None
        if self._is_hetero:
            twin = "{2}__rev_{1}__{0}".format(*name.split("__"))
            if twin in self._relations and twin not in tables:
                reverse = {RELATION: np.full(rows.count, self._relations.index(twin), np.int32)}
        elif self._store.num_relations > len(self._relations):
            reverse = {RELATION: data[RELATION] + len(self._relations)}
        return NewEdges(src, dst, data, reverse, rows.spool.where)

    def _inputs(self, rows: GivenRows, relation: int) -> dict[str, np.ndarray]:
        store, found = self._store, {}
        column = self._columns.get("relation")
        if not self._columns and not self._is_hetero and len(self._relations) > 1:
            column = "relation"
        if store.graph.relations is not None:
            found[RELATION] = np.full(rows.count, relation, np.int32)
        if column is not None:
            cells, numbers = rows.cells(column), {name: number for number, name in enumerate(self._relations)}
            names = cells.cast("string").to_pylist() if cells.type == "bool" else rows.ids(column, "relation")
            codes = np.array([numbers.get(name, -1) for name in names], np.int32)
            rows.refuse(codes < 0, cells, column, 0, "is no relation that the run knows")
            found = dict.fromkeys(found, codes)
        if store.num_edge_features > 0:
            found[ENCODED] = self._encoders.get("edge_features", self._edge_vectors)(rows)
        return found

    def _edge_vectors(self, rows: GivenRows) -> np.ndarray:
        store = self._store
        named = [name for name in store.encoding.get("keys", {}).get("edge_features", []) if name != "none"]
        if len(named) <= 1:
            return finite_vectors(rows, tuple(map(plain_name, named)) or FEATURE_NAMES, store.num_edge_features)
        widths = [int(np.prod(store.edge_columns[name].shape)) for name in named]
        return np.hstack([finite_vectors(rows, (plain_name(n),), w) for n, w in zip(named, widths, strict=True)])


def _by_end(nodes: NewNodes, edges: NewEdges) -> list[NewNodes]:
    """Where one table lists both kinds of node, a node is of the second if an edge has it at that kind's end."""
    named = set((edges.src if edges.src.type == 1 else edges.dst).ids)
    types = np.array([name in named for name in nodes.ids], int)

    def part(number: int) -> NewNodes:
        rows = np.flatnonzero(types == number)
        return NewNodes(number, nodes.ids[rows], nodes.features[rows], None, lambda row: nodes.where(rows[row]))

    return [part(number) for number in np.unique(types).tolist()] if types.any() else [nodes]
