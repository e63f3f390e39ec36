"""One of several classes for each node."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from distgnn.graph import Outline, Seeds
from distgnn.training.tasks import metrics
from distgnn.training.tasks.classification import Classification, Tally
from distgnn.training.tasks.node_columns import node_columns
from distgnn.training.tasks.own_loss import checked_losses
from distgnn.training.tasks.query import Columns, Predictor
from distgnn.training.tasks.task import Model, Reporting, Scored, Step

if TYPE_CHECKING:
    from torch import Tensor

# Ranking sorts the nodes once for each class. Beyond this many scores, that is done only if `metric` asks for it.
MOST_SCORES_RANKED = 1 << 22


@dataclass(frozen=True, kw_only=True)
class Classes(Classification):
    """An own loss gets `[n, classes]` outputs and `[n]` classes."""

    kind: ClassVar[str] = "classes"

    @property
    def title(self) -> str:
        return f"{self.num_outputs:,} classes" if self.names else "none, as there are no labels"

    def doubts(self, store: Outline) -> Iterator[str]:
        yield from super().doubts(store)
        for name, seeds in store.seeds.items():
            if np.count_nonzero(self.tally(seeds).positives) == 1:
                yield f"all {name} {self.wording.seeds} have the same label"

    def _are_valid(self, seeds: Seeds) -> bool:
        labels = seeds.labels
        return bool(((labels >= 0) & (labels < self.num_outputs)).all())

    def tally(self, seeds: Seeds) -> Tally:
        labels = seeds.labels if self.names else np.empty(0, np.int64)  # `inspect` needs no labels
        counts = np.bincount(labels, minlength=self.num_outputs)
        return Tally(counts, len(seeds) - counts)

    def default_metric(self, store: Outline) -> str:
        return "accuracy"

    def balancing_weights(self, train: Seeds) -> np.ndarray:
        counts = self.tally(train).positives
        return np.where(counts > 0, len(train) / (np.count_nonzero(counts) * np.maximum(counts, 1)), 1.0)

    def groups(self, train: Seeds) -> list[np.ndarray]:
        labels = train.labels
        order = np.argsort(labels, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)

    def balancing_boosts(self, train: Seeds) -> np.ndarray:
        return self.balancing_weights(train)

    def loss(self, step: Step) -> tuple[Tensor, float]:
        from torch.nn.functional import cross_entropy

        logits, labels = step.outputs, step.seeds.labels
        targets, weights, count = step.tensor(labels), None, float(len(labels))
        if self._weights is not None:
            weights, count = step.tensor(self._weights).to(logits.dtype), float(self._weights[labels].sum())
        if step.own_loss is None:
            return cross_entropy(logits, targets, weights, reduction="sum"), count
        losses = checked_losses(step.own_loss(logits, targets), logits, [len(labels)])
        return (losses if weights is None else losses * weights[targets]).sum(), count

    def score(self, model: Model, store: Outline, splits: list[str], every_metric: bool) -> Reporting[Scored]:
        num_seeds = sum(len(store.seeds[name]) for name in model.splits)
        is_small = num_seeds * self.num_outputs <= MOST_SCORES_RANKED
        ranking = self.ranking_metrics(every_metric and (self.ranks or is_small))
        rankings = {name: metrics.Ranking(ranking) for name in splits}
        for columns in self.column_parts(self.num_outputs, num_seeds) if ranking else [slice(0, 0)]:
            table_of = yield from self.split_outputs(model, store, partial(self._class_and_log_odds, columns))
            for name in splits:
                table, labels = table_of(name), store.seeds[name].labels
                for place, number in enumerate(range(columns.start, columns.stop), 1):
                    rankings[name].add(table[:, place], labels == number)

        scored = Scored(self)
        for name in splits:
            seeds = store.seeds[name]
            predicted = table_of(name)[:, 0].astype(np.int64)
            counts = metrics.Counts.of_classes(predicted, seeds.labels, self.num_outputs)
            found = {"accuracy": metrics.accuracy(predicted, seeds.labels, self.num_outputs), "f1": counts.macro_f1()}
            self.record(scored, name, rankings[name], found, counts, every_metric)
        return scored

    def _class_and_log_odds(self, columns: slice, outputs: Tensor) -> Tensor:
        """The predicted class, and the log-odds of each of `columns` against all other classes."""
        import torch

        if columns.start == columns.stop:
            return _predicted_class(outputs)
        logits = self.without_offsets(outputs)
        total, top = logits.logsumexp(1, keepdim=True), logits.argmax(1, keepdim=True)
        others = total + torch.log1p(-(logits - total).exp())
        # The likeliest class may leave the others less than rounding keeps, so they are added up without it.
        others.scatter_(1, top, logits.scatter(1, top, -torch.inf).logsumexp(1, keepdim=True))
        return torch.cat([_predicted_class(outputs), (logits - others)[:, columns]], dim=1)

    def guessing(self, store: Outline, split: str) -> float:
        seeds = store.seeds[split]
        if self.ranks:
            return self.guessed_ranking(self.tally(seeds))
        commonest = self.tally(store.seeds["train"]).positives.argmax()
        if self.metric == "accuracy":
            return float(np.mean(seeds.labels == commonest))
        return metrics.Counts.of_classes(np.full(len(seeds), commonest), seeds.labels, self.num_outputs).macro_f1()

    def predictions(self, rows: np.ndarray, predictor: Predictor, with_scores: bool) -> Iterator[Columns]:
        if with_scores:
            return super().predictions(rows, predictor, with_scores)

        def columns_of(classes: np.ndarray) -> Columns:
            return {"prediction": self.as_given(classes[:, 0].astype(np.int64))}

        return node_columns(predictor.store, rows, partial(predictor.outputs, reduce=_predicted_class), columns_of)

    def columns_of(self, outputs: np.ndarray, with_scores: bool) -> Columns:
        scores = self.score_columns(self.probabilities(outputs)) if with_scores else {}
        return {"prediction": self.as_given(self._predicted(outputs)), **scores}

    def _predicted(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(1)

    def explained(self, answers: Tensor) -> tuple[str, Tensor]:
        """The log-odds of the predicted class, or of two classes the positive one's."""
        number = 1 if self.num_outputs == 2 else int(answers[0].argmax())
        logits, others = self.without_offsets(answers), np.delete(np.arange(self.num_outputs), number)
        return f"score_{self.names[number]}", logits[:, number] - logits[:, others].logsumexp(1)

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """In float64, in which few confident ones round to 1."""
        logits = outputs - self._offsets
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)


def _predicted_class(outputs: Tensor) -> Tensor:
    return outputs.argmax(1, keepdim=True).to(outputs.dtype)
