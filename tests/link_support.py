"""What the tests of link prediction share."""

from types import SimpleNamespace

import numpy as np

from distgnn import Graph
from distgnn.graph import Seeds
from distgnn.graph.outline import NodeType
from distgnn.sampling.link_config import LinkConfig
from distgnn.sampling.negatives import WithNegatives
from distgnn.sampling.schedule import Schedule
from tests.support import SMALL

# A generated graph of 8 communities. An epoch has about 10 steps.
LINKS = SMALL | {
    "data.generate": {"nodes": 400, "edges": 3000, "features": 12, "classes": 8, "signal": 1.0},
    "train.task": "link",
    "train.batch_size": 256,
    "train.epochs": 2,
    "link.dim": 8,
}


def outline(train, num_nodes, undirected=False, valid=(), test=(), negatives=None, negative_pairs=None):
    """All that a schedule or a task may read of a store: it has no in-edges and no features."""
    train, valid, test = (np.asarray(edges, np.int32).reshape(-1, 2) for edges in (train, valid, test))
    edges = np.concatenate([train, train[:, ::-1]]) if undirected else train
    return SimpleNamespace(
        indptr=Graph.from_edges(*edges.T, num_nodes).indptr,
        num_nodes=num_nodes,
        num_edges=len(edges),
        undirected=undirected,
        has_reverses=undirected,
        timed=False,
        node_types=[NodeType("node", [(0, num_nodes)], 0)],
        seed_types=(0, 0),
        seeds={"train": Seeds(train), "valid": Seeds(valid), "test": Seeds(test)},
        negatives={} if negatives is None else {"valid": negatives},
        negative_pairs={} if negative_pairs is None else {"valid": negative_pairs},
    )


def link_schedule(store, batch_size, seed=0, locality=None, **options):
    return Schedule(WithNegatives(store, seed, LinkConfig(**options)), batch_size, locality)


def distinct_edges(nodes, count, seed=0):
    """`[count, 2]` edges with no loop, no repeat and no reverse of another."""
    pairs = np.stack(np.triu_indices(nodes, 1), axis=1).astype(np.int32)
    return np.random.default_rng(seed).permutation(pairs)[:count]


def pairs_in(block):
    """A block's edges as (src, dst) in global ids."""
    dst = np.repeat(block.dst_nodes, np.diff(block.indptr))
    return list(zip(block.src_nodes[block.indices].tolist(), dst.tolist(), strict=True))


def both_ways(edges):
    return {pair for src, dst in np.asarray(edges).tolist() for pair in ((src, dst), (dst, src))}
