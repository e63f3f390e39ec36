"""Builds a batch hop after hop, wherever the graph's rows are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from distgnn import _native
from distgnn.graph import Batch, Block
from distgnn.graph.arrays import entries_of, read_only, take
from distgnn.graph.batch import Array, Scheme
from distgnn.sampling.engine import Engine, HostEngine
from distgnn.sampling.exclusion import Exclusion
from distgnn.sampling.recount import recount_by_estimate, recount_exactly, with_remaining_totals
from distgnn.sampling.request import HopRequest

EDGE_DATA = "edge_data/"


class Picked(NamedTuple):
    """The in-edges picked for some nodes, as a CSR over global ids, with all that a block needs of them.

    `entries` has Block's per-entry arrays by field name, and its edge data as "edge_data/NAME".
    """

    indptr: Array
    sources: Array
    entries: Mapping[str, Array]
    scheme: Scheme | None


def merge_picks(picks: list[Picked], places: np.ndarray) -> Picked:
    """One pick from several, where `places` has each node's row among all of theirs."""
    if len(picks) == 1:
        return picks[0]
    counts = np.concatenate([picked.indptr[1:] - picked.indptr[:-1] for picked in picks])
    starts, counts = (counts.cumsum() - counts)[places], counts[places]
    order = entries_of(starts, counts)
    sources = take(np.concatenate([picked.sources for picked in picks]), order)
    # A partition without edges may lack an array, such as LABOR's weights.
    names = {name for picked in picks for name in picked.entries}
    entries = {
        name: take(np.concatenate([picked.entries[name] for picked in picks if name in picked.entries]), order)
        for name in sorted(names)
    }
    return Picked(read_only(np.concatenate([[0], counts.cumsum()])), sources, entries, picks[0].scheme)


def merge_totals(totals: list[dict[str, np.ndarray]], places: np.ndarray) -> dict[str, np.ndarray]:
    """The same for `GraphRows.totals`. Rows without self-loops lack weighted degrees, which equal their degrees."""
    names = {name for each in totals for name in each}
    return {name: take(np.concatenate([each.get(name, each["degrees"]) for each in totals]), places) for name in names}


class GraphRows(Protocol):
    """The graph's rows under one step's weights, on this host or spread over several.

    `times` has the time at which each of `nodes` is seen, if the graph has times. No (node, time) repeats.
    """

    @property
    def unbiased(self) -> bool:
        """The sampler's argument of that name."""

    def pick(self, nodes: Array, request: HopRequest, times: np.ndarray | None = None) -> Picked: ...

    def totals(
        self, nodes: Array, excluded: Exclusion | None = None, times: np.ndarray | None = None
    ) -> Mapping[str, Array]:
        """Block's per-node arrays by field name. With `excluded`, what `Weights.tally_without` gives."""


def build_batch(
    engine: Engine,
    rows: GraphRows,
    seeds: np.ndarray,
    requests: Sequence[HopRequest],
    excluded: Exclusion | None = None,
) -> Batch:
    """The batch of a plain graph. `excluded` needs an engine of NumPy arrays."""
    nodes, seed_index = engine.number_seeds(seeds)
    hops, indptrs_as_picked = [], []
    for request in requests:
        picked = _pick(rows, nodes, request)
        if excluded is not None:
            indptrs_as_picked.append(picked.indptr)
            indptr, sources, entries = excluded.drop(nodes, picked.indptr, picked.sources, picked.entries)
            picked = Picked(indptr, sources, entries, picked.scheme)
        nodes, indices = engine.relabel(nodes, picked.sources)
        hops.append(_Relabelled(request, picked, indices, num_src=len(nodes)))

    totals = rows.totals(nodes)  # each hop's nodes start with those of the hop before, so all blocks share these
    blocks = [_block(hop, nodes, totals) for hop in reversed(hops)]
    if excluded is not None and rows.unbiased:
        blocks = recount_exactly(blocks, excluded.nodes, rows.totals(excluded.nodes, excluded))
    elif excluded is not None:
        blocks = recount_by_estimate(blocks, indptrs_as_picked[::-1], excluded)
    return Batch(tuple(blocks), seed_index)


def build_typed_batch(
    engine: HostEngine, rows: GraphRows, seeds: np.ndarray, requests: Sequence[HopRequest], excluded: Exclusion | None
) -> Batch:
    """The batch of a graph with relations but no times. Its picks never include an excluded edge."""
    batch = build_batch(engine, rows, seeds, [replace(request, excluded=excluded) for request in requests])
    if excluded is None:
        return batch
    places = _native.locate(excluded.nodes, batch.input_nodes)
    blocks = with_remaining_totals(batch.blocks, places, rows.totals(excluded.nodes, excluded))
    return replace(batch, blocks=tuple(blocks))


def build_timed_batch(
    engine: HostEngine,
    rows: GraphRows,
    seeds: np.ndarray,
    seed_times: np.ndarray,
    requests: Sequence[HopRequest],
    *,
    degrees: bool,
) -> Batch:
    """The batch of a graph with times, in which every node is seen at the time of the seed that it was reached from."""
    nodes, times, seed_index = engine.number_timed_seeds(seeds, seed_times)
    hops = []
    for request in requests:
        picked = _pick(rows, nodes, request, times)
        nodes, times, indices = engine.relabel_timed(nodes, times, picked.indptr, picked.sources)
        hops.append(_Relabelled(request, picked, indices, num_src=len(nodes)))

    totals = dict(rows.totals(nodes, times=times)) if degrees else {}
    # The batch alone decides whether it has this array, or a later self-loop would show.
    counts_loops = "weighted_degrees" in totals and "loop_values" not in totals
    if counts_loops and np.array_equal(totals["weighted_degrees"], totals["degrees"]):
        del totals["weighted_degrees"]
    blocks = [_block(hop, nodes, totals | {"src_times": times}) for hop in reversed(hops)]
    return Batch(tuple(blocks), seed_index)


def _pick(rows: GraphRows, nodes: Array, request: HopRequest, times: np.ndarray | None = None) -> Picked:
    if request.fanout == 0:
        return Picked(read_only(np.zeros(len(nodes) + 1, np.int64)), nodes[:0], {}, "distinct")
    return rows.pick(nodes, request, times)


class _Relabelled(NamedTuple):
    request: HopRequest
    picked: Picked
    indices: Array
    num_src: int


def _block(hop: _Relabelled, nodes: Array, totals: Mapping[str, Array]) -> Block:
    fields: dict[str, Any] = {"degrees": None} | {name: array[: hop.num_src] for name, array in totals.items()}
    edge_data = {}
    for name, array in hop.picked.entries.items():
        if name.startswith(EDGE_DATA):
            edge_data[name.removeprefix(EDGE_DATA)] = array
        else:
            fields[name] = array
    return Block(
        indptr=hop.picked.indptr,
        indices=hop.indices,
        src_nodes=nodes[: hop.num_src],
        key=hop.request.key(_native.Stream.dropout) >> 1,
        edge_data=edge_data,
        scheme=hop.picked.scheme,
        fanout=hop.request.fanout,
        **fields,
    )
