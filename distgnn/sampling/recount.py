"""Brings blocks' degrees and edge weights in line with the graph that remains once some edges are excluded."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distgnn import _native
from distgnn.graph import Block
from distgnn.graph.arrays import as_bytes, entries_of
from distgnn.sampling.exclusion import Exclusion
from distgnn.sampling.weights import TOTALS

# A chance below this would not show in a float32 edge weight.
NEGLIGIBLE = 2.0**-24


def recount_exactly(blocks: Sequence[Block], nodes: np.ndarray, remaining: Mapping[str, np.ndarray]) -> list[Block]:
    """`remaining` is `Weights.tally_without` of the `nodes` that lose edges."""
    rows = _native.locate(nodes, blocks[0].src_nodes)  # every other block's nodes are the start of its
    here = rows >= 0
    recounted = []
    for block in with_remaining_totals(blocks, rows, remaining):
        weights, expected_sums = block.edge_weights, remaining["kept_shares"]
        if weights is None:
            # The picks that are left are a fair sample of the edges that are left, unless there are none. All of the
            # step's nodes decide whether that matters, so that every trainer computes alike.
            emptied = _chances_of_losing_every_pick(block, remaining)
            if emptied.max(initial=0) > NEGLIGIBLE:
                weights, expected_sums = _equal_weights(block.indptr), 1 - emptied
        if weights is not None:
            is_dst = here & (rows < block.num_dst) & (expected_sums > 0)
            block = replace(block, edge_weights=_scaled(weights, block.indptr, rows[is_dst], 1 / expected_sums[is_dst]))
        recounted.append(block)
    return recounted


def with_remaining_totals(
    blocks: Sequence[Block], rows: np.ndarray, remaining: Mapping[str, np.ndarray]
) -> list[Block]:
    """The blocks with the `remaining` totals of some nodes. `rows` are their places in the blocks, or -1."""
    here = rows >= 0
    totals = {name: remaining[name][here] for name in TOTALS if getattr(blocks[0], name) is not None}
    return _with_totals(blocks, rows[here], totals)


def _chances_of_losing_every_pick(block: Block, remaining: Mapping[str, np.ndarray]) -> np.ndarray:
    """Per node; 0 where no edge is left to estimate."""
    fanout, lost, kept = block.fanout, remaining["lost"], remaining["degrees"]
    if block.scheme == "repeated":
        return np.where(kept > 0, (1 - remaining["kept_shares"]) ** fanout, 0)
    chances = np.zeros(len(lost))
    at_risk = (lost >= fanout) & (kept > 0)
    if fanout > 0 and at_risk.any():
        lost_at_each_draw = lost[at_risk, None] - np.arange(fanout)
        chances[at_risk] = (lost_at_each_draw / (lost_at_each_draw + kept[at_risk, None])).prod(axis=1)
    return chances


def recount_by_estimate(
    blocks: Sequence[Block], indptrs_as_picked: Sequence[np.ndarray], excluded: Exclusion
) -> list[Block]:
    """Reads no row of the graph: each excluded edge is taken to be there once, with its row's mean weight and value."""
    whole = blocks[0]
    rows = _native.locate(excluded.nodes, whole.src_nodes)
    here = rows >= 0
    rows, lost, lost_loops = rows[here], excluded.listed[here], excluded.listed_loops[here]
    degrees = whole.degrees[rows]
    totals = {"degrees": np.maximum(degrees - lost, 0)}
    if whole.weighted_degrees is not None:
        sums = whole.weighted_degrees[rows]
        if whole.loop_values is None:
            totals["weighted_degrees"] = np.maximum(sums - (lost - lost_loops), 0)
        else:
            totals["weighted_degrees"] = sums * totals["degrees"] / np.maximum(degrees - lost_loops, 1)
            totals["loop_values"] = np.where(lost_loops > 0, 1, whole.loop_values[rows])

    recounted = []
    for block, as_picked in zip(_with_totals(blocks, rows, totals), indptrs_as_picked, strict=True):
        if block.edge_weights is not None:
            is_dst = rows < block.num_dst
            dst = rows[is_dst]
            factors = degrees[is_dst] / np.maximum(degrees[is_dst] - lost[is_dst], 1)
            # A row that was picked in full adds up to 1 again.
            entries, owners = _entries_in(block.indptr, dst)
            sums = np.bincount(owners, block.edge_weights[entries], len(dst))
            complete = as_picked[dst + 1] - as_picked[dst] == degrees[is_dst]
            np.divide(1, sums, out=factors, where=complete & (sums > 0))
            block = replace(block, edge_weights=_scaled(block.edge_weights, block.indptr, dst, factors))
        recounted.append(block)
    return recounted


def _with_totals(blocks: Sequence[Block], rows: np.ndarray, totals: Mapping[str, np.ndarray]) -> list[Block]:
    """The blocks with these values in these rows of their per-node arrays."""
    arrays = {name: _with_items(getattr(blocks[0], name), rows, values) for name, values in totals.items()}
    changed = []
    for block in blocks:
        fields: dict[str, Any] = {name: array[: block.num_src] for name, array in arrays.items()}
        changed.append(replace(block, **fields))
    return changed


def _equal_weights(indptr: np.ndarray) -> np.ndarray:
    counts = np.diff(indptr)
    return np.repeat((1 / np.maximum(counts, 1)).astype(np.float32), counts)


def _scaled(weights: np.ndarray, indptr: np.ndarray, rows: np.ndarray, factors: np.ndarray) -> np.ndarray:
    entries, owners = _entries_in(indptr, rows)
    return _with_items(weights, entries, weights[entries] * factors[owners])


def _entries_in(indptr: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The entries of these rows, and for each its row's place in `rows`."""
    sizes = indptr[rows + 1] - indptr[rows]
    return entries_of(indptr[rows], sizes), np.repeat(np.arange(len(rows)), sizes)


def _with_items(vector: np.ndarray, places: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A changed copy in recycled memory. NumPy's own copy would spend most of its time on page faults."""
    old, new = np.ascontiguousarray(vector), np.ascontiguousarray(values, vector.dtype)
    return _native.with_rows(as_bytes(old), places, as_bytes(new)).view(vector.dtype)
