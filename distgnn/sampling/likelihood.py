"""Which nodes a batch is likely to read (Kaler et al. 2023, SALIENT++), for choosing the rows to cache."""

import numpy as np

from distgnn._progress import report_progress
from distgnn.graph.arrays import slices
from distgnn.sampling.sampler import Sampler
from distgnn.sampling.weights import Weights

NODES_AT_ONCE = 1 << 16


def read_chances(sampler: Sampler, seeds: np.ndarray, batch_size: int) -> np.ndarray:
    """Each node's chance of being an input of a batch of `batch_size` of `seeds`, taking picks as independent."""
    chances = np.zeros(sampler.graph.num_nodes)
    chances[seeds] = min(1, batch_size / max(1, len(seeds)))
    for fanout in filter(None, sampler.fanouts):
        # A hop's targets are all nodes so far, and stay in the batch.
        chances = 1 - (1 - chances) * np.exp(_log_unpicked(sampler._picker.history.stored, chances, fanout))
    return chances


def _log_unpicked(weights: Weights, targeted: np.ndarray, fanout: int) -> np.ndarray:
    """Per node, the log of the chance that no target picks it. `targeted` is each node's chance of being one."""
    graph = weights.graph
    logs = np.zeros(len(targeted))
    for nodes in slices(graph.num_nodes, NODES_AT_ONCE):
        offsets = graph.indptr[nodes.start : nodes.stop + 1]
        edges, degrees = slice(offsets[0], offsets[-1]), np.diff(offsets)
        if weights.uniform:
            picked = np.minimum(1, fanout / np.maximum(degrees, 1)) if fanout > 0 else 1
            terms = np.repeat(_log_not(picked * targeted[nodes]), degrees)
        else:
            rows = np.repeat(np.arange(len(degrees)), degrees)
            terms = _log_not(_pick_chances(weights, edges, rows, fanout) * targeted[nodes][rows])
        np.add.at(logs, graph.indices[edges], terms)
        report_progress(f"finding the rows to cache, {nodes.stop / graph.num_nodes:.0%} of a hop")
    return logs


def _pick_chances(weights: Weights, edges: slice, rows: np.ndarray, fanout: int) -> np.ndarray:
    """For the edges of some whole rows, each of which is in its one of `rows`."""
    prob = np.ones(len(rows)) if weights.prob is None else weights.prob[edges].astype(np.float64)
    if weights.mask is not None:
        prob *= weights.mask[edges] != 0
    if fanout < 0:
        return prob > 0
    sums = np.maximum(np.bincount(rows, prob), 1e-300)
    return np.minimum(1, fanout * prob / sums[rows])


def _log_not(chances: np.ndarray) -> np.ndarray:
    return np.log1p(-np.minimum(chances, 1 - 1e-12))
