"""Graph attention (Veličković et al. 2018)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, linear

from distgnn import ops
from distgnn.errors import require
from distgnn.graph.batch import Block
from distgnn.nn.aggregate import Features, WithOwnEntries, check_features, gathered
from distgnn.nn.config import check_probability
from distgnn.nn.whole_graph import as_block, with_fresh_key
from distgnn.ops.arguments import Adjacency
from distgnn.ops.pattern import Pattern
from distgnn.ops.primitives import accumulator

# Names an edge as dst * this + src. It is large and odd, so that no two edges of a graph are likely to share a name.
_EDGE_MULTIPLIER = 0x2545F4914F6CDD1D


class GATConv(nn.Module):
    """Per head, `out[v] = Σ softmax_u(LeakyReLU(a_dst · h[v] + a_src · h[u])) h[u] + b`, where `h = x W`.

    u runs over v's sources and, exactly once, v itself. Sampled edges are scaled up to stand for the others, so that a
    node's own share is about what it is on the whole graph. Maps `[num_src, in_dim]` to `[num_dst, heads * out_dim]`.

    Args:
        concat: If false, average the heads, which gives `[num_dst, out_dim]`.
        dropout: The probability of dropping an edge's attention, keyed by the ids of its two nodes.
        site: As for `ops.dropout`: layers that share a block need different ones.
    """

    def __init__(
        self, in_dim: int, out_dim: int, heads: int = 1, *, concat: bool = True, dropout: float = 0.0, site: int = 0
    ) -> None:
        super().__init__()
        require(heads >= 1, "heads", heads, "at least 1")
        check_probability("dropout", dropout)
        self.in_dim, self.out_dim, self.heads, self.concat = in_dim, out_dim, heads, concat
        self.dropout, self.site = dropout, site
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads * out_dim, in_dim)))
        self.attention_src = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, out_dim)))
        self.attention_dst = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, out_dim)))
        self.bias = nn.Parameter(torch.zeros(heads * out_dim if concat else out_dim))

    def forward(self, adj: Adjacency, x: Features) -> Tensor:
        drops = self.training and self.dropout > 0
        block = with_fresh_key(adj) if drops and isinstance(adj, Tensor) else as_block(adj)
        check_features(block, x, self.in_dim)
        h = linear(gathered(x), self.weight).view(block.num_src, self.heads, self.out_dim)
        entries = WithOwnEntries(block)
        pattern, dtype = entries.as_loops(), accumulator(h.dtype)

        stands_for = entries.merge(entries.edges_per_entry(dtype), h.new_ones(block.num_dst, dtype=dtype))
        attention = pattern.softmax(self._scores(pattern, h) + stands_for.log().unsqueeze(1))
        if drops:
            attention = ops.dropout(attention, self.dropout, _edge_names(block, pattern), block.key, site=self.site)
        out = pattern.multiply(h, attention)
        return (out.flatten(1) if self.concat else out.mean(1)) + self.bias.to(out.dtype)

    def _scores(self, pattern: Pattern, h: Tensor) -> Tensor:
        # One product with block-diagonal weights gives every head's two terms without a temporary the size of h.
        eye = torch.eye(self.heads, dtype=self.weight.dtype, device=h.device).unsqueeze(2)
        both = torch.cat([eye * self.attention_dst, eye * self.attention_src]).flatten(1)
        of_dst, of_src = linear(h.flatten(1), both).chunk(2, dim=1)
        of_dst = of_dst[: pattern.num_rows]
        # (d, 1) · (1, s) = d + s
        a = torch.stack([of_dst, torch.ones_like(of_dst)], dim=2)
        b = torch.stack([torch.ones_like(of_src), of_src], dim=2)
        return leaky_relu(pattern.dots(a, b), 0.2)

    def extra_repr(self) -> str:
        return f"{self.in_dim}, {self.out_dim}, heads={self.heads}, concat={self.concat}, dropout={self.dropout}"


def _edge_names(block: Block, pattern: Pattern) -> Tensor:
    nodes = block.src_nodes.long()
    return (nodes * _EDGE_MULTIPLIER).index_select(0, pattern.entry_rows()) + nodes.index_select(0, pattern.cols)
