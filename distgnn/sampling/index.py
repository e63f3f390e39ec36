"""The index over fixed weights: each node's eligible edges, with an alias table if they have probabilities."""

from typing import NamedTuple

import numpy as np

from distgnn import _native
from distgnn.sampling.weights import Weights

WORD_BYTES = 4
MOST_BYTES_PER_EDGE = 8


class Index(NamedTuple):
    """See EdgeIndex in ops/sampling/sampling.h. `words` is `[slots, stride]`."""

    starts: np.ndarray
    counts: np.ndarray
    words: np.ndarray
    holds_offsets: bool
    totals: np.ndarray


def load_index(weights: Weights, *, needs_positions: bool, needs_weights: bool, threads: int) -> Index:
    """Build the index, or find it with the graph's store. Its forms all give the same picks."""
    graph, counts = weights.graph, weights.totals["degrees"]
    eligible = int(counts.sum(dtype=np.int64))
    # Holding sources saves a cache miss per pick, but loses the edges' positions.
    holds_offsets = needs_positions or graph.indices.dtype != np.int32
    stride = 1 if weights.prob is None else 2
    # A slot is its edge's position only if all edges are eligible. Otherwise it holds the edge's weight too, where
    # there is room, or else the offset by which to find that.
    if needs_weights and not holds_offsets and eligible < graph.num_edges:
        if 3 * WORD_BYTES * eligible + graph.indptr.nbytes <= MOST_BYTES_PER_EDGE * graph.num_edges:
            stride = 3
        else:
            holds_offsets = True

    def build() -> dict[str, np.ndarray]:
        arrays = {}
        starts = graph.indptr
        # Where few edges drop out, gaps in the graph's own layout cost less than offsets of our own.
        if graph.indptr.nbytes < WORD_BYTES * stride * (graph.num_edges - eligible):
            starts = arrays["starts"] = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
        arrays["words"] = np.zeros((starts[-1], stride), np.uint32)
        arrays["totals"] = np.zeros(0 if weights.prob is None else graph.num_nodes)
        index = Index(starts, counts, arrays["words"], holds_offsets, arrays["totals"])
        _native.fill_index(weights.native, index, threads)
        return arrays

    arrays = graph._derived.get(("index-v2", weights.names, holds_offsets, stride), build)
    return Index(arrays.get("starts", graph.indptr), counts, arrays["words"], holds_offsets, arrays["totals"])
