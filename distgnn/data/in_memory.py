"""Reads data that needs no parsing: arrays in memory, a generated graph, or another store."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from distgnn.data import edge_features
from distgnn.data.config import CUT_KEYS
from distgnn.data.contents import Contents, Request
from distgnn.data.edge_arrays import EdgeArrays, add_edge_arrays, given_times, periods_of_splits
from distgnn.data.edge_streams import EDGE_ID, PERIOD, TIME, Edges
from distgnn.data.examples import NodeRows
from distgnn.data.generator import GeneratedGraph, GeneratorConfig
from distgnn.data.labels import labels_of_array
from distgnn.data.link_split import add_listed_pairs
from distgnn.data.node_split import split_nodes
from distgnn.data.schema import Relation
from distgnn.data.tables.names import EDGE_LABELS
from distgnn.errors import DataError
from distgnn.graph import Graph, Store
from distgnn.graph.arrays import as_ids, as_numpy, row_slices, slices
from distgnn.graph.store import SPLITS

SPLIT_NAMES = {"train": "train", "valid": "valid", "val": "valid", "validation": "valid", "test": "test"}


@dataclass(frozen=True, eq=False)
class Dataset:
    """A graph with what training needs, for `distgnn.train(graph=...)`. Arrays are NumPy's or torch's.

    Attributes:
        features: `[num_nodes, width]`, dense or sparse, used as they are. None gives structural features.
        labels: `[num_nodes]` classes with -1 for none, `[num_nodes, labels]` of 0 and 1, or `[num_nodes]` numbers for
            regression with NaN for none. `data.label_kind` settles any doubt. For the edge task, one per edge.
        splits: Node ids or masks under "train", "valid" and "test"; for the link and edge tasks, masks of the edges,
            or `[n, 2]` edges of a plain graph. Default: by `data.valid_share` and `data.test_share`, in order of time
            if the graph has times, and else at random.
        times: `[num_nodes]`, where the graph has times: when each node is asked. Default: at its split's cut.
    """

    graph: Graph
    features: Any
    labels: Any = None
    splits: Mapping[str, Any] | None = None
    times: Any = None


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
    features, labels = optional_per_node(own.features, "features", own.graph.num_nodes), own.labels
    is_per_edge = labels is not None and np.shape(labels)[:1] == (own.graph.num_edge_ids,)
    labels = optional_per_node(labels, "labels", own.graph.num_edge_ids if is_per_edge else own.graph.num_nodes)
    times = optional_per_node(own.times, "times", own.graph.num_nodes)
    splits = {SPLIT_NAMES[name]: as_numpy(given, f"splits[{name!r}]") for name, given in (own.splits or {}).items()}
    return Dataset(own.graph, features, labels, splits or None, None if times is None else times[:, 0])


def content_hash(data: Dataset) -> str:
    graph = data.graph
    arrays = {"indptr": graph.indptr, "indices": graph.indices, "ids": graph.edge_ids, "x": data.features}
    arrays |= {
        "y": data.labels,
        "times": graph.times,
        "asked": data.times,
        f"of {graph.num_relations}": graph.relations,
    }
    return hash_of([*arrays.items(), *graph.edge_data.items(), *(data.splits or {}).items()])


def hash_of(arrays: list[tuple[str, np.ndarray | None]]) -> str:
    digest = hashlib.sha256()
    for name, array in arrays:
        digest.update(repr((name, None if array is None else (array.dtype.str, array.shape))).encode())
        if array is not None:
            for part in slices(len(array), 1 << 14):
                digest.update(array[part].tobytes())
    return digest.hexdigest()


def read_dataset(data: Dataset, request: Request, scratch: Path) -> Contents:
    config, count = request.config, data.graph.num_nodes
    contents = _contents_of("the graph in memory", data.graph, data.features, bool(config.undirected))
    times = data.graph.edge_data.get(TIME, data.graph.times) if request.uses_times else None
    if times is None:
        config.refuse((*CUT_KEYS, "label_delay"), "the graph has no times")
        if data.times is not None and request.uses_times:
            raise DataError("The nodes have times, but the edges have none. Give Graph.from_edges its times too.")
    if data.graph.times is None and TIME not in data.graph.edge_data and not request.scoring:
        config.refuse(["time"], "the graph has no times")
    if times is not None or data.graph.relations is not None or request.task == "edge":
        _add_typed(contents, data, times, request, scratch)
        return contents
    listed = data.splits or {}
    given = {} if config.split == "random" else listed
    if request.task == "link":
        if listed and all(split.dtype == bool and split.shape == (contents.num_edges,) for split in listed.values()):
            contents.edges = _edges_of(data.graph, periods_of_splits(given, contents.num_edges))
        elif any(split.ndim == 2 or (split.dtype == bool and len(split) != count) for split in listed.values()):
            pairs = {name: _pairs(split, name, count) for name, split in listed.items()}
            add_listed_pairs(contents, pairs, as_split=bool(given) and not request.scoring)
    else:
        nodes = node_rows(data.labels, given, count, request)
        if nodes.labels is not None:
            split_nodes(contents, nodes.labels, nodes.splits, config)
    return contents


def node_rows(labels: np.ndarray | None, given: Mapping[str, np.ndarray], count: int, request: Request) -> NodeRows:
    if not request.reads_labels or labels is None:
        if request.task == "node" and request.need_labels:
            raise DataError("The graph has no labels. Give it some, or set train.task=link.")
        return NodeRows()
    if len(labels) != count:
        raise DataError(f"labels has a row for each edge, but there are {count:,} nodes. Set train.task=edge.")
    splits = {name: _node_ids(given.get(name, np.empty(0, int)), name, count) for name in SPLITS}
    return NodeRows(labels_of_array(labels, request.config, "labels"), splits if given else None)


def _add_typed(contents: Contents, data: Dataset, times: np.ndarray | None, request: Request, scratch: Path) -> None:
    """For a graph with times or relations, or with labels on its edges. `times` are by position."""
    graph, splits = data.graph, {} if request.config.split == "random" else data.splits or {}
    order = np.arange(graph.num_edges) if graph.edge_ids is None else np.argsort(graph.edge_ids, kind="stable")
    ids = order if graph.edge_ids is None else graph.edge_ids[order].astype(np.int64)
    dst = np.repeat(np.arange(graph.num_nodes, dtype=graph.indices.dtype), np.diff(graph.indptr))
    edges = EdgeArrays(
        graph.indices[order], dst[order], ids, {n: graph.edge_data[n][order] for n in contents.edge_data}
    )
    nodes = node_rows(data.labels, splits, graph.num_nodes, request)
    if times is not None:
        edges.times = given_times(times[order], "the edges' times")
        if data.times is not None:
            nodes = replace(nodes, times=given_times(data.times, "the nodes' times"), is_asked_then=True)
    if graph.relations is not None:
        relations = [Relation(str(number), 0, 0) for number in range(graph.num_relations)]
        edges.relations = contents.schema.name_relations(relations, request.like)[graph.relations[order]]
    if request.task == "edge":
        named = [edges.data.pop(name) for name in EDGE_LABELS if name in edges.data]
        is_per_edge = data.labels is not None and len(data.labels) == contents.num_edges
        edges.labels = data.labels[ids] if data.labels is not None and is_per_edge else next(iter(named), None)
    are_of_nodes = all(split.ndim == 1 and len(split) != contents.num_edges for split in splits.values())
    if request.task == "edge" or (request.task == "link" and not are_of_nodes):
        periods = periods_of_splits(splits, contents.num_edges)
        edges.periods = None if periods is None else periods[ids]
    add_edge_arrays(contents, edges, nodes, request, scratch)


def read_generated(size: GeneratorConfig, request: Request, scratch: Path) -> Contents:
    graph, config = GeneratedGraph(size), request.config

    def edges() -> Iterator[Edges]:
        count = 0
        for src, dst in graph.edges():
            yield Edges(src, dst, {})
            count += len(src)
        contents.num_edges = count  # a few may be lacking

    contents = Contents("a generated graph", size.nodes, size.edges, edges(), config.undirected is not False)
    contents.generated, contents.has_own_recipes, contents.features = True, True, graph.features
    if request.reads_labels:
        labels = labels_of_array(graph.labels, replace(config, label_kind=config.label_kind or "class"), "labels")
        split_nodes(contents, labels, {name: graph.split(name) for name in SPLITS}, config)
    return contents


def read_store(store: Store, request: Request, scratch: Path) -> Contents:
    """A node store's graph and features for the link task, or a link store with its held-out edges back in."""
    graph, recipe, features = store.graph, store.encoding.get("derived"), store.features
    if store.task == "link":
        is_lacking = graph.edge_data or (recipe and "version" not in store.encoding)
        features = features[:, : features.shape[1] - (edge_features.width_of(recipe) if recipe else 0)]
    else:
        is_lacking = recipe or store.num_rows != graph.num_nodes
    if is_lacking or "schema" in store.encoding:
        raise DataError(f"{store.path} lacks what it takes to hold other edges out of it. Name its original data.")
    contents = _contents_of(store.name, graph, features, store.undirected or bool(request.config.undirected))
    contents.generated, contents.ids = store.generated, store.ids(np.arange(store.num_rows))
    contents.has_own_recipes = "bins" not in store.encoding
    contents.encoding = {key: store.encoding[key] for key in ("columns", "features") if key in store.encoding}
    if store.task == "link":
        add_listed_pairs(contents, {name: store.splits[name] for name in SPLITS[1:]}, as_split=False)
    elif "feat" in graph.edge_data and graph.edge_data["feat"].ndim == 2 and graph.num_edges:
        first = next(_edges_of(graph))
        nodes = slice(0, min(1000, int(first.dst[-1])))
        if np.array_equal(edge_features.means(first.where(first.dst < nodes.stop), "feat", nodes), features[nodes]):
            contents.features, contents.edge_features = None, ["feat"]  # they are means over held-out edges too
    return contents


def _contents_of(name: str, graph: Graph, features: np.ndarray | None, undirected: bool) -> Contents:
    num_edges = graph.num_edges if graph.edge_ids is None else int(graph.edge_ids.max(initial=-1)) + 1
    contents = Contents(name, graph.num_nodes, num_edges, _edges_of(graph), undirected)
    contents.edge_data = [name for name in graph.edge_data if name != TIME]
    if features is not None and features.size:
        contents.features = partial(checked_features, features)
    return contents


def _from_pyg(data: Any) -> Dataset:
    if getattr(data, "edge_index", None) is None:
        raise DataError(
            f"graph is a {type(data).__name__}, but must be a distgnn.Dataset, a Store, or a PyG Data or "
            "HeteroData with edge_index."
        )
    if listed := [name for name in data.keys() if name.endswith("edge_label_index")]:  # noqa: SIM118 - not a dict
        raise DataError(f"The graph has {listed[0]}. Give it unsplit, or give its splits as distgnn.Dataset.splits.")
    ends = as_numpy(data.edge_index, "edge_index")
    if ends.ndim != 2 or len(ends) != 2:
        raise DataError(f"edge_index has shape {ends.shape}, but must be 2 x edges.")
    masks = {name: as_numpy(data[f"{name}_mask"], f"{name}_mask") for name in SPLIT_NAMES if f"{name}_mask" in data}
    for name, mask in masks.items():
        if mask.ndim != 1:
            raise DataError(f"{name}_mask has shape {mask.shape}. Choose one split, as in {name}_mask[:, 0].")
    # PyG goes by names where there are as many edges as nodes, but to keep a node's attribute too does no harm.
    taken = {"x", "pos", *(f"{name}_mask" for name in masks)} | ({"y"} if ends.shape[1] == data.num_nodes else set())
    edge_data = {
        name: values
        for name, values in sorted(data.to_dict().items())
        if name not in taken and "index" not in name and getattr(values, "shape", ())[:1] == ends.shape[1:]
    }
    times = [edge_data[name] for name in ("edge_time", "time") if name in edge_data]
    node_times = None
    if times:
        edge_data[TIME] = times[0]  # they may have fractions, which a Graph's own times cannot
        node_times = data.time if "time" in data and len(data.time) == data.num_nodes != ends.shape[1] else None
    graph = Graph.from_edges(ends[0], ends[1], data.num_nodes, edge_data)
    labels = None if "y" in edge_data else data.y
    return Dataset(graph, data.x, labels, {name: mask.astype(bool) for name, mask in masks.items()}, node_times)


def optional_per_node(values: Any, name: str, count: int) -> np.ndarray | None:
    return None if values is None else per_node(values, name, count)


def per_node(values: Any, name: str, count: int) -> np.ndarray:
    if hasattr(values, "to_dense"):  # any of torch's layouts
        values = values.to_dense()
    array = as_numpy(values.toarray() if hasattr(values, "toarray") else values, name)
    if array.ndim not in (1, 2) or len(array) != count:
        raise DataError(f"{name} has shape {array.shape}, but needs one row for each of the {count:,} nodes.")
    return array[:, None] if array.ndim == 1 else array


def checked_features(features: np.ndarray) -> Iterator[np.ndarray]:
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


def _pairs(given: np.ndarray, name: str, count: int) -> np.ndarray:
    if given.shape[1:] != (2,):
        raise DataError(f"splits[{name!r}] has shape {given.shape}, but must be edges x 2, or a mask of all edges.")
    return np.column_stack([as_ids(given[:, end], f"splits[{name!r}][:, {end}]", count) for end in (0, 1)])


def _edges_of(graph: Graph, periods: np.ndarray | None = None) -> Iterator[Edges]:
    for part in slices(max(1, graph.num_edges)):
        positions = np.arange(part.start, min(part.stop, graph.num_edges))
        dst = np.searchsorted(graph.indptr, positions, side="right") - 1
        data = {name: values[part] for name, values in graph.edge_data.items()}
        data[EDGE_ID] = positions if graph.edge_ids is None else graph.edge_ids[part].astype(np.int64)
        if periods is not None:
            data[PERIOD] = periods[data[EDGE_ID]]
        yield Edges(graph.indices[part], dst.astype(graph.indices.dtype), data)
