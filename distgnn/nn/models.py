"""The built-in models, and the building of a model from its config."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from distgnn import ops
from distgnn._names import imported
from distgnn.errors import ConfigError, require
from distgnn.graph.batch import Block
from distgnn.nn.activation import activated
from distgnn.nn.aggregate import Features, dst_rows, gathered, through_layers
from distgnn.nn.config import ModelConfig, check_layer_options
from distgnn.nn.description import Description
from distgnn.nn.gat import GATConv
from distgnn.nn.gcn import GCNConv
from distgnn.nn.lightgcn import LightGCN
from distgnn.nn.relational_net import RelationalNet
from distgnn.nn.sage import SAGEConv
from distgnn.nn.tabular import TabularNet
from distgnn.nn.whole_graph import as_block, dropout_key
from distgnn.ops.arguments import Adjacency
from distgnn.ops.rectified import Rectifier


class _Stack(nn.Module):
    """Graph layers, each but the last followed by a residual, a norm, an activation and dropout, in that order.

    Dropout site 0 is the input's; layer i has 2i + 1 for its output and 2i + 2 for its own use. Sampled blocks have a
    key each, but all layers of a whole graph share one.
    """

    def __init__(
        self,
        make_layer: Callable[[int, int, int], nn.Module],
        in_dim: int,
        out_dim: int,
        *,
        hidden: int,
        layers: int,
        dropout: float = 0.5,
        input_dropout: float = 0.0,
        residual: bool = False,
        norm: str = "none",
        activation: str = "relu",
    ) -> None:
        super().__init__()
        require(layers >= 1, "layers", layers, "at least 1")
        require(hidden >= 1, "hidden", hidden, "at least 1")
        check_layer_options(norm, activation, dropout, input_dropout)
        self.dropout, self.input_dropout, self.activation = dropout, input_dropout, activation
        dims = list(pairwise([in_dim, *[hidden] * (layers - 1), out_dim]))
        self.layers = nn.ModuleList(make_layer(i, a, b) for i, (a, b) in enumerate(dims))
        self.skips = nn.ModuleList(
            nn.Identity() if a == b else nn.Linear(a, b, bias=False) for a, b in dims[:-1] if residual
        )
        self.norms = nn.ModuleList(nn.LayerNorm(b) for _, b in dims[:-1] if norm == "layer")

    def forward(self, blocks: Sequence[Block] | Adjacency, x: Features) -> Tensor:
        """Return `[blocks[-1].num_dst, out_dim]`. `blocks` has a block per layer, or is one whole graph."""
        if isinstance(blocks, Block | Tensor):
            blocks = [as_block(blocks)] * len(self.layers)
        return through_layers(self, blocks, x)

    def forward_layer(self, i: int, block: Block, x: Features) -> Tensor:
        """Apply layer i and all that follows it before the next, from the block's src nodes to its dst nodes."""
        block = as_block(block)
        if i == 0 and self.training and self.input_dropout > 0:
            x = ops.dropout(gathered(x), self.input_dropout, block.src_nodes, dropout_key(block))
        layer = self.layers[i]
        if i == len(self.layers) - 1:
            return layer(block, x)
        p, site = self.dropout if self.training else 0, 2 * i + 1
        key = dropout_key(block) if p > 0 else block.key
        # A hook on the layer must see its own output, so that keeps the two apart.
        fusable = type(layer) in (SAGEConv, GCNConv) and not (layer._forward_hooks or layer._backward_hooks)
        if fusable and self.activation == "relu" and not (self.skips or self.norms):
            return layer(block, x, _then=Rectifier(p, block.dst_nodes, key, site))
        h = layer(block, x)
        if self.skips:
            h = h + self.skips[i](dst_rows(block, x))
        if self.norms:
            h = self.norms[i](h)
        return activated(h, self.activation, p, block.dst_nodes, key, site)


class GraphSAGE(_Stack):
    """A stack of `SAGEConv`. `options` are `dropout`, `input_dropout`, `residual`, `norm` and `activation`."""

    def __init__(
        self, in_dim: int, out_dim: int, hidden: int = 256, layers: int = 2, *, aggregator: str = "mean", **options: Any
    ) -> None:
        super().__init__(
            lambda i, a, b: SAGEConv(a, b, aggregator), in_dim, out_dim, hidden=hidden, layers=layers, **options
        )


class GCN(_Stack):
    """A stack of `GCNConv`, with the `options` of `GraphSAGE`."""

    def __init__(self, in_dim: int, out_dim: int, hidden: int = 256, layers: int = 2, **options: Any) -> None:
        super().__init__(lambda i, a, b: GCNConv(a, b), in_dim, out_dim, hidden=hidden, layers=layers, **options)


class GAT(_Stack):
    """A stack of `GATConv`, with the `options` of `GraphSAGE`; the default activation is ELU.

    A hidden layer concatenates `heads` heads of `hidden / heads` columns. The last averages `output_heads` heads.
    """

    def __init__(
        self,
        in_dim: int,
        out_dim: int,
        hidden: int = 256,
        layers: int = 2,
        *,
        heads: int = 4,
        output_heads: int = 1,
        attention_dropout: float = 0.0,
        **options: Any,
    ) -> None:
        require(heads >= 1 and hidden % heads == 0, "heads", heads, f"a divisor of hidden, {hidden}")

        def make_layer(i: int, a: int, b: int) -> GATConv:
            if i == layers - 1:
                return GATConv(a, b, output_heads, concat=False, dropout=attention_dropout, site=2 * i + 2)
            return GATConv(a, b // heads, heads, dropout=attention_dropout, site=2 * i + 2)

        super().__init__(make_layer, in_dim, out_dim, hidden=hidden, layers=layers, **{"activation": "elu", **options})


_SHARED_KEYS = ("hidden", "layers", "dropout", "input_dropout", "residual", "norm")
# Each kind's class, its further config keys, and what it takes through `model.args`.
_BUILT_IN: dict[str, tuple[Callable[..., nn.Module], tuple[str, ...], tuple[str, ...]]] = {
    "gcn": (GCN, (), ("activation",)),
    "sage": (GraphSAGE, ("aggregator",), ("activation",)),
    "gat": (GAT, ("heads", "attention_dropout"), ("activation", "output_heads")),
    "tabular": (TabularNet, ("aggregator", "bases"), ("activation",)),
}


def accepts_rows(model: nn.Module) -> bool:
    """Whether the model takes `Rows` in place of a tensor. A user's subclass may not."""
    return type(model) in (GCN, GraphSAGE, GAT, LightGCN, RelationalNet, TabularNet)


def build_model(config: ModelConfig, in_dim: int, out_dim: int, description: Description | None = None) -> nn.Module:
    """Build the configured model, by default for a plain graph. Its initial weights come from torch's generator."""
    config.check()
    if config.kind == "lightgcn" or (config.kind in ("gcn", "sage", "gat") and config.layers == 0):
        return _build_lightgcn(config, in_dim, out_dim, description)
    if config.kind not in _BUILT_IN:
        return build_own_model(imported("model.kind", config.kind), config, in_dim, out_dim, description)
    model, keys, args = _BUILT_IN[config.kind]
    if model is TabularNet:
        model = partial(TabularNet, description=description or Description.of_plain(in_dim))
    elif description is not None and not description.plain:
        model = partial(RelationalNet, description=description, kind=config.kind)
        keys, args = (*keys, "bases"), ("activation",)
    for name in config.args:
        if name not in args:
            remedy = f"Set model.{name}." if hasattr(config, name) else f"It takes {' and '.join(args)}."
            raise ConfigError(f"model.args.{name} is not an argument of model.kind={config.kind}. {remedy}")
    options = {key: getattr(config, key) for key in (*_SHARED_KEYS, *keys) if getattr(config, key) is not None}
    return model(in_dim, out_dim, **options, **config.args)


def _build_lightgcn(config: ModelConfig, in_dim: int, out_dim: int, description: Description | None) -> LightGCN:
    require(not config.args, "model.args", config.args, "left out with model.kind=lightgcn or without fanouts")
    layers = 3 if config.layers is None else config.layers
    if description is None:
        return LightGCN(in_dim, out_dim, layers)
    node_types = list(description.node_types)
    for i, own_width in enumerate(description.own_widths or ()):
        if description.embeddings > 0 and node_types[i].num_features == in_dim:  # its vectors replace made-up features
            node_types[i] = node_types[i]._replace(num_features=own_width)
    return LightGCN(in_dim, out_dim, layers, embeddings=description.embeddings, node_types=node_types)


def build_own_model(
    factory: Callable[..., Any], config: ModelConfig, in_dim: int, out_dim: int, description: Description | None
) -> nn.Module:
    """A factory gets the graph's description if it requires an argument of that name."""
    args = dict(config.args)
    try:
        signature = inspect.signature(factory)
        wanted = signature.parameters.get("description")
        if wanted is not None and wanted.default is wanted.empty:
            args.setdefault("description", description)
        signature.bind(in_dim, out_dim, **args)
    except TypeError as error:
        raise ConfigError(
            f"{config.kind} cannot be called as Model(in_dim, out_dim, **model.args): {error}. Check model.args."
        ) from error
    model = factory(in_dim, out_dim, **args)
    require(isinstance(model, nn.Module), "model.kind", config.kind, "a subclass of torch.nn.Module")
    return model
