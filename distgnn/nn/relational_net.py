"""The built-in model for a graph with node types, relations or times."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from distgnn.errors import require, require_choice
from distgnn.graph.batch import Block
from distgnn.nn.activation import activated, node_names
from distgnn.nn.aggregate import Features, check_features, dst_rows, gathered, through_layers
from distgnn.nn.arrangement import ArrangedBlock, Slots
from distgnn.nn.config import check_layer_options, check_probability
from distgnn.nn.description import Description
from distgnn.nn.relational import (
    RelationalGAT,
    RelationalGCN,
    RelationalLayer,
    RelationalSAGE,
    join_types,
    split_by_type,
)
from distgnn.nn.sketch import Sketch
from distgnn.ops import direct


class RelationalNet(nn.Module):
    """A linear encoder for each node type, `layers` relational layers of `kind`, and a linear map to `out_dim`.

    The options are the `model.*` keys. Each layer is followed by a residual (from the second on), a norm, an activation
    and dropout (up to the last but one). Dropout sites are numbered as in the plain models. For timed
    links, a `Sketch` is added to the output, and travels between the layers as further columns.
    """

    def __init__(
        self,
        in_dim: int,
        out_dim: int,
        description: Description,
        kind: str = "sage",
        *,
        hidden: int = 256,
        layers: int = 2,
        bases: int = 8,
        dropout: float = 0.5,
        input_dropout: float = 0.0,
        residual: bool = False,
        norm: str = "none",
        activation: str | None = None,
        aggregator: str = "mean",
        heads: int = 4,
        attention_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.activation = activation or ("elu" if kind == "gat" else "relu")
        require_choice("kind", kind, ("gcn", "sage", "gat"))
        check_layer_options(norm, self.activation, dropout, input_dropout)
        for name, number in {"hidden": hidden, "layers": layers, "bases": bases, "heads": heads}.items():
            require(number >= 1, name, number, "at least 1")
        require(kind != "gat" or hidden % heads == 0, "heads", heads, f"a divisor of hidden, {hidden}")
        check_probability("attention_dropout", attention_dropout)
        self.widths = [node_type.num_features for node_type in description.node_types]
        require(in_dim >= max(self.widths), "in_dim", in_dim, f"at least the widest type's {max(self.widths)} features")
        self.in_dim, self.hidden, self.slots = in_dim, hidden, Slots(description, bases)
        self.dropout, self.input_dropout, self.residual = dropout, input_dropout, residual

        encoders = torch.zeros(len(self.widths), in_dim, hidden)
        for encoder, width in zip(encoders, self.widths, strict=True):
            encoder[:width].normal_(std=max(1, width) ** -0.5)
        self.encoders = nn.Parameter(encoders)

        def make_layer(i: int) -> RelationalLayer:
            if kind == "sage":
                return RelationalSAGE(description, self.slots, hidden, aggregator)
            if kind == "gcn":
                return RelationalGCN(description, self.slots, hidden)
            return RelationalGAT(description, self.slots, hidden, heads, attention_dropout, site=2 * i + 2)

        made = [make_layer(i) for i in range(layers)]
        if not description.timed:
            # With no ages beside them, counts would start so heavy that they swamp the features and kill the units.
            for layer in made:
                layer.zero_count_weights()
        self.layers = nn.ModuleList(made)
        self.norms = nn.ModuleList(nn.LayerNorm(hidden) for _ in range(layers) if norm == "layer")
        self.output = nn.Linear(hidden, out_dim)
        share = description.closed_share
        self.sketch = None if share is None else Sketch(in_dim, out_dim, share)

    def forward(self, blocks: Sequence[Block], x: Features) -> Tensor:
        """Return `[blocks[-1].num_dst, out_dim]`."""
        return through_layers(self, blocks, x)

    def forward_layer(self, i: int, block: Block, x: Features) -> Tensor:
        """Apply layer i and all that follows it before the next, from the block's src nodes to its dst nodes."""
        carried = 0 if self.sketch is None else self.sketch.width
        check_features(block, x, self.in_dim if i == 0 else self.hidden + carried)
        block = arranged(block, self.slots)
        if self.sketch is None:
            return self._learned_layer(i, block, x)
        if i == 0:
            sketches = self.sketch.of_inputs(x)
        else:
            x, sketches = gathered(x).split([self.hidden, carried], dim=1)
        h, sketches = self._learned_layer(i, block, x), self.sketch(block, sketches.detach())
        return h + self.sketch.scaled(sketches) if i == len(self.layers) - 1 else torch.cat([h, sketches], dim=1)

    def _learned_layer(self, i: int, block: ArrangedBlock, x: Features) -> Tensor:
        h = self._first_layer(block, x) if i == 0 else self.layers[i](block, x)
        if self.residual and i > 0:
            h = h + dst_rows(block, x)
        if self.norms:
            h = self.norms[i](h)
        if i == len(self.layers) - 1:
            return self.output(getattr(nn.functional, self.activation)(h))
        p = self.dropout if self.training else 0
        return activated(h, self.activation, p, node_names(block)[: block.num_dst], block.key, site=2 * i + 1)

    def _first_layer(self, block: ArrangedBlock, x: Features) -> Tensor:
        if self.training and self.input_dropout > 0:
            x = direct.dropout(gathered(x), None, node_names(block), block.key, 0, self.input_dropout)
        layer = self.layers[0]
        if layer.takes_encoders and self.in_dim < self.hidden:
            return layer(block, x, self.encoders)
        order, encoders, encoded = block.src_order, self.encoders.unbind(), []
        for kind, rows in zip(order.types, split_by_type(gathered(x), order), strict=True):
            width = self.widths[kind]
            encoded.append(rows[:, :width] @ encoders[kind][:width])
        return layer(block, join_types(encoded, order))


def arranged(block: Block, slots: Slots) -> ArrangedBlock:
    """A run arranges its blocks while they are on the host. Any other block on a GPU must be read back for it."""
    if isinstance(block, ArrangedBlock):
        return block
    on_host = slots.arrange(block._map(lambda tensor: tensor.detach().cpu().numpy()))
    return on_host._map(lambda array: torch.from_numpy(array).to(block.indptr.device))
