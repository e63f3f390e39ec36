"""The graph's counts and degrees, and its features."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from distgnn import _native
from distgnn._text import Rows, listing, with_share
from distgnn.errors import DataError
from distgnn.graph import Store
from distgnn.graph.arrays import as_ids, slices
from distgnn.graph.store import title_of
from distgnn.storage.manifest import damaged
from distgnn.training.tasks.task import Task

MANY = 0.1  # the share of a split without neighbours that earns a warning


@dataclass(frozen=True)
class Degrees:
    """`[num_nodes]` counts of edges, without self-loops.

    Attributes:
        outgoing: The very array `incoming` if every edge has its reverse.
        shown: The nodes to describe. Under time cuts, they are the last copy, which has the most edges.
    """

    incoming: np.ndarray
    outgoing: np.ndarray
    loops: int
    shown: slice

    @classmethod
    def count(cls, store: Store, threads: int) -> Degrees:
        graph, shown = store.graph, slice(store.graph.num_nodes - store.num_rows, None)
        try:
            symmetric = _native.partition.is_symmetric(graph.indptr, graph.indices, threads)
            for name, seeds in store.seeds.items():
                as_ids(seeds.nodes.ravel(), name, graph.num_nodes, seeds.nodes.dtype)
        except DataError as error:
            raise damaged(store.path, str(error).rstrip(".")) from None
        incoming, loops = np.empty(graph.num_nodes, np.int64), 0
        outgoing = incoming if symmetric else np.zeros_like(incoming)
        for part in slices(graph.num_nodes, 1 << 20):
            nodes = np.arange(part.start, part.stop, dtype=graph.indices.dtype)
            incoming[part] = _native.tally(graph.indptr, graph.indices, None, None, None, nodes, threads)[1]
            own = graph.indptr[1:][part] - graph.indptr[part] - incoming[part]
            loops += int(own[nodes >= shown.start].sum())
            if not symmetric:
                outgoing[part] = -own
        if not symmetric:
            for part in slices(graph.num_edges):
                np.add.at(outgoing, graph.indices[part], 1)
        return cls(incoming, outgoing, loops, shown)

    @property
    def symmetric(self) -> bool:
        return self.outgoing is self.incoming

    def rows(self) -> Rows:
        def row(name: str, degrees: np.ndarray) -> list[str]:
            marks = np.quantile(degrees, [0, 0.5, 0.99, 1], method="inverted_cdf") if len(degrees) else [0] * 4
            zeros = with_share(int((degrees == 0).sum()), len(degrees))
            return [name, f"{degrees.sum() / max(1, len(degrees)):,.1f}", *(f"{mark:,}" for mark in marks), zeros]

        kinds = {"in and out": self.incoming} if self.symmetric else {"in": self.incoming, "out": self.outgoing}
        header = ["degree", "mean", "min", "median", "99%", "max", "nodes with 0"]
        return [header, *(row(name, degrees[self.shown]) for name, degrees in kinds.items())]


def summary(store: Store, task: Task, degrees: Degrees) -> Rows:
    graph, rows = store.graph, store.num_rows
    isolated = np.count_nonzero((degrees.incoming[degrees.shown] == 0) & (degrees.outgoing[degrees.shown] == 0))
    by_copy = np.diff(graph.indptr[:: max(1, rows)]).tolist() or [0]
    direction = "each with its reverse" if degrees.symmetric or store.undirected else "directed"
    lines = {
        "data": title_of(store),
        "store": str(store.path),
        "task": task.title,
        "nodes": f"{rows:,}; isolated: {with_share(int(isolated), rows)}",
        "edges": f"{by_copy[-1]:,}, {direction}; self-loops: {degrees.loops:,}",
        "node types": _node_types(store),
        "relations": listing(store.relation_names) if store.num_relations > 1 else "",
        "time": _time_span(store),
        "time cuts": " / ".join(f"{edges:,}" for edges in by_copy) + " edges before each" if by_copy[1:] else "",
        "features": f"{store.features.shape[1]:,}",
        "edge features": f"{store.num_edge_features:,}" if store.num_edge_features else "",
        "edge data": listing(list(graph.edge_data)),
    }
    return [[name, text] for name, text in lines.items() if text]


def _node_types(store: Store) -> str:
    described = [f"{kind.name} ({kind.num_nodes:,} nodes, {kind.num_features:,} features)" for kind in store.node_types]
    return listing(described) if len(described) > 1 and "tables" not in store.encoding else ""


def _time_span(store: Store) -> str:
    if store.clock is None:
        return ""
    return f"edges from {store.clock.shown(store.start_time)} to {store.clock.shown(store.end_time - 1)}"


def doubts(store: Store, task: Task, degrees: Degrees) -> Iterator[str]:
    is_placeholder = store.timed and store.num_features == 1  # of nodes that have no columns
    if not is_placeholder and (constant := _constant_columns(store.features)):
        width = store.features.shape[1]
        yield f"{len(constant):,} of {width:,} features are the same for all nodes: number {listing(constant)}"
    for name, seeds in store.seeds.items():
        lonely = 0
        for part in slices(len(seeds)):
            lonely += int((degrees.incoming[seeds.nodes[part]] == 0).any(axis=1).sum())
        if lonely > MANY * len(seeds):
            remedy = "" if degrees.symmetric or store.undirected else "; try data.undirected=true"
            count = with_share(lonely, len(seeds))
            yield f"{count} {name} {task.wording.seeds_have} no in-edges, so no neighbours to learn from{remedy}"


def _constant_columns(features: np.ndarray) -> list[int]:
    """Reads only as far as it takes to see every column vary."""
    constant = np.arange(features.shape[1] if len(features) > 1 else 0)
    for part in slices(len(features), max(1, (1 << 20) // max(1, features.shape[1]))):
        constant = constant[(features[part, constant] == features[0, constant]).all(axis=0)]
        if len(constant) == 0:
            break
    return constant.tolist()
