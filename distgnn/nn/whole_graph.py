"""A whole graph as one block."""

from dataclasses import replace

import torch
from torch import Tensor

from distgnn.graph.batch import Block
from distgnn.ops import primitives
from distgnn.ops.arguments import Adjacency, pattern_of, stored_values


def as_block(adj: Adjacency) -> Block:
    """Return a square sparse matrix, rows dst and columns src, as a Block. A Block is returned as it is.

    Layers and models do this on each call, so do it once yourself for a graph that is used again. The matrix's values
    become `block.values`, which GCN weighs edges by.
    """
    pattern = pattern_of(adj)
    if isinstance(adj, Block):
        return adj
    n, indptr, cols, values = pattern.num_rows, pattern.rows, pattern.cols, stored_values(adj)
    assert cols is not None
    if n != pattern.num_cols:
        raise ValueError(f"A whole graph's matrix must be square, but adj has shape {list(adj.shape)}.")
    values = values if values.is_floating_point() else values.float()

    loops = pattern.entry_rows() == cols
    parts = torch.stack([torch.where(loops, 0, values), torch.where(loops, values, 0), loops], dim=1).double()
    from_others, from_itself, loop_counts = pattern.segments().multiply(parts.unsqueeze(1)).squeeze(1).unbind(1)
    if not pattern.compressed:
        indptr, order = primitives.sort_rows(pattern.rows, n, primitives.index_dtype(pattern.entries))
        cols, values = cols.index_select(0, order), values.index_select(0, order)
    return Block(
        indptr=indptr,
        indices=cols,
        src_nodes=torch.arange(n, dtype=primitives.index_dtype(n), device=cols.device),
        degrees=indptr.diff().int(),
        values=values,
        weighted_degrees=from_others,
        loop_values=torch.where(loop_counts > 0, from_itself, 1),
    )


def with_fresh_key(adj: Tensor) -> Block:
    """`as_block`, with a dropout key from torch's generator: a bare matrix does not say which step this is."""
    return replace(as_block(adj), key=int(torch.randint(2**63 - 1, ())))
