"""Multilevel partitioning: merge nodes into clusters, let METIS split those, and refine on the way back.

Each of these makes a few passes, in order, over the mapped edges:

1. Label propagation forms clusters of at most a sixteenth of a partition. In each round, a node reads 16 of its
   neighbours and joins the commonest cluster among them. In a directed graph, 8 sampled out-edges stand for the rest.
2. A sample of the edges makes the graph between the clusters. Both steps repeat while that has over 20,000 nodes.
3. METIS splits that graph by the sum of the three loads, since pymetis takes only one weight per node.
4. At each level on the way back, nodes move until every load is within 3% of its mean, the cheapest moves first. Then
   they move to cut fewer edges, within the same bounds.
"""

from __future__ import annotations

import signal
from dataclasses import dataclass

import numpy as np

from distgnn import _native
from distgnn.graph.graph import Graph

CLUSTERS_PER_PARTITION = 16  # at least, so that there is room to balance
METIS_NODES = 20_000  # METIS takes a graph this small as it is
SAMPLED_EDGES = 500_000  # a level with no more edges hands them all to the next


@dataclass(frozen=True)
class Level:
    """The graph to be partitioned, or a coarser one whose nodes are clusters.

    Attributes:
        loads: `[num_nodes, 3]` float32: the nodes, in-edges and training nodes that a node stands for.
        targets: A few out-edges of each node, or None if every edge has its reverse.
    """

    graph: Graph
    loads: np.ndarray
    targets: np.ndarray | None = None

    @property
    def arrays(self) -> tuple[np.ndarray | None, ...]:
        return self.graph.indptr, self.graph.indices, self.loads.reshape(-1), self.targets


def partition(level: Level, count: int, coarsen: bool, threads: int) -> np.ndarray:
    """Each node's partition. Without `coarsen`, METIS gets the whole graph."""
    if coarsen:
        clusters, coarser = _coarsen(level, count, threads)
        again = METIS_NODES < coarser.graph.num_nodes < 0.9 * level.graph.num_nodes
        owners = partition(coarser, count, again, threads)[clusters]
    else:
        owners = _metis(level, count)
    return _native.partition.refine(*level.arrays, owners, count, threads)


def _coarsen(level: Level, count: int, threads: int) -> tuple[np.ndarray, Level]:
    """Each node's cluster, and the graph between the clusters. Its edges are a sample, which bounds the memory."""
    graph = level.graph
    clusters = _native.partition.find_clusters(*level.arrays, 1 / (CLUSTERS_PER_PARTITION * count), threads)
    size = int(clusters.max()) + 1
    stride = 1 + graph.num_edges // max(SAMPLED_EDGES, min(4 * graph.num_nodes, 64 * size))
    edges = _native.partition.contract(graph.indptr, graph.indices, clusters, size, stride)
    loads = np.stack([np.bincount(clusters, column, size) for column in level.loads.T], axis=1, dtype=np.float32)
    return clusters, Level(Graph(*edges), loads)


def _metis(level: Level, count: int) -> np.ndarray:
    import pymetis

    graph, nodes = level.graph, level.graph.num_nodes
    if nodes < 8 * count:  # METIS prints complaints when it runs out of nodes
        return (np.arange(nodes) % count).astype(np.uint16)
    # METIS wants each pair of neighbours once in each direction, with repeats as a weight.
    own = np.arange(nodes, dtype=graph.indices.dtype)
    offsets, sources = _native.partition.contract(graph.indptr, graph.indices, own, nodes, 1)
    starts = np.arange(nodes + 1) * nodes
    pairs, repeats = np.unique(np.repeat(starts[:-1], np.diff(offsets)) + sources, return_counts=True)
    adjacency = pymetis.CSRAdjacency(np.searchsorted(pairs, starts), np.remainder(pairs, nodes, out=pairs))
    # pymetis balances one weight, so it gets the sum of the three shares, and refining evens out each.
    shares = sum(column / max(1, column.sum(dtype=np.float64)) for column in level.loads.T)
    weights = 1 + np.minimum(shares * count * 2**24, 2**22).astype(np.int64)
    options = pymetis.Options(seed=1)
    parts = pymetis.part_graph(count, adjacency, vweights=weights, eweights=repeats, options=options).vertex_part
    signal.siginterrupt(signal.SIGTERM, True)  # METIS puts the handler back in a way that no longer ends a wait
    return np.asarray(parts).astype(np.uint16)
