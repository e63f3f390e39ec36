"""Writes a store of format 2 from a reader's contents: holds edges out, derives features, and applies time cuts."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from distgnn._console import progress
from distgnn.data.contents import PERIOD, Contents, Request
from distgnn.data.edge_features import derive, signatures
from distgnn.data.edge_sorter import EdgeSorter, sum_repeats
from distgnn.data.labels import Labels, describe_labels
from distgnn.data.link_split import among, pair_keys, write_links
from distgnn.data.node_split import labelled_splits, require_training_nodes, stratified_split, training_mask
from distgnn.data.scaling import apply_scaling, fit_scaling
from distgnn.data.source import EDGE_ID, Edges
from distgnn.data.store_writer import write_edges
from distgnn.errors import ConfigError, DataError, suggest
from distgnn.graph.arrays import id_dtype, slices
from distgnn.graph.column_names import plain_name
from distgnn.graph.folder import FolderWriter, write_folder
from distgnn.graph.node_ids import to_arrays
from distgnn.graph.store import FORMAT, SPLITS, VERSION

View = Callable[[], Iterator[Edges]]  # the edges of one copy of the graph


def assemble(read: Callable[[Path], Contents], request: Request, path: Path, stamp: Any) -> None:
    """`read` gets a folder for temporary files."""
    config, like = request.config, request.like
    with write_folder(path) as store:
        contents = read(store.scratch)
        if contents.num_nodes == 0:
            raise DataError(f"{contents.name} has no nodes. Check the input.")
        contents.notes += ["warning: the graph has no edges"] * (contents.edges.count == 0)
        encoding = {**contents.encoding, "task": request.task, "undirected": contents.undirected}
        if like and "label" in like:
            contents.labels = Labels.blank(like["label"]["kind"], like["label"]["names"], contents.num_nodes)
            contents.splits = None
        elif (labels := contents.labels) is not None:
            encoding["label"] = encoding.get("label", {}) | {"kind": labels.kind, "names": labels.names}
            contents.notes += [describe_labels(labels)] * ("columns" in encoding)
        if like and ("features" in like) > ("features" in encoding):
            raise ConfigError("The run was trained on tables. Give the new graph as data.nodes and data.edges.")
        encoding["repeats"] = (like or {}).get("repeats", config.repeats)
        encoding["derived"] = _recipe(contents, request) if like is None else like.get("derived")
        store.meta |= {"format": FORMAT, "version": VERSION, "name": contents.name, "generated": contents.generated}
        store.meta |= {"undirected": contents.undirected, "split": config.split, "input": stamp, "task": request.task}
        for name, array in ({} if contents.ids is None else to_arrays(contents.ids)).items():
            store.add(name, array)
        views, train = (_write_link_task if request.task == "link" else _write_node_task)(store, contents, request)
        _write_features(store, contents, views, train, encoding["derived"], config.scale)
        encoding["width"] = width = store.arrays["features"].row_shape[0]
        if like and width != like["width"]:
            raise DataError(f"{contents.name} gives {width} features, but the run was trained on {like['width']}.")

        num_nodes, expected = len(views) * contents.num_nodes, len(views) * contents.edges.count
        sorter = EdgeSorter(store.scratch, num_nodes, expected, contents.undirected)
        visit = sum_repeats if encoding["repeats"] == "sum" else lambda degrees, edges: (degrees, edges)
        write_edges(store, sorter, _side_by_side(views, contents.num_nodes), expected, visit)
        store.meta |= {"encoding": like or encoding, "notes": contents.notes}


def _write_node_task(store: FolderWriter, contents: Contents, request: Request) -> tuple[list[View], np.ndarray]:
    """Return the copies of the graph, and the mask of the nodes to fit on."""
    count, config = contents.num_nodes, request.config
    labels = contents.labels or Labels.blank("class", [], count)
    listed = contents.splits
    if listed is None and request.like is None:
        listed = stratified_split(labels.values, config.shares("node"), config.split_seed)
    listed = listed or dict.fromkeys(SPLITS, np.empty(0, np.int64))
    splits = labelled_splits(labels.values, listed, contents.notes)
    if request.need_labels:
        require_training_nodes(contents.name, splits)
    if labels.names and request.like is None:
        contents.notes += [
            f"warning: the {name} split has no labelled node" for name in SPLITS if not len(splits[name])
        ]
    store.meta |= {"num_classes": len(labels.names), "class_names": labels.names}

    periods = [i for i, name in enumerate(SPLITS) if len(listed[name]) or name == "test"] if contents.timed else [2]
    copy_of_row = np.full(count, len(periods) - 1, np.int8)
    for period, name in enumerate(SPLITS):
        copy = periods.index(period) if period in periods else 0
        copy_of_row[listed[name]] = copy
        store.add(
            f"split/{name}", (splits[name].astype(np.int64) + copy * count).astype(id_dtype(len(periods) * count))
        )
    for _ in periods:
        store.add("labels", labels.values)
    if len(periods) > 1:
        store.add("copy", copy_of_row)
    return [partial(_visible, contents, period, None) for period in periods], training_mask(splits, count)


def _write_link_task(store: FolderWriter, contents: Contents, request: Request) -> tuple[list[View], np.ndarray]:
    store.meta["num_classes"], held = 0, None
    if request.like is None:
        held = write_links(store, contents, request.config.shares("link"), request.config.split_seed)
    else:
        for name in SPLITS:
            store.add(f"split/{name}", np.empty((0, 2), np.int32))
    return [partial(_visible, contents, 0, held)], training_mask(None, contents.num_nodes)


def _visible(contents: Contents, period: int, held: np.ndarray | None) -> Iterator[Edges]:
    for src, dst, data in contents.edges:
        edges = Edges(src, dst, {name: values for name, values in data.items() if name != PERIOD})
        if PERIOD in data:
            edges = edges.where(data[PERIOD] <= period)
        yield edges if held is None else edges.where(~among(pair_keys(edges.src, edges.dst, contents.num_nodes), held))


def _side_by_side(views: list[View], count: int) -> Iterator[Edges]:
    ids = id_dtype(len(views) * count)
    for copy, view in enumerate(views):
        for src, dst, data in view():
            yield Edges(src.astype(ids) + copy * count, dst.astype(ids) + copy * count, data)


def _recipe(contents: Contents, request: Request) -> dict[str, Any] | None:
    """What to derive from the edges, for `derive`."""
    config, known = request.config, [name for name in contents.edges.names if name not in (PERIOD, EDGE_ID)]
    asked = config.listed("edge_features")
    columns = [] if asked == ["none"] else [name if name in known else plain_name(name) for name in asked]
    for name in set(columns) - set(known):
        raise ConfigError(
            f"data.edge_features names {name!r}, but the numeric and boolean edge data are: "
            f"{', '.join(known) or 'none'}.{suggest(name, known)}"
        )
    columns = columns if asked else contents.edge_features
    bare = contents.features is None
    structural = bare if config.structural is None else config.structural
    if not (columns or structural):
        if bare:
            raise ConfigError(f"{contents.name} has no features, and data.structural is false. Set it to true.")
        return None
    if columns:
        contents.notes.append(f"features from edges: count, and sum, mean and max of {', '.join(columns)}")
    if structural:
        contents.notes.append("structural features: each node's degrees, and its neighbours' mean degree")
    # An edge table's direction says something even where messages flow both ways; that of a bare pair does not.
    undirected = contents.undirected and not columns
    signed = structural and bare and request.task == "link"
    return {"columns": columns, "structural": structural, "undirected": undirected, "signatures": signed}


def _write_features(
    store: FolderWriter, contents: Contents, views: list[View], train: np.ndarray, recipe: Any, scale: bool
) -> None:
    count = contents.num_nodes
    with progress("writing features", len(views) * count) as bar:
        for view in views:
            derived, start = derive(view, count, recipe) if recipe else None, 0
            if derived is not None and "scaling" not in recipe:  # the first copy is training's
                recipe["scaling"] = fit_scaling(partial(iter, [derived]), train, scale)
            blank = (np.empty((part.stop - part.start, 0), np.float32) for part in slices(count, 1 << 16))
            for rows in contents.features() if contents.features else blank:
                part = slice(start, start := start + len(rows))
                if derived is not None:
                    signs = [signatures(part)] if recipe["signatures"] else []
                    rows = np.hstack([rows, apply_scaling(derived[part], recipe["scaling"]), *signs])
                bar(store.add("features", rows))
