"""Reads a folder in OGB's raw layout. CSV files have no header and may be `.csv.gz` or `.csv`, and ids count from 0.

    CSV                             each line                       in raw/data.npz
    raw/num-node-list               the node count                  num_nodes_list
    raw/num-edge-list               the edge count                  num_edges_list
    raw/edge                        src,dst                         edge_index, [2, edges]
    raw/node-feat                   a node's features, all finite   node_feat
    raw/edge-feat, optional         an edge's features              edge_feat
    raw/node-label                  a label, or several of 0 or 1   node_label, in raw/node-label.npz
    split/NAME/{train,valid,test}   a node id                       the same CSV files

The splits of OGB's link data sets are pickles, so they are loaded with `weights_only=True`. They are kept even where
they repeat a training pair, as ogbl-collab's do.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from distgnn.data.contents import Contents, Request
from distgnn.data.edge_streams import Edges
from distgnn.data.labels import labels_of_array
from distgnn.data.link_split import add_listed_pairs
from distgnn.data.node_split import split_nodes
from distgnn.data.number_files import NpzArray, Numbers, npz_names, read_csv
from distgnn.data.ogb_catalog import OgbEntry
from distgnn.data.ogb_links import link_files, read_links
from distgnn.errors import ConfigError, DataError
from distgnn.graph.arrays import id_dtype
from distgnn.graph.graph import MOST_NODES
from distgnn.graph.store import SPLITS

GENERATED_MARK = "GENERATED.txt"

# Each table's name as a CSV file, and its file and array in the npz layout.
NPZ_TABLES = {
    "edge": ("data.npz", "edge_index"),
    "edge-feat": ("data.npz", "edge_feat"),
    "node-feat": ("data.npz", "node_feat"),
    "num-node-list": ("data.npz", "num_nodes_list"),
    "num-edge-list": ("data.npz", "num_edges_list"),
    "node-label": ("node-label.npz", "node_label"),
}


def ogb_files(folder: Path) -> list[Path]:
    return sorted(path for pattern in ("raw/[!.]*", "split/*/[!.]*") for path in folder.glob(pattern) if path.is_file())


def has_split_of_edges(folder: Path) -> bool:
    return any(folder.glob("split/*/*.pt")) and not any(folder.glob("split/*/train.csv*"))


def read_ogb(folder: Path, entry: OgbEntry | None, request: Request, scratch: Path) -> Contents:
    config, raw = request.config, _RawFiles(folder / "raw", request.reads_labels)
    undirected = bool(entry and entry.undirected) if config.undirected is None else config.undirected
    contents = Contents(str(folder), raw.num_nodes, raw.num_edges, raw.edges(), undirected)
    contents.has_own_recipes = True
    contents.generated = (folder / GENERATED_MARK).exists()
    contents.edge_data = ["feat"] if raw.has("edge-feat") else []
    if raw.has("node-feat"):
        contents.features = raw.features
    elif contents.edge_data:
        contents.edge_features, contents.mean_of = ["feat"], "feat"

    asked = None if config.split == "random" else config.split
    if request.reads_labels:
        splits = None
        if config.split != "random":
            split = _choose_split(folder / "split", asked, entry, contents)
            splits = {name: raw.node_ids(_find_csv(split, name)) for name in SPLITS}
        split_nodes(contents, labels_of_array(raw.labels(), config, raw.label_file, numbered=True), splits, config)
    elif request.task == "link" and has_split_of_edges(folder):
        links = read_links(link_files(_choose_split(folder / "split", asked, entry, contents)), raw.num_nodes)
        if request.scoring or config.split == "random":
            add_listed_pairs(contents, {name: links.splits[name] for name in SPLITS[1:]}, as_split=False)
        else:
            contents.links = links
    elif asked is not None and not request.scoring:
        config.refuse(["split"], f"{folder} has no split of edges")
    return contents


class _RawFiles:
    """Finds all files on construction, so that a missing one is reported before any long read."""

    def __init__(self, folder: Path, labelled: bool) -> None:
        self._paths: dict[str, Path] = {}
        for table, (archive, array) in NPZ_TABLES.items():
            path = folder / archive if (folder / "data.npz").exists() else _find_csv(folder, table)
            is_there = path.is_file() and (path.suffix != ".npz" or array in npz_names(path))
            if is_there or (not table.endswith("-feat") and (labelled or table != "node-label")):
                self._paths[table] = _require_file(path)
        self.num_nodes, self.num_edges = self._count("num-node-list"), self._count("num-edge-list")
        self.label_file = str(self._paths.get("node-label"))

    def has(self, table: str) -> bool:
        return table in self._paths

    def labels(self) -> np.ndarray:
        labels = np.concatenate(
            [numbers.values for numbers in self._read("node-label", np.float64)] or [np.empty((0, 1))]
        )
        if np.isnan(labels[self.num_nodes :]).all():  # empty lines at the end
            labels = labels[: self.num_nodes]
        self._check_rows("node-label", len(labels), self.num_nodes, "nodes")
        if labels.shape[1] > 1 and np.isnan(labels[:, -1]).all():
            raise DataError(f"{self.label_file}: the last column is always empty. Remove the trailing commas.")
        return labels

    def node_ids(self, path: Path) -> np.ndarray:
        parts = [self._ids(numbers, 1)[:, 0] for numbers in read_csv(_require_file(path), np.float64)]
        return np.concatenate([np.empty(0, id_dtype(self.num_nodes)), *parts])

    def features(self) -> Iterator[np.ndarray]:
        return self._features("node-feat", self.num_nodes, "nodes")

    def edges(self) -> Iterator[Edges]:
        features = self._features("edge-feat", self.num_edges, "edges") if "edge-feat" in self._paths else None
        held: list[np.ndarray] = []
        count = 0
        for numbers in self._read("edge", np.float64):
            ids = self._ids(numbers, 2)
            count += len(ids)
            if count > self.num_edges or len(ids) == 0:
                continue  # only to count them for the error
            data = {}
            if features is not None:  # its blocks end at other rows
                while sum(map(len, held)) < len(ids):
                    held.append(next(features))
                joined = np.concatenate(held)
                data, held = {"feat": joined[: len(ids)]}, [joined[len(ids) :]]
            yield Edges(ids[:, 0], ids[:, 1], data)
        self._check_rows("edge", count, self.num_edges, "edges")
        for _ in features or ():
            pass  # reaches its own checks

    def _features(self, table: str, expected: int, unit: str) -> Iterator[np.ndarray]:
        count = 0
        for numbers in self._read(table, np.float32):
            with np.errstate(over="ignore"):
                rows = numbers.values.astype(np.float32, copy=False)
            numbers.require(
                np.isfinite(rows), "is not a finite float32. Fill in missing features, for instance with 0."
            )
            count += len(rows)
            yield rows
        self._check_rows(table, count, expected, unit)

    def _ids(self, numbers: Numbers, width: int) -> np.ndarray:
        values = numbers.values
        if len(values) and values.shape[1] != width:
            raise DataError(
                f"{numbers.origin} {numbers.places[0]}: {values.shape[1]} values, but there must be {width}."
            )
        good = (values >= 0) & (values < self.num_nodes) & (values == np.floor(values))
        problem = (
            f"is not a node id. Ids run from 0 to {self.num_nodes - 1}; correct it, or the count in num-node-list."
        )
        numbers.require(good, problem)
        return values.astype(id_dtype(self.num_nodes))

    def _count(self, table: str) -> int:
        values = [value for numbers in self._read(table, np.float64) for value in numbers.values.flat]
        if len(values) != 1 or not 0 <= values[0] <= MOST_NODES or values[0] != int(values[0]):
            raise DataError(f"{self._paths[table]}: {table} must hold one count, as a data set of a single graph does.")
        return int(values[0])

    def _check_rows(self, table: str, count: int, expected: int, unit: str) -> None:
        if count != expected:
            raise DataError(
                f"{self._paths[table]} has {count:,} rows of {table}, but num-{unit[:-1]}-list says {expected:,} "
                f"{unit}. If it was cut off, copy it again; otherwise correct the count."
            )

    def _read(self, table: str, dtype: type) -> Iterator[Numbers]:
        path = self._paths[table]
        if path.suffix == ".npz":
            array = NpzArray(path, NPZ_TABLES[table][1])
            if table == "edge" and (len(array.shape) != 2 or array.shape[0] != 2):
                raise DataError(f"{path}: edge_index has shape {array.shape}, but must be 2 x edges.")
            return array.rows(transpose=table == "edge")
        return read_csv(path, dtype, keep_empty_lines=table == "node-label")


def _find_csv(folder: Path, stem: str) -> Path:
    packed, plain = folder / f"{stem}.csv.gz", folder / f"{stem}.csv"
    return plain if plain.is_file() and not packed.is_file() else packed


def _require_file(path: Path) -> Path:
    if not path.is_file():
        raise DataError(f"{path} is missing. OGB's raw layout needs it: unpack the data set again, or check data.path.")
    return path


def _choose_split(folder: Path, asked: str | None, entry: OgbEntry | None, contents: Contents) -> Path:
    names = sorted(path.name for path in folder.glob("[!.]*") if path.is_dir())
    name = asked
    if not name and entry and entry.split in names:
        name = entry.split
    elif not name and len(names) == 1:
        name = names[0]
    if name is None or name not in names:
        raise ConfigError(f"data.split is {asked!r}, but must be random or a folder in {folder}: {', '.join(names)}.")
    if asked is None:
        contents.inferred["split"] = name
    return folder / name
