"""Decides which partition owns each node, and with it the node's in-edges. docs/cluster.md has the choices.

Three loads are balanced: nodes, in-edges and training nodes, or for links both ends of each training edge. A load's
imbalance is the largest distance of a partition from the mean, as a share of the mean. A node that alone has over half
of a partition's share can leave that load uneven. One that exceeds the whole share is not counted in it, so that the
other loads stay even, and hubs with that many in-edges go to different partitions.

The result is kept in the store's `derived/`. It is the same for any number of threads, and on any hosts with the same
pymetis and C library, from which METIS takes its random numbers.
"""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from distgnn import _native
from distgnn._system import available_memory
from distgnn.errors import ConfigError, require, require_choice
from distgnn.graph.arrays import as_ids, read_only, slices
from distgnn.graph.graph import Graph
from distgnn.graph.multilevel import Level, partition
from distgnn.graph.store import Store

METHODS = ("auto", "metis", "stream", "range")
MOST_PARTITIONS = 1024
TOLERANCE = 0.05
AUTO_METIS_SIZE = 2_000_000  # nodes plus edges
METIS_BYTES = 100  # per node, and per edge and its reverse each


@dataclass(frozen=True)
class Quality:
    """How good an assignment is.

    Attributes:
        cut: The share of the edges whose ends have different owners.
        nodes, edges, train: `[count]`. Each partition's nodes, in-edges and training nodes.
    """

    cut: float
    nodes: np.ndarray
    edges: np.ndarray
    train: np.ndarray

    @property
    def imbalance(self) -> dict[str, float]:
        """For "nodes", "edges" and "train", the largest distance of a partition from the mean, as a share of it."""
        loads = {"nodes": self.nodes, "edges": self.edges, "train": self.train}
        return {
            name: float(np.abs(load / load.mean() - 1).max()) if load.any() else 0.0 for name, load in loads.items()
        }


def assign(graph: Graph, train: np.ndarray, count: int, method: str = "auto", threads: int = 1) -> np.ndarray:
    """Return each node's partition, as read-only uint16, such that few edges are cut and the partitions are even.

    `train` holds node ids, or pairs of them. A node counts as often as it is listed. `threads` changes no result.
    """
    require_choice("cluster.partitioner", method, METHODS)
    _check_count(count)
    if method == "range" or count == 1 or graph.num_nodes == 0:
        sizes = [len(ids) for ids in split_by_range(graph, count)]
        return read_only(np.repeat(np.arange(count, dtype=np.uint16), sizes))
    method, edges = _resolve(graph, method), (graph.indptr, graph.indices)
    symmetric = _native.partition.is_symmetric(*edges, threads)
    needed = METIS_BYTES * (graph.num_nodes + graph.num_edges * (1 if symmetric else 2))
    if method == "metis" and needed > (available := available_memory()):
        raise ConfigError(
            f"cluster.partitioner is metis, which needs about {needed / 1e9:.1f} GB for this graph, and "
            f"{available / 1e9:.1f} GB are free. Set cluster.partitioner=stream."
        )
    targets = None if symmetric else _native.partition.sample_targets(*edges)
    loads, hubs = _loads(graph, _train_ids(graph, train), count)

    def attempt(coarsen: bool) -> np.ndarray:
        owners = partition(Level(graph, loads, targets), count, coarsen, threads)
        if len(np.unique(owners[hubs])) < len(hubs):
            owners = owners.copy()
            owners[hubs] = np.arange(len(hubs))
        return read_only(owners)

    def badness(owners: np.ndarray) -> tuple[float, float]:
        quality = measure(graph, train, owners, count, threads)
        return round(max(TOLERANCE, *quality.imbalance.values()), 2), quality.cut

    if method == "auto":
        return min(attempt(coarsen=False), attempt(coarsen=True), key=badness)
    return attempt(coarsen=method == "stream")


def owners_of(store: Store, count: int, method: str = "auto", threads: int = 1) -> np.ndarray:
    """`assign` for a store's graph and training nodes. The result is kept with the store."""
    graph, train = store.graph, store.splits["train"]
    key = ("owners-v2", count, _resolve(graph, method))
    return graph._derived.get(key, lambda: {"owners": assign(graph, train, count, method, threads)})["owners"]


def measure(graph: Graph, train: np.ndarray, owners: np.ndarray, count: int, threads: int = 1) -> Quality:
    _check_count(count)
    owners = as_ids(owners, "owners", count, np.uint16)
    require(len(owners) == graph.num_nodes, "len(owners)", len(owners), f"{graph.num_nodes}, one per node")
    cut = _native.partition.count_cut(graph.indptr, graph.indices, owners, threads)
    nodes, edges, seeds = np.zeros((3, count), np.int64)
    for part in slices(graph.num_nodes):
        nodes += np.bincount(owners[part], minlength=count)
        edges += np.bincount(owners[part], graph.indptr[1:][part] - graph.indptr[part], count).astype(np.int64)
    ids = _train_ids(graph, train)
    for part in slices(len(ids)):
        seeds += np.bincount(owners[ids[part]], minlength=count)
    return Quality(cut / max(1, graph.num_edges), nodes, edges, seeds)


def split_by_range(graph: Graph, count: int) -> list[range]:
    """Cut the ids into `count` ranges of about equal nodes plus edges. A range may be empty."""
    total = graph.num_nodes + graph.num_edges
    ids = range(graph.num_nodes)
    cuts = [bisect_left(ids, total * i // count, key=lambda v: v + int(graph.indptr[v])) for i in range(1, count)]
    return [range(start, stop) for start, stop in pairwise([0, *cuts, graph.num_nodes])]


def _resolve(graph: Graph, method: str) -> str:
    """On a small graph "auto" remains, and tries both METIS and streaming."""
    return "stream" if method == "auto" and graph.num_nodes + graph.num_edges > AUTO_METIS_SIZE else method


def _check_count(count: int) -> None:
    require(1 <= count <= MOST_PARTITIONS, "cluster.partitions", count, f"from 1 to {MOST_PARTITIONS}")


def _train_ids(graph: Graph, train: np.ndarray) -> np.ndarray:
    return as_ids(np.reshape(train, -1), "train", graph.num_nodes)


def _loads(graph: Graph, train: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each node's part in the three loads, and the hubs, which alone have more in-edges than a partition should."""
    loads = np.zeros((graph.num_nodes, 3), np.float32)
    nodes, edges, seeds = loads.T
    nodes[:] = 1
    np.subtract(graph.indptr[1:], graph.indptr[:-1], out=edges, casting="unsafe")
    np.add.at(seeds, train, np.float32(1))

    def excessive(load: np.ndarray) -> np.ndarray:
        return np.flatnonzero(load > max(1, (1 + TOLERANCE) * float(load.sum(dtype=np.float64)) / count))

    hubs = excessive(edges)[:count]
    # No assignment balances such a node. Counted in full, it would drive all others out of its partition.
    for load in (edges, seeds):
        while len(heavy := excessive(load)):
            load[heavy] = 1
    return loads, hubs
