"""What decides every batch of a run, and where one host finds its data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from distgnn.graph import Graph, Outline
from distgnn.graph.column_names import AnyCase
from distgnn.graph.derived import Arrays
from distgnn.graph.folder import open_folder
from distgnn.graph.half import half_features
from distgnn.graph.store import reopen, whole
from distgnn.sampling.batches import Picked
from distgnn.sampling.config import SamplerConfig
from distgnn.sampling.exclusion import Exclusion
from distgnn.sampling.request import HopRequest
from distgnn.sampling.sampler import Sampler
from distgnn.sampling.schedule import Order, Schedule, shuffled_training_seeds, steps_for

T = TypeVar("T")

# Waits for a call that has been started, and returns its result.
Pending = Callable[[], T]

Requests = Mapping[int, np.ndarray]  # rows by partition


class Peers(Protocol):
    """Each method starts the `Partition` method of its name on another host."""

    def features(self, host: int, requests: Requests) -> Pending[dict[int, np.ndarray]]: ...

    def pick(self, host: int, requests: Requests, hop: HopRequest) -> Pending[dict[int, Picked]]: ...

    def totals(
        self, host: int, requests: Requests, step: int, excluded: Exclusion | None
    ) -> Pending[dict[int, Arrays]]: ...


@dataclass(frozen=True)
class Spread:
    """One host's view of a graph that is split over several. The paths are folders that `shipments` describes.

    Attributes:
        host: This host's number.
        hosts: Each partition's host.
        parts: This host's partitions.
        replicated: Whether the host's store has all edges, so that its parts need only features.
    """

    host: int
    hosts: tuple[int, ...]
    layout: Path
    parts: Mapping[int, Path]
    cache: Path | None
    replicated: bool

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return open_folder(self.layout)

    @property
    def owners(self) -> np.ndarray:
        """Each node's partition."""
        return self._arrays["owners"]

    @property
    def rows(self) -> np.ndarray:
        """Each node's row in its partition."""
        return self._arrays["rows"]

    @property
    def scratch(self) -> Path:
        """Where layers' outputs go: beside the shipments."""
        return self.layout.parent

    def by_partition(self, nodes: np.ndarray) -> np.ndarray:
        """The nodes in order of their host, and then of their partition."""
        turns = np.argsort(np.argsort(self.hosts, kind="stable")).astype(np.uint16)
        return nodes[np.argsort(turns[self.owners[nodes]], kind="stable")]

    def host_of(self, nodes: np.ndarray) -> np.ndarray:
        return np.array(self.hosts, np.uint16)[self.owners[nodes]]


@dataclass(frozen=True)
class Holdings:
    """What a host has on its disk: the whole store, or with `spread` its outline."""

    store: Path
    spread: Spread | None = None
    scratch: Path | None = None  # for layers' outputs; default: the run folder


@dataclass(frozen=True)
class PartitionSpec:
    store: Outline
    sampler: SamplerConfig
    values: str | None
    batch_size: int
    seed: int
    half: bool = False
    order: Callable[[Outline, int], Order] = shuffled_training_seeds  # the task's
    spread: Spread | None = field(default=None, compare=False)

    @property
    def graph(self) -> Graph:
        assert self.store.graph is not None, "this host has only its partitions' edges"
        return self.store.graph

    def build_sampler(self, threads: int, graph: Graph | None = None) -> Sampler:
        return self.sampler.build(graph or self.graph, seed=self.seed, threads=threads, values=self.values)

    def trial_graph(self, size: int) -> Graph:
        """A made-up graph with the store's kinds of edge data. Each node has two sources, mostly of higher id."""
        dst = np.repeat(np.arange(size), 2)
        data = {name: np.ones((len(dst), *shape), kind) for name, (shape, kind) in self.store.edge_columns.items()}
        graph = Graph.from_edges((2 * dst + 6 + np.arange(len(dst)) % 2) % size, dst, size, data)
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
