"""The optimizer of learned vectors, which moves only the rows that a step has read."""

from dataclasses import dataclass

import numpy as np

from distgnn import _native
from distgnn.errors import require
from distgnn.training.config import OPTIMIZERS, OptimConfig


@dataclass(frozen=True)
class RowOptimizer:
    """Where every step reads every row, it is torch's optimizer of `optim.kind`. Beside an own one, it is Adam.

    Attributes:
        moments: How many numbers of state it keeps for each number of a vector.
    """

    moments: int
    lr: float
    coupled_decay: float = 0.0
    decoupled_decay: float = 0.0
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    @classmethod
    def of(cls, config: OptimConfig) -> "RowOptimizer":
        args = config.args if config.kind in OPTIMIZERS else {}
        rule = "left out with model.embeddings, whose optimizer takes only betas, eps, momentum and weight_decay"
        for name in ("nesterov", "dampening", "amsgrad", "maximize"):
            require(not args.get(name), f"optim.args.{name}", args.get(name), rule)
        lr, decay = config.embedding_lr or args.get("lr", config.lr), args.get("weight_decay", config.weight_decay)
        if config.kind == "sgd":
            momentum = args.get("momentum", config.momentum)
            return cls(int(momentum > 0), lr, coupled_decay=decay, betas=(momentum, 0))
        coupled, decoupled = (0, decay) if args.get("decoupled_weight_decay", config.kind == "adamw") else (decay, 0)
        return cls(2, lr, coupled, decoupled, betas=tuple(args.get("betas", cls.betas)), eps=args.get("eps", cls.eps))

    def update(
        self,
        table: np.ndarray,
        rows: np.ndarray,
        gradients: np.ndarray,
        scale: float,
        lr_factor: float,
        step: int,
        threads: int,
    ) -> None:
        """Step the distinct `rows` of a `[n, 1 + moments, width]` table by `scale * gradients`."""
        rule = self.lr * lr_factor, self.coupled_decay, self.decoupled_decay, *self.betas, self.eps
        _native.update_rows(table, rows, gradients, scale, *rule, step, threads)
