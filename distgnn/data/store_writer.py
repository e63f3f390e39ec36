"""Writes a store from a source, in bounded memory."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from distgnn._console import progress
from distgnn.data.edge_sorter import EdgeSorter
from distgnn.data.node_split import labelled_splits, require_training_nodes
from distgnn.data.source import EDGE_ID, Edges, Source, numbered
from distgnn.errors import DataError
from distgnn.graph.arrays import id_dtype
from distgnn.graph.folder import FolderWriter, write_folder
from distgnn.graph.store import FORMAT, SPLITS, VERSION


def write_store(source: Source, path: Path, undirected: bool, stamp: Any) -> None:
    """Write format 1, which every release reads. `stamp` identifies the input, so that a changed one is noticed."""
    with write_folder(path) as store:
        store.meta |= {"format": FORMAT, "version": VERSION, "name": source.name, "generated": source.generated}
        store.meta |= {"undirected": undirected, "split": source.split_name, "input": stamp, "notes": []}
        labels = source.labels()  # small files first, so that their errors come at once
        store.add("labels", labels)
        store.meta["num_classes"] = max(2, int(labels.max(initial=0)) + 1) if labels.ndim == 1 else labels.shape[1]
        splits = labelled_splits(labels, {name: source.split(name) for name in SPLITS}, store.meta["notes"])
        require_training_nodes(source.name, splits)
        for name, nodes in splits.items():
            store.add(f"split/{name}", nodes.astype(id_dtype(source.num_nodes)))
        if source.has_features:
            with progress("reading features", source.num_nodes) as bar:
                for rows in source.features():
                    bar(store.add("features", rows))

        def add_features(degrees: np.ndarray, edges: Edges) -> tuple[np.ndarray, Edges]:
            if not source.has_features:
                if "feat" not in edges.data:
                    raise DataError(f"{source.name} has neither node nor edge features. Add raw/node-feat.csv.gz.")
                store.add("features", row_means(edges.data["feat"], degrees))
            return degrees, edges

        sorter = EdgeSorter(store.scratch, source.num_nodes, source.num_edges, undirected)
        write_edges(store, sorter, numbered(source.edges()), source.num_edges, add_features)


def write_edges(
    store: FolderWriter,
    sorter: EdgeSorter,
    stream: Iterable[Edges],
    expected: int,
    visit: Callable[[np.ndarray, Edges], tuple[np.ndarray, Edges]],
) -> None:
    """`visit` sees each range of nodes' in-degrees and in-edges, and returns those to write."""
    count = 0
    with progress("reading edges", expected) as bar:
        for edges in stream:
            sorter.add(edges)
            bar(count := count + len(edges.src))

    store.add("indptr", np.zeros(1, np.int64))
    with progress("sorting edges", sorter.num_buckets) as bar:
        for done, rows in enumerate(sorter.rows(), 1):
            degrees, edges = visit(*rows)
            offset = store.add("indices", edges.src) - len(edges.src)
            store.add("indptr", offset + np.cumsum(degrees))
            for name, values in edges.data.items():
                store.add("edge_ids" if name == EDGE_ID else f"edge/{name}", values)
            bar(done)


def row_means(values: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Each node's mean over its in-edges, which OGB's baselines use where only edges have features."""
    means, filled = np.zeros((len(degrees), values.shape[1]), np.float32), degrees > 0
    sums = np.add.reduceat(values, (np.cumsum(degrees) - degrees)[filled], dtype=np.float64)
    means[filled] = sums / degrees[filled, None]
    return means
