"""Finds each source's best new links, by scoring it against every node in tiles of bounded size."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from distgnn.graph import Store
from distgnn.graph.arrays import slices
from distgnn.nn.link_decoders import Decoder
from distgnn.sampling.schedule import forward_relations

# A tile has at most this many sources, and its intermediate results about this many numbers.
TILE_SOURCES, TILE = 1024, 1 << 22


class Found(NamedTuple):
    """`[n]` each: source after source, and each source's links from the best, of rank 1, on."""

    src: np.ndarray
    dst: np.ndarray
    ranks: np.ndarray
    scores: np.ndarray


class Given(NamedTuple):
    """`[n]` each, in order of dst: pairs whose scores take the place of the decoder's."""

    src: np.ndarray
    dst: np.ndarray
    scores: np.ndarray


def best_new_links(
    store: Store, decoder: Decoder, embeddings: np.ndarray, sources: np.ndarray, k: int, given: Given | None = None
) -> Iterator[tuple[int, Found]]:
    """Up to `k` links from each of `sources`, which are distinct: in parts, each with the sources done so far.

    `embeddings` has a row for every node. A link leads to a node of a dst's type, and is new if it is no self-loop, no
    edge of the graph, and no validation or test edge.
    """
    known, k = _KnownLinks(store), min(k, store.num_nodes)
    for part in slices(len(sources), max(min(TILE_SOURCES, TILE // k), 1)):
        scores, targets = _best(known, decoder, embeddings, sources[part], k, given)
        rows, places = np.nonzero(scores > -np.inf)
        yield part.stop, Found(sources[part][rows], targets[rows, places], places + 1, scores[rows, places])


class _KnownLinks:
    """What is never listed.

    Attributes:
        targets: The ranges of the nodes of a dst's type.
        gone: Marks the nodes that only keep the place of an id from an earlier graph.
    """

    def __init__(self, store: Store) -> None:
        self._store, self.targets = store, store.node_types[store.seed_types[1]].ranges
        held = np.concatenate([store.seeds["valid"].nodes, store.seeds["test"].nodes])
        if store.undirected:
            held = np.concatenate([held, held[:, ::-1]])
        self._held_src, self._held_dst = held[np.argsort(held[:, 1])].T.copy()
        self.gone = np.ones(store.num_nodes, bool)
        self.gone[store.input_rows] = False

    def into(self, targets: slice) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The src and dst of the graph's edges, the held-out edges and the self-loops that end in these nodes."""
        nodes = np.arange(targets.start, targets.stop)
        offsets = self._store.indptr[targets.start : targets.stop + 1]
        yield forward_edges(self._store, slice(offsets[0], offsets[-1]), np.repeat(nodes, np.diff(offsets)))
        first, last = np.searchsorted(self._held_dst, np.array([targets.start, targets.stop], self._held_dst.dtype))
        yield self._held_src[first:last], self._held_dst[first:last]
        yield nodes, nodes


def forward_edges(store: Store, positions: np.ndarray | slice, dst: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The src and dst of the edges at these positions, but for those of relations that were added as reverses."""
    src, relations = store.graph.indices[positions], store.graph.relations
    if relations is None:
        return src, dst
    is_forward = np.isin(relations[positions], forward_relations(store))
    return src[is_forward], dst[is_forward]


@torch.no_grad()
def _best(
    known: _KnownLinks, decoder: Decoder, table: np.ndarray, sources: np.ndarray, k: int, given: Given | None
) -> tuple[np.ndarray, np.ndarray]:
    """`[len(sources), k]` scores and targets. A link that is not new scores minus infinity."""
    num_nodes, dim = table.shape
    left = torch.from_numpy(table[sources])
    row_of = np.full(num_nodes, -1, np.int32)
    row_of[sources] = np.arange(len(sources))
    best, targets = left.new_empty(len(sources), 0), torch.empty(len(sources), 0, dtype=torch.int64)
    per_target = len(sources) * decoder.numbers_per_pair(dim) + dim
    for tile in _tiles(known.targets, max(TILE // per_target, 1)):
        scores = decoder.all_pairs(left, torch.tensor(table[tile]))
        if given is not None:
            inside = np.arange(*np.searchsorted(given.dst, [tile.start, tile.stop]))
            inside = inside[row_of[given.src[inside]] >= 0]
            scores.numpy()[row_of[given.src[inside]], given.dst[inside] - tile.start] = given.scores[inside]
        scores.numpy()[:, np.flatnonzero(known.gone[tile])] = -np.inf
        for src, dst in known.into(tile):
            rows = row_of[src]
            scores.numpy()[rows[rows >= 0], dst[rows >= 0] - tile.start] = -np.inf
        scores, places = scores.topk(min(k, scores.shape[1]), sorted=False)
        best, order = torch.cat([best, scores], 1).topk(min(k, best.shape[1] + scores.shape[1]))
        targets = torch.cat([targets, places + tile.start], 1).gather(1, order)
    return best.numpy(), targets.numpy()


def _tiles(ranges: list[tuple[int, int]], size: int) -> Iterator[slice]:
    for start, stop in ranges:
        for first in range(start, stop, size):
            yield slice(first, min(first + size, stop))
