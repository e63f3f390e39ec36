"""The node task: its loss, and its scores."""

import numpy as np
import torch
from torch.nn import functional

from distgnn.graph import Store
from distgnn.training import metrics


class NodeTask:
    def __init__(self, store: Store, metric: str, ogb_name: str | None) -> None:
        self._labels, self._multilabel = store.labels, store.multilabel
        self._metric, self._ogb_name = metric, ogb_name

    def loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Summed over the labels that are not -1. It is divided by their count once all trainers' are added up."""
        if not self._multilabel:
            return functional.cross_entropy(logits, labels, reduction="sum")
        targets, known = labels.to(logits.dtype), (labels >= 0).to(logits.dtype)
        return functional.binary_cross_entropy_with_logits(logits, targets, known, reduction="sum")

    def predict(self, logits: torch.Tensor) -> torch.Tensor:
        """As little per node as the metric needs: `[n, 1]` classes, or `[n, classes]` scores."""
        if self._multilabel:
            return logits
        if self._metric == "accuracy":
            return logits.argmax(1, keepdim=True).to(logits.dtype)
        return logits.double().log_softmax(1).to(logits.dtype)

    def score(self, predictions: np.ndarray, nodes: np.ndarray) -> dict[str, float]:
        labels = self._labels[nodes]
        if len(nodes) == 0:
            return {}
        if self._ogb_name is not None:
            return {self._metric: metrics.ogb_score(self._ogb_name, predictions, labels)}
        return {self._metric: getattr(metrics, self._metric)(predictions, labels)}
