"""From a node table and an edge table to a store's contents, inferring what the config leaves open."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from distgnn.data.config import DataConfig, is_array_file
from distgnn.data.contents import PERIOD, Contents, EdgeSpool, Request
from distgnn.data.encoder.encoding import check_later_rows, feature_rows
from distgnn.data.encoder.fitting import TrainingRows, fit_array, fit_columns, shortened
from distgnn.data.labels import Labels, has_label
from distgnn.data.node_split import labelled_splits, stratified_split, training_mask
from distgnn.data.tables.binary_files import open_array
from distgnn.data.tables.edges import EdgeTable
from distgnn.data.tables.files import find_files
from distgnn.data.tables.ids import Numbering, doubts_about
from distgnn.data.tables.kept import Kept
from distgnn.data.tables.labels import read_label_file, read_labels
from distgnn.data.tables.names import KNOWN, LABELS, is_like_label
from distgnn.data.tables.roles import infer_ends, infer_id
from distgnn.data.tables.splits import SplitColumns, find_split_columns, periods_of, split_masks, time_cuts, time_kind
from distgnn.data.tables.table import Table
from distgnn.data.tables.values import Values
from distgnn.errors import ConfigError, DataError
from distgnn.graph.column_names import plain_name
from distgnn.graph.node_ids import find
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
        self.request, self.config, self.scratch = request, request.config, scratch
        self.saved = (request.like or {}).get("columns", {})
        self.fresh = request.like is None
        self.notes: list[str] = []
        self.inferred: list[str] = []
        self.taken: dict[str, str] = {}  # node columns that have a role
        self.nodes: Values | None = None
        self.arrays = {name: open_array(Path(name)) for name in self.config.listed("features") if is_array_file(name)}

    def read(self) -> Contents:
        config, link = self.config, self.request.task == "link"
        table, ends, id_name = self._open_tables()
        label_names, given_labels = self._labels()
        numbering = self._known_ids(table, id_name, given_labels)
        node_split, edge_split, time = self._split_columns(table, ends)
        if self.nodes is None and any(name not in (*self.arrays, "none") for name in config.listed("features")):
            raise ConfigError("data.features names columns, but data.nodes is not set. Name the node table.")

        known, edges = len(numbering), EdgeTable(table, ends, numbering, config.unknown_nodes, self.scratch)
        ids = self._all_ids(table, ends, numbering, known)
        labels = given_labels and _padded(given_labels[0], len(ids))
        splits, cuts = None, None
        if self.fresh and link and time:
            times = edges.some_times(time) if config.train_until is None else np.empty(0)
            cuts = time_cuts(config, "link", time_kind(edges.values, time), times, self.notes)
        elif self.fresh and labels:
            splits, cuts = self._node_splits(labels, node_split.used, edges, time)

        needed = [table.column(name, "data.edge_features") for name in config.listed("edge_features") if name != "none"]
        for name in ((self.request.like or {}).get("derived") or {}).get("columns", []):
            needed.append(table.column(name, "the run's encoding"))
        data = edges.data_columns([*edge_split.all, time or ""], needed + self.saved.get("edge_data", []), self.notes)
        stream = edges.stream(data, edge_split.used, time if cuts is not None else None, cuts, self.notes)
        undirected = bool(config.undirected) or getattr(table.first, "symmetric", False)
        contents = Contents(table.given, len(ids), EdgeSpool(self.scratch / "edges", stream), undirected, ids=ids)
        contents.labels, contents.splits, contents.timed = labels, splits, cuts is not None
        contents.edge_features = self._safe_to_sum(data, label_names)
        contents.encoding["columns"] = {"src": ends[0], "dst": ends[1], "id": id_name, "edge_data": list(data)}
        if given_labels:
            contents.encoding["label"] = {"columns": label_names, "type": given_labels[1]}
        self._add_features(contents)
        contents.notes = [f"inferred: {' '.join(self.inferred)}"] * bool(self.inferred) + self.notes
        return contents

    def _open_tables(self) -> tuple[Table, list[str], str | None]:
        config, saved, kept = self.config, self.saved, None
        assert config.edges is not None
        expected = [name for name in saved.values() if isinstance(name, str)]
        table = Table(config.edges, config, EDGE_DEFAULTS, config.header, expected)
        if config.nodes is not None:
            nodes = Table(config.nodes, config, ["id", "column2"], expected=expected)
            kept = Kept(nodes, nodes.batches(nodes.names), nodes.empty(nodes.names), self.scratch / "node-table")
            if kept.count == 0:
                raise DataError(f"{config.nodes} has no rows. Export it again.")
            self.nodes = Values(kept)
        own = [name if name in table.names else None for name in (saved.get("src"), saved.get("dst"))]
        ends = infer_ends(table, kept, config.src or own[0], config.dst or own[1])
        self.inferred += [
            f"data.{key}={name}" for key, name in zip(("src", "dst"), ends, strict=True) if not getattr(config, key)
        ]
        if kept is None:
            return table, ends, None
        if config.id is not None or saved.get("id") in kept.table.names:
            id_name: str | None = kept.table.column(config.id or saved["id"], "data.id")
        elif id_name := infer_id(kept, table, ends, int(getattr(table.first, "size", None) is not None)):
            self.inferred.append(f"data.id={id_name}")
        self.taken |= {id_name: "id"} if id_name else {}
        return table, ends, id_name

    def _labels(self) -> tuple[list[str], tuple[Labels, str] | None]:
        asked, wanted = self.config.listed("label"), self.fresh and self.request.task == "node"
        if len(asked) == 1 and is_array_file(asked[0]):
            return [], read_label_file(Path(asked[0]), self.config) if wanted else None
        names = self.nodes.table.names if self.nodes else []
        usual = [
            name for name in LABELS if name in names and name not in self.taken and (name != "y" or "x" not in names)
        ]
        if self.nodes is not None and asked and self.fresh:
            usual = [self.nodes.table.column(name, "data.label") for name in asked]
        elif not self.fresh:
            usual += [name for name in map(plain_name, asked) if name in names]
        elif wanted and len(usual) == 1:
            self.inferred.append(f"data.label={usual[0]}")
        elif wanted and (asked or self.request.need_labels):
            columns = f" to one of: {shortened(names)}" if names else ", with data.nodes or as a .npy file"
            raise ConfigError(f"There is no label to learn. Set data.label{columns}; or set train.task=link.")
        else:
            wanted = False
        for name in set(usual) & set(self.taken):
            raise ConfigError(f"{name} is both the id and the label. Check data.id and data.label.")
        self.taken |= dict.fromkeys(usual, "label")
        if not wanted or self.nodes is None:
            return [], None
        return usual, read_labels(self.nodes, usual, self.config, self.notes)

    def _known_ids(self, table: Table, id_name: str | None, labels: tuple[Labels, str] | None) -> Numbering:
        """The nodes before any edge is read."""
        counts = {self.nodes.table.given: self.nodes.kept.count} if self.nodes else {}
        size = getattr(table.first, "size", None)
        counts |= {table.given: size[0]} if size and not id_name else {}
        counts |= {name: len(array) for name, array in self.arrays.items()}
        if labels and is_array_file(name := (self.config.listed("label") or [""])[0]):
            counts[name] = len(labels[0].values)
        if len(set(counts.values())) > 1:
            found = ", ".join(f"{name} has {count:,}" for name, count in counts.items())
            raise DataError(f"The numbers of nodes differ: {found}. An array needs one row per node, in order.")
        numbering = Numbering()
        if self.nodes is not None and id_name is not None:
            numbering.add_column(self.nodes.kept, id_name)
        elif counts:
            (name, count), first = next(iter(counts.items())), int(size is not None)
            numbering.add_rows(first, count, name)
            self.notes.append(f"ids are the row numbers of {name}, from {first}")
        return numbering

    def _split_columns(self, table: Table, ends: list[str]) -> tuple[SplitColumns, SplitColumns, str | None]:
        config, link = self.config, self.request.task == "link"
        time = table.column(config.time, "data.time") if config.time and self.fresh else None
        if time in ends:
            raise ConfigError(f"{time} is both an edge's end and its time. Check data.time.")
        if link and time and config.split is not None:
            raise ConfigError("data.split and data.time each split the edges. Set only one of them.")
        asked = config.split if self.fresh else "random"
        of_edges = find_split_columns(table, asked if link and not time else "random", ends, self.notes)
        of_nodes = SplitColumns([], [])
        if self.nodes is not None:
            names = self.nodes.table.names
            if config.node_time or time in names:
                self.taken[self.nodes.table.column(config.node_time or str(time), "data.node_time")] = "time"
            by_time = asked is None and "time" in self.taken.values()
            of_nodes = find_split_columns(
                self.nodes.table, "random" if link or by_time else asked, list(self.taken), self.notes
            )
            self.taken |= dict.fromkeys(of_nodes.all, "split")
        elif self.fresh and not link and (asked not in (None, "random") or config.node_time):
            raise ConfigError(
                "data.split and data.node_time name columns of the node table, but data.nodes is not set."
            )
        if asked is None and len(used := of_nodes.used + of_edges.used) == 1:
            self.inferred.append(f"data.split={used[0]}")
        return of_nodes, of_edges, time

    def _all_ids(self, table: Table, ends: list[str], numbering: Numbering, known: int) -> pa.Array:
        """All nodes' ids, of which the first `known` were there before the edges were read."""
        if len(ids := numbering.text()) == 0:
            raise DataError(f"{table.given} has no edges. Export it again.")
        if table.is_text and table.first.header and self.config.header is None and not set(ends) & KNOWN:
            spelled = [cell for cell in table.first.header if plain_name(cell) in ends]
            if (find(pa.array(spelled), ids) >= 0).any():
                raise DataError(
                    f"{table.first.path} starts with {' and '.join(spelled)}, which may be a header or an edge. Set "
                    "data.header to true or to false."
                )
        self.notes += doubts_about(ids)
        if numbering.dropped:
            self.notes.append(f"warning: {numbering.dropped:,} edges name unknown nodes, and are dropped")
        if 0 < known < len(ids):
            self.notes.append(f"{len(ids) - known:,} nodes are only in the edges, and have no features or label")
        return numbering.typed(ids)

    def _node_splits(
        self, labels: Labels, columns: list[str], edges: EdgeTable, time: str | None
    ) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
        config, nodes, cuts, masks = self.config, self.nodes, None, None
        if nodes is not None and columns:
            masks = split_masks(nodes, pa.table({name: nodes.kept.column(name) for name in columns}), columns, 0)
        if time is not None:
            kind, times = time_kind(edges.values, time), np.full(len(labels.values), np.nan)
            column = next((name for name, role in self.taken.items() if role == "time"), None)
            if masks is not None or config.split == "random":
                if config.train_until is None:
                    raise ConfigError(
                        "With data.time and a split of the nodes, set data.train_until and data.valid_until."
                    )
            elif nodes is not None and column is not None:
                times[: nodes.kept.count] = nodes.whole(column, kind)
                if lacking := int((np.isnan(times) & has_label(labels.values)).sum()):
                    self.notes.append(f"warning: {lacking:,} labelled nodes have no {column}, and are in no split")
            else:
                times = edges.first_times(time, len(times))
                self.notes.append("a node's time is that of its first edge; data.node_time names a column instead")
            cuts = time_cuts(config, "node", kind, times[has_label(labels.values)], self.notes)
            if masks is None and config.split != "random":
                masks = periods_of(times, cuts) == np.arange(len(SPLITS))[:, None]
        if masks is None:
            splits = stratified_split(labels.values, config.shares("node"), config.split_seed)
        else:
            splits = {name: np.flatnonzero(mask) for name, mask in zip(SPLITS, masks, strict=True)}
        how = "at random, stratified" if masks is None else f"by {', '.join(columns) or 'time'}"
        self.notes.append(f"nodes split {how}: {', '.join(f'{len(rows):,} {name}' for name, rows in splits.items())}")
        return splits, cuts

    def _safe_to_sum(self, data: dict[str, str], label_names: list[str]) -> list[str]:
        """An edge's own label would give away those of its nodes."""
        labels = [name for name in data if name in (*LABELS, *label_names) or is_like_label(name, label_names)]
        if labels and self.request.task == "link":
            self.notes.append(f"warning: each row of the edge table counts as a link, whatever its {labels[0]}")
        elif labels and self.fresh and not self.config.listed("edge_features"):
            self.notes.append(f"no features are made from {shortened(labels)} (named like a label)")
        return [name for name, kind in data.items() if kind != "vector" and name not in labels]

    def _add_features(self, contents: Contents) -> None:
        like, nodes, count = self.request.like or {}, self.nodes, contents.num_nodes
        if "features" in like:
            fitted = like["features"]
            check_later_rows(fitted, nodes, self.arrays, self.notes)
        else:
            rows, config = _training_rows(contents), replace(self.config, scale=self.config.scale and self.fresh)
            fitted = fit_columns(nodes, config, self.taken, rows, self.notes) if nodes else []
            fitted += [fit_array(array, name, rows, config.scale) for name, array in self.arrays.items()]
        contents.encoding["features"] = fitted
        if fitted:
            contents.features = feature_rows(fitted, nodes, list(self.arrays.values()), count, self.scratch)


def _training_rows(contents: Contents) -> TrainingRows:
    labels, held_out = contents.labels, np.zeros(contents.num_nodes, bool)
    splits = labelled_splits(labels.values, contents.splits, []) if labels and contents.splits else None
    for name in SPLITS[1:] if contents.splits else ():
        held_out[contents.splits[name]] = True

    def edges() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for some in contents.edges:
            yield (some.where(some.data[PERIOD] == 0) if PERIOD in some.data else some)[:2]

    known = labels.values if labels and splits and len(splits["train"]) else None
    return TrainingRows(training_mask(splits, contents.num_nodes), held_out, edges, known)


def _padded(labels: Labels, count: int) -> Labels:
    gap = Labels.blank(labels.kind, labels.names, count - len(labels.values))
    return Labels(np.concatenate([labels.values, gap.values]), labels.names)
