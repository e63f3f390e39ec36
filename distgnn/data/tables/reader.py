"""From a node table and an edge table to a store's contents, inferring what the config leaves open."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from distgnn.data.config import LISTS, DataConfig, is_array_file
from distgnn.data.contents import PERIOD, Contents, EdgeSpool, Request
from distgnn.data.encoder.encoding import check_later_rows, feature_rows
from distgnn.data.encoder.fitting import TrainingRows, fit_array, fit_columns, shortened
from distgnn.data.labels import Labels, labels_of_array
from distgnn.data.node_split import split_nodes, training_mask
from distgnn.data.tables.binary_files import open_array
from distgnn.data.tables.edges import EdgeTable
from distgnn.data.tables.files import find_files
from distgnn.data.tables.ids import Numbering
from distgnn.data.tables.labels import read_labels
from distgnn.data.tables.names import LABELS, is_like_label
from distgnn.data.tables.roles import id_candidates, infer_ends, infer_id, require_one_kind, require_sure_header
from distgnn.data.tables.splits import choose_split_columns, periods_of, split_like, split_masks, time_cuts, time_kind
from distgnn.data.tables.spool import TableSpool
from distgnn.data.tables.table import Table
from distgnn.data.tables.values import Values
from distgnn.errors import ConfigError, DataError
from distgnn.graph.column_names import plain_name
from distgnn.graph.store import SPLITS

EDGE_DEFAULTS = ["src", "dst", "weight"]


def table_inputs(config: DataConfig) -> list[str]:
    """The files, folders and patterns that the config names."""
    arrays = [name for key in ("label", "features") for name in config.listed(key) if is_array_file(name)]
    return [given for given in (config.edges, config.nodes, *arrays) if given is not None]


def table_files(config: DataConfig) -> list[Path]:
    return [path for given in table_inputs(config) for path in find_files(given)]


def read_tables(request: Request, scratch: Path) -> Contents:
    return _Reader(request, scratch).read()


class _Reader:
    """Works through the small table first, so that most errors come before the edges are read."""

    def __init__(self, request: Request, scratch: Path) -> None:
        self.request, self.config, self.scratch, self.like = request, request.config, scratch, request.like or {}
        self.saved = self.like.get("columns", {})
        self.notes: list[str] = []
        self.inferred: dict[str, Any] = {}
        self.taken: dict[str, str] = {}  # node columns that have a role
        self.arrays = {name: open_array(Path(name)) for name in self.config.listed("features") if is_array_file(name)}
        expected = [name for name in self.saved.values() if isinstance(name, str)]
        self.edge_table = Table(str(self.config.edges), self.config, EDGE_DEFAULTS, self.config.header, expected)
        self.nodes = None
        if self.config.nodes is not None:
            self.nodes = self._spool_nodes(Table(self.config.nodes, self.config, ["id", "column2"], expected=expected))

    def read(self) -> Contents:
        config, table = self.config, self.edge_table
        ends, id_name = self._ends_and_id()
        labels = self._labels()
        numbering = self._known_ids(id_name, labels)
        if not self.request.scoring:
            self._refuse_idle_keys(numbering)
        time, node_split, edge_split = self._time_and_split_columns(ends)

        needed = [table.column(name, "data.edge_features") for name in config.listed("edge_features") if name != "none"]
        needed += [
            table.column(name, "the run's encoding") for name in (self.like.get("derived") or {}).get("columns", [])
        ]
        needed += [name for name in self.saved.get("edge_data", []) if name in table.names]
        edges = EdgeTable(table, ends, numbering, self.request, needed, [time] if time else edge_split, self.scratch)
        ids = numbering.finish(table.given, self.notes)
        if config.header is None:
            require_sure_header(table, ends, ids)
        undirected = config.undirected
        if table.symmetric and undirected is False and not self.request.scoring:
            config.refuse(["undirected"], f"{table.given} is a symmetric matrix")
        if not undirected and (table.symmetric or (undirected is None and edges.says_undirected())):
            undirected = self.inferred["undirected"] = True

        splits, cuts = None, None
        if labels is not None:
            labels = labels.placed(np.arange(len(labels.values)), len(ids))
            splits, cuts = self._node_splits(labels, node_split, edges, time)
        elif time and self.request.task == "link":
            times = edges.some_times(time) if config.train_until is None else np.empty(0)
            cuts = time_cuts(config, "link", time_kind(edges.values, time), times, self.notes)
        kinds = edges.data_columns(needed, self.notes)
        stream = edges.stream(kinds, edge_split, time if cuts is not None else None, cuts, self.notes)
        spool = EdgeSpool(self.scratch / "edges", stream)
        contents = Contents(table.given, len(ids), numbering.edges_read, spool, bool(undirected), list(kinds), ids=ids)
        contents.timed, contents.inferred, contents.notes = cuts is not None, self.inferred, self.notes
        contents.edge_features = self._safe_to_sum(kinds)
        contents.encoding["columns"] = {"src": ends[0], "dst": ends[1], "id": id_name, "edge_data": list(kinds)}
        if labels is not None:
            split_nodes(contents, labels, splits, config)
            contents.encoding["label"] = {"columns": self._columns_for("label")}
        self._add_features(contents)
        for read in [table] if self.nodes is None else [self.nodes.table, table]:
            self.notes += [f"{read.given}: left out {count:,} {reason}" for reason, count in read.skipped.items()]
        return contents

    def _spool_nodes(self, table: Table) -> Values:
        """Where the features are named, only they are read, and the columns that may have a role."""
        config, names = self.config, table.names
        if config.listed("features") or "features" in self.like:
            named = [config.id, config.split, config.time, config.node_time, self.saved.get("id"), *LABELS]
            named += [name for key in LISTS for name in config.listed(key)] + id_candidates(table) + split_like(table)
            named += [feature.get("column") for feature in self.like.get("features", [])]
            named += id_candidates(self.edge_table)  # the ids may be named as an end is
            wanted = {plain_name(name).strip("[]") for name in named if name}
            names = [name for name in names if name.strip("[]") in wanted] or names[:1]
        spool = TableSpool(table, table.batches(names), table.empty(names), self.scratch / "node-table")
        if spool.count == 0:
            raise DataError(f"{table.given} has no rows. Export it again.")
        return Values(spool)

    def _refuse_idle_keys(self, numbering: Numbering) -> None:
        config = self.config
        if not self.edge_table.is_text:
            is_any_text = self.nodes is not None and self.nodes.table.is_text
            config.refuse(["header"] if is_any_text else ["header", "quotes", "text_encoding"], "it is for text files")
        if numbering.source is None:
            config.refuse(["unknown_nodes"], "without data.nodes, the nodes are those that the edges name")
        if self.nodes is None:
            keys = ["id", "categorical", "node_time"]
            if not set(config.listed("features")) <= {*self.arrays, "none"}:
                keys.append("features")
            if self.request.task == "node" and config.split != "random":
                keys.append("split")
            config.refuse(keys, "it names a column of the node table, but data.nodes is not set")

    def _ends_and_id(self) -> tuple[list[str], str | None]:
        config, table, nodes = self.config, self.edge_table, self.nodes.spool if self.nodes else None
        saved = {key: name for key, name in self.saved.items() if key in ("src", "dst") and name in table.names}
        src, dst = config.src or saved.get("src"), config.dst or saved.get("dst")
        ends, id_name = infer_ends(table, nodes, src, dst), None
        if nodes is not None and (config.id is not None or self.saved.get("id") in nodes.table.names):
            id_name = nodes.table.column(config.id or self.saved["id"], "data.id")
        elif nodes is not None:
            id_name = infer_id(nodes, table, ends)
        if not (src and dst):
            require_one_kind(table, ends, id_name)
        found = {"src": ends[0], "dst": ends[1], "id": id_name}
        self.inferred |= {key: name for key, name in found.items() if name and getattr(config, key) is None}
        if id_name is not None:
            self.taken[id_name] = "id"
        return ends, id_name

    def _labels(self) -> Labels | None:
        """Columns that are named like a label are set aside, even where no label is read."""
        asked, names = self.config.listed("label"), self.nodes.table.names if self.nodes else []
        columns = [name for name in LABELS if name in names and name not in self.taken]
        if "x" in names and "y" in columns:  # a position
            columns.remove("y")
        if len(asked) == 1 and is_array_file(asked[0]):
            is_read = self.request.reads_labels
            return labels_of_array(np.array(open_array(Path(asked[0]))), self.config, asked[0]) if is_read else None
        if not self.request.reads_labels:
            self.taken |= dict.fromkeys(columns + [name for name in map(plain_name, asked) if name in names], "label")
            return None
        if self.nodes is not None and asked:
            columns = [self.nodes.table.column(name, "data.label") for name in asked]
        elif len(columns) == 1:
            self.inferred["label"] = columns[0]
        elif asked or self.request.need_labels:
            choices = f" to one of: {shortened(names)}" if names else ", with data.nodes or as a .npy file"
            raise ConfigError(f"There is no label to learn. Set data.label{choices}; or set train.task=link.")
        for name in set(columns) & set(self.taken):
            raise ConfigError(f"{name} is both the id and the label. Check data.id and data.label.")
        self.taken |= dict.fromkeys(columns, "label")
        if self.nodes is None or not (asked or len(columns) == 1):
            return None
        return read_labels(self.nodes, columns, self.config, self.notes)

    def _known_ids(self, id_name: str | None, labels: Labels | None) -> Numbering:
        """The nodes before any edge is read."""
        counts, size = {name: len(array) for name, array in self.arrays.items()}, self.edge_table.matrix_size
        if self.nodes is not None:
            counts = {self.nodes.table.given: self.nodes.spool.count} | counts
        if size is not None and id_name is None:
            counts[self.edge_table.given] = size[0]
        if labels is not None and not self._columns_for("label"):
            counts[self.config.listed("label")[0]] = len(labels.values)
        if len(set(counts.values())) > 1:
            found = ", ".join(f"{name} has {count:,}" for name, count in counts.items())
            raise DataError(f"The numbers of nodes differ: {found}. An array needs one row per node, in order.")
        numbering = Numbering()
        if self.nodes is not None and id_name is not None:
            numbering.add_column(self.nodes.spool, id_name)
        elif counts:
            (name, count), first = next(iter(counts.items())), 0 if size is None else 1
            numbering.add_rows(first, count, name)
            self.notes.append(f"ids are the row numbers of {name}, from {first}")
        return numbering

    def _time_and_split_columns(self, ends: list[str]) -> tuple[str | None, list[str], list[str]]:
        """The edges' time, and the columns that split the nodes, and those that split the edges."""
        config, of_nodes, of_edges = self.config, list[str](), list[str]()
        time = self.edge_table.column(config.time, "data.time") if config.time and not self.request.scoring else None
        if time in ends:
            raise ConfigError(f"{time} is both an edge's end and its time. Check data.time.")
        if self.request.task == "link" and time is not None:
            config.refuse(["split"], "data.time splits the edges")
        elif self.request.task == "link" and not self.request.scoring:
            of_edges = choose_split_columns(self.edge_table, config.split, ends, self.notes)
        if self.nodes is not None:
            table = self.nodes.table
            if config.node_time or time in table.names:
                self.taken[table.column(config.node_time or str(time), "data.node_time")] = "time"
            if self.request.reads_labels and (config.split or not self._columns_for("time")):
                of_nodes = choose_split_columns(table, config.split, list(self.taken), self.notes)
            self.taken = dict.fromkeys(of_nodes + split_like(table), "split") | self.taken
        if config.split is None and len(of_nodes + of_edges) == 1:
            self.inferred["split"] = (of_nodes + of_edges)[0]
        return time, of_nodes, of_edges

    def _node_splits(
        self, labels: Labels, columns: list[str], edges: EdgeTable, time: str | None
    ) -> tuple[dict[str, np.ndarray] | None, np.ndarray | None]:
        """The rows in each split, where columns or times decide that, and the time cuts."""
        config, nodes, cuts, masks = self.config, self.nodes, None, None
        if nodes is not None and columns:
            masks = split_masks(nodes, {name: nodes.spool.column(name) for name in columns}, 0)
        if time is not None:
            kind, times = time_kind(edges.values, time), np.full(len(labels.values), np.nan)
            if masks is not None or config.split == "random":
                config.refuse(["node_time"], "data.split assigns the nodes")
                if config.train_until is None:
                    raise ConfigError("With data.time and a split of nodes, set data.train_until and data.valid_until.")
            elif nodes is not None and self._columns_for("time"):
                column = self._columns_for("time")[0]
                times[: nodes.spool.count] = nodes.whole(column, kind)
                if lacking := int((np.isnan(times) & labels.known).sum()):
                    self.notes.append(f"warning: {lacking:,} labelled nodes have no {column}, and are in no split")
            else:
                times = edges.first_times(time, len(times))
                self.notes.append("a node's time is that of its first edge; data.node_time names a column instead")
            cuts = time_cuts(config, "node", kind, times[labels.known], self.notes)
            if masks is None and config.split != "random":
                masks = periods_of(times, cuts) == np.arange(len(SPLITS))[:, None]
        return None if masks is None else dict(zip(SPLITS, map(np.flatnonzero, masks), strict=True)), cuts

    def _columns_for(self, role: str) -> list[str]:
        return [name for name in self.taken if self.taken[name] == role]

    def _safe_to_sum(self, kinds: dict[str, str]) -> list[str]:
        """An edge's own label would give away those of its nodes."""
        own = self._columns_for("label")
        labels = [name for name in kinds if name in (*LABELS, *own) or is_like_label(name, own)]
        if labels and not self.like and not self.config.listed("edge_features"):
            self.notes.append(f"no features are made from {shortened(labels)} (named like a label)")
        return [name for name, kind in kinds.items() if kind != "vector" and name not in labels]

    def _add_features(self, contents: Contents) -> None:
        nodes, count = self.nodes, contents.num_nodes
        if "features" in self.like:
            fitted = self.like["features"]
            check_later_rows(fitted, nodes, self.arrays, self.notes)
        else:  # a run on arrays took them as they were
            rows, config = (
                _training_rows(contents),
                replace(self.config, scale=self.config.scale and self.request.like is None),
            )
            fitted = fit_columns(nodes, config, self.taken, rows, self.notes) if nodes else []
            fitted += [fit_array(array, name, rows, config.scale) for name, array in self.arrays.items()]
        contents.encoding["features"] = fitted
        if fitted:
            contents.features = feature_rows(fitted, nodes, list(self.arrays.values()), count, self.scratch)


def _training_rows(contents: Contents) -> TrainingRows:
    held_out, labels = np.zeros(contents.num_nodes, bool), None
    if contents.labels is not None and contents.splits is not None:
        held_out[contents.splits["valid"]] = held_out[contents.splits["test"]] = True
        if contents.labels.known[contents.splits["train"]].any():
            labels = contents.labels.values

    def edges() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for some in contents.edges:
            yield (some.where(some.data[PERIOD] == 0) if PERIOD in some.data else some)[:2]

    return TrainingRows(training_mask(contents), held_out, edges, labels)
