"""One of two classes for each node, of which the second is the positive one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from distgnn._text import short, with_share
from distgnn.graph import Outline
from distgnn.training.tasks import metrics
from distgnn.training.tasks.classes import Classes
from distgnn.training.tasks.classification import RARE, Tally
from distgnn.training.tasks.nodes import NodeTask
from distgnn.training.tasks.query import Columns, Predictor
from distgnn.training.tasks.task import Model, Reporting, Scored
from distgnn.training.tasks.thresholds import Cuts, precision_recall


@dataclass(frozen=True, kw_only=True)
class TwoClasses(Classes):
    """They are learnt like any classes, and scored by the log-odds of the positive one.

    Attributes:
        threshold_logit: The log-odds from which it is predicted, as tuned for F1. None: the larger output wins.
    """

    kind: ClassVar[str] = "binary"

    threshold_logit: float | None = None

    def default_metric(self, store: Outline) -> str:
        if self.split_without_ranking(store) is not None:
            return "accuracy"
        train = store.seeds["train"]
        return "average_precision" if self.tally(train).positives[1] < RARE * len(train) else "auroc"

    def doubts(self, store: Outline) -> Iterator[str]:
        yield from super().doubts(store)
        train = store.seeds["train"]
        positives = int(self.tally(train).positives[1])
        if 0 < positives < RARE * len(train):
            yield (
                f"the positive class, {short(self.names[1])}, has only {with_share(positives, len(train))} of the "
                f"training {self.wording.seeds}; judge by average precision rather than accuracy, and try "
                "train.class_weights=balanced"
            )

    def score(self, model: Model, store: Outline, splits: list[str], every_metric: bool) -> Reporting[Scored]:
        outputs_of = yield from self.split_outputs(model, store)
        task = self
        if self.metric == "f1" and self.threshold_logit is None and "valid" in splits:
            valid = store.seeds["valid"]
            search = metrics.ThresholdSearch()
            search.add(self._log_odds(outputs_of("valid")), valid.labels)
            task = replace(self, threshold_logit=search.best())

        scored = Scored(task, details=metrics.threshold_details(task.threshold_logit))
        cuts = {}
        for name in splits:
            seeds = store.seeds[name]
            outputs, labels = outputs_of(name), seeds.labels
            ranking = metrics.Ranking(self.ranking_metrics(every_metric))
            ranking.add(self._log_odds(outputs), labels)
            predicted = task._predicted(outputs)
            counts = metrics.Counts.of_classes(predicted, labels, 2)
            found = {"accuracy": metrics.accuracy(predicted, labels, 2), "f1": float(counts.f1()[1])}
            self.record(scored, name, ranking, found, counts, every_metric)
            if every_metric:
                cuts[name] = Cuts(metrics.sigmoid(self._log_odds(outputs)), labels)
        if cuts:
            tuned = scored.details.get("outputs", {}).get("threshold")
            scored.details["precision_recall"] = {"positive": self.names[1], **precision_recall(cuts, tuned)}
        return scored

    def guessing(self, store: Outline, split: str) -> float:
        if self.metric == "accuracy":
            return super().guessing(store, split)
        negatives, positives = self.tally(store.seeds[split]).positives
        if self.metric == "f1":  # of always answering yes
            return float(2 * positives / (2 * positives + negatives))
        return self.guessed_ranking(Tally(np.array([positives]), np.array([negatives])))

    def predictions(self, rows: np.ndarray, predictor: Predictor, with_scores: bool) -> Iterator[Columns]:
        return NodeTask.predictions(self, rows, predictor, with_scores)  # the threshold needs both outputs

    def _log_odds(self, outputs: np.ndarray) -> np.ndarray:
        outputs = outputs.astype(np.float64)
        return outputs[:, 1] - outputs[:, 0] - (self._offsets[1] - self._offsets[0])

    def _predicted(self, outputs: np.ndarray) -> np.ndarray:
        if self.threshold_logit is None:
            return super()._predicted(outputs)
        return (self._log_odds(outputs) >= self.threshold_logit).astype(np.int64)
