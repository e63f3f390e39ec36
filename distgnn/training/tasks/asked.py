"""From a query to the seeds that it asks about, and back to the keys and times that name them in a file."""

from typing import Any

import numpy as np

from distgnn.graph import Outline, Seeds
from distgnn.graph.clock import END_OF_TIME
from distgnn.training.tasks.query import Columns, Query


def asked_seeds(store: Outline, query: Query, nodes: np.ndarray | None) -> Seeds:
    """`nodes` are the `[n, k]` that the user listed. Without them, it is a split, all at one time, or all rows."""
    if query.split is not None:
        return split_rows(store, query.split)
    if nodes is None and query.at is None and (store.has_questions or store.task == "edge"):
        rows = _in_order([*store.seeds.values(), store.unsplit_seeds])
        if len(rows) > 0 or store.task == "edge":
            return rows
    if nodes is None:
        nodes = store.existing(store.seed_types[0], query.at)[:, None]
    return Seeds(nodes, times=asked_times(store, query, nodes), features=query.features, relations=query.relations)


def split_rows(store: Outline, name: str) -> Seeds:
    """A split's seeds, with the test rows that have no label yet."""
    seeds, unlabelled = store.seeds[name], store.unlabelled_test
    if name != "test" or len(unlabelled) == 0:
        return seeds
    if store.has_questions:
        rest = store.unsplit_seeds
        assert rest.edge_ids is not None
        return _in_order([seeds, rest[np.searchsorted(rest.edge_ids, unlabelled)]])
    nodes = np.union1d(seeds.nodes, unlabelled)
    return Seeds(nodes[:, None], times=store.node_times[nodes] if store.timed else None)


def asked_times(store: Outline, query: Query, nodes: np.ndarray) -> np.ndarray | None:
    """The times that the user gave, or else a node's own, or else the moment after the last edge."""
    if not store.timed:
        return None
    if query.at is not None:
        return np.full(len(nodes), query.at)
    if query.times is not None:
        return query.times
    if store.asks_nodes_at_own_times:
        own = store.first_times[nodes[:, 0]]
        return np.where(own == END_OF_TIME, store.end_time, own)
    return np.full(len(nodes), store.end_time)


def key_columns(store: Outline, query: Query, seeds: Seeds) -> Columns:
    """Each seed's keys and time, under the names that the target's table gave them."""
    columns, time = ids_under_own_names(store, seeds.nodes), _names(store)[1]
    if store.has_questions:  # the time at which an order is asked again must not pose as the order's own
        has_time = time is not None and not (store.asks_nodes_at_own_times and query.at is not None)
    else:
        has_time = seeds.edge_ids is not None or (store.task == "node" and query.times is not None)
    times = store.own_times(seeds) if has_time else None
    if times is None or store.clock is None:
        return columns
    return columns | {time or "time": store.clock.values(times)}


def ids_under_own_names(store: Outline, nodes: np.ndarray) -> dict[str, Any]:
    """Of `[n, k]` nodes. A row without an id has its number, and beside it the keys by which a user knows it."""
    import pyarrow as pa

    keys = _names(store)[0]
    columns = {name: store.ids(some) for name, some in zip(keys, nodes.T, strict=True)}
    for place, name in enumerate(store.encoding.get("target_columns", {}).get("links", [])):
        rows, stored = columns[keys[0]].cast(pa.int64()).to_numpy(), store.target_links[:, place]
        parents = np.full(len(rows), -1)
        parents[rows < len(stored)] = stored[rows[rows < len(stored)]]  # a Scorer may add rows
        is_linked = parents >= 0
        columns[name] = store.ids(parents[is_linked]).take(pa.array(np.cumsum(is_linked) - 1, mask=~is_linked))
    return columns


def _names(store: Outline) -> tuple[list[str], str | None]:
    if named := store.encoding.get("target_columns"):
        return named["keys"], named["time"]
    columns, times = store.encoding.get("columns", {}), store.encoding.get("time", {})
    if store.task == "node":
        return ["id"], times.get("node_column")
    return [columns.get(end) or end for end in ("src", "dst")], times.get("column")


def _in_order(groups: list[Seeds]) -> Seeds:
    """Rows of one table, in its order."""
    parts = [seeds for seeds in groups if len(seeds) > 0] or groups[-1:]

    def joined(name: str) -> Any:
        arrays = [getattr(seeds, name) for seeds in parts]
        return None if arrays[0] is None else np.concatenate(arrays)

    seeds = Seeds(joined("nodes"), **{name: joined(name) for name in ("times", "edge_ids", "features", "relations")})
    assert seeds.edge_ids is not None
    return seeds[np.argsort(seeds.edge_ids, kind="stable")]
