"""The `link` section of a config, which applies with `train.task=link`."""

import math
from dataclasses import dataclass

from distgnn.errors import require, require_choice

NEGATIVE_KINDS = ("uniform", "degree", "in-batch", "shared")
DECODERS = ("dot", "cosine", "distmult", "complex", "mlp")
LOSSES = ("bce", "bpr", "margin", "softmax")
MOST_NEGATIVES = 100_000


@dataclass
class LinkConfig:
    negatives: int = 1
    """Negatives per training edge."""
    negative_kind: str = "uniform"
    """`uniform`, by in-`degree`, `in-batch` from the other edges' targets, or `shared` among many edges."""
    corrupt: str = "dst"
    """The end of an edge that its negatives replace: `dst`, or `either` at random. Shared ones then replace both."""
    exclude: bool = True
    """Leave a step's edges and their reverses out of its blocks."""
    dim: int = 128
    """The width of a node's embedding, which is the model's output."""
    decoder: str | None = None
    """`dot`, `cosine`, `distmult`, `complex` or `mlp`. Default: [by the graph](link.md#a-step)."""
    temperature: float | None = None
    """For `cosine`: what it is divided by. Default: learned, from 0.6 on."""
    decoder_layers: int = 2
    """For `mlp`: its linear layers. The hidden ones are `link.dim` wide."""
    loss: str = "bce"
    """`bce` (binary cross-entropy), or a ranking loss: `bpr`, `margin` or `softmax`."""
    margin: float = 1.0
    """For `margin`: by how much an edge should outscore each negative."""
    penalty: float = 0.0
    """The weight in an edge's loss of N3: the cubed sizes of the components of its ends and its relation."""
    eval_negatives: int | None = None
    """Rank each validation and test edge among this many uniform targets. Default: use the store's negatives."""

    def check(self) -> None:
        for key in ("negatives", "eval_negatives"):
            value = getattr(self, key)
            require(value is None or 1 <= value <= MOST_NEGATIVES, f"link.{key}", value, f"from 1 to {MOST_NEGATIVES}")
        require_choice("link.negative_kind", self.negative_kind, NEGATIVE_KINDS)
        require_choice("link.corrupt", self.corrupt, ("dst", "either"))
        require(self.dim >= 1, "link.dim", self.dim, "at least 1")
        if self.decoder is not None:
            require_choice("link.decoder", self.decoder, DECODERS)
        require(self.decoder_layers >= 1, "link.decoder_layers", self.decoder_layers, "at least 1")
        require_choice("link.loss", self.loss, LOSSES)
        require(0 < self.margin < math.inf, "link.margin", self.margin, "above 0 and finite")
        require(0 <= self.penalty < math.inf, "link.penalty", self.penalty, "at least 0 and finite")
        if self.temperature is not None:
            require(0 < self.temperature < math.inf, "link.temperature", self.temperature, "above 0 and finite")
            require(self.decoder in (None, "cosine"), "link.decoder", self.decoder, "cosine with link.temperature")
        if self.negative_kind == "shared":
            require(self.loss == "softmax", "link.loss", self.loss, "softmax with link.negative_kind=shared")
            require(self.decoder != "mlp", "link.decoder", self.decoder, "another with link.negative_kind=shared")
        for key, owner, kind in (("decoder_layers", "decoder", "mlp"), ("margin", "loss", "margin")):
            value, default = getattr(self, key), getattr(LinkConfig, key)
            rule = f"{default!r} unless link.{owner}={kind}"
            require(value == default or getattr(self, owner) == kind, f"link.{key}", value, rule)

    def check_unused(self) -> None:
        for key, value in vars(self).items():
            # The config.yaml of any run from before the decoder went by the graph has `dot`.
            is_default = value == getattr(LinkConfig, key) or (key, value) == ("decoder", "dot")
            require(is_default, f"link.{key}", value, "left out unless train.task=link")
