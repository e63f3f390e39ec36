"""Cuts each feature's range into bins that hold equally many of training's rows (after Gorishniy et al. 2022).

A model turns a value into how far it has passed through each bin. So it can weigh each stretch of the range apart, as a
tree does, and a value beyond training's range counts as the nearest within it. The store keeps only the bins' ends.

A node type's bins are JSON, with one item per bin in each list: its `column`, its `low` and `high` end, and the `mean`
share of it that training's values have passed.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from distgnn.data.contents import Contents
from distgnn.data.node_split import split_mask
from distgnn.graph.arrays import with_slices
from distgnn.graph.clock import END_OF_TIME

# A type's columns with more than two values share this many bins, within the limits per column.
BINS_PER_TYPE, FEWEST_BINS, MOST_BINS = 128, 4, 16
MOST_BINNED_COLUMNS = 64  # more are taken as one vector, such as an embedding, and each gets a single bin
TRIMMED = 0.005  # of the values at each end, from a single bin, which a few wild ones would otherwise stretch
LIKE_TIME, FEWEST_TIMES = 0.98, 20  # a column's correlation with its rows' times, of which there are at least so many
SAMPLE_ROWS, SAMPLE_VALUES = 1 << 16, 1 << 23
NARROWEST = 1e-30  # so that a bin's slope is a finite float32

Bins = dict[str, list]


class BinFitter:
    """Keeps an even sample of each type's rows while the features are written."""

    def __init__(self, contents: Contents) -> None:
        self._rows = [_rows_to_fit_on(contents, number) for number in range(len(contents.schema.types))]
        timeline = contents.timeline
        self._times = None if timeline is None or contents.questions is None else timeline.first_times
        self._sampled: list[list[np.ndarray]] = [[] for _ in self._rows]
        self._samples: list[list[np.ndarray]] = [[] for _ in self._rows]

    def watch(self, stream: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for part, features in with_slices(stream):
            most = max(1, min(SAMPLE_ROWS, SAMPLE_VALUES // max(1, features.shape[1])))
            for rows, sampled, sample in zip(self._rows, self._sampled, self._samples, strict=True):
                chosen = rows[:: 1 + len(rows) // most]
                first, last = np.searchsorted(chosen, [part.start, part.stop])
                sampled.append(chosen[first:last])
                sample.append(features[chosen[first:last] - part.start])
            yield features

    def fit(self) -> list[Bins]:
        found = []
        for sampled, parts in zip(self._sampled, self._samples, strict=True):
            sample = np.concatenate(parts)
            if self._times is not None:
                sample[:, _restates_time(sample, self._times[np.concatenate(sampled)])] = 0
            found.append(fit_bins(sample))
        return found


def fit_bins(sample: np.ndarray) -> Bins:
    """A column with one value gets no bin, since nothing can be learned from it."""
    bins: Bins = {"column": [], "low": [], "high": [], "mean": []}
    if len(sample) == 0:
        return bins
    ordered = np.sort(sample.T, axis=1).astype(np.float64)
    numeric = int(np.count_nonzero((np.diff(ordered, axis=1) > 0).sum(axis=1) > 1))
    count = min(max(BINS_PER_TYPE // max(1, numeric), FEWEST_BINS), MOST_BINS)
    for column, values in enumerate(ordered):
        ends = _trimmed_range(values) if numeric > MOST_BINNED_COLUMNS else _quantiles(values, count)
        for low, high in pairwise(ends):
            if high - low > NARROWEST:
                mean = np.clip((values - low) / (high - low), 0, 1).mean()
                bins["column"].append(column)
                bins["low"].append(float(low))
                bins["high"].append(float(high))
                bins["mean"].append(round(float(mean), 3))
    return bins


def _restates_time(sample: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Which columns, such as a year, only say when their row was written.

    A model would learn each period's level from them, and later periods have levels of their own. It sees ages instead.
    """
    if len(np.unique(times)) < FEWEST_TIMES:
        return np.zeros(sample.shape[1], bool)
    columns, moments = sample - sample.mean(axis=0, dtype=np.float64), times - times.mean()
    covariances = np.abs((columns * moments[:, None]).mean(axis=0))
    return covariances > LIKE_TIME * columns.std(axis=0) * moments.std()


def _quantiles(ordered: np.ndarray, count: int) -> np.ndarray:
    """A value that most rows have, such as 0, takes no bins from the others."""
    distinct, repeats = np.unique(ordered, return_counts=True)
    if len(distinct) <= count + 1:
        return distinct
    capped = np.repeat(distinct, np.minimum(repeats, max(1, len(ordered) // count)))
    return np.unique(capped[np.arange(count + 1) * (len(capped) - 1) // count])


def _trimmed_range(ordered: np.ndarray) -> np.ndarray:
    cut = int(TRIMMED * len(ordered))
    ends = ordered[[cut, -1 - cut]]
    return ends if ends[0] < ends[1] else ordered[[0, -1]]


def _rows_to_fit_on(contents: Contents, node_type: int) -> np.ndarray:
    """Neither held-out nodes nor those that appear only after training's time."""
    type_of, timeline = contents.schema.type_of, contents.timeline
    rows = np.ones(contents.num_nodes, bool) if type_of is None else type_of == node_type
    if contents.splits is not None:
        rows &= split_mask(contents, "train") | ~(split_mask(contents, "valid") | split_mask(contents, "test"))
    if timeline is not None:
        appeared = timeline.first_times if timeline.first_edges is None else timeline.first_edges
        earlier = rows & (appeared < timeline.train_until)
        if contents.splits is not None:
            earlier |= rows & split_mask(contents, "train")
        rows = earlier if earlier.any() else rows & (appeared == END_OF_TIME)
    return np.flatnonzero(rows)
