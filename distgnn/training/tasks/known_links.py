"""The links that some sources are known to have, from a store's splits or from its graph.

A source is a node with a relation. Of R relations, number R + r is the reverse of r, and leads from a dst to its src.
Where links are not triples, R is 1.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from distgnn.graph import Outline, Store
from distgnn.graph.arrays import distinct, entries_of, slices
from distgnn.sampling.schedule import forward_relations

Edges = tuple[np.ndarray, np.ndarray, np.ndarray]  # src, relation, dst


class Sources(NamedTuple):
    """`[n]` each."""

    nodes: np.ndarray
    relations: np.ndarray

    def at(self, rows: np.ndarray | slice) -> "Sources":
        return Sources(self.nodes[rows], self.relations[rows])


class Targets(NamedTuple):
    """`[m]` each: places in a list of sources, which ascend, and the nodes that those lead to."""

    rows: np.ndarray
    nodes: np.ndarray

    def of(self, rows: np.ndarray) -> "Targets":
        """Those of some of the sources, as a list of their own."""
        places, entries = matches(self.rows, rows)
        return Targets(places, self.nodes[entries])


def matches(ascending: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places in `wanted` and in `ascending` of all pairs of equal items, in order of the first."""
    starts = np.searchsorted(ascending, wanted)
    counts = np.searchsorted(ascending, wanted, side="right") - starts
    return np.repeat(np.arange(len(wanted)), counts), entries_of(starts, counts)


def targets_of(sources: Sources, edges: Iterable[Edges]) -> Targets:
    """A link that `edges` repeat is repeated."""
    width = int(sources.relations.max(initial=0)) + 1
    nodes, keys, targets = distinct(sources.nodes), [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for src, relations, dst in edges:
        matters = np.isin(src, nodes) & (relations < width)
        keys.append(src[matters].astype(np.int64) * width + relations[matters])
        targets.append(dst[matters])
    all_keys = np.concatenate(keys)
    order = np.argsort(all_keys, kind="stable")
    rows, entries = matches(all_keys[order], sources.nodes.astype(np.int64) * width + sources.relations)
    return Targets(rows, np.concatenate(targets)[order[entries]])


def split_edges(store: Outline, splits: Sequence[str], num_relations: int, reverse: bool = False) -> Iterator[Edges]:
    for name in splits:
        seeds = store.seeds[name]
        for part in slices(len(seeds)):
            src, dst = seeds.nodes[part].T
            relations = np.zeros(len(src), np.int64)
            if num_relations > 1 and seeds.relations is not None:
                relations += seeds.relations[part]
            yield from as_known(store, src, relations, dst, num_relations, reverse)


def as_known(
    store: Outline, src: np.ndarray, relations: np.ndarray, dst: np.ndarray, num_relations: int, reverse: bool
) -> Iterator[Edges]:
    """Links as they were given, or reversed. An undirected one comes both ways."""
    if reverse:
        src, relations, dst = dst, relations + num_relations, src
    yield src, relations, dst
    if store.undirected and store.seed_types[0] == store.seed_types[1]:
        yield dst, relations, src


def graph_edges(
    store: Store, nodes: np.ndarray, num_relations: int, reverse: bool = False, before: int | None = None
) -> Iterator[Edges]:
    """At least the links from `nodes`, or with `reverse` into them, that the graph has `before` a time.

    Only where the graph lacks the edges' reverses does this read more than the nodes' own rows.
    """
    graph, forward, names = store.graph, forward_relations(store), store.relation_names
    # The relations in which a node's own row has what is asked for.
    in_rows: Sequence[int] | None = forward
    if not reverse and not (store.undirected and len(store.node_types) == 1):
        reverses = [f"rev_{names[number]}" for number in forward]
        in_rows = list(map(names.index, reverses)) if set(reverses) <= set(names) else None
    numbers = np.full(store.num_relations, -1)
    numbers[list(in_rows or forward)] = np.arange(len(forward)) % num_relations + reverse * num_relations

    def links(positions: np.ndarray, src: np.ndarray, dst: np.ndarray) -> Edges:
        relations = numbers[np.zeros_like(positions) if graph.relations is None else graph.relations[positions]]
        kept = relations >= 0
        if before is not None and graph.times is not None:
            kept &= graph.times[positions] < before
        return src[kept], relations[kept], dst[kept]

    if in_rows is None:
        for part in slices(store.num_edges):
            positions = part.start + np.flatnonzero(np.isin(graph.indices[part], nodes))
            yield links(positions, graph.indices[positions], np.searchsorted(store.indptr, positions, "right") - 1)
    else:
        nodes = distinct(nodes)
        degrees = store.indptr[nodes + 1] - store.indptr[nodes]
        positions = entries_of(store.indptr[nodes], degrees)
        yield links(positions, np.repeat(nodes, degrees), graph.indices[positions])


def loops(nodes: np.ndarray) -> Edges:
    return nodes, np.zeros(len(nodes), np.int64), nodes
