"""LightGCN (He et al. 2020), which spreads each node's vector over the graph and has no weights between its hops."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from distgnn.errors import require
from distgnn.graph.batch import Block
from distgnn.graph.outline import NodeType
from distgnn.nn.aggregate import Features, check_features, gathered
from distgnn.nn.estimates import neighbor_weights
from distgnn.ops.arguments import pattern_of
from distgnn.ops.primitives import accumulator


class LightConv(nn.Module):
    """`out = D^-1/2 A D^-1/2 x`, from `[num_src, dim]` to `[num_dst, dim]`, with all relations alike.

    D holds the in-degrees in the whole graph, at least 1. Sampled edges are scaled up to stand for the others.
    """

    def forward(self, block: Block, x: Tensor) -> Tensor:
        pattern, dtype = pattern_of(block), accumulator(x.dtype)
        norms = block.degrees.clamp(min=1).to(dtype).rsqrt()
        weights = norms.index_select(0, block.indices)
        if block.fanout > 0 or block.edge_weights is not None:
            weights = weights * neighbor_weights(block, "sum", dtype)
        return pattern.multiply(x, weights.unsqueeze(1)) * norms[: block.num_dst, None].to(x.dtype)


class LightGCN(nn.Module):
    """`out = mean(h_0, ..., h_layers)` with `h_i+1 = LightConv(h_i)`. With no layers, its one block is not read.

    h_0 is a node's learned row, which is the last `embeddings` columns of x, plus a linear map of its type's features.
    Those are the first `num_features` columns, as `node_types` give them. By default all other columns are features.
    """

    def __init__(
        self,
        in_dim: int,
        out_dim: int,
        layers: int = 3,
        *,
        embeddings: int = 0,
        node_types: Sequence[NodeType] | None = None,
    ) -> None:
        super().__init__()
        require(layers >= 0, "layers", layers, "at least 0")
        widths = [in_dim - embeddings] if node_types is None else [kind.num_features for kind in node_types]
        self.learned_only = embeddings > 0 and not any(widths)
        self.in_dim = embeddings if self.learned_only else in_dim
        self.out_dim, self.embeddings, self.hops = out_dim, embeddings, layers
        self.layers = nn.ModuleList(LightConv() for _ in range(max(layers, 1)))
        self.of_rows = nn.Identity() if embeddings in (0, out_dim) else nn.Linear(embeddings, out_dim, bias=False)
        self.of_features = nn.ModuleDict({str(i): nn.Linear(width, out_dim) for i, width in enumerate(widths) if width})
        if embeddings > 0:
            for parameter in self.of_features.parameters():
                nn.init.zeros_(parameter)  # or the features would drown the small first rows
        self._ranges = None if node_types is None or len(node_types) == 1 else [kind.ranges for kind in node_types]

    def forward(self, blocks: Sequence[Block], x: Features) -> Tensor:
        """Return `[blocks[-1].num_dst, out_dim]`."""
        if len(blocks) != len(self.layers):
            raise ValueError(f"The model has {self.hops} layers, but got {len(blocks)} blocks. Give each a fanout.")
        h = total = self._first_stage(blocks[0], x)
        if self.hops == 0:
            return h
        for layer, block in zip(self.layers, blocks, strict=True):
            h = layer(block, h)
            total = total[: block.num_dst] + h
        return total / (self.hops + 1)

    def forward_layer(self, i: int, block: Block, x: Features) -> Tensor:
        """Between layers, a row holds the latest stage and then the sum of all so far."""
        if i == 0:
            h = total = self._first_stage(block, x)
        else:
            h, total = gathered(x).split(self.out_dim, dim=1)
        if self.hops == 0:
            return h
        h = self.layers[i](block, h)
        total = total[: block.num_dst] + h
        return total / (self.hops + 1) if i == self.hops - 1 else torch.cat([h, total], dim=1)

    def _first_stage(self, block: Block, x: Features) -> Tensor:
        check_features(block, x, self.in_dim)
        x = gathered(x)
        if self.learned_only:
            return self.of_rows(x)
        parts = [self.of_rows(x[:, -self.embeddings :])] if self.embeddings > 0 else []
        for number, linear in self.of_features.items():
            mapped = linear(x[:, : linear.in_features])
            if self._ranges is not None:
                mapped = mapped * _among(block.src_nodes, self._ranges[int(number)])
            parts.append(mapped)
        return sum(parts[1:], parts[0])


def _among(nodes: Tensor, ranges: list[tuple[int, int]]) -> Tensor:
    """`[n, 1]`: whether each node lies in one of the ranges."""
    inside = torch.zeros_like(nodes, dtype=torch.bool)
    for start, stop in ranges:
        inside |= (nodes >= start) & (nodes < stop)
    return inside.unsqueeze(1)
