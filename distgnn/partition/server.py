"""Serves one partition: whole batches for this host's trainers, and picks and rows for other hosts."""

import time
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from distgnn.graph import Batch
from distgnn.graph.arrays import take
from distgnn.graph.derived import Arrays
from distgnn.graph.folder import open_folder
from distgnn.partition.peers import Peers, Requests
from distgnn.partition.scratch import OwnedOutputs
from distgnn.partition.spec import PartitionSpec
from distgnn.partition.split_graph import SplitGraph
from distgnn.partition.whole_graph import WholeGraph
from distgnn.sampling.batches import Picked
from distgnn.sampling.exclusion import Exclusion
from distgnn.sampling.history import Change
from distgnn.sampling.pairs import PairQuery
from distgnn.sampling.request import HopRequest, evaluation_seed, hop_requests
from distgnn.sampling.schedule import Schedule


class Sampled(NamedTuple):
    """A batch, the seconds that it took, and the bytes that it moved between hosts."""

    batch: Batch
    seconds: float = 0.0
    moved: int = 0


class Partition:
    """It reads the host's other partitions directly, so any of a host's partitions can answer for all of them."""

    def __init__(self, spec: PartitionSpec, index: int, count: int, threads: int, peers: Peers | None = None) -> None:
        self._spec, spread = spec, spec.spread
        self._seed, self._fanouts = spec.seed, spec.sampler.hops
        self._graph: WholeGraph | SplitGraph
        if spread is None or spread.replicated:
            self._graph = WholeGraph(spec, index, count, threads)
        else:
            assert peers is not None
            self._graph = SplitGraph(spec, spread, index, threads, peers)
        if spread is not None:
            self._features = {part: open_folder(path)["features"] for part, path in spread.parts.items()}
            self.outputs = OwnedOutputs(spread.scratch)

    @cached_property
    def _schedule(self) -> Schedule:
        """Predicting has none."""
        return self._spec.schedule()

    def load(self) -> None:
        self._graph.check()

    def batch(self, step: int, rank: int, num_ranks: int) -> Sampled:
        """One trainer's part of a training step."""
        started = time.perf_counter()
        seeds = self._schedule.seeds(step, rank, num_ranks)
        requests = hop_requests(self._seed, step, self._fanouts)
        excluded = self._schedule.exclusion(seeds) if self._spec.sampler.fanouts else None
        batch, moved = self._sample(seeds.all_nodes, seeds.all_times, requests, excluded)
        query = self._schedule.pair_query(seeds)
        history = None if query is None else self.pair_history(query)
        return Sampled(replace(batch, examples=seeds, pair_history=history), time.perf_counter() - started, moved)

    def evaluation_batch(
        self, nodes: np.ndarray, fanouts: tuple[int, ...], hops: range, step: int, times: np.ndarray | None = None
    ) -> Sampled:
        """Some hops from `nodes`, over the edges that are eligible at `step`, with draws apart from training's."""
        batch, _ = self._sample(nodes, times, hop_requests(evaluation_seed(self._seed), step, fanouts, hops), None)
        return Sampled(batch)

    def _sample(
        self, nodes: np.ndarray, times: np.ndarray | None, requests: list[HopRequest], excluded: Exclusion | None
    ) -> tuple[Batch, int]:
        store = self._spec.store
        if not store.timed:
            return self._graph.sample(nodes, requests, excluded)
        # A seed's own edge is not before its time, so the cut does the excluding.
        times = np.full(len(nodes), store.end_time, np.int64) if times is None else np.array(times, np.int64)
        return self._graph.sample(nodes, requests, None, times)

    def pair_history(self, query: PairQuery) -> np.ndarray:
        """`Sampler.pair_history` of these pairs."""
        return self._graph.pair_history(query)

    def change_weights(self, changes: list[Change], consumed: int) -> None:
        self._graph.change_weights(changes, consumed)

    def weight_changes(self, step: int) -> list[Change]:
        """This partition's part of what a checkpoint at `step` needs."""
        return self._graph.weight_changes(step)

    # Answers to other hosts' routes. None of these waits for a third host.

    def features(self, requests: Requests) -> dict[int, np.ndarray]:
        return {part: take(self._features[part], rows) for part, rows in requests.items()}

    def pick(self, requests: Requests, hop: HopRequest, times: Requests) -> dict[int, Picked]:
        assert isinstance(self._graph, SplitGraph)
        return self._graph.pick(requests, hop, times)

    def totals(self, requests: Requests, step: int, excluded: Exclusion | None, times: Requests) -> dict[int, Arrays]:
        assert isinstance(self._graph, SplitGraph)
        return self._graph.totals(requests, step, excluded, times)

    def history(
        self, requests: Requests, sources: Requests, times: Requests, relations: tuple[int, ...] | None
    ) -> dict[int, np.ndarray]:
        assert isinstance(self._graph, SplitGraph)
        return self._graph.history(requests, sources, times, relations)
