"""How a node table and an edge table make a graph, inferring what the config leaves open."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from distgnn._text import shortened
from distgnn.data.contents import Contents, Request
from distgnn.data.edge_streams import ENCODED, NEVER, PERIOD, RELATION, TIME, Edges, EdgeSpool, with_data
from distgnn.data.encoder.edge_columns import training_edges, without_restating
from distgnn.data.encoder.fitting import Feature
from distgnn.data.encoder.tables import Choice, TableToEncode
from distgnn.data.examples import EdgeRows, NodeRows, settle
from distgnn.data.schema import Relation, Schema
from distgnn.data.tables.edge_roles import EdgeRoles, edge_roles, time_column
from distgnn.data.tables.edges import EdgeTable
from distgnn.data.tables.end_kinds import infer_kinds
from distgnn.data.tables.ids import Numbering
from distgnn.data.tables.layout import Layout
from distgnn.data.tables.names import LABELS, is_like_label
from distgnn.data.tables.node_table import NodeTable
from distgnn.data.tables.roles import infer_ends, infer_id, require_sure_header
from distgnn.data.tables.table import Table
from distgnn.data.tables.target_rows import TargetRows
from distgnn.data.tables.time_columns import read_times
from distgnn.data.tables.triples import TRIPLE_DEFAULTS, has_relation_in_middle
from distgnn.data.tables.values import Values
from distgnn.errors import ConfigError

EDGE_DEFAULTS = ["src", "dst", "weight"]


class TwoTables(Layout):
    """The tables' roles are given. The small one comes first, and with it most errors."""

    # Set by `link`.
    roles: EdgeRoles
    edge_table: EdgeTable
    node_rows: NodeRows
    edge_rows: EdgeRows

    def __init__(self, contents: Contents, request: Request, scratch: Path) -> None:
        super().__init__(contents, request)
        self.scratch, self.like, self.inferred = scratch, request.like or {}, contents.inferred
        self.saved = self.like.get("columns", {})
        self.per_edge: dict[str, np.ndarray] = {}
        self.data_kinds: dict[str, str] = {}
        expected = [name for name in self.saved.values() if isinstance(name, str)]
        self.table = table = Table(str(self.config.edges), self.config, EDGE_DEFAULTS, self.config.header, expected)
        if has_relation_in_middle(table, request):
            self.table = table = Table(table.given, self.config, TRIPLE_DEFAULTS, header=False)
        self.head = Values.of_head(table)
        self.time = time_column(self.head, request)
        self.nodes = NodeTable(request, table, self.time, scratch, self.notes)
        self.tables = [table] if self.nodes.values is None else [self.nodes.values.table, table]

    def link(self) -> None:
        contents, request, nodes, table = self.contents, self.request, self.nodes, self.table
        ends, id_name = self._ends_and_id()
        nodes.find_labels()
        numbering = nodes.known_ids(id_name, table)
        if not request.scoring:
            self._refuse_idle_keys(numbering)
        spool = None if nodes.values is None else nodes.values.spool
        kinds = infer_kinds(table, ends, spool, id_name, numbering.source is not None, request)
        self.roles = roles = edge_roles(table, ends, self.time, request, self.notes)
        times, labelled_nodes = nodes.times(roles.time), nodes.target_rows(contents)

        self.edge_table = edges = EdgeTable(self.head, roles, numbering, kinds, request, self.scratch, self.notes)
        if self.config.header is None:
            require_sure_header(table, ends, edges.ids, has_node_table=nodes.values is not None)
        labelled_edges = TargetRows(edges.values, roles.labels, roles.split, contents, self.config)
        self._note_inferred(roles)
        contents.num_nodes, contents.num_edges, contents.ids = len(edges.ids), numbering.edges_read, edges.ids
        contents.undirected = self._is_undirected(edges)
        contents.encoding["columns"] = {"src": ends[0], "dst": ends[1], "id": id_name}
        self.per_edge = self._add_schema(contents, edges, roles)
        self.node_rows = replace(labelled_nodes.as_nodes(0), times=times.times, is_asked_then=times.is_asked_then)
        periods, labels = labelled_edges.periods, labelled_edges.labels
        self.edge_rows = EdgeRows(edges.ends, edges.values.spool.count, periods=periods, labels=labels)

    def split(self) -> None:
        contents, edges, rows, time = self.contents, self.edge_table, self.edge_rows, self.roles.time
        if rows.labels is not None:
            contents.labels = rows.labels.placed(edges.edge_ids(), contents.num_edges)
        times = None if time is None else read_times(edges.values, time, "edge")
        settle(contents, self.request, self.node_rows, rows, times)
        if rows.times is not None:
            self.per_edge[TIME] = rows.times
            asked_at = self.nodes.columns_for("time")[0] if self.node_rows.is_asked_then else None
            contents.encoding["time"] = {"column": time, "node_column": asked_at}
        if rows.periods is not None:
            self.per_edge[PERIOD] = rows.periods
            if contents.is_plain(self.request.task) and (never := int((rows.periods == NEVER).sum())):
                self.notes.append(f"{never:,} edges are in no split, so no split sees them")

    def tables_to_encode(self) -> dict[str, TableToEncode]:
        """A plain graph's edges have data, but no features."""
        rows, listed, safe = self.edge_rows, self.config.listed("edge_features"), self._choose_edge_data()
        encoder = self.like.get("edge_features", [])
        if not (self.like or self.contents.is_plain(self.request.task) or listed == ["none"]):
            asked = [self.table.column(name, "data.edge_features") for name in listed if name != "none"]
            taken = {name: "other" for name in self.table.names if name not in safe}
            training = training_edges(rows.seen_in_training, None, rows.count)
            encoder = Choice(replace(self.config, edge_features=asked), taken, training)
        edges = TableToEncode(self.edge_table.values, rows.count, True, encoder, self.scratch)
        return {"edges": edges, "nodes": self.nodes.to_encode(self.contents, rows)}

    def record(self, fitted: Mapping[str, list[Feature]], widths: list[int]) -> None:
        encoding, edges = self.contents.encoding, self.edge_table
        encoding["features"] = fitted["nodes"]
        if fitted["edges"]:
            encoding["edge_features"] = fitted["edges"]
        if edges.kinds is not None:
            self.contents.schema.widths = [widths[0], 0 if edges.kinds.own_ids else widths[0]]
        edges.note_columns(list(self.data_kinds), [feature["column"] for feature in fitted["edges"]])

    def edges(self, encoded: Mapping[str, np.ndarray]) -> Iterable[Edges]:
        per_edge = self.per_edge | ({ENCODED: encoded["edges"]} if encoded else {})
        stream = self.edge_table.stream(self.data_kinds)
        if per_edge or not self.contents.is_plain(self.request.task):
            stream = with_data(stream, per_edge, self.notes)
        return EdgeSpool(self.scratch / "edges", stream)

    def _refuse_idle_keys(self, numbering: Numbering) -> None:
        config, nodes = self.config, self.nodes.values
        if not self.table.is_text:
            is_any_text = nodes is not None and nodes.table.is_text
            config.refuse(["header"] if is_any_text else ["header", "quotes", "text_encoding"], "it is for text files")
        if numbering.source is None:
            config.refuse(["unknown_nodes"], "without data.nodes, the nodes are those that the edges name")
        self.nodes.refuse_idle_keys()

    def _ends_and_id(self) -> tuple[list[str], str | None]:
        config, table, nodes = self.config, self.table, self.nodes.values.spool if self.nodes.values else None
        saved = {key: name for key, name in self.saved.items() if key in ("src", "dst") and name in table.names}
        ends = infer_ends(table, nodes, config.src or saved.get("src"), config.dst or saved.get("dst"))
        id_name = None
        if nodes is not None and (config.id is not None or self.saved.get("id") in nodes.table.names):
            id_name = nodes.table.column(config.id or self.saved["id"], "data.id")
        elif nodes is not None:
            id_name = infer_id(nodes, table, ends)
        found = {"src": ends[0], "dst": ends[1], "id": id_name}
        self.inferred |= {key: name for key, name in found.items() if name and getattr(config, key) is None}
        if id_name is not None:
            self.nodes.taken[id_name] = "id"
        return ends, id_name

    def _note_inferred(self, roles: EdgeRoles) -> None:
        config = self.config
        if roles.relation is not None and config.relation is None:
            self.inferred["relation"] = roles.relation
        if roles.time is not None and config.time is None:
            self.inferred["time"] = roles.time
            if self.request.like is None:
                self.notes.append(f"an example sees only edges of an earlier {roles.time}; data.time=none ignores it")

    def _is_undirected(self, edges: EdgeTable) -> bool:
        table, undirected = self.table, self.config.undirected
        if table.symmetric and undirected is False and not self.request.scoring:
            self.config.refuse(["undirected"], f"{table.given} is a symmetric matrix")
        if not undirected and (table.symmetric or (undirected is None and edges.says_undirected())):
            undirected = self.inferred["undirected"] = True
        return bool(undirected)

    def _add_schema(self, contents: Contents, edges: EdgeTable, roles: EdgeRoles) -> dict[str, np.ndarray]:
        """Return RELATION for each edge, unless there is one type and one relation."""
        kinds, columns = edges.kinds, contents.encoding["columns"]
        schema, end_types, name = Schema(id_types=edges.id_types), (0, 0), "edge"
        if kinds is not None:
            schema.types = self.like["schema"]["types"] if self.like else kinds.names(roles.ends)
            schema.type_of, end_types = edges.type_of, (kinds.first, 1 - kinds.first)
            name = "_to_".join(schema.types[number] for number in end_types)
            columns["kinds"] = asdict(replace(kinds, is_guess=False))
            schema.is_one_way = kinds.is_one_way
            if self.config.bipartite is None:
                self.inferred["bipartite"] = True
            counts = zip(np.bincount(edges.type_of, minlength=2), schema.types, strict=True)
            self.notes.append(f"two kinds of node: {', '.join(f'{count:,} {kind}' for count, kind in counts)}")
            if self.request.task == "node" and not kinds.own_ids:
                raise ConfigError(
                    "With two kinds of node, train.task=node needs a node table of the labelled kind alone. "
                    "Remove the other kind's rows, or set data.bipartite=false."
                )
        schema.seed_types = (0,) if self.request.task == "node" else end_types
        contents.schema = schema
        if roles.relation is None:
            schema.relations = [Relation(name, *end_types)]
            return {} if kinds is None else {RELATION: np.zeros(edges.values.spool.count, np.int32)}
        columns["relation"] = roles.relation
        names, codes = edges.relations(roles.relation)
        numbers = schema.name_relations([Relation(name, *end_types) for name in names], self.request.like)
        self.notes.append(f"relations: {shortened(names)}")
        return {RELATION: numbers[codes]}

    def _choose_edge_data(self) -> list[str]:
        """Return the columns that are safe to make features of."""
        contents, edges, rows, roles = self.contents, self.edge_table, self.edge_rows, self.roles
        data_kinds = edges.data_columns()
        text = [] if contents.is_plain(self.request.task) else edges.text_columns
        if rows.labels is not None:
            training = training_edges(rows.seen_in_training, rows.labels, rows.count)
            kinds = data_kinds | dict.fromkeys(text, "text")
            kinds = without_restating(edges.values, kinds, training, rows.labels, edges.needed, self.notes)
            data_kinds = {name: kind for name, kind in kinds.items() if name in data_kinds}
            text = [name for name in text if name in kinds]
        safe = self._unlike_labels([*data_kinds, *text], self.nodes.columns_for("label") + roles.labels)
        contents.edge_data = contents.encoding["columns"]["edge_data"] = list(data_kinds)
        contents.edge_features = [name for name in safe if data_kinds.get(name) in ("number", "boolean")]
        self.data_kinds = data_kinds
        return safe

    def _unlike_labels(self, names: list[str], label_columns: list[str]) -> list[str]:
        """An edge's own label would give away those of its nodes."""
        labels = [name for name in names if name in (*LABELS, *label_columns) or is_like_label(name, label_columns)]
        if labels and not self.like and not self.config.listed("edge_features"):
            self.notes.append(f"no features are made from {shortened(labels)} (named like a label)")
        return [name for name in names if name not in labels]
