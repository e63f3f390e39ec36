"""What a search for links is asked, and what it finds. `link_search` carries it out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distgnn.graph.arrays import distinct
from distgnn.training.tasks.known_links import Sources, Targets


@dataclass(frozen=True)
class Search:
    """
    Attributes:
        candidates: Distinct nodes, in rising order.
        banned: What each source may not lead to.
        given: Links whose `given_scores` take the place of the decoder's.
    """

    sources: Sources
    candidates: np.ndarray
    banned: Targets
    given: Targets | None = None
    given_scores: np.ndarray | None = None

    def of(self, rows: np.ndarray) -> Search:
        """For some of the sources, which may repeat."""
        assert self.given is None
        return Search(self.sources.at(rows), self.candidates, self.banned.of(rows))

    def counts(self) -> np.ndarray:
        """How many candidates each source has."""
        rows, places = placed(self.banned, self.candidates)
        banned = distinct(rows * len(self.candidates) + places) // max(len(self.candidates), 1)
        return len(self.candidates) - np.bincount(banned, minlength=len(self.sources.nodes))


class Best(NamedTuple):
    """`[n, k]` each, from a source's best on. Where it has fewer candidates, the last scores are minus infinity."""

    scores: np.ndarray
    nodes: np.ndarray


def placed(targets: Targets, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of those targets that are candidates, and their places among those."""
    places, is_candidate = places_among(targets.nodes, candidates)
    return targets.rows[is_candidate], places[is_candidate]


def places_among(nodes: np.ndarray, ascending: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each node's place, and whether it is there."""
    places = np.searchsorted(ascending, nodes)
    return places, np.searchsorted(ascending, nodes, side="right") > places
