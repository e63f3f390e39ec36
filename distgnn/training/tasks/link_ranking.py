"""Metrics that rank a split's edges among all candidates of the right type, leaving out known edges."""

from __future__ import annotations

from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from distgnn.graph import Outline
from distgnn.graph.arrays import distinct
from distgnn.graph.store import SPLITS
from distgnn.training.tasks import link_metrics
from distgnn.training.tasks.known_links import Edges, Sources, Targets, loops, matches, split_edges, targets_of
from distgnn.training.tasks.metric_names import cutoff
from distgnn.training.tasks.searches import Search, placed, places_among

if TYPE_CHECKING:
    from distgnn.training.tasks.link_search import Ranker
    from distgnn.training.tasks.task import Reporting

# While training, a validation ranks evenly spread sources: as many as give about this many scores, or these few.
VALIDATED_SCORES, FEWEST_VALIDATED = 1 << 27, 2000


def _validated(count: int, candidates: np.ndarray, is_final: bool) -> np.ndarray:
    most = count if is_final else min(count, max(VALIDATED_SCORES // len(candidates), FEWEST_VALIDATED))
    return np.arange(most) * count // max(most, 1)


def _joined(store: Outline, split: str, num_relations: int, reverse: bool = False) -> Edges:
    parts = [loops(np.empty(0, np.int64)), *split_edges(store, [split], num_relations, reverse)]
    src, relations, dst = map(np.concatenate, zip(*parts, strict=True))
    return src, relations, dst


def split_sources(store: Outline, split: str, num_relations: int, reverse: bool = False) -> Sources:
    """Those with an edge in the split, each once."""
    src, relations, _ = _joined(store, split, num_relations, reverse)
    return Sources(*np.divmod(distinct(src * 2 * num_relations + relations), 2 * num_relations))


def earlier_links(store: Outline, split: str, sources: Sources, num_relations: int, reverse: bool = False) -> Targets:
    """What a list for this split leaves out: the edges of the splits before it and, except for triples, self-loops."""
    edges = split_edges(store, SPLITS[: SPLITS.index(split)], num_relations, reverse)
    return targets_of(sources, chain(edges, [loops(sources.nodes)] if num_relations == 1 else []))


class Lists:
    """`recall@K` and `ndcg@K`: each source's list of its best K, against its edges in the split."""

    def __init__(self, store: Outline, split: str, num_relations: int, is_final: bool = True) -> None:
        candidates, sources = np.sort(store.existing(store.seed_types[1])), split_sources(store, split, num_relations)
        self.sources = sources = sources.at(_validated(len(sources.nodes), candidates, is_final))
        self._search = Search(sources, candidates, earlier_links(store, split, sources, num_relations))
        wanted = distinct(self._keys(targets_of(sources, split_edges(store, [split], num_relations))))
        banned = np.sort(self._keys(self._search.banned))
        self._rows, places = np.divmod(wanted[~places_among(wanted, banned)[1]], len(candidates))
        self._targets = candidates[places]

    def _keys(self, targets: Targets) -> np.ndarray:
        rows, places = placed(targets, self._search.candidates)
        return rows * len(self._search.candidates) + places

    def measure(self, names: list[str], ranker: Ranker) -> Reporting[dict[str, float]]:
        k, rows = min(max(map(cutoff, names)), len(self._search.candidates)), self._rows
        best = yield from ranker.best(self._search, k + 1)
        count, length = best.nodes.shape
        width = int(self._search.candidates[-1]) + 1
        listed = np.where(best.scores > -np.inf, np.arange(count)[:, None] * width + best.nodes, -1).ravel()
        order = np.argsort(listed)
        found, entries = matches(listed[order], rows * width + self._targets)
        above, tied = np.full(len(rows), k), np.zeros(len(rows), np.int64)
        above[found] = order[entries] % length

        # A list does not show how many tie at its end, so the edges of a list with any tie are ranked one by one.
        has_ties = ((best.scores[:, 1:] == best.scores[:, :-1]) & (best.scores[:, 1:] > -np.inf)).any(1)[rows]
        if has_ties.any():
            ranks = yield from ranker.ranks(self._search.of(rows[has_ties]), self._targets[has_ties])
            above[has_ties], tied[has_ties] = ranks
        return {name: link_metrics.of_lists(name, rows, above, tied) for name in names}

    def guessing(self, name: str) -> float:
        tied = self._search.counts()[self._rows] - 1
        return link_metrics.of_lists(name, self._rows, np.zeros_like(tied), tied)


class FilteredRanks:
    """`mrr`, `hits@K` and `auroc`: each triple's tail, and its head, among all nodes that make no other true triple."""

    def __init__(self, store: Outline, split: str, num_relations: int, is_final: bool = True) -> None:
        self._ends: list[tuple[Search, np.ndarray]] = []
        for reverse in (False, True):
            candidates = np.sort(store.existing(store.seed_types[0 if reverse else 1]))
            src, relations, dst = _joined(store, split, num_relations, reverse)
            rows = _validated(len(src), candidates, is_final)
            sources = Sources(src[rows], relations[rows])
            known = targets_of(sources, split_edges(store, SPLITS, num_relations, reverse))
            self._ends.append((Search(sources, candidates, known), dst[rows]))

    def measure(self, names: list[str], ranker: Ranker) -> Reporting[dict[str, float]]:
        ranks = []
        for search, targets in self._ends:
            ranks.append((yield from ranker.ranks(search, targets)))
        above, tied = np.concatenate(ranks, axis=1)
        return {name: self._of_ranks(name, above, tied) for name in names}

    def guessing(self, name: str) -> float:
        others = self._others()
        return self._of_ranks(name, np.zeros_like(others), others)

    def _of_ranks(self, name: str, above: np.ndarray, tied: np.ndarray) -> float:
        if name != "auroc":
            return link_metrics.of_ranks(name, above, tied)
        others = self._others()
        return float(1 - np.mean(np.where(others > 0, (above + tied / 2) / np.maximum(others, 1), 0.5)))

    def _others(self) -> np.ndarray:
        return np.concatenate([search.counts() for search, _ in self._ends])
