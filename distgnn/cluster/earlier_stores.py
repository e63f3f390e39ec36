"""Compares a store of an earlier release with today's data, which would not give its fingerprint again."""

import hashlib
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from distgnn.data.edge_features import SIGNATURE_WIDTH
from distgnn.data.in_memory import Dataset, as_dataset
from distgnn.graph import Outline, Store
from distgnn.graph.arrays import id_dtype, slices
from distgnn.graph.folder import read_manifest
from distgnn.graph.store import fingerprint_of

# The arrays of store formats 1 and 2 besides the labels, by the first part of their names.
EARLIER_ARRAYS = ("indptr", "indices", "edge", "features", "split", "ids", "copy", "negatives", "negative_pairs")


def earlier_fingerprint(store: Outline, encoding: dict[str, Any]) -> str:
    """The fingerprint of the store's contents in format 2 with this `encoding`, or without one in format 1."""
    manifest = read_manifest(store.path)
    arrays = {name: entry for name, entry in manifest["arrays"].items() if name.partition("/")[0] in EARLIER_ARRAYS}
    if store.labels is not None:
        arrays["labels"] = _entry(store.labels.astype(np.float32) if store.regression else store.labels)
        for name, nodes in store.splits.items():
            arrays[f"split/{name}"] = _entry(nodes.astype(id_dtype(store.num_nodes)))
    return fingerprint_of(manifest | {"version": 2 if encoding else 1, "arrays": arrays, "encoding": encoding})


def have_their_sizes(files: list[Path], stamps: list[list[Any]], may_be_more: bool) -> bool:
    recorded = Counter(size for _, size, *_ in stamps)
    found = Counter(file.stat().st_size for file in files)
    return recorded <= found if may_be_more else recorded == found


def was_made_from(store: Store, in_memory: Any) -> bool:
    given = as_dataset(in_memory)
    if given.graph.num_nodes != store.num_nodes:
        return False
    if not np.array_equal(_pairs(given, store), _pairs(store, store)):
        return False
    if given.features is not None and not _starts_with(store.features, given.features.reshape(store.num_nodes, -1)):
        return False
    if store.labels is None:
        return True
    labels = _plain(store.labels)
    if given.labels is None or not np.array_equal(_plain(given.labels), labels):
        return False
    for name, nodes in (given.splits or {}).items():
        listed = np.flatnonzero(nodes) if nodes.dtype == bool else nodes
        labelled = listed[(labels[listed] != -1).any(axis=1)]
        if not np.array_equal(np.unique(labelled), store.splits[name]):
            return False
    return True


def agrees_with(store: Store, reread: Store) -> bool:
    """Whether `reread`, which is in the store's encoding and order, has its edges, labels and nodes' own features."""
    if reread.num_rows != store.num_rows or not np.isin(_pairs(store, store), _pairs(reread, store)).all():
        return False
    width, derived = store.num_features, store.encoding.get("derived")
    if derived:  # these depend on the split
        width -= len(derived["scaling"]["mean"]) + (SIGNATURE_WIDTH if derived["signatures"] else 0)
    if not _starts_with(store.features, reread.features[: store.num_rows, :width]):
        return False
    if store.labels is None or reread.labels is None:
        return True
    rows = store.rows_of_nodes(np.concatenate(list(store.splits.values())))
    before, now = store.labels[store.nodes_of(rows)], reread.labels[reread.nodes_of(rows)]
    return np.array_equal(_plain(before), _plain(now))


def _starts_with(features: np.ndarray, corner: np.ndarray) -> bool:
    """Whether `corner` is the first rows and columns of `features`, up to rounding."""
    for part in slices(len(corner), 1 << 14):
        stored = features[part, : corner.shape[1]]
        if stored.shape != corner[part].shape or not np.allclose(stored, corner[part], rtol=1e-6, atol=1e-6):
            return False
    return True


def _pairs(data: Dataset | Store, store: Store) -> np.ndarray:
    """The distinct edges between rows, held out or not, each as one number."""
    graph = data.graph
    edges = [np.column_stack([graph.indices, np.repeat(np.arange(graph.num_nodes), np.diff(graph.indptr))])]
    edges += [split for split in (data.splits or {}).values() if split.ndim == 2]
    pairs = store.rows_of_nodes(np.concatenate(edges))
    if store.undirected:
        pairs.sort(axis=1)
    return np.unique(pairs[:, 0] * store.num_rows + pairs[:, 1])


def _plain(labels: np.ndarray) -> np.ndarray:
    """`[n, k]` float32, with -1 for no label."""
    columns = labels[:, None] if labels.ndim == 1 else labels
    return np.nan_to_num(columns.astype(np.float32), nan=-1)


def _entry(array: np.ndarray) -> dict[str, Any]:
    return {"shape": list(array.shape), "sha256": hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()}
