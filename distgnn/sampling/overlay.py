"""A graph in which a few rows are replaced or new, as `GraphRows` and `PairRows`."""

from dataclasses import dataclass

import numpy as np

from distgnn.graph.derived import Arrays
from distgnn.sampling.batches import Picked, merge_picks, merge_totals
from distgnn.sampling.exclusion import Exclusion
from distgnn.sampling.request import HopRequest
from distgnn.sampling.rows import PlainRows
from distgnn.sampling.segments import SegmentRows

Rows = PlainRows | SegmentRows


@dataclass(frozen=True)
class OverlaidRows:
    """A node's row is that of `over`, whose row ids are sorted, or else that of `under`."""

    under: Rows
    over: Rows | None = None

    @property
    def unbiased(self) -> bool:
        return self.under.unbiased

    def sizes(self, nodes: np.ndarray) -> np.ndarray:
        """How many in-edges each node has, of any time and weight."""
        parts, places = self._split(nodes)
        indptrs = [(rows.picker.graph.indptr, local) for rows, local, _ in parts]
        return np.concatenate([indptr[local + 1] - indptr[local] for indptr, local in indptrs])[places]

    def pick(self, nodes: np.ndarray, request: HopRequest, times: np.ndarray | None = None) -> Picked:
        parts, places = self._split(nodes)
        picks = [rows.pick(local, request, None if times is None else times[which]) for rows, local, which in parts]
        return merge_picks(picks, places)

    def totals(self, nodes: np.ndarray, excluded: Exclusion | None = None, times: np.ndarray | None = None) -> Arrays:
        parts, places = self._split(nodes)
        totals = [rows.totals(local, excluded, None if times is None else times[which]) for rows, local, which in parts]
        return totals[0] if len(totals) == 1 else merge_totals(totals, places)

    def history(
        self, nodes: np.ndarray, sources: np.ndarray, times: np.ndarray, relations: tuple[int, ...] | None
    ) -> np.ndarray:
        parts, places = self._split(nodes)
        found = []
        for rows, local, which in parts:
            assert isinstance(rows, SegmentRows)
            found.append(rows.history(local, sources[which], times[which], relations))
        return np.concatenate(found)[places]

    def _split(self, nodes: np.ndarray) -> tuple[list[tuple[Rows, np.ndarray, np.ndarray]], np.ndarray]:
        """For each graph that has any of the nodes: their rows there, and which they are. Then each one's new place."""
        everywhere = np.arange(len(nodes))
        if self.over is None:
            return [(self.under, nodes, everywhere)], everywhere
        ids = self.over.picker.graph._row_ids
        assert ids is not None
        rows = ids[:-1].searchsorted(nodes).astype(nodes.dtype)
        is_over = ids[rows] == nodes
        under, over = (~is_over).nonzero()[0], is_over.nonzero()[0]
        if len(over) == 0:
            return [(self.under, nodes, everywhere)], everywhere
        if len(under) == 0:
            return [(self.over, rows, everywhere)], everywhere
        places = np.concatenate([under, over]).argsort(kind="stable")
        return [(self.under, nodes[under], under), (self.over, rows[over], over)], places
