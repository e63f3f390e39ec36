"""Brings numbers to one bounded scale, and fills in missing ones. Results are the same to the bit on any host.

A fitted scaling is JSON, with one item per column in each list. A step whose key is absent is skipped.

    origin, unit     A long-tailed column, whose unit is above 0, becomes signed_log((x - origin) / unit).
    mean             Stands in for a missing value.
    varies           Where training saw one value or none, nothing was learned, so all values become the mean.
    deviation        Unless None, the column becomes (x - mean) / deviation.
    bound            Beyond LINEAR_UNTIL the result grows as a logarithm, and it stops at this.
    gaps             Whether one more column marks the rows that lack a value.
    unknown          The chance that a row like training's has no value at all.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from distgnn.graph.arrays import with_slices

VALUES_AT_ONCE, SAMPLE_VALUES = 1 << 21, 1 << 23
SAMPLE_ROWS = 1 << 17
LARGEST = 1e30  # keeps sums of squares, and then float32 features, finite
LINEAR_UNTIL, BOUND = 4.0, 7.0  # in deviations
FENCE = 10  # median absolute deviations from the median, which is 6.7 deviations of a normal column
LONG_TAIL = 0.02  # the share of a column's different values that lie beyond its fences

Scaling = dict[str, Any]
Stream = Callable[[], Iterable[np.ndarray]]  # `[n, width]` rows, in which what is not finite is missing


def fit_scaling(stream: Stream, train: np.ndarray, scale: bool) -> Scaling:
    """Fit on the rows that the mask `train` keeps. A wild value counts as if at its fence, so it moves little."""

    def training_rows() -> Iterator[np.ndarray]:
        for part, rows in with_slices(_regular(stream())):
            yield _cleaned(rows[train[part]])

    fitted: Scaling = {}
    low, high = np.array(-LARGEST), np.array(LARGEST)
    if scale:
        wanted = int(train.sum())
        sample = np.concatenate(
            [rows[:: 1 + wanted // min(SAMPLE_ROWS, SAMPLE_VALUES // rows.shape[1])] for rows in training_rows()]
        )
        origin, unit = np.array([_logarithm_for(column) for column in sample.T]).T
        if unit.any():
            fitted = {"origin": origin.tolist(), "unit": unit.tolist()}
        low, high = np.array([_fences(_distinct(column)) for column in _straightened(sample, fitted).T]).T

    count = total = squares = np.zeros(1)
    for rows in training_rows():
        fenced = np.clip(_straightened(rows, fitted), low, high)
        count, total = count + (~np.isnan(rows)).sum(axis=0), total + np.nansum(fenced, axis=0)
    mean = total / np.maximum(count, 1)
    for rows in training_rows():
        squares = squares + np.nansum(np.square(np.clip(_straightened(rows, fitted), low, high) - mean), axis=0)
    deviation = np.sqrt(squares / np.maximum(count, 1))
    varies = deviation > 1e-13 * np.abs(mean)  # by more than rounding
    fitted |= {"mean": mean.tolist(), "gaps": bool((count < train.sum()).any())}
    fitted["unknown"] = float(train.sum() - count.max() + 1) / float(train.sum() + 2)
    if not scale:
        return fitted | {"deviation": None}
    return fitted | {"varies": varies.tolist(), "deviation": np.where(varies, deviation, 1).tolist(), "bound": BOUND}


def apply_scaling(rows: np.ndarray, fitted: Scaling) -> np.ndarray:
    rows, mean = _straightened(_cleaned(rows), fitted), np.array(fitted["mean"])
    missing = np.isnan(rows)
    rows = np.where(missing | ~np.array(fitted.get("varies", True)), mean, rows)
    if fitted["deviation"] is not None:
        rows = np.clip((rows - mean) / fitted["deviation"], -LARGEST, LARGEST)
    if "bound" in fitted:
        far = np.abs(rows) > LINEAR_UNTIL
        size = LINEAR_UNTIL + signed_log(np.abs(rows[far]) - LINEAR_UNTIL)
        rows[far] = np.copysign(np.minimum(size, fitted["bound"]), rows[far])
    return (np.column_stack([rows, missing.any(axis=1)]) if fitted["gaps"] else rows).astype(np.float32)


def has_moved(rows: np.ndarray, fitted: Scaling) -> bool:
    """Whether most columns of these later rows lie elsewhere than in training, or are spread otherwise."""
    if fitted["deviation"] is None:
        return False
    moved, scaled = [], apply_scaling(rows, fitted)
    for column in np.flatnonzero(fitted.get("varies", [True] * rows.shape[1])):
        known = scaled[np.isfinite(rows[:, column]), column]
        if len(known) > 0:
            shifted = abs(known.mean()) > 1 + 3 / np.sqrt(len(known))  # a few rows may lie far out by chance
            shrunk = known.std() < 0.15 and known.min() < known.max()  # a rare flag may well be 0 throughout
            moved.append(shifted or (len(known) >= 30 and (shrunk or known.std() > 3)))
    return sum(moved) > len(moved) / 2


def signed_log(values: np.ndarray) -> np.ndarray:
    """sign(x) ln(1 + |x|) within 1e-6, by arithmetic alone: the last bit of `np.log` depends on the processor."""
    mantissa, exponent = np.frexp(1 + np.abs(values, dtype=np.float64))
    z = (2 * mantissa - 1) / (2 * mantissa + 1)
    series = 1 + z * z * (1 / 3 + z * z * (1 / 5 + z * z * (1 / 7 + z * z * (1 / 9 + z * z / 11))))
    return np.sign(values) * (2 * z * series + (exponent - 1) * 0.6931471805599453)


def _distinct(column: np.ndarray) -> np.ndarray:
    """A column's shape is judged by these, so that a value that most rows have, such as 0, does not hide the rest."""
    return np.unique(column[~np.isnan(column)])


def _fences(distinct: np.ndarray) -> tuple[float, float]:
    if len(distinct) < 2:
        return -LARGEST, LARGEST
    middle = float(np.median(distinct))
    reach = FENCE * float(np.median(np.abs(distinct - middle)))
    return middle - reach, middle + reach


def _logarithm_for(column: np.ndarray) -> tuple[float, float]:
    """The start and the width of a long-tailed column's densest tenth, or zeros for any other column."""
    distinct = _distinct(column)
    low, high = _fences(distinct)
    if len(distinct) < 20 or np.count_nonzero((distinct < low) | (distinct > high)) <= 1 + LONG_TAIL * len(distinct):
        return 0.0, 0.0
    tenths = distinct[np.arange(11) * (len(distinct) - 1) // 10]
    densest = int(np.argmin(np.diff(tenths)))
    return tenths[densest], max(tenths[densest + 1] - tenths[densest], 1e-200)


def _straightened(rows: np.ndarray, fitted: Scaling) -> np.ndarray:
    if "unit" not in fitted:
        return rows
    origin, unit, rows = np.array(fitted["origin"]), np.array(fitted["unit"]), rows.copy()
    rows[:, unit > 0] = signed_log((rows - origin)[:, unit > 0] / unit[unit > 0])
    return rows


def _cleaned(rows: np.ndarray) -> np.ndarray:
    rows = np.ascontiguousarray(rows, np.float64)
    return np.where(np.isfinite(rows), np.clip(rows, -LARGEST, LARGEST), np.nan)


def _regular(stream: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """The same rows in parts of one length, since a sum depends on where it is cut."""
    held: list[np.ndarray] = []
    for rows in stream:
        held.append(rows)
        length = max(1, VALUES_AT_ONCE // max(1, rows.shape[1]))
        if sum(map(len, held)) >= length:
            joined = np.concatenate(held) if len(held) > 1 else rows
            whole = len(joined) // length * length
            yield from np.split(joined[:whole], whole // length)
            held = [joined[whole:]]
    if held:
        yield np.concatenate(held)
