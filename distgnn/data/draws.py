"""Random bits for splits and generated features, from counter-based hashes, so that they are the same on any host."""

from enum import IntEnum

import numpy as np
import pyarrow as pa

from distgnn import _native
from distgnn.graph.arrays import entries_of, slices
from distgnn.graph.node_ids import text_parts


class Purpose(IntEnum):
    NODE_SPLIT = 1
    PAIR_SPLIT = 2
    NON_EDGE = 4
    SIGNATURE = 5
    ID = 6


def draw(seed: int, purpose: Purpose, counters: np.ndarray) -> np.ndarray:
    """64 random bits for each counter. Different counters never get the same bits."""
    key = _native.draw(_native.stream_key(seed, _native.Stream.edge_data), 2**62 + purpose)  # beyond any edge's counter
    return _native.draw_each(key, np.ascontiguousarray(counters, np.int64))


def id_hashes(ids: pa.Array) -> np.ndarray:
    """A counter for each id, which depends on its text alone: 7 and "7" get the same."""
    hashes = np.empty(len(ids), np.uint64)
    for part in slices(len(ids), 1 << 16):
        offsets, text = text_parts(ids[part].cast(pa.large_string()))
        lengths = np.diff(offsets)
        places = entries_of(np.zeros_like(lengths), lengths)  # of each byte within its id
        bits = draw(0, Purpose.ID, places * 256 + text[offsets[0] : offsets[-1]])
        hashes[part] = np.add.reduceat(bits, offsets[:-1] - offsets[0])
    return hashes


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
