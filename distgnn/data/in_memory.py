"""Data that is already in memory, or in another store."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from distgnn.data.contents import PERIOD, Contents, EdgeSpool
from distgnn.data.labels import labels_of_array
from distgnn.data.link_split import among, pair_keys
from distgnn.data.source import EDGE_ID, Edges
from distgnn.data.store_writer import row_means
from distgnn.errors import ConfigError, DataError
from distgnn.graph import Graph, Store
from distgnn.graph.arrays import as_ids, as_numpy, row_slices, slices
from distgnn.graph.store import SPLITS

NAME = "the graph in memory"
SPLIT_NAMES = {"train": "train", "valid": "valid", "val": "valid", "validation": "valid", "test": "test"}


@dataclass(frozen=True, eq=False)
class Dataset:
    """A graph with what training needs, for `distgnn.train(graph=...)`. Arrays are NumPy's or torch's.

    Attributes:
        features: `[num_nodes, width]`, used as they are. None gives structural features.
        labels: `[num_nodes]` integer classes with -1 for none, `[num_nodes, labels]` of 0 and 1, or `[num_nodes]`
            floats for regression with NaN for none. Floats that are all whole are classes, unless
            `data.label_kind` says otherwise.
        splits: Node ids or masks under "train", "valid" and "test"; for the link task, `[n, 2]` edges. Default:
            random, by `data.valid_share` and `data.test_share`.
    """

    graph: Graph
    features: Any
    labels: Any = None
    splits: Mapping[str, Any] | None = None


def as_dataset(own: Any) -> Dataset:
    """Accept a Dataset, a Graph or a PyG `Data`, and return a Dataset of NumPy arrays."""
    if isinstance(own, Graph):
        own = Dataset(own, None)
    elif not isinstance(own, Dataset):
        own = _from_pyg(own)
    if not isinstance(own.graph, Graph):
        raise DataError(f"Dataset.graph is a {type(own.graph).__name__}. Build it with distgnn.Graph.from_edges.")
    if not isinstance(own.splits, Mapping | None) or not set(own.splits or ()) <= set(SPLIT_NAMES):
        raise DataError('splits must map "train", "valid" and "test" to node ids, masks or edges.')
    features, labels = (_per_node(getattr(own, name), name, own.graph.num_nodes) for name in ("features", "labels"))
    splits = {SPLIT_NAMES[name]: as_numpy(given, f"splits[{name!r}]") for name, given in (own.splits or {}).items()}
    return Dataset(own.graph, features, labels, splits or None)


def content_hash(data: Dataset) -> str:
    graph, digest = data.graph, hashlib.sha256()
    arrays = {"indptr": graph.indptr, "indices": graph.indices, "features": data.features, "labels": data.labels}
    arrays["edge_ids"] = graph.edge_ids
    for name, array in [*arrays.items(), *graph.edge_data.items(), ("", None), *(data.splits or {}).items()]:
        digest.update(repr((name, None if array is None else (array.dtype.str, array.shape))).encode())
        for part in slices(0 if array is None else len(array), 1 << 14):
            digest.update(array[part].tobytes())  # type: ignore[index]
    return digest.hexdigest()


def read_dataset(data: Dataset, task: str, label_kind: str | None, undirected: bool, scratch: Path) -> Contents:
    count, given = data.graph.num_nodes, data.splits or {}
    of_edges = any(array.ndim == 2 for array in given.values())
    stream = _with_given_links(data.graph, given) if task == "link" and of_edges else _edges_of(data.graph)
    contents = Contents(NAME, count, EdgeSpool(scratch / "edges", stream), undirected)
    if data.features is not None and data.features.size:
        contents.features = lambda: _checked_features(data.features)
    if task == "node" and data.labels is not None:
        contents.labels = labels_of_array(data.labels, label_kind, "labels")
    if task == "node" and given:
        contents.splits = {name: _node_ids(given.get(name, np.empty(0, int)), name, count) for name in SPLITS}
    return contents


def read_store(store: Store, undirected: bool, scratch: Path) -> Contents:
    """A store's graph and features, for another task."""
    if store.encoding.get("derived") or store.num_rows != store.graph.num_nodes:
        raise ConfigError(
            f"{store.path} has time cuts or features made from its edges, which would give held-out edges away. "
            "Prepare the link task from the original data."
        )
    contents = Contents(store.name, store.num_rows, EdgeSpool(scratch / "edges", _edges_of(store.graph)), undirected)
    contents.generated, contents.ids = store.generated, store.ids(np.arange(store.num_rows))
    contents.encoding = {key: value for key, value in store.encoding.items() if key != "label"}
    indptr, feat = store.graph.indptr[:1001], store.graph.edge_data.get("feat")
    means = row_means(feat[: indptr[-1]], np.diff(indptr)) if feat is not None and feat.ndim == 2 else None
    if means is not None and np.array_equal(means, store.features[:1000]):
        contents.edge_features = ["feat"]  # its features are means over all edges, so they are made anew
    else:
        contents.features = lambda: _checked_features(store.features)
    return contents


def _from_pyg(data: Any) -> Dataset:
    if hasattr(data, "edge_types") or getattr(data, "edge_index", None) is None:
        raise DataError(
            f"graph is a {type(data).__name__}, but must be a distgnn.Dataset, a Store, or a PyG Data with edge_index "
            "and one type of node."
        )
    ends = as_numpy(data.edge_index, "edge_index")
    if ends.ndim != 2 or len(ends) != 2:
        raise DataError(f"edge_index has shape {ends.shape}, but must be 2 x edges.")
    names = [name for name in sorted(data.edge_attrs()) if "index" not in name and hasattr(data[name], "shape")]
    graph = Graph.from_edges(ends[0], ends[1], data.num_nodes, {name: data[name] for name in names})
    masks = {name: as_numpy(data[f"{name}_mask"], f"{name}_mask") for name in SPLIT_NAMES if f"{name}_mask" in data}
    for name, mask in masks.items():
        if mask.ndim != 1:
            raise DataError(f"{name}_mask has shape {mask.shape}. Choose one split, as in {name}_mask[:, 0].")
    x = data.x if data.x is None or not getattr(data.x, "is_sparse", False) else data.x.to_dense()
    return Dataset(graph, x, data.y, {name: mask.astype(bool) for name, mask in masks.items()})


def _per_node(values: Any, name: str, count: int) -> np.ndarray | None:
    if values is None:
        return None
    array = as_numpy(values, name)
    if array.ndim not in (1, 2) or len(array) != count:
        raise DataError(f"{name} has shape {array.shape}, but needs one row for each of the {count:,} nodes.")
    return array[:, None] if array.ndim == 1 else array


def _checked_features(features: np.ndarray) -> Iterator[np.ndarray]:
    for part in row_slices(*features.shape):
        with np.errstate(over="ignore"):
            rows = features[part].astype(np.float32)
        if not np.isfinite(rows).all():
            row, column = np.argwhere(~np.isfinite(rows))[0]
            raise DataError(f"features[{part.start + row}, {column}] is not a finite float32. Fill it in.")
        yield rows


def _node_ids(given: np.ndarray, name: str, count: int) -> np.ndarray:
    if given.dtype == bool and given.shape != (count,):
        raise DataError(f"The {name} mask has shape {given.shape}, but there are {count:,} nodes.")
    return np.flatnonzero(given) if given.dtype == bool else as_ids(given, f"splits[{name!r}]", count)


def _edges_of(graph: Graph) -> Iterator[Edges]:
    for part in slices(graph.num_edges) if graph.num_edges else [slice(0, 0)]:
        dst = np.searchsorted(graph.indptr, np.arange(part.start, part.stop), side="right") - 1
        data = {name: values[part] for name, values in graph.edge_data.items()}
        if graph.edge_ids is not None:
            data[EDGE_ID] = graph.edge_ids[part].astype(np.int32)
        yield Edges(graph.indices[part], dst.astype(graph.indices.dtype), data)


def _with_given_links(graph: Graph, splits: Mapping[str, np.ndarray]) -> Iterator[Edges]:
    """The graph's training edges, which are all others unless listed, and then the held-out ones, which it may lack."""
    held = {}
    for name, pairs in splits.items():
        if pairs.shape[1:] != (2,):
            raise DataError(f"splits[{name!r}] has shape {pairs.shape}, but must be edges x 2.")
        held[name] = [as_ids(pairs[:, end], f"splits[{name!r}][:, {end}]", graph.num_nodes) for end in (0, 1)]
    keys = {name: np.sort(pair_keys(src, dst, graph.num_nodes)) for name, (src, dst) in held.items()}
    for edges in _edges_of(graph):
        for name in keys:
            found = among(pair_keys(edges.src, edges.dst, graph.num_nodes), keys[name])
            edges = edges.where(found if name == "train" else ~found)
        yield Edges(edges.src, edges.dst, {**edges.data, PERIOD: np.zeros(len(edges.src), np.int8)})
    held.pop("train", None)
    for name, (src, dst) in held.items():
        blank = {key: np.zeros((len(src), *values.shape[1:]), values.dtype) for key, values in graph.edge_data.items()}
        yield Edges(src, dst, {**blank, PERIOD: np.full(len(src), SPLITS.index(name), np.int8)})
