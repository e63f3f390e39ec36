"""Finds a column that restates the label. One that only predicts it well, as a measure or a town may, is no leak."""

import numpy as np

LEAST_EVIDENCE = 5  # rows that always guessing gets wrong; with fewer, a column may agree by chance
SLIPS = 0.05  # the share of those that a copy may get wrong too
LEAST_FILLED = 40  # cells, for a column with gaps to be judged by these alone


def gives_away(column: np.ndarray, labels: np.ndarray, is_text: bool, is_named_alike: bool) -> bool:
    """`column` has numbers, or a code for each text, and NaN for none. Both hold the labelled training rows."""
    if labels.dtype.kind == "f":
        return not is_text and _repeats_numbers(column, labels, is_named_alike)
    filled = ~np.isnan(column)
    if LEAST_FILLED <= filled.sum() < len(column) and _restates_classes(column[filled], labels[filled], is_text):
        return True
    return _restates_classes(column, labels, is_text)


def vectors_give_away(vectors: np.ndarray, labels: np.ndarray) -> bool:
    """By one of their places, or as a whole, as a one-hot copy does."""
    if any(gives_away(place, labels, is_text=False, is_named_alike=False) for place in vectors.T):
        return True
    if labels.dtype.kind == "f" or vectors.size == 0:
        return False
    codes = np.unique(np.nan_to_num(vectors), axis=0, return_inverse=True)[1].ravel()
    return _restates_classes(codes.astype(np.float64), labels, is_text=False)


def _restates_classes(column: np.ndarray, labels: np.ndarray, is_text: bool) -> bool:
    _, groups, sizes = np.unique(column, return_inverse=True, return_counts=True)
    num_classes = 2 if labels.ndim == 2 else len(np.unique(labels))
    # A recoding has a value for each class, and perhaps gaps. A status may have a few words for each.
    is_coarse = len(sizes) <= (4 * num_classes if is_text else num_classes + np.isnan(column).any())
    if is_coarse and len(column) >= 4 * len(sizes) and _decides(groups, labels):
        return True
    # A date or an amount that only one class has, with the others empty or 0.
    return len(column) > 0 and _decides((groups == np.argmax(sizes)).astype(np.int64), labels)


def _decides(groups: np.ndarray, labels: np.ndarray) -> bool:
    """Whether naming each group's commonest class is all but faultless, for any one of the labels."""
    for classes in labels.T if labels.ndim == 2 else [labels]:
        known = classes >= 0
        cells, counts = np.unique(groups[known] * 2**32 + classes[known], return_counts=True)
        commonest = np.zeros(groups.max() + 1, np.int64)
        np.maximum.at(commonest, cells >> 32, counts)
        guessing_errors = known.sum() - np.bincount(classes[known], minlength=1).max()
        if guessing_errors >= LEAST_EVIDENCE and known.sum() - commonest.sum() <= SLIPS * guessing_errors:
            return True
    return False


def _repeats_numbers(column: np.ndarray, labels: np.ndarray, is_named_alike: bool) -> bool:
    """The label, rounded or in another unit; or, under a name like log_price for price, anything in the same order."""
    column, labels = column[~np.isnan(column)], labels[~np.isnan(column)]
    if len(np.unique(labels)) < LEAST_EVIDENCE:
        return False
    factors, both = [1.0], (column != 0) & (labels != 0)
    if labels.min() >= 0 and both.any():  # an amount, which may be there again in cents or another currency
        factors.append(np.median(labels[both] / column[both]))
    distances = np.abs(labels - np.median(labels))
    unusual = distances > 0  # two columns that are mostly 0 agree there by chance
    for factor in factors:
        agrees = np.abs(factor * column - labels)[unusual] <= 0.01 * np.median(distances[unusual])
        if agrees.mean() >= 1 - SLIPS:
            return True
    steps = np.diff(column[np.argsort(labels)])
    rises, falls = (steps > 0).sum(), (steps < 0).sum()
    return is_named_alike and steps.any() and min(rises, falls) <= SLIPS * (rises + falls)
