"""Finds each source's best new links, by scoring it against every node in tiles of bounded size."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from distgnn.graph import Store
from distgnn.graph.arrays import slices
from distgnn.nn.link_decoders import Decoder

# A tile has at most this many sources, and its intermediate results about this many numbers.
TILE_SOURCES, TILE = 1024, 1 << 22


class Found(NamedTuple):
    """`[n]` each: source after source, and each source's links from the best, of rank 1, on."""

    src: np.ndarray
    dst: np.ndarray
    ranks: np.ndarray
    scores: np.ndarray


def best_new_links(
    store: Store, decoder: Decoder, embeddings: np.ndarray, sources: np.ndarray, k: int
) -> Iterator[tuple[int, Found]]:
    """Up to `k` links from each of `sources`, which are distinct: in parts, each with the sources done so far.

    `embeddings` has a row for every node. A link is new if it is no self-loop, no edge of the graph, and no validation
    or test edge.
    """
    held = np.concatenate([store.seeds[name].nodes for name in ("valid", "test")])
    held = np.concatenate([held, held[:, ::-1]]) if store.undirected else held
    held = held[np.argsort(held[:, 1])].T.copy()
    k = min(k, store.graph.num_nodes)
    for part in slices(len(sources), max(min(TILE_SOURCES, TILE // k), 1)):
        scores, targets = _best(store, held, decoder, embeddings, sources[part], k)
        rows, places = np.nonzero(scores > -np.inf)
        yield part.stop, Found(sources[part][rows], targets[rows, places], places + 1, scores[rows, places])


@torch.no_grad()
def _best(
    store: Store, held: np.ndarray, decoder: Decoder, table: np.ndarray, sources: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """`[len(sources), k]` scores and targets. A link that is not new scores minus infinity."""
    graph, left = store.graph, torch.from_numpy(table[sources])
    row_of = np.full(graph.num_nodes, -1, np.int32)
    row_of[sources] = np.arange(len(sources))
    best, targets = left.new_empty(len(sources), 0), torch.empty(len(sources), 0, dtype=torch.int64)
    dim = table.shape[1]
    per_target = len(sources) * decoder.numbers_per_pair(dim) + dim
    for tile in slices(graph.num_nodes, max(TILE // per_target, 1)):
        scores, nodes = decoder.all_pairs(left, torch.tensor(table[tile])), np.arange(tile.start, tile.stop)
        offsets = graph.indptr[tile.start : tile.stop + 1]
        in_graph = graph.indices[offsets[0] : offsets[-1]], np.repeat(nodes, np.diff(offsets))
        held_out = held[:, slice(*np.searchsorted(held[1], np.array([tile.start, tile.stop], held.dtype)))]
        for src, dst in (in_graph, held_out, (nodes, nodes)):
            rows = row_of[src]
            scores.numpy()[rows[rows >= 0], dst[rows >= 0] - tile.start] = -np.inf
        scores, places = scores.topk(min(k, len(nodes)), sorted=False)
        best, order = torch.cat([best, scores], 1).topk(min(k, tile.stop))
        targets = torch.cat([targets, places + tile.start], 1).gather(1, order)
    return best.numpy(), targets.numpy()
