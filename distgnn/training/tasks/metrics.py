"""Scores over a whole split, from torchmetrics. It takes seconds to load, so each function imports it by itself."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from distgnn._progress import report_progress
from distgnn.training.tasks.metric_names import cutoff


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def errors(predicted: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """RMSE and MAE, and R² unless all labels are the same."""
    import torch
    from torchmetrics.functional.regression import mean_absolute_error, mean_squared_error, r2_score

    # R² comes from sums of squares, in which a large mean would drown the rest and a small spread count as none.
    labels = labels.astype(np.float64)
    mean, spread = labels.mean(), labels.std()
    given, wanted = torch.from_numpy(predicted - mean), torch.from_numpy(labels - mean)
    found = {"rmse": mean_squared_error(given, wanted, squared=False), "mae": mean_absolute_error(given, wanted)}
    if labels.min() < labels.max():
        found["r2"] = r2_score(given / spread, wanted / spread)
    return {name: float(score) for name, score in found.items()}


def accuracy(predicted: np.ndarray, labels: np.ndarray, classes: int) -> float:
    import torch
    from torchmetrics.functional.classification import multiclass_stat_scores

    given, wanted = torch.from_numpy(predicted), torch.from_numpy(labels)
    # From the counts, since torchmetrics would divide them in float32.
    right, *_, total = multiclass_stat_scores(given, wanted, classes, "micro", validate_args=False)
    return int(right) / int(total)


def ranking_scores(names: list[str], logits: np.ndarray, positive: np.ndarray) -> dict[str, float]:
    """`auroc`, `average_precision` or `precision@K` of `[n]` logits, where `positive` has both True and False."""
    import torch
    from torchmetrics.functional.classification import binary_auroc, binary_average_precision

    # Ranks in [0, 1], since torchmetrics would pass logits through a sigmoid, which ties large ones.
    ranks = torch.from_numpy(np.unique(logits, return_inverse=True)[1] / len(logits))
    wanted, found = torch.from_numpy(positive).long(), {}
    for name in names:
        if name == "auroc":
            found[name] = float(binary_auroc(ranks, wanted, validate_args=False))
        elif name == "average_precision":
            found[name] = float(binary_average_precision(ranks, wanted, validate_args=False))
        else:
            found[name] = precision_at(cutoff(name), logits, positive)
    return found


def precision_at(k: int, logits: np.ndarray, positive: np.ndarray) -> float:
    """The share of positives among the k highest. Ties share the last places, which in torchmetrics go by position."""
    places = min(k, len(logits))
    last = np.partition(logits, -places)[-places]
    above = logits > last
    shared = (places - above.sum()) * positive[logits == last].mean()
    return float((positive[above].sum() + shared) / places)


def _without_noise(logits: np.ndarray) -> np.ndarray:
    """Examples with equal inputs tie, but the shape of a batch may part them in the last of float64's bits."""
    if logits.dtype != np.float64:
        return logits
    fractions, exponents = np.frexp(logits)
    return np.ldexp(np.round(fractions * 2.0**36), exponents - 36)


class Ranking:
    """The means of some ranking metrics over the classes that have both positive and negative nodes.

    Attributes:
        log_loss: The sum of those classes' mean log-losses, each against the rest.
    """

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._by_class: list[dict[str, float]] = []
        self.log_loss = 0.0

    def add(self, logits: np.ndarray, labels: np.ndarray) -> None:
        """One class's `[n]` log-odds, with labels of 1, 0, or -1 for unknown."""
        if self._names and (labels == 1).any() and (labels == 0).any():
            logits, positive = logits[labels >= 0], labels[labels >= 0] == 1
            self._by_class.append(ranking_scores(self._names, _without_noise(logits), positive))
            self.log_loss += float(np.logaddexp(0, np.where(positive, -logits, logits)).mean())
            report_progress(f"ranking class {len(self._by_class):,}")

    def means(self) -> dict[str, float]:
        if not self._by_class:
            return {}
        return {name: float(np.mean([scores[name] for scores in self._by_class])) for name in self._names}


@dataclass(frozen=True)
class Counts:
    """Per class: the nodes rightly given it, all that were given it, all that have it, and all with a known label."""

    right: np.ndarray
    given: np.ndarray
    support: np.ndarray
    known: np.ndarray

    @classmethod
    def of_classes(cls, predicted: np.ndarray, labels: np.ndarray, classes: int) -> Counts:
        """torchmetrics would count these in a table of classes × classes."""
        return cls(
            right=np.bincount(labels[predicted == labels], minlength=classes),
            given=np.bincount(predicted, minlength=classes),
            support=np.bincount(labels, minlength=classes),
            known=np.full(classes, len(labels)),
        )

    @classmethod
    def of_labels(cls, predicted: np.ndarray, labels: np.ndarray) -> Counts:
        """From `[n, labels]` booleans, and labels of 1, 0, or -1 for unknown."""
        import torch
        from torchmetrics.functional.classification import multilabel_stat_scores

        given, wanted = torch.from_numpy(predicted.astype(np.int8)), torch.from_numpy(labels)
        table = multilabel_stat_scores(
            given, wanted, labels.shape[1], average=None, ignore_index=-1, validate_args=False
        )
        right, wrongly_given, rightly_withheld, _, support = table.reshape(-1, 5).numpy().T
        return cls(right, right + wrongly_given, support, known=support + wrongly_given + rightly_withheld)

    @classmethod
    def joined(cls, parts: list[Counts]) -> Counts:
        return cls(**{f.name: np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(cls)})

    def f1(self) -> np.ndarray:
        return 2 * self.right / np.maximum(self.given + self.support, 1)

    def macro_f1(self) -> float:
        """The mean over the classes that occur, in the labels or the predictions."""
        return float(self.f1()[self.given + self.support > 0].mean())

    def micro_f1(self) -> float:
        return float(2 * self.right.sum() / max(self.given.sum() + self.support.sum(), 1))

    def micro_accuracy(self) -> float:
        wrong = self.given.sum() + self.support.sum() - 2 * self.right.sum()
        return float((self.known.sum() - wrong) / max(self.known.sum(), 1))

    def by_class(self, names: list[str]) -> list[dict[str, Any]]:
        precision, recall = self.right / np.maximum(self.given, 1), self.right / np.maximum(self.support, 1)
        columns = {"precision": precision, "recall": recall, "f1": self.f1(), "support": self.support}
        return [
            {"class": name, **{key: column[i].item() for key, column in columns.items()}}
            for i, name in enumerate(names)
        ]


class ThresholdSearch:
    """Finds the logit from which answering yes gives the highest F1. It keeps only the highest `MOST` logits."""

    MOST = 1 << 24

    def __init__(self) -> None:
        self._logits, self._positive, self._positives = np.empty(0), np.empty(0, bool), 0

    def add(self, logits: np.ndarray, labels: np.ndarray) -> None:
        """Any number of logits, with labels of 1, 0, or -1 for unknown."""
        known = labels >= 0
        self._positives += int(np.count_nonzero(labels == 1))
        self._logits = np.concatenate([self._logits, logits[known]])
        self._positive = np.concatenate([self._positive, labels[known] == 1])
        if len(self._logits) > self.MOST:
            highest = np.argpartition(self._logits, -self.MOST)[-self.MOST :]
            self._logits, self._positive = self._logits[highest], self._positive[highest]

    def best(self) -> float | None:
        """It lies midway between two logits, so that rounding in a later forward pass changes no prediction."""
        if not self._positive.any():
            return None
        values, places = np.unique(self._logits, return_inverse=True)
        right = np.bincount(places[self._positive], minlength=len(values))[::-1].cumsum()[::-1]
        given = np.bincount(places)[::-1].cumsum()[::-1]
        best = int(np.argmax(right / (given + self._positives)))
        below = values[best - 1] if best > 0 else values[0] - 1
        return float(max((below + values[best]) / 2, np.nextafter(below, values[best])))


def threshold_details(logit: float | None) -> dict[str, Any]:
    """For reports, which give a threshold as a probability."""
    return {} if logit is None else {"outputs": {"threshold": float(sigmoid(np.array(logit)))}}
