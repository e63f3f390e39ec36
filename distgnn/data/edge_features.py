"""Node features made from the edges that a split may see. A recipe says which, and is saved as JSON."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from distgnn.data.contents import Contents, Request
from distgnn.data.draws import Purpose, draw
from distgnn.data.edge_streams import Edges
from distgnn.data.padding import blank_rows
from distgnn.data.scaling import apply_scaling, fit_scaling, signed_log
from distgnn.errors import ConfigError, suggest
from distgnn.graph import Outline
from distgnn.graph.arrays import with_slices
from distgnn.graph.column_names import AnyCase, plain_name
from distgnn.graph.outline import EdgeColumn

SIGNATURE_WIDTH = 64
SRC, DST = 0, 1  # places in `Edges`
Recipe = dict[str, Any]
SIGNATURES_ALONE: Recipe = {"columns": [], "structural": False, "signatures": "id", "scaling": None}


def choose_recipe(contents: Contents, request: Request) -> Recipe | None:
    config, known, columns = request.config, contents.edge_data, contents.edge_features
    is_bare = contents.features is None or 0 in (contents.schema.widths or ())  # some type has no features
    if contents.timeline is not None:  # a summary of a node's edges would hold the future
        if not is_bare or request.task == "node" or config.structural is False:
            return None
        return dict(SIGNATURES_ALONE)
    if asked := config.listed("edge_features"):
        columns = [] if asked == ["none"] else [name if name in known else plain_name(name) for name in asked]
        if "edge_features" in contents.encoding:  # the encoder has checked them, and also takes text
            columns = [name for name in columns if name in known]
    elif contents.mean_of is not None and request.task == "node" and not config.structural:
        return None
    elif request.task == "link":  # a summary would count a training edge at its own ends, and so give it away
        columns = []
    for name in columns:
        if name not in known:
            raise ConfigError(
                f"data.edge_features names {name!r}, but the numeric and boolean edge data are: "
                f"{', '.join(known) or 'none'}.{suggest(name, known)}"
            )
    if request.task == "link" and is_bare and not columns and not config.structural:
        return dict(SIGNATURES_ALONE) if config.structural is None or contents.features is None else None
    structural = is_bare if config.structural is None else config.structural
    if not (columns or structural):
        if contents.features is None:
            raise ConfigError(f"{contents.name} has no features, and data.structural is false. Set it to true.")
        return None
    if columns:
        contents.notes.append(f"features from edges: count, and sum, mean and max of {', '.join(columns)}")
    if structural:
        contents.notes.append("structural features: each node's degrees, and its neighbours' mean degree")
    signatures = "id" if structural and is_bare and request.task != "node" else False
    return {"columns": columns, "structural": structural, "undirected": contents.undirected, "signatures": signatures}


def has_summaries(recipe: Recipe | None) -> bool:
    """Whether any feature depends on the edges."""
    return recipe is not None and bool(recipe["columns"] or recipe["structural"])


def unmasked(edges: Edges, masks: tuple[str, ...]) -> Edges:
    return edges.where(can_be_picked(edges, masks)) if masks else edges


def can_be_picked(edges: Edges, masks: tuple[str, ...]) -> np.ndarray:
    """Which edges none of `masks` hides from a sampler. "feat:2" is a column of "feat"."""
    data, shown = AnyCase(edges.data), np.ones(len(edges.src), bool)
    for mask in masks:
        name, _, column = (mask, "", "0") if mask in data else mask.rpartition(":")
        if name in data and column.isdecimal() and len(edges.src):
            shown &= data[name].reshape(len(edges.src), -1)[:, int(column)] != 0
    return shown


def means(edges: Edges, name: str, nodes: slice) -> np.ndarray:
    """These nodes' means over their in-edges, which OGB's baselines use where only edges have features."""
    rows, count = edges.dst - nodes.start, nodes.stop - nodes.start
    sums = np.column_stack([np.bincount(rows, column, count) for column in edges.data[name].T])
    return (sums / np.maximum(np.bincount(rows, minlength=count), 1)[:, None]).astype(np.float32)


def append(
    given: Iterator[np.ndarray] | None,
    edges: Callable[[], Iterator[Edges]],
    contents: Contents,
    recipe: Recipe,
    train: np.ndarray,
    scale: bool,
) -> Iterator[np.ndarray]:
    """The `given` features, then the recipe's. Its first use fits the scaling."""
    summaries = None
    if has_summaries(recipe):
        summaries = summarize(edges, contents.num_nodes, recipe)
    if "scaling" not in recipe:
        recipe["scaling"] = fit_scaling(partial(iter, [summaries]), train, scale)
    keys = contents.id_hashes() if recipe["signatures"] == "id" else None  # store 2 keyed them by row
    for part, rows in with_slices(given or blank_rows(contents.num_nodes)):
        blocks = [rows]
        if summaries is not None:
            blocks.append(apply_scaling(summaries[part], recipe["scaling"]))
        if recipe["signatures"]:  # degrees alone cannot say which nodes are near each other, but sums of signs can
            blocks.append(signatures(np.arange(part.start, part.stop) if keys is None else keys[part]))
        yield np.hstack(blocks)


def signatures(keys: np.ndarray) -> np.ndarray:
    bits = draw(0, Purpose.SIGNATURE, keys)
    return np.unpackbits(bits.view(np.uint8)).reshape(-1, SIGNATURE_WIDTH).astype(np.float32) * 2 - 1


def own_widths(store: Outline) -> list[int]:
    """Those of the store, which in formats 1 and 2 are not written down."""
    recipe = store.encoding.get("derived")
    return store.own_widths or [store.num_features - (width_of(recipe) if recipe else 0)]


def width_of(recipe: Recipe) -> int:
    scaling = recipe["scaling"] or {"mean": [], "gaps": False}
    return len(scaling["mean"]) + scaling["gaps"] + (SIGNATURE_WIDTH if recipe["signatures"] else 0)


def by_type(
    given: Iterator[np.ndarray] | None, contents: Contents, recipe: Recipe | None, widths: list[int]
) -> Iterator[np.ndarray]:
    """Close the gap between each type's own columns and the recipe's, and put the widths that result in `widths`.

    Only a type without columns of its own keeps the signatures. One that has nothing at all gets a constant.
    """
    schema = contents.schema
    for part, rows in with_slices(given or blank_rows(contents.num_nodes)):
        total = rows.shape[1]
        first_derived = total - (width_of(recipe) if recipe else 0)
        first_signature = total - (SIGNATURE_WIDTH if recipe and recipe["signatures"] else 0)
        kept = [
            [*range(own), *range(first_derived, first_signature if own else total)]
            for own in schema.widths or [first_derived]
        ]
        widths[:] = [max(1, len(columns)) for columns in kept]
        if recipe is None and all(kept) and max(widths) == total:  # the rows are in that form already
            yield rows
            continue
        types = np.zeros(len(rows)) if schema.type_of is None else schema.type_of[part]
        packed = np.zeros((len(rows), max(widths)), np.float32)
        for first, stop in pairwise([*np.flatnonzero(np.diff(types, prepend=-1)), len(rows)]):
            columns = kept[int(types[first])]
            packed[first:stop, : max(1, len(columns))] = rows[first:stop, columns] if columns else 1
        yield packed


def summarize(
    edges: Callable[[], Iterator[Edges]], num_nodes: int, recipe: Recipe, degrees: np.ndarray | None = None
) -> np.ndarray:
    """`[num_nodes, width]` float32 on a log scale: for in-edges and then for out-edges,

    - their count,
    - the sum, mean and max of each of `recipe["columns"]`, over the values that are not missing, or else 0,
    - with `recipe["structural"]`, the mean number of edges at their other ends.

    With `recipe["undirected"]`, there is one set of these, over all of a node's edges. `degrees` are the nodes'
    numbers of edges, where `edges` are only some of them.
    """
    sides = [(SRC, DST)] if recipe["undirected"] else [(DST,), (SRC,)]  # the ends at which an edge counts
    counts, data = np.zeros((2, num_nodes)), next(edges()).data
    for some in edges():
        np.add.at(counts[SRC], some.src.astype(np.int64), 1.0)
        np.add.at(counts[DST], some.dst.astype(np.int64), 1.0)

    def columns(ends: tuple[int, ...]) -> Iterator[np.ndarray]:
        count = counts[list(ends)].sum(axis=0)
        yield count
        for name in recipe["columns"]:
            for index in np.ndindex(data[name].shape[1:]):
                yield from _sum_mean_max(((e[end], e.data[name][:, *index]) for e in edges() for end in ends), count)
        if recipe["structural"]:
            totals: Any = counts.sum(axis=0) if degrees is None else degrees
            yield _sum_mean_max(((e[end], totals[e[1 - end]]) for e in edges() for end in ends), count)[1]

    return np.column_stack([signed_log(column).astype(np.float32) for ends in sides for column in columns(ends)])


def summary_names(recipe: Recipe, data: Mapping[str, EdgeColumn]) -> list[str]:
    """What each column of `summarize` holds."""
    names = []
    for edges in ["edges"] if recipe["undirected"] else ["in-edges", "out-edges"]:
        names.append(f"(number of {edges})")
        for name in recipe["columns"]:
            for index in np.ndindex(data[name].shape):
                names += [f"({how} of {name}{list(index) or ''} over {edges})" for how in ("sum", "mean", "max")]
        if recipe["structural"]:
            names.append(f"(neighbors' mean degree over {edges})")
    return names


def _sum_mean_max(stream: Iterator[tuple[Any, np.ndarray]], count: np.ndarray) -> list[np.ndarray]:
    """`stream` has nodes with a value each, and `count` says how often each node comes."""
    known, total, most = count.copy(), np.zeros(len(count)), np.full(len(count), -np.inf)
    for nodes, values in stream:
        if (missing := np.isnan(values)).any():
            np.subtract.at(known, nodes[missing], 1.0)
            nodes, values = nodes[~missing], values[~missing]
        nodes, values = nodes.astype(np.int64), values.astype(np.float64)
        np.add.at(total, nodes, values)
        np.maximum.at(most, nodes, values)
    return [total, total / np.maximum(known, 1), np.where(known > 0, most, 0)]
