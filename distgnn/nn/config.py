"""The `model.*` keys. This module does not import torch."""

from dataclasses import dataclass, field
from typing import Any

from distgnn._names import is_name
from distgnn.errors import require, require_choice

KINDS = ("tabular", "gcn", "sage", "gat", "lightgcn")
ACTIVATIONS = ("relu", "elu", "gelu")
NORMS = ("none", "layer")
AGGREGATORS = ("mean", "sum", "max", "min", "std", "var")
MOST_EMBEDDINGS = 65536
# The keys that only some of the built-in kinds read.
KINDS_BY_KEY = {
    "aggregator": ["sage", "tabular"],
    "edge_weight": ["gcn"],
    "heads": ["gat"],
    "attention_dropout": ["gat"],
}


@dataclass
class ModelConfig:
    kind: str = "sage"
    """`tabular`, `gcn`, `sage`, `gat`, `lightgcn` or `module:Class`. Tables [choose](training.md#defaults) it."""
    layers: int | None = None
    """The number of layers; by default, the number of fanouts."""
    hidden: int = 256
    """The width of each hidden layer; for `gat`, of all heads together."""
    dropout: float = 0.5
    """The probability of dropping an element after each hidden layer."""
    input_dropout: float = 0.0
    """The probability of dropping an input feature."""
    aggregator: str = "mean"
    """For `sage` and `tabular`: `pool`, or some of `mean`, `sum`, `max`, `min`, `std` and `var`, with commas."""
    edge_weight: str | None = None
    """For `gcn`, or your own class: the name of the edge data that weighs the edges."""
    heads: int = 4
    """For `gat`: the attention heads of each hidden layer."""
    attention_dropout: float = 0.0
    """For `gat`: the probability of dropping an edge's attention."""
    bases: int = 8
    """Where more relations than this end at a node type, their weights are mixtures of this many matrices."""
    residual: bool = False
    """Add each hidden layer's input to its output."""
    norm: str = "none"
    """`layer` puts LayerNorm before each hidden layer's activation."""
    embeddings: int | None = None
    """The width of a [learned vector](models.md#learned-embeddings) for each node, or 0. Default: by the data."""
    embedded: list[str] = field(default_factory=list)
    """The node types that get such vectors. Default: by the data."""
    embedding_dropout: float | None = None
    """Each step hides a random share of those vectors, from 0 to twice this. Default: 0.75 or 0, by the model."""
    args: dict[str, Any] = field(default_factory=dict)
    """Further keyword arguments of the model's class."""

    def check(self) -> None:
        known = self.kind in KINDS or is_name(self.kind)
        require(known, "model.kind", self.kind, f"{', '.join(KINDS)} or module:Class")
        require(self.layers is None or self.layers >= 0, "model.layers", self.layers, "at least 0")
        require(self.hidden >= 1, "model.hidden", self.hidden, "at least 1")
        width = self.embeddings
        require(width is None or 0 <= width <= MOST_EMBEDDINGS, "model.embeddings", width, f"0 to {MOST_EMBEDDINGS}")
        require(self.heads >= 1, "model.heads", self.heads, "at least 1")
        require(self.bases >= 1, "model.bases", self.bases, "at least 1")
        for key in ("dropout", "input_dropout", "attention_dropout"):
            check_probability(f"model.{key}", getattr(self, key))
        check_probability("model.embedding_dropout", self.embedding_dropout or 0)
        require_choice("model.norm", self.norm, NORMS)
        split_aggregator("model.aggregator", self.aggregator)
        if self.kind == "gat":
            rule = f"a multiple of model.heads, {self.heads}"
            require(self.hidden % self.heads == 0, "model.hidden", self.hidden, rule)
        for key, kinds in KINDS_BY_KEY.items():
            if self.kind in KINDS and self.kind not in kinds:
                value, rule = getattr(self, key), f"left out with model.kind={self.kind}: only {kinds[0]} uses it"
                require(value == getattr(ModelConfig, key), f"model.{key}", value, rule)


def check_layer_options(norm: str, activation: str, dropout: float, input_dropout: float) -> None:
    require_choice("norm", norm, NORMS)
    require_choice("activation", activation, ACTIVATIONS)
    check_probability("dropout", dropout)
    check_probability("input_dropout", input_dropout)


def check_probability(key: str, p: float) -> None:
    require(0 <= p < 1, key, p, "at least 0 and below 1")


def split_aggregator(key: str, aggregator: str) -> tuple[str, ...]:
    """Return the reductions that a GraphSAGE aggregator takes of the neighbours."""
    if aggregator == "pool":
        return ("max",)
    names = tuple(name.strip() for name in str(aggregator).split(","))
    valid = set(names) <= set(AGGREGATORS) and len(set(names)) == len(names)
    require(valid, key, aggregator, f"pool, or one or more of {', '.join(AGGREGATORS)} joined by commas")
    return names
