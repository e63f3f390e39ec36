"""The graph convolution of Kipf and Welling (2017)."""

import torch
from torch import Tensor, nn

from distgnn.nn.aggregate import (
    Features,
    WithOwnEntries,
    check_features,
    gathered,
    project_first,
    reduce_rows,
    table_of,
)
from distgnn.nn.whole_graph import as_block
from distgnn.ops.arguments import Adjacency
from distgnn.ops.primitives import accumulator
from distgnn.ops.rectified import Rectifier, linear


class GCNConv(nn.Module):
    """`out = D^-1/2 A D^-1/2 x W + b`, from `[num_src, in_dim]` to `[num_dst, out_dim]`.

    A holds `block.values` (ones without them) and exactly one self-loop per node, of weight 1 where the graph has
    none. D holds A's row sums over the whole graph. Sampled edges are scaled up to stand for the others, so the
    layer's mean over many samples is the exact layer.
    """

    def __init__(self, in_dim: int, out_dim: int) -> None:
        super().__init__()
        self.in_dim, self.out_dim = in_dim, out_dim
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(out_dim, in_dim)))
        self.bias = nn.Parameter(torch.zeros(out_dim))

    def forward(self, adj: Adjacency, x: Features, *, _then: Rectifier | None = None) -> Tensor:
        block = as_block(adj)
        check_features(block, x, self.in_dim)
        entries = WithOwnEntries(block)
        pattern, weights = entries.as_loops(), normalised_weights(entries, accumulator(table_of(x).dtype))
        if project_first(block, x, self.in_dim, self.out_dim):
            out = reduce_rows(pattern, linear(gathered(x), self.weight), ("sum",), weights)
            out = out + self.bias.to(out.dtype)
            return out if _then is None else _then(out)
        return linear(reduce_rows(pattern, x, ("sum",), weights), self.weight, self.bias, _then)

    def extra_repr(self) -> str:
        return f"{self.in_dim}, {self.out_dim}"


def normalised_weights(entries: WithOwnEntries, dtype: torch.dtype) -> Tensor:
    block = entries.block
    loops = torch.ones_like(block.degrees, dtype=dtype) if block.loop_values is None else block.loop_values.to(dtype)
    degrees = (block.degrees if block.weighted_degrees is None else block.weighted_degrees).to(dtype) + loops
    weightless = degrees == 0
    norm = degrees.masked_fill(weightless, 1).rsqrt().masked_fill(weightless, 0)

    weights = entries.edges_per_entry(dtype)
    if block.values is not None:
        weights = weights * block.values.to(dtype)
    weights = weights * norm.index_select(0, entries.entry_rows) * norm.index_select(0, block.indices)
    return entries.merge(weights, loops[: block.num_dst] * norm[: block.num_dst].square())
