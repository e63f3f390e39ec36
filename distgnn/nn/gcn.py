"""The graph convolution of Kipf and Welling (2017)."""

import torch
from torch import Tensor, nn

from distgnn.nn.aggregate import Features, check_features, gathered, project_first
from distgnn.nn.own_entries import aggregate_with_own
from distgnn.nn.relation_rows import merge_relations
from distgnn.nn.whole_graph import as_block
from distgnn.ops.arguments import Adjacency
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
        block = merge_relations(as_block(adj))
        check_features(block, x, self.in_dim)
        if project_first(block, x, self.in_dim, self.out_dim):
            out = aggregate_with_own(block, linear(gathered(x), self.weight), "normalised")
            out = out + self.bias.to(out.dtype)
            return out if _then is None else _then(out)
        return linear(aggregate_with_own(block, x, "normalised"), self.weight, self.bias, _then)

    def extra_repr(self) -> str:
        return f"{self.in_dim}, {self.out_dim}"
