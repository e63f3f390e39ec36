"""The default model for tables and data in memory, on any kind of graph."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from distgnn.errors import require
from distgnn.graph.batch import Block
from distgnn.nn.activation import activated, node_names
from distgnn.nn.aggregate import Features, check_features, dst_rows, gathered, through_layers
from distgnn.nn.arrangement import Slots
from distgnn.nn.binned import Binned, codes_of
from distgnn.nn.config import check_layer_options
from distgnn.nn.description import Description
from distgnn.nn.recent import RecentMeans
from distgnn.nn.relational import RelationalSAGE, uniform
from distgnn.nn.relational_net import arranged
from distgnn.nn.sage import SAGEConv
from distgnn.ops import direct

_NO_BINS: dict[str, list[float]] = {"column": [], "low": [], "high": [], "mean": []}
_LOG_DEGREE_OFFSET = 4  # brings the logarithms of usual degrees near 0


class TabularNet(nn.Module):
    """GraphSAGE on binned features, with each relation's count, residuals, norms, and an MLP before the output.

    The first layer takes the mean of the neighbours' bins, which is their histogram, and later ones take `aggregator`.
    Where nodes keep their latest edges, the last layer adds `RecentMeans`. Only the seeds pass through the MLP, so a
    source row costs no product of `hidden` by `hidden`. With no layers, the model reads a node's own row alone. The
    options are the `model.*` keys.
    """

    def __init__(
        self,
        in_dim: int,
        out_dim: int,
        description: Description,
        *,
        hidden: int = 64,
        layers: int = 2,
        bases: int = 8,
        dropout: float = 0.2,
        input_dropout: float = 0.0,
        residual: bool = True,
        norm: str = "layer",
        activation: str = "relu",
        aggregator: str = "mean,max",
    ) -> None:
        super().__init__()
        require(hidden >= 1, "hidden", hidden, "at least 1")
        require(bases >= 1, "bases", bases, "at least 1")
        check_layer_options(norm, activation, dropout, input_dropout)
        self.in_dim, self.hidden, self.activation = in_dim, hidden, activation
        self.dropout, self.input_dropout, self.residual = dropout, input_dropout, residual
        self.slots = None if description.plain else Slots(description, bases)

        encoders = _encoders(description, in_dim)
        self.encoders = nn.ModuleList(encoders)
        self.code_width = max(1, *(encoder.width for encoder in encoders))
        coded = zip(description.node_types, encoders, strict=True)
        of_codes = replace(description, node_types=tuple(kind._replace(num_features=e.width) for kind, e in coded))

        def make_layer(i: int) -> nn.Module:
            width = self.code_width if i == 0 else hidden
            reductions = "mean" if i == 0 and layers > 1 else aggregator
            if self.slots is None:
                return _CountingSAGE(width, hidden, reductions)
            if i == 0:
                return RelationalSAGE(of_codes, self.slots, hidden, reductions, in_dim=width)
            return RelationalSAGE(description, self.slots, hidden, reductions)

        depth = max(1, layers)  # a run without fanouts has one block, which has no entries
        self.uses_graph = layers > 0
        self.layers = nn.ModuleList(make_layer(i) for i in range(depth))
        self.recent = None
        if self.slots is not None and description.timed and self.uses_graph:
            self.recent = RecentMeans(sum(self.slots.per_type), hidden if layers > 1 else self.code_width, hidden)
        self.norms = nn.ModuleList(nn.LayerNorm(hidden) if norm == "layer" else nn.Identity() for _ in range(depth + 1))
        self.mlp = nn.ModuleList([nn.Linear(hidden, hidden), nn.Linear(hidden, hidden)])
        self.output = nn.Linear(hidden, out_dim)

    def forward(self, blocks: Sequence[Block], x: Features) -> Tensor:
        """Return `[blocks[-1].num_dst, out_dim]`."""
        return through_layers(self, blocks, x)

    def forward_layer(self, i: int, block: Block, x: Features) -> Tensor:
        """Apply layer i and all that follows it before the next, from the block's src nodes to its dst nodes."""
        check_features(block, x, self.in_dim if i == 0 else self.hidden)
        if not self.uses_graph:
            block = replace(block, degrees=torch.zeros_like(block.src_nodes, dtype=torch.int32))
        if self.slots is not None:
            block = arranged(block, self.slots)
        if i == 0:
            x = self._codes(block, x)
        h = self.layers[i](block, x)
        if self.residual and i > 0:
            h = h + dst_rows(block, x)
        if i < len(self.layers) - 1:
            return self._activated(self.norms[i](h), block, site=2 * i + 1)
        if self.recent is not None and block.scheme is None:  # a drawn sample cannot tell which edges are the latest
            h = h + self.recent(self.layers[i], block, x)
        change = self.mlp[1](self._activated(self.mlp[0](self.norms[i](h)), block, site=2 * i + 1))
        h = h + change if self.residual else change
        return self.output(self._activated(self.norms[-1](h), block, site=2 * i + 2))

    def _codes(self, block: Block, x: Features) -> Features:
        codes = codes_of(list(self.encoders), block, x, self.code_width)  # type: ignore[arg-type]
        if self.training and self.input_dropout > 0:
            return direct.dropout(gathered(codes), None, node_names(block), block.key, 0, self.input_dropout)
        return codes

    def _activated(self, h: Tensor, block: Block, site: int) -> Tensor:
        """The activation, and then dropout, of a row for each dst node."""
        if not self.training or self.dropout == 0:
            return h.relu_() if self.activation == "relu" else getattr(functional, self.activation)(h)
        return activated(h, self.activation, self.dropout, node_names(block)[: block.num_dst], block.key, site)


class _CountingSAGE(SAGEConv):
    """For a plain graph: adds a linear map of the degree's logarithm, which a mean hides."""

    def __init__(self, in_dim: int, out_dim: int, aggregator: str) -> None:
        super().__init__(in_dim, out_dim, aggregator)
        self.degree_weight = uniform((out_dim,), fan_in=in_dim)

    def forward(self, block: Block, x: Features) -> Tensor:  # type: ignore[override]
        degrees = block.degrees[: block.num_dst].to(self.degree_weight.dtype)
        return super().forward(block, x) + torch.outer((degrees + 1).log2() - _LOG_DEGREE_OFFSET, self.degree_weight)


def _encoders(description: Description, in_dim: int) -> list[Binned]:
    """Learned columns pass as they are, and so do all of a store that has no bins."""
    if description.bins is None:
        return [Binned(_NO_BINS, slice(0, kind.num_features)) for kind in description.node_types]
    learned = description.embeddings
    return [
        Binned(bins, slice(in_dim - learned if kind.num_features == in_dim else in_dim, in_dim))
        for bins, kind in zip(description.bins, description.node_types, strict=True)
    ]
