"""Samples a graph of which this host has only some partitions. The batches are those of the whole graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from distgnn.graph import Batch
from distgnn.graph.arrays import entries_of, read_only, take
from distgnn.graph.derived import Arrays
from distgnn.partition.holdings import Spread
from distgnn.partition.peers import Peers, Requests
from distgnn.partition.routing import Route
from distgnn.partition.shard import Shard
from distgnn.partition.spec import PartitionSpec
from distgnn.sampling.batches import Picked, build_batch
from distgnn.sampling.engine import HostEngine
from distgnn.sampling.exclusion import Exclusion
from distgnn.sampling.history import Change
from distgnn.sampling.request import HopRequest


class SplitGraph:
    def __init__(self, spec: PartitionSpec, spread: Spread, index: int, threads: int, peers: Peers) -> None:
        self._spec, self._spread, self._index, self._peers = spec, spread, index, peers
        store, build = spec.store, partial(spec.build_sampler, threads)
        self._shards = {part: Shard(path, store.indptr, build) for part, path in spread.parts.items()}
        self._engine = HostEngine(store.num_nodes, threads)

    def check(self) -> None:
        """The parts were checked as they were cut."""

    def sample(
        self, seeds: np.ndarray, requests: Sequence[HopRequest], excluded: Exclusion | None
    ) -> tuple[Batch, int]:
        """Return the batch, and the bytes that it moved between hosts."""
        rows = _RoutedRows(self, self._spread, self._peers, requests[0].step, self._spec.sampler.unbiased)
        batch = build_batch(self._engine, rows, np.array(seeds, self._spread.rows.dtype), requests, excluded)
        return batch, rows.moved

    def pick(self, requests: Requests, hop: HopRequest) -> dict[int, Picked]:
        return {part: self._shards[part].pick(rows, hop) for part, rows in requests.items()}

    def totals(self, requests: Requests, step: int, excluded: Exclusion | None) -> dict[int, Arrays]:
        return {part: self._shards[part].totals(rows, step, excluded) for part, rows in requests.items()}

    def change_weights(self, changes: list[Change], consumed: int) -> None:
        for shard in self._shards.values():
            shard.change_weights(changes, consumed)

    def weight_changes(self, step: int) -> list[Change]:
        return self._shards[self._index].weight_changes(step)


@dataclass
class _RoutedRows:
    """All hosts' rows at one step, as `GraphRows`. `moved` counts the bytes sent and received."""

    local: SplitGraph
    spread: Spread
    peers: Peers
    step: int
    unbiased: bool
    moved: int = 0

    def pick(self, nodes: np.ndarray, request: HopRequest) -> Picked:
        route = Route(self.spread, nodes)
        picks = route.gather(
            here=lambda requests: self.local.pick(requests, request),
            away=lambda host, requests: self.peers.pick(host, requests, request),
        )
        self.moved += route.moved
        return _merge_picks(picks, route.places)

    def totals(self, nodes: np.ndarray, excluded: Exclusion | None = None) -> Arrays:
        route = Route(self.spread, nodes)
        parts = route.gather(
            here=lambda requests: self.local.totals(requests, self.step, excluded),
            away=lambda host, requests: self.peers.totals(host, requests, self.step, excluded),
        )
        self.moved += route.moved
        return _merge_totals(parts, route.places)


def _merge_picks(picks: list[Picked], places: np.ndarray) -> Picked:
    if len(picks) == 1:
        return picks[0]
    counts = np.concatenate([np.diff(picked.indptr) for picked in picks])
    starts, counts = (np.cumsum(counts) - counts)[places], counts[places]
    order = entries_of(starts, counts)
    sources = take(np.concatenate([picked.sources for picked in picks]), order)
    # A partition without edges may lack an array, such as LABOR's weights.
    names = {name for picked in picks for name in picked.entries}
    entries = {
        name: take(np.concatenate([picked.entries[name] for picked in picks if name in picked.entries]), order)
        for name in sorted(names)
    }
    return Picked(read_only(np.concatenate([[0], np.cumsum(counts)])), sources, entries, picks[0].scheme)


def _merge_totals(totals: list[Arrays], places: np.ndarray) -> Arrays:
    # A partition without self-loops leaves out its weighted degrees, which equal its degrees.
    names = {name for each in totals for name in each}
    return {name: take(np.concatenate([each.get(name, each["degrees"]) for each in totals]), places) for name in names}
