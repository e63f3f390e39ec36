"""What decides every batch of a run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from distgnn.graph import Graph, Outline
from distgnn.graph.arrays import divide_up
from distgnn.graph.column_names import AnyCase
from distgnn.graph.half import half_features
from distgnn.graph.store import reopen, whole
from distgnn.partition.holdings import Holdings, Spread
from distgnn.sampling.config import SamplerConfig
from distgnn.sampling.sampler import Sampler
from distgnn.sampling.schedule import Order, Schedule, shuffled_training_seeds


@dataclass(frozen=True)
class PartitionSpec:
    store: Outline
    sampler: SamplerConfig
    values: str | None
    batch_size: int
    seed: int
    half: bool = False
    degrees: bool = True  # whether the model reads them; only with times do they cost anything
    embeddings: int = 0  # the width of the learned vectors that follow the features
    embedded: tuple[str, ...] = ()  # the node types that have them
    order: Callable[[Outline, int], Order] = shuffled_training_seeds  # the task's
    spread: Spread | None = field(default=None, compare=False)

    @property
    def graph(self) -> Graph:
        assert self.store.graph is not None, "this host has only its partitions' edges"
        return self.store.graph

    @property
    def in_dim(self) -> int:
        return self.store.num_features + self.embeddings

    def build_sampler(self, threads: int, graph: Graph | None = None) -> Sampler:
        config = self.sampler
        if self.store.num_edge_features > 0 and "features" not in config.edge_data:
            config = replace(config, edge_data=[*config.edge_data, "features"])
        return config.build(
            graph or self.graph,
            self.store.clock,
            seed=self.seed,
            threads=threads,
            values=self.values,
            degrees=self.degrees,
        )

    def trial_graph(self, size: int) -> Graph:
        """A made-up graph with the store's kinds of node and edge. Node `t * size + i` is number i of type t.

        A node has two sources in each relation that ends at its type, mostly of higher number.
        """
        store = self.store
        numbers, sources = np.repeat(np.arange(size), 2), (np.arange(2 * size) + 6) % size
        src = np.concatenate([src_type * size + sources for src_type, _ in store.relation_types])
        dst = np.concatenate([dst_type * size + numbers for _, dst_type in store.relation_types])
        data = {name: np.ones((len(dst), *shape), kind) for name, (shape, kind) in store.edge_columns.items()}
        graph = Graph.from_edges(
            src,
            dst,
            len(store.node_types) * size,
            data,
            times=np.zeros_like(dst) if store.timed else None,
            relations=np.repeat(np.arange(store.num_relations), 2 * size) if store.num_relations > 1 else None,
            num_relations=store.num_relations,
        )
        return replace(graph, edge_data=AnyCase(graph.edge_data))

    def features(self) -> np.ndarray:
        store = whole(self.store)
        return half_features(store) if self.half else store.features

    @property
    def steps_per_epoch(self) -> int:
        return divide_up(len(self.store.seeds["train"]), self.batch_size)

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
