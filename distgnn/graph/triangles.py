"""How often two neighbours of a node are linked themselves."""

import numpy as np

MOST_PAIRS = 200_000


def closed_share(pairs: np.ndarray, num_nodes: int) -> float:
    """Among the last of these `[n, 2]` edges, taken as undirected: the share of paths of two that an edge closes.

    Each edge starts one path, through the next neighbour of its node, so the work follows the edges and not the hubs.
    """
    one, other = pairs[-MOST_PAIRS:].astype(np.int64).T
    one, other = one[one != other], other[one != other]
    keys = np.unique(np.concatenate([one * num_nodes + other, other * num_nodes + one]))
    nodes, neighbours = np.divmod(keys, num_nodes)
    ends = (neighbours[:-1] * num_nodes + neighbours[1:])[nodes[:-1] == nodes[1:]]
    return float(np.isin(ends, keys).mean()) if len(ends) > 0 else 0.0
