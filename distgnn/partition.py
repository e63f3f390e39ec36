"""Serves one partition: samples whole batches for the trainers. Nothing here imports torch."""

import copy
from dataclasses import dataclass

import numpy as np

from distgnn import _native
from distgnn.errors import DataError
from distgnn.graph import Batch, Store
from distgnn.graph.arrays import as_ids
from distgnn.graph.folder import damaged
from distgnn.graph.partitioner import split_by_range
from distgnn.sampling.config import SamplerConfig
from distgnn.sampling.history import Change
from distgnn.sampling.sampler import Sampler
from distgnn.sampling.schedule import Schedule


@dataclass(frozen=True)
class PartitionSpec:
    """What decides every batch of a run."""

    store: Store
    sampler: SamplerConfig
    values: str | None
    batch_size: int
    seed: int

    def build_sampler(self, threads: int) -> Sampler:
        return self.sampler.build(self.store.graph, seed=self.seed, threads=threads, values=self.values)

    def schedule(self) -> Schedule:
        return Schedule(self.store.splits["train"], self.batch_size, self.seed)


class Partition:
    """Owns a range of nodes with their in-edges. It reads the rows of the host's other partitions directly."""

    def __init__(self, spec: PartitionSpec, index: int, count: int, threads: int) -> None:
        self._store, self._schedule = spec.store, spec.schedule()
        self._sampler = spec.build_sampler(threads)
        self.nodes = split_by_range(spec.store.graph, count)[index]

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The in-edges of `nodes`, as offsets from 0 and sources."""
        graph = self._store.graph
        offsets = graph.indptr[self.nodes.start : self.nodes.stop + 1]
        return offsets - offsets[0], graph.indices[offsets[0] : offsets[-1]]

    def load(self) -> None:
        """Bring this partition's edges into the host's shared memory, in order, and check them on the way."""
        try:
            graph, (offsets, sources) = self._store.graph, self.rows()
            as_ids(np.diff(offsets), "its in-degrees", graph.num_edges + 1, np.int64)
            as_ids(sources, "its edges' sources", graph.num_nodes)
        except DataError as error:
            raise damaged(self._store.path, str(error).rstrip(".")) from None

    def batch(self, step: int, rank: int, num_ranks: int) -> Batch:
        """One trainer's part of a training step."""
        return self._sampler._sample(self._schedule.seeds(step, rank, num_ranks), step)

    def evaluation_batch(self, nodes: np.ndarray, fanouts: tuple[int, ...], hops: range, step: int) -> Batch:
        """Some hops from `nodes`, over the edges that are eligible at `step`, with draws apart from training's."""
        sampler = copy.copy(self._sampler)
        sampler.fanouts, sampler.seed = fanouts, _native.stream_key(sampler.seed, _native.Stream.evaluation)
        return sampler._sample(nodes, step, hops)

    def change_weights(self, changes: list[Change], consumed: int) -> None:
        self._sampler._add_changes(changes, consumed)

    def weight_changes(self, step: int) -> list[Change]:
        """What a checkpoint at `step` needs."""
        return self._sampler._history.since(step)
