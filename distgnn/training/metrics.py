"""Scores over a whole split. Labels are as in `Store.labels`. The libraries load late, as each takes seconds."""

import sys

import numpy as np
import torch


def accuracy(predictions: np.ndarray, labels: np.ndarray) -> float:
    from torchmetrics.functional.classification import binary_stat_scores, multiclass_stat_scores

    given, wanted = torch.from_numpy(predictions), torch.from_numpy(labels).long()
    if labels.ndim == 2:
        true_positives, _, true_negatives, *_ = binary_stat_scores((given > 0).long(), wanted, ignore_index=-1)
        return int(true_positives + true_negatives) / np.count_nonzero(labels >= 0)
    classes = 2 + int(max(predictions.max(), labels.max()))
    # From the counts, since torchmetrics would divide them in float32.
    right, *_, total = multiclass_stat_scores(given[:, 0].long(), wanted, classes, "micro", validate_args=False)
    return int(right) / int(total)


def auroc(predictions: np.ndarray, labels: np.ndarray) -> float:
    """The mean over the classes or labels that have both positive and negative nodes."""
    from torchmetrics.functional.classification import binary_auroc

    areas = []
    for column in range(predictions.shape[1]):
        wanted = labels[:, column] if labels.ndim == 2 else (labels == column).astype(np.int8)
        if (wanted == 0).any() and (wanted == 1).any():
            # Ranks in [0, 1], since torchmetrics would pass other scores through a sigmoid, which ties large ones.
            ranks = np.unique(predictions[:, column], return_inverse=True)[1] / len(wanted)
            areas.append(float(binary_auroc(torch.from_numpy(ranks), torch.from_numpy(wanted).long(), ignore_index=-1)))
    return float(np.mean(areas))


def ogb_score(name: str, predictions: np.ndarray, labels: np.ndarray) -> float:
    # Without "outdated", importing ogb does not ask PyPI for updates. The other two would load PyG and DGL.
    blocked = ("outdated", "ogb.nodeproppred.dataset_pyg", "ogb.nodeproppred.dataset_dgl")
    added = [module for module in blocked if module not in sys.modules]
    sys.modules.update(dict.fromkeys(added))  # type: ignore[arg-type]
    try:
        from ogb.nodeproppred import Evaluator
    finally:
        for module in added:
            del sys.modules[module]

    wanted = np.where(labels >= 0, labels, np.nan).reshape(len(labels), -1)
    (score,) = Evaluator(name).eval({"y_true": wanted, "y_pred": predictions}).values()
    return float(score)
