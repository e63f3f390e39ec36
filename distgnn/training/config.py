"""The `train`, `optim`, `eval` and `run` sections of a config."""

import math
from dataclasses import dataclass, field
from typing import Any

from distgnn._names import is_name
from distgnn.errors import require, require_choice
from distgnn.sampling.arguments import checked_fanouts
from distgnn.training.lr import SCHEDULES

OPTIMIZERS = ("adam", "adamw", "sgd")


@dataclass
class TrainConfig:
    task: str = "node"
    """`node` or `edge`: predict each one's class, labels or number. `link`: predict edges. Or `module:Class`."""
    epochs: int = 10
    """Passes over the training seeds. Tables and data in memory [choose their own length](training.md#defaults)."""
    epoch_steps: int | None = None
    """Make an epoch this many steps, in place of one pass."""
    batch_size: int = 1024
    """Seeds, or edges, per step, over all trainers together."""
    device: str = "auto"
    """`cpu`, `cuda`, or `auto` for CUDA where each trainer can have a GPU, or a cluster has any."""
    precision: str = "float32"
    """`float32`, `float64`, `bfloat16` (autocast, with float32 weights) or `tf32` (float32 on a CPU)."""
    feature_precision: str = "float32"
    """`float16` rounds the features, which halves their memory and traffic. Arithmetic keeps `train.precision`."""
    class_weights: Any = None
    """`balanced`, or a number per class, to weigh the loss."""
    balanced_seeds: bool = False
    """Draw all classes equally often, so that an epoch repeats the rare ones' nodes and skips others."""
    loss: str | None = None
    """Your own loss as `module:function`. It returns one loss per example."""
    patience: int | None = None
    """Stop after this many validations without a better score."""
    tolerance: float = 0.0
    """For `train.patience`, a score counts as better only if it is so by this share of itself."""
    init_from: str | None = None
    """A run folder (its best model) or a checkpoint, whose weights a new run starts from."""

    def check(self) -> None:
        is_known = self.task in ("node", "edge", "link") or is_name(self.task)
        require(is_known, "train.task", self.task, "node, edge, link or module:Class")
        require(self.epochs >= 1, "train.epochs", self.epochs, "at least 1")
        require(self.epoch_steps is None or self.epoch_steps >= 1, "train.epoch_steps", self.epoch_steps, "at least 1")
        require(0 <= self.tolerance < 1, "train.tolerance", self.tolerance, "at least 0 and below 1")
        require(self.batch_size >= 1, "train.batch_size", self.batch_size, "at least 1")
        require_choice("train.device", self.device, ["auto", "cpu", "cuda"])
        require_choice("train.precision", self.precision, ["float32", "float64", "bfloat16", "tf32"])
        require_choice("train.feature_precision", self.feature_precision, ["float32", "float16"])
        require(self.loss is None or is_name(self.loss), "train.loss", self.loss, "of the form module:function")
        require(self.patience is None or self.patience >= 1, "train.patience", self.patience, "at least 1")
        weights = self.class_weights
        listed = isinstance(weights, list) and all(type(weight) in (int, float) for weight in weights)
        is_valid = listed or weights in (None, "balanced")
        require(is_valid, "train.class_weights", weights, "balanced, or a list of numbers")


@dataclass
class OptimConfig:
    kind: str = "adam"
    """`adam`, `adamw`, `sgd`, or any torch optimizer as `module:Class`."""
    lr: float = 0.003
    """The learning rate."""
    embedding_lr: float | None = None
    """The learning rate of `model.embeddings`. Default: `optim.lr`."""
    weight_decay: float = 0.0
    """As in torch's optimizer of that kind, on all parameters and on the learned vectors that a step reads."""
    momentum: float = 0.0
    """For `sgd`."""
    args: dict[str, Any] = field(default_factory=dict)
    """Further keyword arguments of the optimizer."""
    schedule: str = "constant"
    """`constant`, or a `cosine` or `linear` decay of the rate over `train.epochs`."""
    warmup_steps: int = 0
    """Steps over which the rate rises from 0."""
    clip: float | None = None
    """Scale the whole gradient down to this norm where it is larger."""
    average: float = 0.0
    """Validate and predict with a running mean of the weights, whose mean age is about this share of the steps."""

    def check(self) -> None:
        known = self.kind in OPTIMIZERS or is_name(self.kind)
        require(known, "optim.kind", self.kind, f"one of {', '.join(OPTIMIZERS)}, or module:Class")
        require_choice("optim.schedule", self.schedule, SCHEDULES)
        require(self.warmup_steps >= 0, "optim.warmup_steps", self.warmup_steps, "at least 0")
        require(self.clip is None or 0 < self.clip < math.inf, "optim.clip", self.clip, "above 0 and finite")
        require(0 < self.lr < math.inf, "optim.lr", self.lr, "above 0 and finite")
        rate = self.embedding_lr
        require(rate is None or 0 < rate < math.inf, "optim.embedding_lr", rate, "above 0 and finite")
        require(0 <= self.weight_decay < math.inf, "optim.weight_decay", self.weight_decay, "at least 0 and finite")
        require(0 <= self.average <= 0.5, "optim.average", self.average, "from 0 to 0.5")
        require(0 <= self.momentum < 1, "optim.momentum", self.momentum, "at least 0 and below 1")
        require(self.kind == "sgd" or self.momentum == 0, "optim.momentum", self.momentum, "0 unless optim.kind=sgd")


@dataclass
class EvalConfig:
    metric: str | None = None
    """`accuracy`, `auroc`, `average_precision`, `f1`, `precision@K`, `rmse`, `mae`, or [of links](link.md#metrics)."""
    every: int = 1
    """Validate after every this many epochs, and after the last."""
    fanouts: list[int] | None = None
    """Sample validation with these fanouts. Default: all neighbours, as the final scores always use."""
    sample: int | None = None
    """Validate on at most this many seeds, evenly spread. The final scores are of all."""

    def check(self) -> None:
        require(self.sample is None or self.sample >= 1, "eval.sample", self.sample, "at least 1")
        require(self.every >= 1, "eval.every", self.every, "at least 1")
        if self.fanouts is not None:
            checked_fanouts("eval.fanouts", self.fanouts)


@dataclass
class RunConfig:
    dir: str | None = None
    """The run folder, or an `s3://` URL. One that holds the same run goes on from it. Default: new, under `runs/`."""
    checkpoint_every: int | None = None
    """Write a checkpoint after every this many steps, as well as after each epoch."""
    checkpoint_seconds: float = 120.0
    """Write a checkpoint whenever training has gone on for this long without one."""
    keep_checkpoints: int = 2
    """How many of the latest checkpoints to keep, besides the best."""
    max_steps: int | None = None
    """Stop at this step, with a checkpoint."""

    def check(self) -> None:
        require(self.checkpoint_seconds > 0, "run.checkpoint_seconds", self.checkpoint_seconds, "above 0")
        for key in ("checkpoint_every", "keep_checkpoints", "max_steps"):
            value = getattr(self, key)
            require(value is None or value >= 1, f"run.{key}", value, "at least 1")
