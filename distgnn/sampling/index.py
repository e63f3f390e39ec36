"""The index over fixed weights: each node's eligible edges, with an alias table if they have probabilities."""

import numpy as np

from distgnn import _native
from distgnn.sampling.weights import Weights

# starts, counts, words and whether they hold offsets: see EdgeIndex in ops/sampling/sampling.h.
Index = tuple[np.ndarray, np.ndarray, np.ndarray, bool]


def load_index(weights: Weights, want_edges: bool, threads: int) -> Index:
    """Build the index, or find it with the graph's store. It takes at most 8 bytes per edge of the graph."""
    graph, counts = weights.graph, weights.totals["degrees"]
    # Holding sources saves a cache miss per pick, but loses the edges' positions. The picks are the same.
    offsets = want_edges or graph.indices.dtype != np.int32
    stride = 1 if weights.prob is None else 2

    def build() -> dict[str, np.ndarray]:
        starts = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
        # Where few edges drop out, gaps in the graph's own layout cost less than offsets of our own.
        packed = starts.nbytes < 4 * stride * (graph.num_edges - starts[-1])
        starts = starts if packed else graph.indptr
        words = np.zeros((starts[-1], stride), np.uint32)
        _native.fill_index(weights.native, (starts, counts, words, offsets), threads)
        return {"words": words, "starts": starts} if packed else {"words": words}

    arrays = graph._derived.get(("index-v1", weights.names, offsets), build)
    return arrays.get("starts", graph.indptr), counts, arrays["words"], offsets
