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
        self._seed, self._fanouts = spec.seed, spec.sampler.fanouts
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
        started, seeds = time.perf_counter(), self._schedule.seeds(step, rank, num_ranks)
        requests = hop_requests(self._seed, step, self._fanouts)
        batch, moved = self._graph.sample(seeds.nodes.ravel(), requests, self._schedule.exclusion(seeds))
        return Sampled(replace(batch, examples=seeds), time.perf_counter() - started, moved)

    def evaluation_batch(self, nodes: np.ndarray, fanouts: tuple[int, ...], hops: range, step: int) -> Sampled:
        """Some hops from `nodes`, over the edges that are eligible at `step`, with draws apart from training's."""
        batch, _ = self._graph.sample(nodes, hop_requests(evaluation_seed(self._seed), step, fanouts, hops), None)
        return Sampled(batch)

    def change_weights(self, changes: list[Change], consumed: int) -> None:
        self._graph.change_weights(changes, consumed)

    def weight_changes(self, step: int) -> list[Change]:
        """This partition's part of what a checkpoint at `step` needs."""
        return self._graph.weight_changes(step)

    # Answers to other hosts' routes. None of these waits for a third host.

    def features(self, requests: Requests) -> dict[int, np.ndarray]:
        return {part: take(self._features[part], rows) for part, rows in requests.items()}

    def pick(self, requests: Requests, hop: HopRequest) -> dict[int, Picked]:
        assert isinstance(self._graph, SplitGraph)
        return self._graph.pick(requests, hop)

    def totals(self, requests: Requests, step: int, excluded: Exclusion | None) -> dict[int, Arrays]:
        assert isinstance(self._graph, SplitGraph)
        return self._graph.totals(requests, step, excluded)
