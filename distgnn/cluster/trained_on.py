"""The data that a run was trained on: finds its store, and tells whether the input still is that data."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from distgnn._console import say
from distgnn.data.config import DataConfig, is_array_file
from distgnn.data.in_memory import as_dataset
from distgnn.data.prepare import RULES, input_files
from distgnn.data.tables.files import find_files
from distgnn.errors import DataError
from distgnn.graph import Outline, Store
from distgnn.graph.arrays import id_dtype, slices
from distgnn.graph.folder import read_manifest
from distgnn.graph.store import fingerprint_of
from distgnn.storage import is_url

# Keys that say where the input is, or how to get at its text, and not what to make of it.
PLACES = ("path", "edges", "nodes")
WITHOUT_EFFECT = ("cache", "root", "mirror", "random_edge_seed", "text_encoding")
# The arrays of store formats 1 and 2, by the first part of their names.
EARLIER_ARRAYS = ("indptr", "indices", "edge", "features", "split", "ids", "copy", "negatives", "negative_pairs")


@dataclass(frozen=True)
class TrainedOn:
    """What a checkpoint says of its data: the store's fingerprint and encoding, and the run's `data` keys."""

    fingerprint: str
    encoding: dict[str, Any]
    config: DataConfig

    def find(self, folders: Iterable[Path]) -> Path | None:
        """The first of `folders` that holds the store."""
        for folder in folders:
            try:
                if fingerprint_of(read_manifest(folder)) == self.fingerprint:
                    return folder
            except (DataError, KeyError, TypeError, AttributeError):  # not a store
                continue
        return None

    def is_in(self, store: Outline) -> bool:
        """Whether `store` has the run's contents, perhaps in a later format. It may be an outline."""
        return self.fingerprint == store.fingerprint or self.fingerprint == _earlier_fingerprint(store, self.encoding)

    def changed_keys(self, config: DataConfig) -> list[str]:
        """Describe each key that asks for other data than the run's did. Files may have moved."""
        before, now = _reading_keys(self.config), _reading_keys(config)
        return [f"data.{key} was {before[key]!r}, now {now[key]!r}" for key in now if before[key] != now[key]]

    def stands_for(self, manifest: dict[str, Any], config: DataConfig, place: str) -> bool:
        """Whether the run's store, with this manifest and place, is to be used without reading what `config` names.

        Reading is the exact test, so it is skipped only where it cannot be done, or would not give that store again.
        """
        if config.path == place:
            return not self.changed_keys(replace(config, path=self.config.path))
        if self.changed_keys(config) or is_url(config.path):
            return False
        inputs = input_files(config)
        is_in_place = inputs == input_files(self.config)
        stamps = manifest["input"]  # each file as [name, size, time, ...]
        present = [path for path in inputs if path.exists()]
        if not inputs or present != inputs:
            known = {(size, time) for _, size, time, *_ in stamps}
            stats = [file.stat() for path in present for file in find_files(str(path))]
            return is_in_place and all((stat.st_size, stat.st_mtime_ns) in known for stat in stats)
        if manifest.get("rules") == RULES:
            return config.path is None and stamps == _stamps(inputs)
        if not stamps:  # made from another store
            return is_in_place
        return _have_their_sizes(inputs, stamps, config)


def holds(store: Store, own: Any) -> bool:
    """Whether a store of an earlier format, which today's writer would not give again, was made from `own`."""
    if isinstance(own, Store) or read_manifest(store.path).get("rules") == RULES:
        return False
    given = as_dataset(own)
    count = given.graph.num_nodes
    if count != store.graph.num_nodes or not np.array_equal(_pairs(given, store), _pairs(store, store)):
        return False
    if given.features is not None:
        features = given.features.reshape(count, -1)
        for part in slices(count, 1 << 14):
            if not np.array_equal(features[part].astype(np.float32), store.features[part, : features.shape[1]]):
                return False
    if store.labels is None:
        return True
    if given.labels is None or not np.array_equal(_plain(given.labels), _plain(store.labels)):
        return False
    for name, nodes in (given.splits or {}).items():
        listed = np.flatnonzero(nodes) if nodes.dtype == bool else nodes
        labelled = listed[(_plain(store.labels[listed]) != -1).any(1)]
        if not np.array_equal(np.unique(labelled), store.splits[name]):
            return False
    return True


def _pairs(data: Any, store: Store) -> np.ndarray:
    """The distinct edges of a `Dataset` or a store, held out or not, each as one number."""
    graph, count = data.graph, data.graph.num_nodes
    edges = [np.column_stack([graph.indices, np.repeat(np.arange(count), np.diff(graph.indptr))])]
    edges += [split for split in (data.splits or {}).values() if split.ndim == 2]
    pairs = np.concatenate(edges).astype(np.int64)
    if store.undirected:
        pairs.sort(axis=1)
    return np.unique(pairs[:, 0] * count + pairs[:, 1])


def _plain(labels: np.ndarray) -> np.ndarray:
    """`[n, k]` float32, with -1 for no label."""
    columns = labels[:, None] if labels.ndim == 1 else labels
    return np.nan_to_num(columns.astype(np.float32), nan=-1)


def _reading_keys(config: DataConfig) -> dict[str, Any]:
    keys = {key: value for key, value in asdict(config).items() if key not in WITHOUT_EFFECT}
    for key in PLACES:
        keys[key] = None if keys[key] is None else "set"
    for key in ("label", "features"):
        keys[key] = ["an array" if is_array_file(name) else name for name in config.listed(key)]
    return keys


def _stamps(tables: list[Path]) -> list[list[Any]]:
    stats = {file: file.stat() for path in tables for file in find_files(str(path))}
    return [[str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] for file, stat in stats.items()]


def _have_their_sizes(inputs: list[Path], stamps: list[list[Any]], config: DataConfig) -> bool:
    """Any copy of a file has a new time, so sizes decide."""
    recorded = Counter(size for _, size, *_ in stamps)
    if config.path is None:
        files = [file for path in inputs for file in find_files(str(path))]
        are_same = recorded == Counter(file.stat().st_size for file in files)
    else:  # OGB's layout may hold other splits, which are not read
        names = {Path(name).name for name, *_ in stamps}
        files = [file for file in inputs[0].rglob("*") if file.name in names]
        are_same = recorded <= Counter(file.stat().st_size for file in files)
    times = {time for _, _, time, *_ in stamps}
    if are_same and (touched := [file for file in files if file.stat().st_mtime_ns not in times]):
        say(f"{touched[0]} has a new time but its old size, and is taken for a copy of what the run was trained on")
    return are_same


def _earlier_fingerprint(store: Outline, encoding: dict[str, Any]) -> str:
    """The fingerprint of the store's contents in format 2 with this `encoding`, or without one in format 1."""
    manifest = read_manifest(store.path)
    arrays = {name: entry for name, entry in manifest["arrays"].items() if name.partition("/")[0] in EARLIER_ARRAYS}
    if store.labels is not None:
        arrays["labels"] = _entry(store.labels.astype(np.float32) if store.regression else store.labels)
        for name, nodes in store.splits.items():
            arrays[f"split/{name}"] = _entry(nodes.astype(id_dtype(len(store.labels))))
    return fingerprint_of(manifest | {"version": 2 if encoding else 1, "arrays": arrays, "encoding": encoding})


def _entry(array: np.ndarray) -> dict[str, Any]:
    return {"shape": list(array.shape), "sha256": hashlib.sha256(np.ascontiguousarray(array)).hexdigest()}
