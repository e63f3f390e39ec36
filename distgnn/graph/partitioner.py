"""Decides which partition owns each node, and with it the node's in-edges."""

from bisect import bisect_left
from itertools import pairwise

from distgnn.graph.graph import Graph


def split_by_range(graph: Graph, count: int) -> list[range]:
    """Cut the ids into `count` ranges of about equal nodes plus edges. A range may be empty."""
    total = graph.num_nodes + graph.num_edges
    ids = range(graph.num_nodes)
    cuts = [bisect_left(ids, total * i // count, key=lambda v: v + int(graph.indptr[v])) for i in range(1, count)]
    return [range(start, stop) for start, stop in pairwise([0, *cuts, graph.num_nodes])]
