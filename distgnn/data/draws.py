"""Random bits for splits and generated features, from counter-based hashes, so that they are the same on any host."""

from enum import IntEnum

import numpy as np
import pyarrow as pa

from distgnn import _native
from distgnn.graph.node_ids import text_hashes


class Purpose(IntEnum):
    NODE_SPLIT = 1
    PAIR_SPLIT = 2
    NON_EDGE = 4
    SIGNATURE = 5
    ID = 6


def draw(seed: int, purpose: Purpose, counters: np.ndarray) -> np.ndarray:
    """64 random bits for each counter. Different counters never get the same bits."""
    return _native.draw_each(_key(seed, purpose), np.ascontiguousarray(counters, np.int64))


def _key(seed: int, purpose: Purpose) -> int:
    return _native.draw(_native.stream_key(seed, _native.Stream.edge_data), 2**62 + purpose)  # past any edge's counter


def id_hashes(ids: pa.Array) -> np.ndarray:
    """A counter for each id, which depends on its text alone: 7 and "7" get the same."""
    return text_hashes(ids, _key(0, Purpose.ID))


def deal(bits: np.ndarray, shares: tuple[float, float]) -> np.ndarray:
    """The position in SPLITS of each example's split, from its own bits alone."""
    valid, test = shares
    return (2 - np.searchsorted([test, test + valid], (bits >> 11) * 2.0**-53, side="right")).astype(np.int8)


def deal_to_each(bits: np.ndarray, shares: tuple[float, float]) -> np.ndarray:
    """As `deal`, but a split that chance has left empty takes one example from the largest."""
    periods = deal(bits, shares)
    for period, share in enumerate((1, *shares)):
        counts = np.bincount(periods, minlength=3)
        if share > 0 and counts[period] == 0 and counts.max() > int(period > 0):
            largest = np.flatnonzero(periods == counts.argmax())
            periods[largest[bits[largest].argmin()]] = period
    return periods


def deal_by_class(bits: np.ndarray, shares: tuple[float, float], classes: np.ndarray) -> np.ndarray:
    """`deal_to_each` within each of two classes, since a split that lacks one of them cannot be scored."""
    periods = deal_to_each(bits, shares)
    for members in (classes == 0, classes == 1):
        periods[members] = deal_to_each(bits[members], shares)
    return periods
