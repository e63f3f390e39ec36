"""From seeds to a batch: the interface that all samplers share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distgnn.errors import DataError
from distgnn.graph import Batch, Graph
from distgnn.graph.arrays import as_ids, as_numpy, as_times
from distgnn.sampling.arguments import checked_fanouts, checked_int
from distgnn.sampling.batches import build_batch, build_timed_batch, build_typed_batch
from distgnn.sampling.exclusion import Exclusion
from distgnn.sampling.history import Change
from distgnn.sampling.pairs import PairQuery, pair_history
from distgnn.sampling.picker import DeviceEngine, Picker
from distgnn.sampling.request import HopRequest, hop_requests
from distgnn.sampling.rows import rows_at, stored_rows


class Sampler:
    """A batch is a pure function of the graph, the arguments, the seeds, their times and the step."""

    def __init__(self, picker: Picker, fanouts: Sequence[int], seed: int) -> None:
        self._picker = picker
        self.fanouts = checked_fanouts("fanouts", fanouts)
        self.seed = checked_int("seed", seed, 0)

    @property
    def graph(self) -> Graph:
        return self._picker.graph

    def sample(self, seeds: Any, step: int = 0, times: Any = None) -> Batch:
        """Sample the blocks that compute `seeds`, which may repeat. Each step draws afresh.

        In a graph with times, a seed and all that it reaches see only the edges strictly before its time. `times` is
        one integer for each seed, or one for all. By default it is just after the last edge.
        """
        step = checked_int("step", step, 0)
        self._picker.history.consumed = step
        return self._sample(seeds, step, times=times)

    def pair_history(self, src: Any, dst: Any, times: Any = None, relations: Sequence[int] | None = None) -> np.ndarray:
        """The edges between each `src[i]` and `dst[i]` before `times[i]`, as `[n, 2, 2]` int64.

        `[i, 0]` is about src -> dst and `[i, 1]` about dst -> src: how many there are, and the age of the latest, or 0.
        They are the edges of `relations` (all by default) that the stored `prob` and `mask` allow, of any age.
        """
        graph = self.graph
        if graph.times is None:
            raise DataError("pair_history needs a graph with times. Give them in Graph.from_edges(..., times=).")
        src, dst = as_ids(src, "src", graph.num_nodes), as_ids(dst, "dst", graph.num_nodes)
        if len(src) != len(dst):
            raise DataError(f"src has {len(src)} items and dst has {len(dst)}. Give one of each per pair.")
        counted = None if relations is None else tuple(as_ids(relations, "relations", graph.num_relations).tolist())
        pair_times = self._seed_times(times, len(src))
        assert pair_times is not None
        query = PairQuery(np.stack([src, dst], axis=1), pair_times, counted)
        return pair_history(stored_rows(self._picker), query, graph.indices.dtype)

    def set_weights(self, weights: Any, edges: Any = None, *, step: int) -> None:
        """Change the probabilities of `edges` (ids; all edges if None) for `step` and later steps.

        A mask still applies on top, and a sampler without `prob` starts from ones. No index is rebuilt: only
        the rows of these edges are read, when that step is first sampled.
        """
        change = Change.checked(self.graph, weights, edges, checked_int("step", step, 0))
        self._picker.change_weights([change], self._picker.history.consumed)

    def _sample(
        self,
        seeds: Any,
        step: int,
        *,
        times: Any = None,
        requests: Sequence[HopRequest] | None = None,
        engine: DeviceEngine | None = None,
        excluded: Exclusion | None = None,
    ) -> Batch:
        """`sample`, for callers that run ahead of the step in use. `requests` replace the sampler's own hops."""
        if requests is None:
            requests = hop_requests(self.seed, step, self.fanouts)
        # Native code runs without the GIL, so it gets copies that no other thread can change under it.
        ids = as_ids(seeds, "seeds", self.graph.num_nodes).copy()
        times = self._seed_times(times, len(ids))
        picker = self._picker
        with rows_at(picker, step, engine) as rows:
            if times is not None:
                assert excluded is None, "with times, the cut at each seed's time does the excluding"
                return build_timed_batch(picker.host, rows, ids, times, requests, degrees=picker.gives_degrees)
            if self.graph.relations is not None:
                return build_typed_batch(picker.host, rows, ids, requests, excluded)
            return build_batch(rows.engine, rows, ids, requests, excluded)

    def _seed_times(self, times: Any, count: int) -> np.ndarray | None:
        """A checked copy of a caller's times, which is None if and only if the graph has none."""
        if self.graph.times is None:
            if times is not None:
                raise DataError("times were given, but the graph has none. Give them in Graph.from_edges(..., times=).")
            return None
        if times is None:
            return np.full(count, self.graph.end_time, np.int64)
        is_one_number = np.isscalar(times) or getattr(times, "ndim", None) == 0
        if is_one_number:
            times = np.full(count, as_numpy(times, "times"))
        return as_times(times, "times", count, "seed").copy()
