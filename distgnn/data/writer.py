"""The one writer of stores. It holds edges out, adds reverses and derives features, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from distgnn._console import progress
from distgnn.data import edge_features
from distgnn.data.answers import add_answers
from distgnn.data.bins import BinFitter
from distgnn.data.config import FEATURE_KEYS, is_array_file
from distgnn.data.contents import Contents, Request
from distgnn.data.edge_examples import write_edge_examples
from distgnn.data.edge_sorter import EdgeSorter, sum_repeats
from distgnn.data.edge_streams import EDGE_ID, ENCODED, MIRRORED, NEVER, PERIOD, RELATION, TIME, Edges, EdgeSpool
from distgnn.data.link_split import among, pair_keys, write_links
from distgnn.data.node_split import split_mask, training_mask
from distgnn.data.question_writer import with_own_keys_known, write_questions
from distgnn.data.renumbering import renumber
from distgnn.data.reverses import is_symmetric, may_get_reverses, needs_reverses
from distgnn.data.schema import Relation
from distgnn.data.times import ALWAYS
from distgnn.data.triple_split import has_triples, triple_keys, write_triples
from distgnn.errors import ConfigError, DataError
from distgnn.graph.arrays import id_dtype
from distgnn.graph.clock import END_OF_TIME
from distgnn.graph.folder import FolderWriter
from distgnn.graph.node_ids import to_arrays
from distgnn.graph.store import FORMAT, SPLITS, VERSION, has_earlier_rules

View = Callable[[], Iterator[Edges]]  # the edges that the graph gets, without added reverses
ARRAY_NAMES = {
    EDGE_ID: "edge_ids",
    TIME: "times",
    RELATION: "relations",
    ENCODED: "edge/features",
    MIRRORED: "mirrored",
}
PLAIN_SCHEMA = {"types": ["node"], "relations": [["edge", 0, 0]], "edge_width": 0}


def write_store(store: FolderWriter, contents: Contents, request: Request) -> None:
    if contents.num_nodes == 0:
        raise DataError(f"{contents.name} has no nodes. Check the input.")
    _choose_reverses(store, contents, request)
    if contents.questions is not None and contents.questions.answers is not None:
        add_answers(contents, contents.questions, contents.questions.answers, store.scratch)
    if request.like is not None:
        _require_schema_of_run(contents, request.like)
    type_of = contents.schema.type_of
    if request.ids is not None or (type_of is not None and (np.diff(type_of) < 0).any()):
        store.add("input_rows", renumber(contents, request, store.scratch))
    if contents.ids is not None:
        for name, array in to_arrays(contents.ids).items():
            store.add(name, array)
    encoding = _encoding(contents, request)
    edges = contents.spooled_edges(store.scratch) if encoding["derived"] else contents.edges

    view: View = partial(_with_ids, edges, contents)
    if contents.questions is not None:
        view = partial(_known_to_questions, edges, contents)
    elif request.task == "node":
        _write_nodes(store, contents, request)
    elif request.task == "edge" or contents.timeline is not None:
        spool = contents.spooled_edges(store.scratch)
        known_from = write_edge_examples(store, contents, spool, request)
        view = partial(_delayed, spool, contents, request.task, known_from)
    elif request.scoring:
        for name in SPLITS:
            store.add(f"split/{name}", np.empty((0, 2), np.int32))
    else:
        spool = contents.spooled_edges(store.scratch)
        write_splits = write_triples if has_triples(contents) else write_links
        held = write_splits(store, contents, spool, request.config)
        view = partial(_training_edges, spool, contents, held)
    if request.task != "link":
        _write_labels(store, contents, encoding)
    has_means = encoding["derived"] is None and contents.features is None and contents.timeline is None
    if has_means or edge_features.has_summaries(encoding["derived"]):
        store.meta["masks"] = request.masks  # only features that are made from edges depend on them
    each_once = _write_graph(store, contents, request, encoding, view)
    widths = _write_features(store, contents, request, encoding, view if each_once is None else each_once.__iter__)
    if not contents.is_plain(request.task):
        _write_schema(store, contents, request, encoding, widths)

    width = store.arrays["features"].row_shape[0] if "features" in store.arrays else 0
    if width == 0 or encoding.setdefault("width", width) != width:
        raise DataError(f"{contents.name} gives {width} features, but the run takes {encoding.get('width', 'some')}.")
    if contents.num_edges == 0:
        contents.notes.append("warning: the graph has no edges")
    if contents.inferred:
        contents.notes.insert(0, f"inferred: {' '.join(f'data.{k}={value}' for k, value in contents.inferred.items())}")
    store.meta |= contents.meta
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
        if "bins" in like:
            encoding["bins"] = like["bins"]
    if labels is not None:
        earlier = (like or {}).get("label", {}).get("names", [])
        if labels.kind == "class" and set(labels.names) <= set(earlier) and config.positive is None:
            labels = contents.labels = labels.ordered(earlier)
        described = {"kind": labels.kind, "names": labels.names, "type": labels.type}
        encoding["label"] = contents.encoding.get("label", {}) | described
    return encoding


def _choose_reverses(store: FolderWriter, contents: Contents, request: Request) -> None:
    schema = contents.schema
    schema.adds_reverses = needs_reverses(contents)
    if schema.adds_reverses and request.config.reverse is False:
        request.config.refuse(["reverse"], "a graph with types, relations or times always has its reverses")
    if schema.adds_reverses or not may_get_reverses(contents, request):
        return
    if request.like is None:
        if is_symmetric(contents.spooled_edges(store.scratch)):
            return
        contents.notes.append("each edge also runs backwards, as a relation of its own, unless data.reverse=false")
    schema.adds_reverses = True


def _stored_relations(contents: Contents) -> list[Relation]:
    return contents.schema.relations + (contents.schema.reverses() if contents.schema.adds_reverses else [])


def _shape_of_model(contents: Contents) -> dict[str, Any]:
    relations = [list(relation) for relation in _stored_relations(contents)]
    return {"types": contents.schema.types, "relations": relations, "edge_width": contents.schema.edge_width}


def _require_schema_of_run(contents: Contents, like: dict[str, Any]) -> None:
    if ("time" in like) != (contents.timeline is not None):
        problem = "has no times, but the run's had" if "time" in like else "has times, but the run's had none"
        raise DataError(f"{contents.name} {problem}. Give the graph as in training.")
    saved, names = like.get("schema", PLAIN_SCHEMA), {"types": "node types", "edge_width": "edge feature count"}
    for key, found in _shape_of_model(contents).items():
        if found != saved[key]:
            raise DataError(
                f"{contents.name} has the {names.get(key, key)} {found}, but the run's had {saved[key]}. "
                "Give the graph as in training."
            )


def _write_schema(
    store: FolderWriter, contents: Contents, request: Request, encoding: dict[str, Any], widths: list[int]
) -> None:
    schema, ranges = contents.schema, contents.schema.ranges(contents.num_nodes)
    store.add("type_ranges", ranges)
    store.meta["id_types"] = schema.id_types
    earlier = (request.like or {}).get("schema", {}).get("widths", widths)
    if earlier != widths:
        raise DataError(f"{contents.name} gives {widths} features by node type, but the run takes {earlier}.")
    if request.scoring and request.like is not None:  # the encoding stays the run's
        return
    encoding["schema"] = _shape_of_model(contents) | {
        "num_given_relations": len(schema.relations),
        "seed_types": list(schema.seed_types[: 1 if request.task == "node" else 2]),
        "target": schema.target,
        "widths": widths,
        "ranges": ranges.tolist(),
        "id_types": schema.id_types,
    }
    if contents.timeline is not None:
        columns = {"column": None, "node_column": None} | encoding.get("time", {})
        encoding["time"] = columns | {"clock": asdict(contents.timeline.clock)}


def _write_nodes(store: FolderWriter, contents: Contents, request: Request) -> None:
    if request.need_labels and not split_mask(contents, "train").any():
        raise DataError(
            f"{contents.name} has no labelled training node outside valid and test. Check labels and split."
        )
    for name in SPLITS:
        store.add(f"split/{name}", np.flatnonzero(split_mask(contents, name)).astype(id_dtype(contents.num_nodes)))


def _write_labels(store: FolderWriter, contents: Contents, encoding: dict[str, Any]) -> None:
    labels = contents.labels
    store.meta["class_names"] = encoding.get("label", {}).get("names", []) if labels is None else labels.names
    if labels is not None:
        store.meta["num_classes"] = len(labels.names)
        store.add("labels", labels.values)
    if contents.target_links is not None:
        store.add("target_links", contents.target_links)
    if contents.unlabelled_test is not None and "target_columns" in encoding:
        store.add("unlabelled_test", contents.unlabelled_test.astype(np.int64))


def _write_times(store: FolderWriter, contents: Contents, task: str, first: int, last: int) -> None:
    """`first` and `last` are the edges' times."""
    assert contents.timeline is not None
    store.add("time_range", np.array([first, last], np.int64))
    if contents.questions is not None or (task == "node" and contents.timeline.nodes_have_times):
        store.add("first_times", contents.timeline.first_times)
    elif task == "node" and "tables" in contents.encoding:
        store.add("row_times", contents.timeline.first_times)
    if task == "node" and contents.questions is None:
        times = contents.timeline.node_times
        times = np.where(times == END_OF_TIME, last + 1, times)
        store.add("node_times", times)
        for name in SPLITS:
            store.add(f"split_times/{name}", times[split_mask(contents, name)])


def _with_ids(stream: Iterable[Edges], contents: Contents, also: tuple[str, ...] = ()) -> Iterator[Edges]:
    """The edges with their ids, with the data that is stored, and with `also` where they have it."""
    start, id_type = 0, id_dtype(contents.num_edges)
    wanted = [*contents.edge_data, TIME, RELATION, ENCODED, *also]
    if contents.schema.edge_width and "features" in wanted:  # that name is the encoded ones'
        wanted.remove("features")
    for src, dst, data in stream:
        ids = data[EDGE_ID].astype(id_type) if EDGE_ID in data else np.arange(start, start + len(src), dtype=id_type)
        start += len(src)
        yield Edges(src, dst, {name: data[name] for name in wanted if name in data} | {EDGE_ID: ids})


def _known_to_questions(stream: Iterable[Edges], contents: Contents) -> Iterator[Edges]:
    return with_own_keys_known(_with_ids(stream, contents), contents)


def _training_edges(stream: Iterable[Edges], contents: Contents, held: np.ndarray) -> Iterator[Edges]:
    """Those of period 0 that are none of the `held` pairs or triples."""
    for edges in _with_ids(stream, contents, also=(PERIOD,)):
        src, dst, data = edges
        keys = triple_keys(edges, contents) if has_triples(contents) else pair_keys(src, dst, contents.num_nodes)
        keep = ~among(keys, held)
        if PERIOD in data:
            keep &= data[PERIOD] == 0
        yield Edges(src, dst, {name: values for name, values in data.items() if name != PERIOD}).where(keep)


def _delayed(stream: Iterable[Edges], contents: Contents, task: str, known_from: np.ndarray) -> Iterator[Edges]:
    """All edges, but none known before `known_from` of its period, so that no earlier split sees it."""
    for src, dst, given in _with_ids(stream, contents, also=(PERIOD,)):
        data = dict(given)
        periods = data.pop(PERIOD, None)
        if periods is not None and contents.timeline is not None:
            if task == "edge":  # a row in no split is no answer to anything
                periods = np.where(periods == NEVER, 0, periods)
            periods = np.where(data[TIME] >= contents.timeline.horizon, NEVER, periods)
            if (data[TIME] < known_from[periods]).any():
                contents.meta["has_delayed_edges"] = True
            data[TIME] = np.maximum(data[TIME], known_from[periods])
        yield Edges(src, dst, data)


def _with_reverses(stream: Iterator[Edges], num_relations: int) -> Iterator[Edges]:
    for src, dst, data in stream:
        relations = data[RELATION] if RELATION in data else np.zeros(len(src), np.int32)
        yield Edges(src, dst, {**data, RELATION: relations})
        yield Edges(dst, src, {**data, RELATION: relations + num_relations})


def _write_graph(
    store: FolderWriter, contents: Contents, request: Request, encoding: dict[str, Any], view: View
) -> EdgeSpool | None:
    """Return an undirected graph's edges, the same however the input lists them, if features are made from them."""
    count, recipe, is_earlier = contents.num_nodes, encoding["derived"], has_earlier_rules(encoding)
    stream, expected, mirrors = view(), contents.num_edges, contents.undirected
    if contents.schema.adds_reverses:
        stream, expected, mirrors = _with_reverses(stream, len(contents.schema.relations)), 2 * expected, False
    sorter = EdgeSorter(store.scratch, count, expected, mirrors, by_ends=is_earlier)
    with progress("reading edges", expected) as bar:
        for edges in stream:
            bar(sorter.add(edges))

    masks = () if is_earlier else request.masks
    each_once = None
    if edge_features.has_summaries(recipe) and contents.undirected and not is_earlier:
        each_once = EdgeSpool(store.scratch / "each-once")
    first_time, last_time = END_OF_TIME, ALWAYS
    never = END_OF_TIME if contents.timeline is None else contents.timeline.clock.never
    store.add("indptr", np.zeros(1, np.int64))
    with progress("sorting edges", count) as bar:
        for nodes, degrees, edges in sorter.rows():
            if each_once is not None:
                each_once.add(edges.where(edges.src <= edges.dst) if recipe["undirected"] else edges)
            if contents.mean_of is not None and recipe is None:
                means = edge_features.means(edge_features.unmasked(edges, masks), contents.mean_of, nodes)
                store.add("features", means)
            if encoding.get("repeats") == "sum":
                degrees, edges = sum_repeats(degrees, edges, edge_features.can_be_picked(edges, masks))
            offset = store.add("indices", edges.src.astype(id_dtype(count))) - len(edges.src)
            store.add("indptr", offset + np.cumsum(degrees))
            for name, values in edges.data.items():
                store.add(ARRAY_NAMES.get(name, f"edge/{name}"), values)
            if TIME in edges.data:
                times = edges.data[TIME][(edges.data[TIME] != ALWAYS) & (edges.data[TIME] < never)]
                first_time, last_time = times.min(initial=first_time), times.max(initial=last_time)
            bar(nodes.stop)
    first, last = (int(first_time), int(last_time)) if first_time <= last_time else (0, 0)
    if contents.timeline is not None:
        _write_times(store, contents, request.task, first, last)
    if contents.questions is not None:
        write_questions(store, contents, contents.questions, end_time=last + 1)
    return each_once


def _write_features(
    store: FolderWriter, contents: Contents, request: Request, encoding: dict[str, Any], view: View
) -> list[int]:
    """Return each type's width, unless the graph is plain."""
    recipe, widths = encoding["derived"], list[int]()
    masks = () if has_earlier_rules(encoding) else request.masks

    def summed_edges() -> Iterator[Edges]:
        return (edge_features.unmasked(edges, masks) for edges in view())

    rows, own_width = None, 0
    if contents.features:
        rows = contents.features()
        first = next(rows)
        rows, own_width = chain([first], rows), first.shape[1]
    store.meta["own_widths"] = contents.schema.widths or [own_width]
    if recipe is not None:
        # Training nodes are of one type, and the edges of another may look quite different.
        fit_on = training_mask(contents) if contents.schema.type_of is None else np.ones(contents.num_nodes, bool)
        rows = edge_features.append(rows, summed_edges, contents, recipe, fit_on, request.config.scale)
    if not contents.is_plain(request.task):
        rows = edge_features.by_type(rows, contents, recipe, widths)
    fitter = None
    if rows is not None and request.like is None and not contents.has_own_recipes:
        fitter = BinFitter(contents)
        rows = fitter.watch(rows)
    with progress("writing features", contents.num_nodes) as bar:
        for some in rows or ():
            bar(store.add("features", some))
    if fitter is not None:
        encoding["bins"] = fitter.fit()
    return widths
