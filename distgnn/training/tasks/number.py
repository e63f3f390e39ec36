"""Regression: a number for each node."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from distgnn._text import Rows
from distgnn.errors import require
from distgnn.graph import Outline
from distgnn.training.tasks import metrics
from distgnn.training.tasks.nodes import NodeTask
from distgnn.training.tasks.own_loss import checked_losses
from distgnn.training.tasks.query import Columns
from distgnn.training.tasks.task import Model, Options, Reporting, Scored, Step

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Number(NodeTask):
    """The model learns `(number - mean) / scale`: its median if the metric is `mae`, and otherwise its mean.

    An own loss gets `[n]` predicted and true numbers in their units.
    """

    kind: ClassVar[str] = "number"
    metric_choices: ClassVar[tuple[str, ...]] = ("rmse", "mae")

    mean: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit(cls, store: Outline, options: Options) -> Self:
        train = options.train
        require(store.regression, "train.task", train.task, "node, or be given data.label_kind=number")
        weights = train.class_weights
        require(weights is None, "train.class_weights", weights, "left out, since this task has no classes")
        require(not train.balanced_seeds, "train.balanced_seeds", True, "false, since the labels are numbers")
        numbers = store.seeds["train"].labels.astype(np.float64)
        mean, scale = (float(numbers.mean()), float(numbers.std())) if len(numbers) > 0 else (0.0, 0.0)
        # Amounts and counts per customer or product have long tails, whose few wild values would decide a square.
        usual = "mae" if store.has_questions and cls.reads == "node" else "rmse"
        return cls(metric=options.metric or usual, names=store.class_names, mean=mean, scale=scale or 1.0)

    @property
    def title(self) -> str:
        return "regression"

    def split_figures(self, store: Outline) -> Rows:
        rows = [["mean"], ["deviation"], ["min"], ["max"]]
        for seeds in store.seeds.values():
            values = seeds.labels.astype(np.float64)
            figures = [values.mean(), values.std(), values.min(), values.max()] if len(values) > 0 else [None] * 4
            for row, figure in zip(rows, figures, strict=True):
                row.append("-" if figure is None else f"{figure:.4g}")
        return rows

    def doubts(self, store: Outline) -> Iterator[str]:
        for name, seeds in store.seeds.items():
            if len(seeds) > 0 and seeds.labels.min() == seeds.labels.max():
                yield f"all {name} {self.wording.seeds} have the same label"

    def numbers(self, outputs: np.ndarray) -> np.ndarray:
        """`[n]` predictions from `[n, 1]` outputs, in float64, which keeps a small signal on a large mean."""
        return outputs[:, 0].astype(np.float64) * self.scale + self.mean

    def loss(self, step: Step) -> tuple[Tensor, float]:
        from torch.nn.functional import l1_loss, mse_loss

        outputs, labels = step.outputs[:, 0], step.seeds.labels.astype(np.float64)
        if step.own_loss is None:
            targets = step.tensor((labels - self.mean) / self.scale).to(outputs.dtype)
            error = l1_loss if self.metric == "mae" else mse_loss
            return error(outputs, targets, reduction="sum"), len(labels)
        if abs(self.mean) > 1000 * self.scale:  # in float32, the mean would leave few digits for the rest
            outputs = outputs.double()
        losses = step.own_loss(outputs * self.scale + self.mean, step.tensor(labels).to(outputs.dtype))
        return checked_losses(losses, outputs, [len(labels)]).sum(), len(labels)

    def score(self, model: Model, store: Outline, splits: list[str], every_metric: bool) -> Reporting[Scored]:
        outputs_of = yield from self.split_outputs(model, store)
        scored = Scored(self)
        for name in splits:
            seeds = store.seeds[name]
            errors = metrics.errors(self.numbers(outputs_of(name)), seeds.labels)
            scored.scores[name] = {self.metric: errors[self.metric]} | (errors if every_metric else {})
        return scored

    def guessing(self, store: Outline, split: str) -> float:
        labels = store.seeds[split].labels.astype(np.float64)
        if self.metric == "mae":
            return float(np.abs(labels - np.median(store.seeds["train"].labels)).mean())
        return float(np.sqrt(np.square(labels - self.mean).mean()))

    def explained(self, answers: Tensor) -> tuple[str, Tensor]:
        return "prediction", answers[:, 0] * self.scale

    def columns_of(self, outputs: np.ndarray, with_scores: bool) -> Columns:
        return {"prediction": self.numbers(outputs)}
