"""Several labels for each node, each of which is 1, 0, or -1 for unknown."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from distgnn.graph import Outline, Seeds
from distgnn.graph.arrays import row_slices
from distgnn.training.tasks import metrics
from distgnn.training.tasks.classification import RARE, Classification, Tally
from distgnn.training.tasks.own_loss import checked_losses
from distgnn.training.tasks.query import Columns
from distgnn.training.tasks.task import Model, Options, Reporting, Scored, Step

if TYPE_CHECKING:
    from torch import Tensor

ALL = slice(None)


@dataclass(frozen=True, kw_only=True)
class SeveralLabels(Classification):
    """A weight is that of a label's positives. An own loss gets `[n, labels]` outputs, and floats of 0 and 1.

    Attributes:
        all_known: Whether every training node has a 0 or 1 for every label.
        threshold_logit: The log-odds from which a label is predicted, as tuned for F1. None: an output above 0.
    """

    kind: ClassVar[str] = "labels"
    word: ClassVar[str] = "label"
    words: ClassVar[str] = "labels"

    all_known: bool = False
    threshold_logit: float | None = None

    @classmethod
    def fit(cls, store: Outline, options: Options) -> Self:
        task, train = super().fit(store, options), store.seeds["train"]
        tally = task.tally(train)
        return replace(task, all_known=bool((tally.positives + tally.negatives == len(train)).all()))

    @property
    def title(self) -> str:
        return f"{self.num_outputs:,} labels per {self.reads}"

    def _parts(self, seeds: Seeds) -> Iterator[tuple[slice, np.ndarray]]:
        for rows in row_slices(len(seeds), self.num_outputs):
            yield rows, seeds.labels_of(rows)

    def _are_valid(self, seeds: Seeds) -> bool:
        return all(labels.min() >= -1 and labels.max() <= 1 for _, labels in self._parts(seeds))

    def tally(self, seeds: Seeds) -> Tally:
        positives, negatives = np.zeros(self.num_outputs, np.int64), np.zeros(self.num_outputs, np.int64)
        for _, labels in self._parts(seeds):
            positives += (labels == 1).sum(0)
            negatives += (labels == 0).sum(0)
        return Tally(positives, negatives)

    def default_metric(self, store: Outline) -> str:
        if self.split_without_ranking(store) is not None:
            return "accuracy"
        positives, negatives = self.tally(store.seeds["train"])
        return "average_precision" if positives.sum() < RARE * (positives + negatives).sum() else "auroc"

    def balancing_weights(self, train: Seeds) -> np.ndarray:
        tally = self.tally(train)
        return np.where(tally.mixed, tally.negatives / np.maximum(tally.positives, 1), 1.0)

    def groups(self, train: Seeds) -> list[np.ndarray]:
        """Each label's positives, and the nodes with none."""
        rows, numbers = [], []
        for part, labels in self._parts(train):
            has = labels == 1
            row, number = np.column_stack([has, ~has.any(1)]).nonzero()
            rows.append(part.start + row)
            numbers.append(number)
        group = np.concatenate(numbers)
        order = np.argsort(group, kind="stable")
        return np.split(np.concatenate(rows)[order], np.flatnonzero(np.diff(group[order])) + 1)

    def balancing_boosts(self, train: Seeds) -> np.ndarray:
        """How much more often a label's positives are drawn than its negatives, on average."""
        draws = np.zeros(len(train))
        for group in self.groups(train):
            draws[group] += 1 / len(group)
        of_positives, of_negatives = np.zeros(self.num_outputs), np.zeros(self.num_outputs)
        for rows, labels in self._parts(train):
            of_positives += draws[rows] @ (labels == 1)
            of_negatives += draws[rows] @ (labels == 0)
        tally, boosts = self.tally(train), np.ones(self.num_outputs)
        return np.divide(of_positives * tally.negatives, of_negatives * tally.positives, out=boosts, where=tally.mixed)

    def loss(self, step: Step) -> tuple[Tensor, float]:
        from torch.nn.functional import binary_cross_entropy_with_logits

        logits, labels = step.outputs, step.seeds.labels
        targets = step.tensor(labels).to(logits.dtype)
        weights, count = (targets >= 0).to(logits.dtype), float(np.count_nonzero(labels >= 0))
        if self._weights is not None:
            weights = step.tensor(self._weights).to(logits.dtype).where(targets == 1, weights)
            count = float(np.count_nonzero(labels == 0) + (labels == 1).sum(0) @ self._weights)
        if step.own_loss is None:
            return binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum"), count
        shapes = [list(labels.shape)]
        if self.all_known and self.weights is None:  # one loss for a node cannot weigh its labels, or leave some out
            shapes.append([len(labels)])
        losses = checked_losses(step.own_loss(logits, targets.clamp(min=0)), logits, *shapes)
        if losses.ndim == 1:
            return losses.sum(), len(labels)
        return (losses * weights).sum(), count

    def score(self, model: Model, store: Outline, splits: list[str], every_metric: bool) -> Reporting[Scored]:
        parts = self.column_parts(self.num_outputs, sum(len(store.seeds[name]) for name in model.splits))
        task, search, outputs_of = self, metrics.ThresholdSearch(), None
        if self.metric == "f1" and self.threshold_logit is None:
            for columns in parts:
                outputs_of = yield from self.split_outputs(model, store, partial(_only, columns))
                if "valid" in splits:
                    outputs, labels = outputs_of("valid"), store.seeds["valid"].labels_of(ALL, columns)
                    search.add(outputs - self._offsets[columns], labels)
            task = replace(self, threshold_logit=search.best())

        rankings = {name: metrics.Ranking(self.ranking_metrics(every_metric)) for name in splits}
        counted: dict[str, list[metrics.Counts]] = {name: [] for name in splits}
        for columns in parts:
            if outputs_of is None or len(parts) > 1:
                outputs_of = yield from self.split_outputs(model, store, partial(_only, columns))
            for name in splits:
                outputs, labels = outputs_of(name), store.seeds[name].labels_of(ALL, columns)
                counted[name].append(metrics.Counts.of_labels(task._predicted(outputs, columns), labels))
                for logits, wanted in zip((outputs - self._offsets[columns]).T, labels.T, strict=True):
                    rankings[name].add(logits, wanted)

        scored = Scored(task, details=metrics.threshold_details(task.threshold_logit))
        for name in splits:
            counts = metrics.Counts.joined(counted[name])
            found = {"accuracy": counts.micro_accuracy(), "f1": counts.micro_f1()}
            self.record(scored, name, rankings[name], found, counts, every_metric)
        return scored

    def guessing(self, store: Outline, split: str) -> float:
        tally = self.tally(store.seeds[split])
        if self.ranks:
            return self.guessed_ranking(tally)
        known = max(1, tally.positives.sum() + tally.negatives.sum())
        if self.metric == "f1":  # of always answering yes
            return float(2 * tally.positives.sum() / (tally.positives.sum() + known))
        train = self.tally(store.seeds["train"])
        return float(np.where(train.positives > train.negatives, tally.positives, tally.negatives).sum() / known)

    def explained(self, answers: Tensor) -> tuple[str, Tensor]:
        """The log-odds of the likeliest label."""
        number = int(self.without_offsets(answers[:1]).argmax())
        return f"score_{self.names[number]}", answers[:, number]

    def columns_of(self, outputs: np.ndarray, with_scores: bool) -> Columns:
        import pyarrow as pa
        import pyarrow.compute as pc

        predicted = self._predicted(outputs, ALL)
        starts = pa.array(np.concatenate([[0], predicted.sum(1).cumsum()]), pa.int32())
        names = pa.array(self.names, pa.string()).take(predicted.nonzero()[1])
        scores = self.score_columns(metrics.sigmoid(outputs - self._offsets)) if with_scores else {}
        return {"prediction": pc.binary_join(pa.ListArray.from_arrays(starts, names), "|"), **scores}

    def _predicted(self, outputs: np.ndarray, columns: slice) -> np.ndarray:
        if self.threshold_logit is None:
            return outputs > 0
        return outputs - self._offsets[columns] >= self.threshold_logit


def _only(columns: slice, outputs: Tensor) -> Tensor:
    return outputs[:, columns]
