"""A whole graph as one block."""

import torch

from distgnn.graph.batch import Block
from distgnn.ops import direct, primitives
from distgnn.ops.arguments import Adjacency, pattern_of, stored_values

# The key of a block that was made from a matrix, which does not say which step this is.
NO_STEP = 2**63 - 1


def as_block(adj: Adjacency) -> Block:
    """Return a square sparse matrix, rows dst and columns src, as a Block. A Block is returned as it is.

    Layers and models do this on each call, so do it once yourself for a graph that is used again. The matrix's values
    become `block.values`, which GCN weighs edges by.
    """
    if isinstance(adj, Block):
        return adj
    pattern = pattern_of(adj)
    n, indptr, cols, values = pattern.num_rows, pattern.rows, pattern.cols, stored_values(adj)
    assert cols is not None
    if n != pattern.num_cols:
        raise ValueError(f"A whole graph's matrix must be square, but adj has shape {list(adj.shape)}.")
    values = values if values.is_floating_point() else values.float()

    loops = pattern.entry_rows() == cols
    others, numbers = torch.where(loops, 0, values), torch.arange(1, pattern.entries + 1, device=cols.device) * loops
    from_others = pattern.segments().multiply(others.double().view(-1, 1, 1)).view(n)
    # Of a node's repeated loops the last counts, as in the samplers and in PyG. Number 0 stands for none.
    last_loops = pattern.segments().reduce(numbers.double().view(-1, 1, 1), ("max",)).view(n).long()
    loop_values = torch.cat([values.new_ones(1), values]).double().index_select(0, last_loops)
    if not pattern.compressed:
        indptr, order = direct.sort_rows(pattern.rows, n, primitives.index_dtype(pattern.entries))
        cols, values = cols.index_select(0, order), values.index_select(0, order)
    return Block(
        indptr=indptr,
        indices=cols,
        src_nodes=torch.arange(n, dtype=primitives.index_dtype(n), device=cols.device),
        degrees=indptr.diff().int(),
        key=NO_STEP,
        values=values,
        weighted_degrees=from_others,
        loop_values=loop_values,
    )


def dropout_key(block: Block) -> int:
    """The block's key, or for a whole graph a new one from torch's generator on each call."""
    return int(torch.randint(NO_STEP, ())) if block.key == NO_STEP else block.key
