"""Scores of link prediction, from how many of an edge's negatives outscore it or tie with it.

A tie counts as it would on average if it were broken at random, so a model that scores all pairs alike gets the metric
of guessing. torchmetrics' retrieval metrics break ties by position, and need all scores at once.
"""

import numpy as np

from distgnn.training.tasks.metric_names import cutoff, family
from distgnn.training.tasks.metrics import ranking_scores


def against_shared(names: list[str], positive: np.ndarray, negative: np.ndarray) -> dict[str, float]:
    """From the scores of `[n]` edges, and of `[m]` negatives that all of them share."""
    ascending = np.sort(negative)
    below, not_above = np.searchsorted(ascending, positive, "left"), np.searchsorted(ascending, positive, "right")
    found: dict[str, float] = {}
    for name in names:
        if name == "auroc":
            is_edge = np.arange(len(positive) + len(negative)) < len(positive)
            found |= ranking_scores([name], np.concatenate([positive, negative]), is_edge)
        else:
            found[name] = of_ranks(name, above=len(negative) - not_above, tied=not_above - below)
    return found


def against_own(
    names: list[str], positive: np.ndarray, negative: np.ndarray, all_ascending: np.ndarray
) -> dict[str, float]:
    """From the scores of `[n]` of the edges and their `[n, k]` negatives. AUROC sets those against all edges' scores.

    The score of a whole split is the mean over its parts, weighed by their n.
    """
    above, tied = (negative > positive[:, None]).sum(1), (negative == positive[:, None]).sum(1)
    return {name: _area(all_ascending, negative) if name == "auroc" else of_ranks(name, above, tied) for name in names}


def of_ranks(name: str, above: np.ndarray, tied: np.ndarray) -> float:
    """`mrr` or `hits@K` of edges whose ranks are equally likely to be `above + 1` to `above + tied + 1`."""
    if name != "mrr":
        return float(np.mean(np.clip(cutoff(name) - above, 0, tied + 1) / (tied + 1)))
    worst = above + tied + 1
    harmonic = np.concatenate([[0], np.cumsum(1 / np.arange(1, worst.max() + 1))])
    return float(np.mean((harmonic[worst] - harmonic[above]) / (tied + 1)))


def of_lists(name: str, lists: np.ndarray, above: np.ndarray, tied: np.ndarray) -> float:
    """`recall@K` or `ndcg@K`, as the mean over the lists that have an edge. `lists` says whose each edge is."""
    if len(lists) == 0:
        return 0.0
    sizes, worst = np.bincount(lists)[lists], above + tied + 1
    k = min(cutoff(name), int(max(worst.max(), sizes.max())))
    is_recall = family(name) == "recall@K"
    gains = np.concatenate([[0], np.cumsum(np.ones(k) if is_recall else 1 / np.log2(np.arange(k) + 2))])
    found = (gains[np.minimum(worst, k)] - gains[np.minimum(above, k)]) / (tied + 1)
    return float((found / (sizes if is_recall else gains[np.minimum(sizes, k)])).sum() / len(np.unique(lists)))


def _area(ascending: np.ndarray, negative: np.ndarray) -> float:
    """The share of all pairs of an edge and a negative in which the edge scores higher."""
    beaten = sum(int(np.searchsorted(ascending, negative, side).sum()) for side in ("left", "right")) / 2
    return 1 - beaten / (ascending.size * negative.size)
