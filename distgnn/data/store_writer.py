"""Writes a store from a source, in bounded memory."""

from pathlib import Path
from typing import Any

import numpy as np

from distgnn._console import progress, say
from distgnn.data.edge_sorter import EdgeSorter
from distgnn.data.source import Source
from distgnn.errors import DataError
from distgnn.graph.arrays import id_dtype
from distgnn.graph.folder import FolderWriter, write_folder
from distgnn.graph.store import FORMAT, SPLITS, VERSION


def write_store(source: Source, path: Path, undirected: bool, stamp: Any) -> None:
    """`stamp` identifies the input, so that a changed one is noticed."""
    with write_folder(path) as store:
        store.meta |= {"format": FORMAT, "version": VERSION, "name": source.name, "generated": source.generated}
        store.meta |= {"undirected": undirected, "split": source.split_name, "input": stamp}
        _write_labels(source, store)  # small files first, so that their errors come at once
        if source.has_features:
            with progress("reading features", source.num_nodes) as bar:
                for rows in source.features():
                    bar(_append(store, "features", rows))
        _write_edges(source, store, undirected)


def _append(store: FolderWriter, name: str, rows: np.ndarray) -> int:
    writer = store.arrays.get(name) or store.start(name, rows.dtype, rows.shape[1:])
    writer.append(rows)
    return writer.rows


def _write_labels(source: Source, store: FolderWriter) -> None:
    labels = source.labels()
    labelled = (labels if labels.ndim == 1 else labels.max(axis=1)) >= 0
    store.add("labels", labels)
    store.meta["num_classes"] = max(2, int(labels.max(initial=0)) + 1) if labels.ndim == 1 else labels.shape[1]
    for name in SPLITS:
        listed = np.unique(source.split(name)).astype(id_dtype(source.num_nodes))
        nodes = listed[labelled[listed]]
        if name == "train" and len(nodes) == 0:
            raise DataError(f"{source.name} has no labelled training node. Check its labels and its split.")
        if len(nodes) < len(listed):
            say(f"{len(listed) - len(nodes):,} {name} nodes have no label, and are left out of losses and scores")
        store.add(f"split/{name}", nodes)


def _write_edges(source: Source, store: FolderWriter, undirected: bool) -> None:
    sorter, count = EdgeSorter(store.scratch, source.num_nodes, source.num_edges, undirected), 0
    with progress("reading edges", source.num_edges) as bar:
        for edges in source.edges():
            sorter.add(edges)
            bar(count := count + len(edges.src))

    _append(store, "indptr", np.zeros(1, np.int64))
    with progress("sorting edges", sorter.num_buckets) as bar:
        for done, (degrees, edges) in enumerate(sorter.rows(), 1):
            offset = _append(store, "indices", edges.src) - len(edges.src)
            _append(store, "indptr", offset + np.cumsum(degrees))
            for name, rows in edges.data.items():
                _append(store, f"edge/{name}", rows)
            if not source.has_features:
                if "feat" not in edges.data:
                    raise DataError(f"{source.name} has neither node nor edge features. Add raw/node-feat.csv.gz.")
                _append(store, "features", _row_means(edges.data["feat"], degrees))
            bar(done)


def _row_means(values: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Each node's mean over its in-edges, which OGB's baselines use where only edges have features."""
    means, filled = np.zeros((len(degrees), values.shape[1]), np.float32), degrees > 0
    sums = np.add.reduceat(values, (np.cumsum(degrees) - degrees)[filled], dtype=np.float64)
    means[filled] = sums / degrees[filled, None]
    return means
