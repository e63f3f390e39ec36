"""Graph attention (Veličković et al. 2018)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from distgnn.errors import require
from distgnn.graph.batch import Block
from distgnn.nn.activation import NAME_MULTIPLIER
from distgnn.nn.aggregate import Features, check_features, gathered
from distgnn.nn.config import check_probability
from distgnn.nn.own_entries import own_entries
from distgnn.nn.relation_rows import merge_relations
from distgnn.nn.whole_graph import as_block, dropout_key
from distgnn.ops import direct
from distgnn.ops.arguments import Adjacency
from distgnn.ops.attention import attention
from distgnn.ops.pattern import Pattern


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
        block = merge_relations(as_block(adj))
        check_features(block, x, self.in_dim)
        joined = linear(gathered(x), self.weight)
        h = joined.view(block.num_src, self.heads, self.out_dim)
        pattern, counts = own_entries(block, h, "counts")
        shares = attention(pattern, linear(joined, self._term_weights()).to(counts.dtype), counts)
        if self.training and self.dropout > 0:
            names = _edge_names(block, pattern)
            shares = direct.dropout(shares, None, names, dropout_key(block), self.site, self.dropout)
        out = pattern.multiply(h, shares)
        return (out.flatten(1) if self.concat or self.heads == 1 else out.mean(1)) + self.bias.to(out.dtype)

    def _term_weights(self) -> Tensor:
        """`[2 * heads, heads * out_dim]`, block-diagonal twice: one product gives each head's dst and src terms."""
        vectors = torch.cat([self.attention_dst, self.attention_src]).view(2, 1, self.heads, self.out_dim)
        if self.heads > 1:
            vectors = vectors * torch.eye(self.heads, dtype=vectors.dtype, device=vectors.device).unsqueeze(2)
        return vectors.reshape(2 * self.heads, self.heads * self.out_dim)

    def extra_repr(self) -> str:
        return f"{self.in_dim}, {self.out_dim}, heads={self.heads}, concat={self.concat}, dropout={self.dropout}"


def _edge_names(block: Block, pattern: Pattern) -> Tensor:
    nodes = block.src_nodes.long()
    return (nodes * NAME_MULTIPLIER).index_select(0, pattern.entry_rows()) + nodes.index_select(0, pattern.cols)
