"""Neighbor sampling (Hamilton, Ying and Leskovec 2017).

With the index, repeats are drawn again, and after 4 * fanout + 12 draws a scan of the other edges completes the pick,
which keeps the law exact for skewed weights. Rejection tries edges against their row's highest weight, and falls back
on a scan in the same way. Quickselect keeps the edges of lowest Exp(1) / weight. All follow the same law, to about
2^-32 per edge and draw. Weights are held in float32, and a positive one counts as at least 1e-45.

With `prob` and no replacement, `block.edge_weights` holds Des Raj's estimator (1956) of the weighted mean.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from distgnn import _native
from distgnn.errors import ConfigError, require_choice
from distgnn.graph import Graph
from distgnn.graph.batch import Scheme
from distgnn.sampling.arguments import checked_fanouts, checked_flag
from distgnn.sampling.history import Change, WeightHistory
from distgnn.sampling.index import Index, load_index
from distgnn.sampling.picker import Hop, Picker, PickOptions, SegmentRule
from distgnn.sampling.request import HopRequest
from distgnn.sampling.sampler import Sampler
from distgnn.sampling.weights import Weights

CHANGED_PICKS = ("rejection", "quickselect")
PICKS = ("auto", "index", *CHANGED_PICKS)


class NeighborSampler(Sampler):
    """Each node picks `fanout` of its in-edges, independently of other nodes.

    With weights, edges are drawn one after another, each with a chance in proportion to its weight among those
    left. A node with no more eligible edges than the fanout keeps them all, unless `replace` is set.

    Args:
        fanouts: Edges per node, relation and hop, from the seeds outward; -1 for all.
        prob: The name of edge data that holds weights. Edges of weight 0 are never picked.
        mask: The name of edge data that is false or 0 for edges that are never picked.
        replace: Draw exactly `fanout` times, so that an edge may repeat.
        pick: How weights and masks are read. "index" builds an index once, after which a pick costs its fanout.
            "rejection" keeps 16 bytes per node, and costs the fanout times a row's highest weight over its mean, or
            at worst a few scans. "quickselect" scans each row. "auto" uses the index until `set_weights` changes
            the weights. They follow the same law, but draw different edges. With relations or times, rows are always
            scanned.
        changed_pick: What "auto" uses from then on: "rejection" or "quickselect".
        unbiased: Give blocks what makes them unbiased estimates of the whole neighbourhood, weighted by `prob`.
            If false, nothing but the picks is read, and they all count alike.
        seed: Keys every draw.
        threads: All cores by default. Batches do not depend on it.
        edge_ids: Fill `Block.edge_ids`.
        edge_data: The names to put in `Block.edge_data`.
        values: The name of edge data to put in `Block.values`, with its whole-graph sums.
        by_time: Which of the edges before a seed's time are picked. "uniform" draws among them. "latest" draws
            nothing, and takes the last ones for the whole neighbourhood; of equal times, those that were given last.
        window: The greatest age of an edge that is seen, in the unit of the graph's times.
        degrees: In a graph with times, fill `Block.degrees` and its kin, which costs a search for each node.
    """

    def __init__(
        self,
        graph: Graph,
        fanouts: Sequence[int],
        *,
        prob: str | None = None,
        mask: str | None = None,
        replace: bool = False,
        pick: str = "auto",
        changed_pick: str = "rejection",
        unbiased: bool = True,
        seed: int = 0,
        threads: int | None = None,
        edge_ids: bool = False,
        edge_data: Sequence[str] = (),
        values: str | None = None,
        by_time: str = "uniform",
        window: int | None = None,
        degrees: bool = True,
    ) -> None:
        options = PickOptions(prob, mask, unbiased, threads, edge_ids, edge_data, values, by_time, window, degrees)
        samples = max(checked_fanouts("fanouts", fanouts)) > 0
        picker = NeighborPicker(graph, options, replace=replace, pick=pick, changed_pick=changed_pick, samples=samples)
        super().__init__(picker, fanouts, seed)


class NeighborPicker(Picker):
    """`samples` is false where every row will be read whole, so that an index would not pay."""

    def __init__(
        self, graph: Graph, options: PickOptions, *, replace: bool, pick: str, changed_pick: str, samples: bool
    ) -> None:
        require_choice("pick", pick, PICKS)
        require_choice("changed_pick", changed_pick, CHANGED_PICKS)
        self.replace = checked_flag("replace", replace)
        self._stored_pick = "index" if pick == "auto" else pick
        self._changed_pick = changed_pick if pick == "auto" else pick
        self._samples = samples
        super().__init__(graph, options)

    def _read(self, graph: Graph) -> None:
        super()._read(graph)
        self.index: Index | None = None
        stored = self.history.stored
        if self._stored_pick == "index" and self._samples and graph.plain and not stored.uniform:
            needs_weights = self.gives_weights(stored, fanout=1)
            self.index = load_index(
                stored, needs_positions=self.needs_positions, needs_weights=needs_weights, threads=self.threads
            )

    def _history_of(self, stored: Weights) -> WeightHistory:
        if not self.graph.plain:
            return super()._history_of(stored)
        if self._stored_pick == "rejection" and not stored.uniform:
            stored = stored.with_bounds(self.threads)
        return WeightHistory(stored, self.threads, keeps_bounds=self._changed_pick == "rejection")

    def change_weights(self, changes: Sequence[Change], consumed: int) -> None:
        if changes and self._changed_pick == "index":
            raise ConfigError("pick=index needs fixed weights. To change them, use pick=auto or pick=rejection.")
        super().change_weights(changes, consumed)

    def pick(self, weights: Weights, nodes: np.ndarray, request: HopRequest) -> Hop:
        if weights.bounds is None:
            pick = partial(_native.pick_neighbors, index=self.index_for(weights, request.fanout))
        else:
            pick = partial(_native.pick_by_rejection, bounds=weights.bounds)
        arrays = pick(
            graph=weights.native,
            nodes=nodes,
            fanout=request.fanout,
            want_edges=self.needs_positions,
            want_weights=self.gives_weights(weights, request.fanout),
            threads=self.threads,
            key=request.key(_native.Stream.neighbor),
            replace=self.replace,
            row_ids=self.graph._row_ids,
        )
        return Hop(*arrays)

    def segment_rule(self, weights: Weights, request: HopRequest) -> SegmentRule:
        return SegmentRule(want_weights=self.gives_weights(weights, request.fanout), replace=self.replace)

    def scheme(self, weights: Weights, fanout: int) -> Scheme:
        return "repeated" if self.replace and fanout > 0 else "distinct"

    def gives_weights(self, weights: Weights, fanout: int) -> bool:
        """Draws with replacement need none: their plain mean already weighs each edge by its probability."""
        return self.unbiased and weights.prob is not None and self.scheme(weights, fanout) == "distinct"

    def index_for(self, weights: Weights, fanout: int) -> Index | None:
        reads_every_weight = fanout < 0 and self.gives_weights(weights, fanout)
        return None if weights.changed or reads_every_weight else self.index
