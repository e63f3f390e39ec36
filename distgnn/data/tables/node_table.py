"""What is known of the nodes before any edge is read: the node table, its columns' roles, and arrays."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from distgnn._text import shortened
from distgnn.data.config import LISTS, is_array_file
from distgnn.data.contents import Contents, Request
from distgnn.data.encoder.fitting import TrainingRows
from distgnn.data.encoder.tables import Choice, TableToEncode
from distgnn.data.examples import EdgeRows, NodeRows
from distgnn.data.labels import Labels, labels_of_array
from distgnn.data.node_split import training_mask
from distgnn.data.tables.binary_files import open_array
from distgnn.data.tables.ids import Numbering
from distgnn.data.tables.labels import named_labels
from distgnn.data.tables.names import LABELS, TIMES
from distgnn.data.tables.roles import id_candidates
from distgnn.data.tables.splits import choose_split_columns, split_like
from distgnn.data.tables.table import Table
from distgnn.data.tables.target_rows import TargetRows
from distgnn.data.tables.time_columns import read_times
from distgnn.data.tables.values import Values
from distgnn.errors import ConfigError, DataError
from distgnn.graph.column_names import plain_name


class NodeTable:
    """`values` is None without `data.nodes`. `taken` has the role of each column that is no feature."""

    def __init__(self, request: Request, edges: Table, time: str | None, scratch: Path, notes: list[str]) -> None:
        self._request, self._config, self._like = request, request.config, request.like or {}
        self._scratch, self._notes = scratch, notes
        self._label_columns: list[str] = []
        self._array_labels: Labels | None = None
        self.taken: dict[str, str] = {}
        self.arrays = {name: open_array(Path(name)) for name in self._config.listed("features") if is_array_file(name)}
        self.values = None
        if self._config.nodes is not None:
            expected = [name for name in self._like.get("columns", {}).values() if isinstance(name, str)]
            table = Table(self._config.nodes, self._config, ["id", "column2"], expected=expected)
            self.values = self._spooled(table, [time, *id_candidates(edges)])  # the ids may be named as an end is

    def _spooled(self, table: Table, of_edges: list[str | None]) -> Values:
        """Where the features are named, only they are read, and the columns that may have a role."""
        config, names, like = self._config, table.names, self._like
        if config.listed("features") or "features" in like:
            named = [config.id, config.split, config.node_time, like.get("columns", {}).get("id"), *LABELS, *TIMES]
            named += [name for key in LISTS for name in config.listed(key)] + id_candidates(table) + split_like(table)
            named += [feature.get("column") for feature in like.get("features", [])]
            named += [like.get("time", {}).get("node_column"), *of_edges]
            wanted = {plain_name(name).strip("[]") for name in named if name}
            names = [name for name in names if name.strip("[]") in wanted] or names[:1]
        values = Values.of_columns(table, names, self._scratch / "node-table")
        if values.spool.count == 0:
            raise DataError(f"{table.given} has no rows. Export it again.")
        return values

    def columns_for(self, role: str) -> list[str]:
        return [name for name in self.taken if self.taken[name] == role]

    def refuse_idle_keys(self) -> None:
        config = self._config
        if self.values is None:
            keys = ["id", "categorical", "node_time"]
            if not set(config.listed("features")) <= {*self.arrays, "none"}:
                keys.append("features")
            if self._request.task == "node" and config.split != "random":
                keys.append("split")
            config.refuse(keys, "it names a column of the node table, but data.nodes is not set")

    def find_labels(self) -> None:
        """Columns that are named like a label are set aside, even where no label is read."""
        request, values = self._request, self.values
        asked, names = self._config.listed("label"), values.table.names if values else []
        columns = named_labels(values.table, self.taken) if values else []
        if not request.reads_labels:
            self.taken |= dict.fromkeys(columns + [name for name in map(plain_name, asked) if name in names], "label")
            return
        if len(asked) == 1 and is_array_file(asked[0]):
            self._array_labels = labels_of_array(np.array(open_array(Path(asked[0]))), self._config, asked[0])
            return
        if values is not None and asked:
            columns = [values.table.column(name, "data.label") for name in asked]
        elif len(columns) != 1 and (asked or request.need_labels):
            choices = f" to one of: {shortened(names)}" if names else ", with data.nodes or as a .npy file"
            raise ConfigError(f"There is no label to learn. Set data.label{choices}; or set train.task=link or edge.")
        if clashes := sorted(set(columns) & set(self.taken)):
            raise ConfigError(f"{clashes[0]} is both the id and the label. Check data.id and data.label.")
        self.taken |= dict.fromkeys(columns, "label")
        self._label_columns = columns if asked or len(columns) == 1 else []

    def known_ids(self, id_name: str | None, edges: Table) -> Numbering:
        counts, size = {name: len(array) for name, array in self.arrays.items()}, edges.matrix_size
        if self.values is not None:
            counts = {self.values.table.given: self.values.spool.count} | counts
        if size is not None and id_name is None:
            counts[edges.given] = size[0]
        if self._array_labels is not None:
            counts[self._config.listed("label")[0]] = len(self._array_labels.values)
        if len(set(counts.values())) > 1:
            found = ", ".join(f"{name} has {count:,}" for name, count in counts.items())
            raise DataError(f"The numbers of nodes differ: {found}. An array needs one row per node, in order.")
        numbering = Numbering()
        if self.values is not None and id_name is not None:
            numbering.add_column(self.values.spool, id_name)
        elif counts:
            name, count = next(iter(counts.items()))
            first = 0 if size is None else 1
            numbering.add_rows(first, count, name)
            self._notes.append(f"ids are the row numbers of {name}, from {first}")
        return numbering

    def times(self, edge_time: str | None) -> NodeRows:
        """Find and read the column of times."""
        time = None if edge_time is None or self.values is None else self._time_column(self.values, edge_time)
        if time is None or self.values is None:
            return NodeRows()
        self.taken[time], is_asked_then = "time", self._config.node_time is None
        times = read_times(self.values, time, "node" if is_asked_then and self._request.task == "node" else None)
        return NodeRows(times=times, is_asked_then=is_asked_then)

    def target_rows(self, contents: Contents) -> TargetRows:
        """Find the split's columns, and read them and the labels."""
        config, values, split = self._config, self.values, list[str]()
        if values is not None:
            has_cuts = config.node_time is not None or config.train_until is not None
            if self._request.reads_labels and (config.split or not (has_cuts and self.columns_for("time"))):
                split = choose_split_columns(values.table, config.split, list(self.taken), self._notes)
            self.taken = dict.fromkeys(split + split_like(values.table), "split") | self.taken
        rows = TargetRows(values, self._label_columns, split, contents, config)
        if self._array_labels is not None:
            rows.labels, contents.encoding["label"] = self._array_labels, {"columns": []}
        return rows

    def _time_column(self, values: Values, edge_time: str) -> str | None:
        config, table = self._config, values.table
        if config.node_time is not None:
            return table.column(config.node_time, "data.node_time")
        if "time" in self._like:
            saved = self._like["time"]["node_column"]
            is_needed = saved is not None and self._request.task == "node"
            return table.column(saved, "the run's encoding") if is_needed or saved in table.names else None
        listed = {plain_name(name) for key in ("features", "categorical") for name in config.listed(key)}
        free = [name for name in table.names if name not in self.taken]
        if edge_time in free:
            return edge_time
        named = [name for name in free if name in TIMES and name not in listed]
        return next((name for name in named if values.kind(name) in ("time", "number")), None)

    def to_encode(self, contents: Contents, edges: EdgeRows) -> TableToEncode:
        """For all nodes, also those that only the edges name."""
        encoder = self._like.get("features")
        if encoder is None:  # a run on arrays took them as they were
            keys = self._config if self._request.like is None else replace(self._config, scale=False)
            encoder = Choice(keys, self.taken, _training_rows(contents, edges))
        return TableToEncode(self.values, contents.num_nodes, False, encoder, self._scratch, self.arrays)


def _training_rows(contents: Contents, edges: EdgeRows) -> TrainingRows:
    held_out, labels = np.zeros(contents.num_nodes, bool), None
    if contents.labels is not None and contents.splits is not None:
        held_out[contents.splits["valid"]] = held_out[contents.splits["test"]] = True
        if contents.labels.known[contents.splits["train"]].any():
            labels = contents.labels.values

    def seen_ends() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        start = 0
        for src, dst in edges.ends():
            seen = slice(None) if edges.seen_in_training is None else edges.seen_in_training[start : start + len(src)]
            start += len(src)
            yield src[seen], dst[seen]

    return TrainingRows(training_mask(contents), held_out, seen_ends, labels)
