"""Finds nodes by the user's ids, at a cost that follows the ids asked for and not the graph."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.graph.derived import Arrays
from distgnn.graph.node_ids import text_hashes

PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")
FEW = 4  # integers, which are found faster one by one than by NumPy's calls

# Or an array of Python strings, with None for none. For a few ids, that spares the fixed costs of Arrow's functions.
Ids: TypeAlias = pa.Array | np.ndarray


class IdIndex:
    """The rows in `ranges`, sorted by a key: the id where ids are integers, and else a hash of its text.

    Args:
        ids: Of all rows, or None if each row's id is its number.
        kept: Returns the arrays that its argument builds, perhaps from an earlier time.
    """

    def __init__(
        self, ids: pa.Array | None, ranges: list[tuple[int, int]], kept: Callable[[Callable[[], Arrays]], Arrays]
    ) -> None:
        self._ids, self._ranges = ids, ranges
        self._has_integers = ids is not None and len(ranges) > 0 and pa.types.is_integer(ids.type)
        if ids is not None and ranges:
            self._arrays = kept(self._build)
            self._known = self._arrays["keys"] if self._arrays else self._keys(*ranges[0])

    def find(self, ids: Ids) -> np.ndarray:
        """Each id's row, or -1. An integer equals its plain decimal text: 7 is "7", and not "007"."""
        if self._has_integers and len(ids) <= FEW and isinstance(ids, np.ndarray):
            return np.array([self._row_of_integer(text) for text in ids], np.int64)
        found = np.full(len(ids), -1)
        if self._ids is None:
            numbers, is_number = _as_integers(ids, pa.int64())
            for start, stop in self._ranges:
                found = np.where(is_number & (numbers >= start) & (numbers < stop), numbers, found)
            return found
        if not self._ranges:
            return found
        if self._has_integers:
            keys, is_number = _as_integers(ids, self._ids.type)
            return np.where(is_number, self._rows_with(keys), -1)

        text = pa.array(ids, pa.large_string()) if isinstance(ids, np.ndarray) else ids.cast(pa.large_string())
        keys, waiting, skipped = text_hashes(text, 0), np.arange(len(text)), 0
        while len(waiting) > 0:  # once, and again for those whose hash is also another id's
            rows = self._rows_with(keys[waiting], skipped)
            waiting, rows = waiting[rows >= 0], rows[rows >= 0]
            is_same = _flags(pc.equal(self._ids.take(rows), text.take(waiting)))
            found[waiting[is_same]] = rows[is_same]
            waiting, skipped = waiting[~is_same], skipped + 1
        return found

    def _row_of_integer(self, text: str | None) -> int:
        known = self._known
        if not text or not PLAIN_INTEGER.fullmatch(text):
            return -1
        if len(known) == 0 or not known.item(0) <= int(text) <= known.item(-1):
            return -1
        place = int(known.searchsorted(known.dtype.type(text)))  # a key of another type would convert all the others
        if known.item(place) != int(text):
            return -1
        return int(self._arrays["rows"][place]) if self._arrays else self._ranges[0][0] + place

    def _rows_with(self, keys: np.ndarray, skipped: int = 0) -> np.ndarray:
        """For each key, the row that has it after `skipped` others that do, or -1."""
        known = self._known
        places = known.searchsorted(keys) + skipped
        is_there = places < len(known)
        places *= is_there
        rows = self._arrays["rows"][places] if self._arrays else self._ranges[0][0] + places
        return np.where(is_there & (known[places] == keys), rows, -1)

    def _keys(self, start: int, stop: int) -> np.ndarray:
        assert self._ids is not None
        some = self._ids[start:stop]
        return some.to_numpy() if pa.types.is_integer(some.type) else text_hashes(some, 0)

    def _build(self) -> Arrays:
        """Integers that rise are their own index."""
        assert self._ids is not None
        keys = np.concatenate([self._keys(start, stop) for start, stop in self._ranges])
        if pa.types.is_integer(self._ids.type) and len(self._ranges) == 1 and (keys[1:] > keys[:-1]).all():
            return {}
        rows, order = np.concatenate([np.arange(start, stop) for start, stop in self._ranges]), np.argsort(keys)
        return {"keys": keys[order], "rows": rows[order].astype(np.min_scalar_type(-len(self._ids) - 1))}


def _as_integers(ids: Ids, kind: pa.DataType) -> tuple[np.ndarray, np.ndarray]:
    """The ids as integers of this type, which is int64 or uint64, and which of them are such."""
    if not isinstance(ids, np.ndarray):
        if ids.type == kind and ids.null_count == 0:
            return ids.to_numpy(), np.ones(len(ids), bool)
        text = ids.cast(pa.large_string())
        with suppress(pa.ArrowInvalid):
            numbers = text.cast(kind)
            return numbers.to_numpy(), _flags(pc.equal(numbers.cast(text.type), text))
        ids = np.array(text.to_pylist(), object)
    lowest, dtype = (0, np.uint64) if pa.types.is_unsigned_integer(kind) else (-(2**63), np.int64)
    cells = [int(cell) if cell and PLAIN_INTEGER.fullmatch(cell) else lowest - 1 for cell in ids]
    fits = [lowest <= number < lowest + 2**64 for number in cells]
    return np.array([number * is_id for number, is_id in zip(cells, fits, strict=True)], dtype), np.array(fits, bool)


def _flags(mask: pa.Array) -> np.ndarray:
    return (mask.fill_null(False) if mask.null_count else mask).to_numpy(zero_copy_only=False)
