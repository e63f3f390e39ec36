"""Samples a graph of which this host has only some partitions. The batches are those of the whole graph."""

from functools import partial
from typing import Any

import numpy as np

from distgnn.graph import Batch
from distgnn.graph.arrays import entries_of, read_only, take
from distgnn.graph.derived import Arrays
from distgnn.partition.routing import Route
from distgnn.partition.shard import Shard
from distgnn.partition.spec import PartitionSpec, Peers, Requests, Spread
from distgnn.sampling.assemble import HostLabeller, Picked, assemble
from distgnn.sampling.evaluation import evaluation_seed
from distgnn.sampling.history import Change


class SplitGraph:
    def __init__(self, spec: PartitionSpec, spread: Spread, index: int, threads: int, peers: Peers) -> None:
        self._spec, self._spread, self._index, self._peers = spec, spread, index, peers
        graph, build = spec.store.graph, partial(spec.build_sampler, threads)
        self._shards = {part: Shard(path, graph.indptr, build) for part, path in spread.parts.items()}
        self._labeller = HostLabeller(graph.num_nodes, threads)

    def check(self) -> None:
        """The parts were checked as they were cut."""

    def sample(
        self, seeds: np.ndarray, step: int, hops: range, fanouts: tuple[int, ...] | None, excluded: Any
    ) -> tuple[Batch, int]:
        """Return the batch, and the bytes that it moved between hosts."""
        routes = []

        def pick(nodes: np.ndarray, hop: int) -> Picked:
            route = Route(self._spread, nodes)
            routes.append(route)
            picks = route.gather(
                here=lambda requests: self.pick(requests, step, hop, fanouts),
                away=lambda host, requests: self._peers.pick(host, requests, step, hop, fanouts),
            )
            return _merge_picks(picks, route.places)

        def totals(nodes: np.ndarray) -> Arrays:
            route = Route(self._spread, nodes)
            routes.append(route)
            parts = route.gather(
                here=lambda requests: self.totals(requests, step),
                away=lambda host, requests: self._peers.totals(host, requests, step),
            )
            return _merge_totals(parts, route.places)

        seed = self._spec.seed if fanouts is None else evaluation_seed(self._spec.seed)
        batch = assemble(
            self._labeller,
            pick,
            totals,
            np.array(seeds, self._spread.rows.dtype),
            hops,
            seed,
            step,
            excluded,
        )
        return batch, sum(route.moved for route in routes)

    def pick(self, requests: Requests, step: int, hop: int, fanouts: tuple[int, ...] | None) -> dict[int, Picked]:
        return {part: self._shards[part].pick(rows, step, hop, fanouts) for part, rows in requests.items()}

    def totals(self, requests: Requests, step: int) -> dict[int, Arrays]:
        return {part: self._shards[part].totals(rows, step) for part, rows in requests.items()}

    def change_weights(self, changes: list[Change], consumed: int) -> None:
        for shard in self._shards.values():
            shard.change_weights(changes, consumed)

    def weight_changes(self, step: int) -> list[Change]:
        return self._shards[self._index].weight_changes(step)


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
    return Picked(read_only(np.concatenate([[0], np.cumsum(counts)])), sources, entries)


def _merge_totals(totals: list[Arrays], places: np.ndarray) -> Arrays:
    # A partition without self-loops leaves out its weighted degrees, which equal its degrees.
    names = {name for each in totals for name in each}
    return {name: take(np.concatenate([each.get(name, each["degrees"]) for each in totals]), places) for name in names}
