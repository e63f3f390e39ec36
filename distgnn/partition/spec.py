"""What decides every batch of a run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from distgnn.graph import Graph, Outline
from distgnn.graph.column_names import AnyCase
from distgnn.graph.half import half_features
from distgnn.graph.store import reopen, whole
from distgnn.partition.holdings import Holdings, Spread
from distgnn.sampling.config import SamplerConfig
from distgnn.sampling.sampler import Sampler
from distgnn.sampling.schedule import Order, Schedule, shuffled_training_seeds, steps_for


@dataclass(frozen=True)
class PartitionSpec:
    store: Outline
    sampler: SamplerConfig
    values: str | None
    batch_size: int
    seed: int
    half: bool = False
    degrees: bool = True  # whether the model reads them; only with times do they cost anything
    order: Callable[[Outline, int], Order] = shuffled_training_seeds  # the task's
    spread: Spread | None = field(default=None, compare=False)

    @property
    def graph(self) -> Graph:
        assert self.store.graph is not None, "this host has only its partitions' edges"
        return self.store.graph

    def build_sampler(self, threads: int, graph: Graph | None = None) -> Sampler:
        return self.sampler.build(
            graph or self.graph,
            self.store.clock,
            seed=self.seed,
            threads=threads,
            values=self.values,
            degrees=self.degrees,
        )

    def trial_graph(self, size: int) -> Graph:
        """A made-up graph with the store's kinds of edge. Each node has two sources, mostly of higher id."""
        dst, edges, num_relations = np.repeat(np.arange(size), 2), np.arange(2 * size), self.store.num_relations
        data = {name: np.ones((len(dst), *shape), kind) for name, (shape, kind) in self.store.edge_columns.items()}
        graph = Graph.from_edges(
            (2 * dst + 6 + edges % 2) % size,
            dst,
            size,
            data,
            times=np.zeros_like(edges) if self.store.timed else None,
            relations=edges % num_relations if num_relations > 1 else None,
            num_relations=num_relations,
        )
        return replace(graph, edge_data=AnyCase(graph.edge_data))

    def features(self) -> np.ndarray:
        store = whole(self.store)
        return half_features(store) if self.half else store.features

    @property
    def steps_per_epoch(self) -> int:
        return steps_for(len(self.store.seeds["train"]), self.batch_size)

    def schedule(self) -> Schedule:
        locality = None if self.spread is None else self.spread.host_of
        return Schedule(self.order(self.store, self.seed), self.batch_size, locality)

    def packed(self) -> Packed:
        return Packed(replace(self, store=None), self.store.fingerprint, self.store._random_edge_seed)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Packed:
    """A spec on its way to a host that keeps the store somewhere else."""

    spec: PartitionSpec
    fingerprint: str
    random_edge_seed: int | None

    def at(self, holdings: Holdings) -> PartitionSpec:
        store = reopen(holdings.store, self.random_edge_seed, self.fingerprint)
        return replace(self.spec, store=store, spread=holdings.spread)
