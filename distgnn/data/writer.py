"""The one writer of stores. It holds edges out, applies time cuts and derives features, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from distgnn._console import progress
from distgnn.data import edge_features
from distgnn.data.config import FEATURE_KEYS, is_array_file
from distgnn.data.contents import EDGE_ID, NEVER, PERIOD, Contents, Edges, EdgeSpool, Request
from distgnn.data.edge_sorter import EdgeSorter, sum_repeats
from distgnn.data.link_split import among, pair_keys, write_links
from distgnn.data.node_split import split_mask, training_mask
from distgnn.data.renumbering import renumber
from distgnn.errors import ConfigError, DataError
from distgnn.graph.arrays import id_dtype
from distgnn.graph.folder import FolderWriter
from distgnn.graph.node_ids import to_arrays
from distgnn.graph.store import FORMAT, SPLITS, VERSION

View = Callable[[], Iterator[Edges]]  # the edges of one copy of the graph


def write_store(store: FolderWriter, contents: Contents, request: Request) -> None:
    if contents.num_nodes == 0:
        raise DataError(f"{contents.name} has no nodes. Check the input.")
    if request.ids is not None:
        store.add("input_rows", renumber(contents, request.ids, store.scratch))
    for name, array in ({} if contents.ids is None else to_arrays(contents.ids)).items():
        store.add(name, array)
    encoding = _encoding(contents, request)
    edges = contents.edges
    if not isinstance(edges, EdgeSpool) and (request.task == "link" or contents.timed or encoding["derived"]):
        edges = EdgeSpool(store.scratch / "edges", edges)  # they are read more than once

    periods, held = [NEVER], None
    if request.task == "node":
        periods = _write_nodes(store, contents, request, encoding)
    elif request.scoring:
        for name in SPLITS:
            store.add(f"split/{name}", np.empty((0, 2), np.int32))
    else:
        assert isinstance(edges, EdgeSpool)
        periods, held = [0], write_links(store, contents, edges, request.config)
    if encoding["derived"] or contents.features is None:
        store.meta["masks"] = request.masks  # only features that are made from edges depend on them
    store.add("indptr", np.zeros(1, np.int64))
    for copy, period in enumerate(periods):
        view = partial(_visible, edges, contents, period, held)
        _write_copy(store, contents, request, encoding, view, copy, id_dtype(len(periods) * contents.num_nodes))

    width = store.arrays["features"].row_shape[0] if "features" in store.arrays else 0
    if width == 0 or encoding.setdefault("width", width) != width:
        raise DataError(f"{contents.name} gives {width} features, but the run takes {encoding.get('width', 'some')}.")
    if contents.num_edges == 0:
        contents.notes.append("warning: the graph has no edges")
    if contents.inferred:
        contents.notes.insert(0, f"inferred: {' '.join(f'data.{k}={value}' for k, value in contents.inferred.items())}")
    store.meta |= {"format": FORMAT, "version": VERSION, "name": contents.name, "generated": contents.generated}
    store.meta |= {"task": request.task, "undirected": contents.undirected, "num_given_edges": contents.num_edges}
    store.meta |= {"keys": request.config.given() | contents.inferred, "encoding": encoding, "notes": contents.notes}


def _encoding(contents: Contents, request: Request) -> dict[str, Any]:
    """All that decides what a model's inputs and outputs stand for. A warm start keeps the earlier run's inputs."""
    like, labels, config = request.like, contents.labels, request.config
    if like is not None and "features" in like and "features" not in contents.encoding:
        raise ConfigError("The run was trained on tables. Give the new graph as data.nodes and data.edges.")
    if like is not None and request.scoring:
        return {"derived": None} | like
    encoding = dict(contents.encoding, task=request.task, undirected=contents.undirected, repeats=config.repeats)
    keys = {key: value for key, value in config.given().items() if key in FEATURE_KEYS}
    if "features" in keys:  # a path means nothing on another host
        keys["features"] = [name for name in keys["features"] if not is_array_file(name)]
    if like is None:
        encoding |= {"version": VERSION, "keys": keys, "derived": edge_features.choose_recipe(contents, request)}
    else:
        earlier_keys = like.get("keys", keys)
        changed = [key for key in keys if keys[key] != earlier_keys.get(key)]
        config.refuse(changed, "train.init_from keeps the earlier run's features")
        encoding |= {"version": like.get("version", 2), "keys": earlier_keys, "derived": like.get("derived")}
    if labels is not None:
        earlier = (like or {}).get("label", {}).get("names", [])
        if labels.kind == "class" and set(labels.names) <= set(earlier) and config.positive is None:
            labels = contents.labels = labels.ordered(earlier)
        described = {"kind": labels.kind, "names": labels.names, "type": labels.type}
        encoding["label"] = contents.encoding.get("label", {}) | described
    return encoding


def _write_nodes(store: FolderWriter, contents: Contents, request: Request, encoding: dict[str, Any]) -> list[int]:
    """Write the labels and the splits, and return the last period that each copy of the graph sees."""
    count, labels = contents.num_nodes, contents.labels
    listed = contents.splits or dict.fromkeys(SPLITS, np.empty(0, np.int64))
    if request.need_labels and not split_mask(contents, "train").any():
        raise DataError(f"{contents.name} has no labelled training node. Check its labels and its split.")

    periods = [NEVER]
    if contents.timed:
        periods = [period for period, name in enumerate(SPLITS) if len(listed[name]) or name == "test"]
        if any((edges.data[PERIOD] == NEVER).any() for edges in contents.edges):
            periods.append(NEVER)  # for the nodes in no split, which are predicted from all that is known
    copy_of_row = np.full(count, len(periods) - 1, np.int8)
    for period, name in enumerate(SPLITS):
        copy = periods.index(period) if period in periods else 0
        copy_of_row[listed[name]] = copy
        nodes = np.flatnonzero(split_mask(contents, name)) + copy * count
        store.add(f"split/{name}", nodes.astype(id_dtype(len(periods) * count)))
    store.meta["class_names"] = encoding.get("label", {}).get("names", []) if labels is None else labels.names
    if labels is not None:
        store.meta["num_classes"] = len(labels.names)
        for _ in periods:
            store.add("labels", labels.values)
    if len(periods) > 1:
        store.add("copy", copy_of_row)
    return periods


def _visible(stream: Iterable[Edges], contents: Contents, period: int, held: np.ndarray | None) -> Iterator[Edges]:
    """The edges up to `period` that join none of the `held` pairs, with their ids."""
    start, id_type = 0, id_dtype(contents.num_edges)
    for src, dst, data in stream:
        ids = data[EDGE_ID].astype(id_type) if EDGE_ID in data else np.arange(start, start + len(src), dtype=id_type)
        start += len(src)
        edges = Edges(src, dst, {name: data[name] for name in contents.edge_data} | {EDGE_ID: ids})
        if PERIOD in data and period != NEVER:
            edges = edges.where(data[PERIOD] <= period)
        yield edges if held is None else edges.where(~among(pair_keys(edges.src, edges.dst, contents.num_nodes), held))


def _write_copy(
    store: FolderWriter,
    contents: Contents,
    request: Request,
    encoding: dict[str, Any],
    view: View,
    copy: int,
    id_type: np.dtype,
) -> None:
    """Append one copy of the graph, and of its nodes' features."""
    count, recipe, is_released = contents.num_nodes, encoding["derived"], encoding.get("version", 2) < 3
    sorter = EdgeSorter(store.scratch, count, contents.num_edges, contents.undirected, by_ends=is_released)
    with progress("reading edges", contents.num_edges) as bar:
        for edges in view():
            bar(sorter.add(edges))

    masks, each_once = () if is_released else request.masks, None
    if recipe and contents.undirected and not is_released:
        each_once = EdgeSpool(store.scratch / "each-once")  # the same however the input lists them
    with progress("sorting edges", count) as bar:
        for nodes, degrees, edges in sorter.rows():
            if each_once is not None:
                each_once.add(edges.where(edges.src <= edges.dst) if recipe["undirected"] else edges)
            if contents.mean_of is not None and recipe is None:
                store.add(
                    "features", edge_features.means(edge_features.unmasked(edges, masks), contents.mean_of, nodes)
                )
            if encoding.get("repeats") == "sum":
                degrees, edges = sum_repeats(degrees, edges)
            offset = store.add("indices", edges.src.astype(id_type) + copy * count) - len(edges.src)
            store.add("indptr", offset + np.cumsum(degrees))
            for name, values in edges.data.items():
                store.add("edge_ids" if name == EDGE_ID else f"edge/{name}", values)
            bar(nodes.stop)

    def summed_edges() -> Iterator[Edges]:
        return (edge_features.unmasked(edges, masks) for edges in each_once or view())

    rows = contents.features() if contents.features else None
    if recipe is not None:
        rows = edge_features.append(rows, summed_edges, contents, recipe, training_mask(contents), request.config.scale)
    with progress("writing features", count) as bar:
        for some in rows or ():
            bar(store.add("features", some) - copy * count)
