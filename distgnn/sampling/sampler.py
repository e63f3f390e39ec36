"""From seeds to a batch: the interface that all samplers share."""

from collections.abc import Sequence
from typing import Any

from distgnn.graph import Batch, Graph
from distgnn.graph.arrays import as_ids
from distgnn.sampling.arguments import checked_fanouts, checked_int
from distgnn.sampling.batches import build_batch
from distgnn.sampling.exclusion import Exclusion
from distgnn.sampling.history import Change
from distgnn.sampling.picker import DeviceEngine, Picker
from distgnn.sampling.request import HopRequest, hop_requests


class Sampler:
    """A batch is a pure function of the graph, the arguments, the seeds and the step."""

    def __init__(self, picker: Picker, fanouts: Sequence[int], seed: int) -> None:
        self._picker = picker
        self.fanouts = checked_fanouts("fanouts", fanouts)
        self.seed = checked_int("seed", seed, 0)

    @property
    def graph(self) -> Graph:
        return self._picker.graph

    def sample(self, seeds: Any, step: int = 0) -> Batch:
        """Sample the blocks that compute `seeds`, which may repeat. Each step draws afresh."""
        step = checked_int("step", step, 0)
        self._picker.history.consumed = step
        return self._sample(seeds, step)

    def set_weights(self, weights: Any, edges: Any = None, *, step: int) -> None:
        """Change the probabilities of `edges` (ids; all edges if None) for `step` and later steps.

        A mask still applies on top, and a sampler without `prob` starts from ones. Nothing is rebuilt: from that
        step on, picks scan the rows.
        """
        change = Change.checked(self.graph, weights, edges, checked_int("step", step, 0))
        self._picker.change_weights([change], self._picker.history.consumed)

    def _sample(
        self,
        seeds: Any,
        step: int,
        *,
        requests: Sequence[HopRequest] | None = None,
        engine: DeviceEngine | None = None,
        excluded: Exclusion | None = None,
    ) -> Batch:
        """`sample`, for callers that run ahead of the step in use. `requests` replace the sampler's own hops."""
        if requests is None:
            requests = hop_requests(self.seed, step, self.fanouts)
        # Native code runs without the GIL, so it gets a copy that no other thread can change under it.
        ids = as_ids(seeds, "seeds", self.graph.num_nodes).copy()
        with self._picker.rows_at(step, engine) as rows:
            return build_batch(rows.engine, rows, ids, requests, excluded)
