"""The `train`, `optim`, `eval` and `run` sections of a config."""

import math
from dataclasses import dataclass

from distgnn.errors import require, require_choice
from distgnn.sampling.sampler import checked_fanouts


@dataclass
class TrainConfig:
    task: str = "node"
    """`node`: predict each node's class, or its several labels."""
    epochs: int = 10
    """Passes over the training nodes."""
    batch_size: int = 1024
    """Seeds per step, over all trainers together."""
    device: str = "auto"
    """`cpu`, `cuda`, or `auto` for CUDA where each trainer can have a GPU."""
    precision: str = "float32"
    """`float32`, `float64`, `bfloat16` (autocast, with float32 weights) or `tf32` (float32 on a CPU)."""

    def check(self) -> None:
        require_choice("train.task", self.task, ["node"])
        require(self.epochs >= 1, "train.epochs", self.epochs, "at least 1")
        require(self.batch_size >= 1, "train.batch_size", self.batch_size, "at least 1")
        require_choice("train.device", self.device, ["auto", "cpu", "cuda"])
        require_choice("train.precision", self.precision, ["float32", "float64", "bfloat16", "tf32"])


@dataclass
class OptimConfig:
    kind: str = "adam"
    """`adam`, `adamw` or `sgd`."""
    lr: float = 0.003
    """The learning rate."""
    weight_decay: float = 0.0
    """As in torch's optimizer of that kind, on all parameters."""
    momentum: float = 0.0
    """For `sgd`."""

    def check(self) -> None:
        require_choice("optim.kind", self.kind, ["adam", "adamw", "sgd"])
        require(0 < self.lr < math.inf, "optim.lr", self.lr, "above 0 and finite")
        require(0 <= self.weight_decay < math.inf, "optim.weight_decay", self.weight_decay, "at least 0 and finite")
        require(0 <= self.momentum < 1, "optim.momentum", self.momentum, "at least 0 and below 1")
        require(self.kind == "sgd" or self.momentum == 0, "optim.momentum", self.momentum, "0 unless optim.kind=sgd")


@dataclass
class EvalConfig:
    metric: str | None = None
    """`accuracy` or `auroc`. Default: `accuracy`, or `auroc` for several labels per node."""
    every: int = 1
    """Validate after every this many epochs, and after the last."""
    fanouts: list[int] | None = None
    """Sample validation with these fanouts. Default: all neighbours, as the final scores always use."""

    def check(self) -> None:
        if self.metric is not None:
            require_choice("eval.metric", self.metric, ["accuracy", "auroc"])
        require(self.every >= 1, "eval.every", self.every, "at least 1")
        if self.fanouts is not None:
            checked_fanouts("eval.fanouts", self.fanouts)


@dataclass
class RunConfig:
    dir: str | None = None
    """The run folder. One that holds the same run goes on from its checkpoint. Default: a new one under `runs/`."""
    checkpoint_every: int | None = None
    """Write a checkpoint after every this many steps, as well as after each epoch."""
    keep_checkpoints: int = 2
    """How many of the latest checkpoints to keep, besides the best."""
    max_steps: int | None = None
    """Stop at this step, with a checkpoint."""

    def check(self) -> None:
        for key in ("checkpoint_every", "keep_checkpoints", "max_steps"):
            value = getattr(self, key)
            require(value is None or value >= 1, f"run.{key}", value, "at least 1")
