"""Scores sources against all candidates in tiles of bounded size, for their best links or for the ranks of given ones.

The trainers take turns at blocks of sources. The blocks are the same for any number of trainers, and so are the scores.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from distgnn._progress import report_progress
from distgnn.graph.arrays import divide_up, slices
from distgnn.nn.link_decoders import Decoder
from distgnn.training.group import Group
from distgnn.training.tasks.known_links import Targets
from distgnn.training.tasks.link_scoring import for_decoder
from distgnn.training.tasks.query import Lookup
from distgnn.training.tasks.searches import Best, Search, places_among
from distgnn.training.tasks.task import Reporting, finished

# A tile's intermediate results have about this many numbers. It has at most so many sources, and at least so many if
# it spans all candidates.
TILE, MOST_SOURCES, FEWEST_SOURCES = 1 << 22, 1024, 32
TILES_PER_NOTE = 64
# The best of a row are looked for among groups of this many scores first.
GROUP = 16


def search_alone(search: Search, k: int, decoder: nn.Module, embeddings: Lookup) -> Best:
    """`Ranker.best` in one process."""
    return finished(Ranker(decoder, embeddings, Group()).best(search, k))


class Ranker:
    """All trainers of `group` make the same calls, and all get the results."""

    def __init__(self, decoder: nn.Module | None, embeddings: Lookup, group: Group) -> None:
        assert isinstance(decoder, Decoder)
        self._decoder, self._embeddings, self._group = decoder, embeddings, group

    def best(self, search: Search, k: int) -> Reporting[Best]:
        """At most as many as there are candidates, of which there must be one."""
        tiles, k = _Tiles(self._decoder, self._embeddings, search), min(k, len(search.candidates))
        scores = np.zeros((len(search.sources.nodes), k), tiles.dtype)
        places = np.zeros(scores.shape, np.int64)

        def find(block: slice) -> None:
            scores[block], places[block] = _best_of(tiles.of(block), k)

        yield from self._in_turns(tiles, find, scores, places)
        return Best(scores, search.candidates[places])

    def ranks(self, search: Search, targets: np.ndarray) -> Reporting[tuple[np.ndarray, np.ndarray]]:
        """How many of each source's other candidates outscore its one target, and how many tie with it.

        The targets must be candidates, and may be banned.
        """
        tiles, places = _Tiles(self._decoder, self._embeddings, search), np.searchsorted(search.candidates, targets)
        above, tied = np.zeros((2, len(targets)), np.int64)

        def count(block: slice) -> None:
            # A target's score must come from the same product as the others', or rounding would break ties.
            own = np.empty((block.stop - block.start, 1), tiles.dtype)
            if tiles.count > 1:  # a first pass finds those scores, in whichever tiles they are
                for _ in tiles.of(block, places[block], own):
                    pass
            for _, scores in tiles.of(block, places[block], own):
                above[block] += (scores.numpy() > own).sum(1, dtype=np.int32)
                tied[block] += (scores.numpy() == own).sum(1, dtype=np.int32)

        yield from self._in_turns(tiles, count, above, tied)
        return above, tied

    def _in_turns(self, tiles: _Tiles, work: Callable[[slice], None], *results: np.ndarray) -> Reporting[None]:
        """`work` fills a block's rows of `results`, which start as zeros. All trainers yield equally often."""
        rank, size = self._group.rank, self._group.size
        blocks = list(slices(len(results[0]), tiles.height))
        for turn, some in enumerate(slices(len(blocks), size), 1):
            with torch.no_grad():
                for block in blocks[some][rank : rank + 1]:
                    work(block)
            if turn % max(TILES_PER_NOTE // tiles.count, 1) == 0:
                yield f"ranking, {some.stop / len(blocks):.0%}"
        for result in results:
            self._group.sum(torch.from_numpy(result))


class _Tiles:
    """A block of `height` sources has `count` tiles of scores."""

    def __init__(self, decoder: Decoder, embeddings: Lookup, search: Search) -> None:
        self._decoder, self._embeddings, self._search = decoder, embeddings, search
        like, total = embeddings(search.candidates[:1]), len(search.candidates)
        pairs = max(TILE // decoder.numbers_per_pair(like.shape[1]), 1)
        self.height = min(MOST_SOURCES, pairs // total if pairs // total >= FEWEST_SOURCES else int(pairs**0.5))
        self._width = min(pairs // self.height, total)
        self.count, self.dtype = divide_up(total, self._width), like.dtype

    def of(
        self, block: slice, places: np.ndarray | None = None, own: np.ndarray | None = None
    ) -> Iterator[tuple[int, Tensor]]:
        """Each tile's first place among the candidates, and its scores, which are minus infinity where banned.

        With one of `places` for each source, its score is moved to `own`.
        """
        search, decoder = self._search, self._decoder
        sources = search.sources.at(block)
        vectors = self._vectors(sources.nodes)
        queries = decoder.queries(vectors, torch.tensor(sources.relations, dtype=torch.int64, device=vectors.device))
        changes = [self._changes(search.banned, None, block)]
        if search.given is not None:
            changes.insert(0, self._changes(search.given, search.given_scores, block))
        for tile in slices(len(search.candidates), self._width):
            targets = self._all_targets if self.count == 1 else self._vectors(search.candidates[tile])
            scores = decoder.all_pairs(queries, targets).cpu()
            if places is not None and own is not None:
                rows = np.flatnonzero((places >= tile.start) & (places < tile.stop))
                own[rows, 0] = scores.numpy()[rows, places[rows] - tile.start]
                scores.numpy()[rows, places[rows] - tile.start] = -np.inf
            for rows, columns, values in changes:
                inside = slice(*np.searchsorted(columns, [tile.start, tile.stop]))
                scores.numpy()[rows[inside], columns[inside] - tile.start] = values[inside]
            report_progress("ranking")
            yield tile.start, scores

    @cached_property
    def _all_targets(self) -> Tensor:
        return self._vectors(self._search.candidates)

    def _vectors(self, nodes: np.ndarray) -> Tensor:
        return self._decoder.vectors(for_decoder(self._embeddings(nodes), self._decoder))

    def _changes(self, targets: Targets, scores: np.ndarray | None, block: slice) -> tuple[np.ndarray, ...]:
        """The block's rows, columns and new scores, in order of column."""
        entries = np.arange(*np.searchsorted(targets.rows, [block.start, block.stop]))
        columns, is_candidate = places_among(targets.nodes[entries], self._search.candidates)
        order = np.flatnonzero(is_candidate)[np.argsort(columns[is_candidate])]
        values = np.full(len(order), -np.inf) if scores is None else scores[entries[order]]
        return targets.rows[entries[order]] - block.start, columns[order], values


def _best_of(tiles: Iterator[tuple[int, Tensor]], k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's k highest scores, and their places."""
    best_scores = best_places = torch.empty(0)
    for start, tile in tiles:
        scores, places = _contenders(tile, k)
        if start > 0:
            scores, places = torch.cat([best_scores, scores], 1), torch.cat([best_places, places + start], 1)
        best_scores, order = scores.topk(min(k, scores.shape[1]))
        best_places = places.gather(1, order)
    return best_scores.numpy(), best_places.numpy()


def _contenders(tile: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Some of each row's scores, with their places. A row's k best lie in the k groups with the highest maxima."""
    count, width = tile.shape
    groups = width // GROUP
    if groups < 4 * k:
        return tile, torch.arange(width).expand(count, width)
    best_groups = tile[:, : groups * GROUP].unflatten(1, (GROUP, groups)).amax(1).topk(k, sorted=False).indices
    members = (best_groups.unsqueeze(1) + groups * torch.arange(GROUP).unsqueeze(1)).flatten(1)
    places = torch.cat([members, torch.arange(groups * GROUP, width).expand(count, -1)], 1)
    return tile.gather(1, places), places
