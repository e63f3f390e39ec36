"""Samples a graph of which this host has only some partitions. The batches are those of the whole graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from distgnn.errors import ConfigError
from distgnn.graph import Batch
from distgnn.graph.arrays import take
from distgnn.graph.derived import Arrays
from distgnn.partition.holdings import Spread
from distgnn.partition.part_graph import PartGraph
from distgnn.partition.peers import Peers, Requests
from distgnn.partition.routing import Route
from distgnn.partition.spec import PartitionSpec
from distgnn.sampling.batches import (
    Picked,
    build_batch,
    build_timed_batch,
    build_typed_batch,
    merge_picks,
    merge_totals,
)
from distgnn.sampling.engine import HostEngine
from distgnn.sampling.exclusion import Exclusion
from distgnn.sampling.history import Change
from distgnn.sampling.pairs import PairQuery, pair_history
from distgnn.sampling.request import HopRequest


class SplitGraph:
    def __init__(self, spec: PartitionSpec, spread: Spread, index: int, threads: int, peers: Peers) -> None:
        if spec.store.timed and spec.sampler.importance_iterations > 0 and not spec.sampler.takes_latest:
            # Each partition would find importances among its own nodes, and later edges decide which those are.
            raise ConfigError(
                "sampler.importance_iterations needs all edges on each host where they have times. "
                "Set it to 0, or set cluster.replicate_graph=true."
            )
        self._spec, self._spread, self._index, self._peers = spec, spread, index, peers
        store, build = spec.store, partial(spec.build_sampler, threads)
        self._parts = {part: PartGraph(path, store, build) for part, path in spread.parts.items()}
        self._engine = HostEngine(store.num_nodes, threads)

    def check(self) -> None:
        """The parts were checked as they were cut."""

    def sample(
        self,
        seeds: np.ndarray,
        requests: Sequence[HopRequest],
        excluded: Exclusion | None,
        times: np.ndarray | None = None,
    ) -> tuple[Batch, int]:
        """Return the batch, and the bytes that it moved between hosts."""
        rows = _RoutedRows(self, self._spread, self._peers, requests[0].step, self._spec.sampler.unbiased)
        seeds = np.array(seeds, self._spread.rows.dtype)
        if times is not None:
            batch = build_timed_batch(self._engine, rows, seeds, times, requests, degrees=self._spec.degrees)
        elif self._parts[self._index].has_relations:
            batch = build_typed_batch(self._engine, rows, seeds, requests, excluded)
        else:
            batch = build_batch(self._engine, rows, seeds, requests, excluded)
        return batch, rows.moved

    def pair_history(self, query: PairQuery) -> np.ndarray:
        rows = _RoutedRows(self, self._spread, self._peers, step=0, unbiased=self._spec.sampler.unbiased)
        return pair_history(rows, query, self._spread.rows.dtype)

    def pick(self, requests: Requests, hop: HopRequest, times: Requests) -> dict[int, Picked]:
        return {part: self._parts[part].pick(rows, hop, times.get(part)) for part, rows in requests.items()}

    def totals(self, requests: Requests, step: int, excluded: Exclusion | None, times: Requests) -> dict[int, Arrays]:
        parts = self._parts
        return {part: parts[part].totals(rows, step, excluded, times.get(part)) for part, rows in requests.items()}

    def history(
        self, requests: Requests, sources: Requests, times: Requests, relations: tuple[int, ...] | None
    ) -> dict[int, np.ndarray]:
        parts = self._parts
        return {
            part: parts[part].history(rows, sources[part], times[part], relations) for part, rows in requests.items()
        }

    def change_weights(self, changes: list[Change], consumed: int) -> None:
        for graph in self._parts.values():
            graph.change_weights(changes, consumed)

    def weight_changes(self, step: int) -> list[Change]:
        return self._parts[self._index].weight_changes(step)


@dataclass
class _RoutedRows:
    """All hosts' rows at one step, as `GraphRows` and `PairRows`. `moved` counts the bytes sent and received."""

    local: SplitGraph
    spread: Spread
    peers: Peers
    step: int
    unbiased: bool
    moved: int = 0

    def pick(self, nodes: np.ndarray, request: HopRequest, times: np.ndarray | None = None) -> Picked:
        route = Route(self.spread, nodes)
        picks = route.gather(
            here=lambda requests: self.local.pick(requests, request, route.beside(requests, times)),
            away=lambda host, requests: self.peers.pick(host, requests, request, route.beside(requests, times)),
        )
        self.moved += route.moved
        return merge_picks(picks, route.places)

    def totals(self, nodes: np.ndarray, excluded: Exclusion | None = None, times: np.ndarray | None = None) -> Arrays:
        route = Route(self.spread, nodes)
        parts = route.gather(
            here=lambda requests: self.local.totals(requests, self.step, excluded, route.beside(requests, times)),
            away=lambda host, requests: self.peers.totals(
                host, requests, self.step, excluded, route.beside(requests, times)
            ),
        )
        self.moved += route.moved
        return merge_totals(parts, route.places)

    def history(
        self, nodes: np.ndarray, sources: np.ndarray, times: np.ndarray, relations: tuple[int, ...] | None
    ) -> np.ndarray:
        route = Route(self.spread, nodes)
        parts = route.gather(
            here=lambda requests: self.local.history(
                requests, route.beside(requests, sources), route.beside(requests, times), relations
            ),
            away=lambda host, requests: self.peers.history(
                host, requests, route.beside(requests, sources), route.beside(requests, times), relations
            ),
        )
        return take(np.concatenate(parts), route.places)
