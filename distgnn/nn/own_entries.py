"""A block's matrix with an entry added for each dst node itself, and the weights that a built-in layer gives it.

    "mean"        GraphSAGE's. Each own entry is a row, after its node's, so one product gives the neighbours' mean and
                  the node's own features side by side.
    "counts"      GAT's: how many edges of the whole graph each entry stands for. Each own entry ends its node's row,
                  and stands for any self-loops, whether or not they were sampled.
    "normalised"  GCN's: those counts times `D^-1/2 A D^-1/2`.

One kernel builds all this, by the rule in ops/sparse/own_entries_rule.h. `torch.compile` and edge values that are
trained need torch's ops instead, of which it takes up to thirty.
"""

import torch
from torch import Tensor

from distgnn.graph.batch import Block
from distgnn.nn.aggregate import Features, edges_per_entry, table_of
from distgnn.ops import direct
from distgnn.ops.arguments import pattern_of
from distgnn.ops.pattern import Pattern
from distgnn.ops.primitives import accumulator
from distgnn.ops.rows import Rows

# A GPU splits no row that is shorter than this anyway.
_LARGEST_SHORT_FANOUT = 128


def aggregate_with_own(block: Block, x: Features, weighting: str) -> Tensor:
    """The product of that matrix and x: `[2 * num_dst, width]` for "mean", and otherwise `[num_dst, width]`."""
    pattern, weights = own_entries(block, x, weighting)
    return pattern.multiply(table_of(x), weights)


def own_entries(block: Block, x: Features, weighting: str) -> tuple[Pattern, Tensor]:
    """The pattern, whose columns are rows of x's table, and its weights `[E + num_dst, 1]` in x's accumulator dtype."""
    table, places = (x.table, x.index) if isinstance(x, Rows) else (x, None)
    dtype = accumulator(table.dtype)
    edge_weights, values, weighted_degrees, loop_values = block.edge_weights, None, None, None
    if weighting == "normalised":
        values, weighted_degrees, loop_values = block.values, block.weighted_degrees, block.loop_values
    floats = edge_weights, values, weighted_degrees, loop_values
    kernels = direct.kernels_for(block.indptr, block.indices, *floats)
    degrees = None if weighting == "mean" else block.degrees.contiguous()
    if kernels is None or direct.needs_gradient(*floats) or (degrees is not None and degrees.dtype != torch.int32):
        return composed_own_entries(block, x, weighting)

    indptr, cols, entry_rows, weights = kernels["own_entries"](
        block.indptr.long().contiguous(),
        block.indices,
        block.num_src,
        places,
        degrees,
        _packed(edge_weights, dtype),
        _packed(values, dtype),
        _packed(weighted_degrees, torch.float64),
        _packed(loop_values, torch.float64),
        weighting,
        dtype,
        direct.needs_gradient(table),  # whose transposed product reads each entry's row
    )
    short_rows = 0 <= block.fanout <= _LARGEST_SHORT_FANOUT
    return Pattern(indptr, cols, True, indptr.shape[0] - 1, table.shape[0], entry_rows, short_rows), weights


def _packed(numbers: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    return None if numbers is None else numbers.to(dtype).contiguous()


def composed_own_entries(block: Block, x: Features, weighting: str) -> tuple[Pattern, Tensor]:
    """`own_entries` in torch's ops."""
    dtype, device = accumulator(table_of(x).dtype), block.indptr.device
    given = pattern_of(block)
    entry_rows, dst = given.entry_rows(), torch.arange(block.num_dst, device=device)
    entry_slots = torch.arange(block.num_edges, device=device).add_(entry_rows)
    own_slots = given.rows[1:] + dst

    def merge(per_entry: Tensor, per_dst: Tensor) -> Tensor:
        merged = per_entry.new_empty(block.num_edges + block.num_dst)
        return merged.scatter_(0, entry_slots, per_entry).scatter_(0, own_slots, per_dst)

    row_ends, own_weights = own_slots + 1, torch.ones(block.num_dst, dtype=dtype, device=device)
    if weighting == "mean":
        row_ends = torch.stack([own_slots, row_ends], dim=1).flatten()
        weights = block.edge_weights
        if weights is None:
            weights = given.counts(dtype).reciprocal().index_select(0, entry_rows)
    else:
        weights = edges_per_entry(block, entry_rows, dtype).masked_fill(block.indices == entry_rows, 0)
    if weighting == "normalised":
        weights, own_weights = _normalised(block, entry_rows, weights)

    cols = merge(block.indices, dst.to(block.indices.dtype))
    if isinstance(x, Rows):
        cols = x.index.index_select(0, cols)
    indptr = torch.nn.functional.pad(row_ends, (1, 0))
    pattern = Pattern(indptr, cols, True, row_ends.shape[0], table_of(x).shape[0])
    return pattern, merge(weights.to(dtype), own_weights).unsqueeze(1)


def _normalised(block: Block, entry_rows: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """GCN's weights for the block's entries, and for the own entries."""
    dtype = counts.dtype
    loops = torch.ones_like(block.degrees, dtype=dtype) if block.loop_values is None else block.loop_values.to(dtype)
    degrees = (block.degrees if block.weighted_degrees is None else block.weighted_degrees).to(dtype) + loops
    weightless = degrees == 0
    norm = degrees.masked_fill(weightless, 1).rsqrt().masked_fill(weightless, 0)
    weights = counts if block.values is None else counts * block.values.to(dtype)
    weights = weights * norm.index_select(0, entry_rows) * norm.index_select(0, block.indices)
    return weights, loops[: block.num_dst] * norm[: block.num_dst].square()
