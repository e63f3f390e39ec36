"""The order in which exact inference visits nodes."""

import numpy as np

from distgnn import _native
from distgnn.graph import Graph

# A cluster's rows of a hidden layer fit in the last-level cache.
CLUSTER_NODES = 4096
# A smaller graph's rows are cached in any order. Clustering a larger one would hold up the first scores.
FEWEST_NODES, MOST_NODES = 100_000, 30_000_000


def by_cluster(graph: Graph, nodes: np.ndarray, threads: int) -> np.ndarray:
    """Put neighbours together, so that most edges read a row that another has just read.

    The clusters are kept with the store. Finding them pays only if a good part of the graph is visited.
    """
    total = graph.num_nodes
    if not FEWEST_NODES <= total <= MOST_NODES or len(nodes) < total / 4:
        return nodes

    def build() -> dict[str, np.ndarray]:
        loads = np.ones(3 * total, np.float32)
        share = CLUSTER_NODES / total
        clusters = _native.partition.find_clusters(graph.indptr, graph.indices, loads, None, share, threads)
        return {"order": np.argsort(clusters, kind="stable").astype(graph.indices.dtype)}

    order = graph._derived.get(("visiting-order-v1", CLUSTER_NODES), build)["order"]
    wanted = np.zeros(total, bool)
    wanted[nodes] = True
    return order[wanted[order]].astype(nodes.dtype, copy=False)
