"""Checks users' arrays for native code, and cuts and gathers large ones."""

import math
from collections.abc import Iterable, Iterator, Sized
from typing import Any, TypeVar

import numpy as np

from distgnn import _native
from distgnn.errors import DataError

SLICE = 1 << 22

Part = TypeVar("Part", bound=Sized)


def divide_up(count: int, part: int) -> int:
    return -(-count // part)


def slices(size: int, length: int = SLICE) -> Iterator[slice]:
    """Cut a pass over a large array into parts, so that its temporaries stay small."""
    return (slice(start, min(start + length, size)) for start in range(0, size, length))


def row_slices(count: int, width: int) -> Iterator[slice]:
    """`slices` of a table's rows, with about `SLICE` values in each."""
    return slices(count, max(1, SLICE // max(1, width)))


def with_slices(parts: Iterable[Part]) -> Iterator[tuple[slice, Part]]:
    """Like `enumerate`, but gives each part's rows, were the parts laid end to end."""
    start = 0
    for part in parts:
        yield slice(start, start + len(part)), part
        start += len(part)


def id_dtype(num_nodes: int) -> np.dtype:
    return np.dtype(np.int32 if num_nodes < 2**31 else np.int64)


def as_numpy(values: Any, name: str) -> np.ndarray:
    """Accept a NumPy array, a torch tensor on any device, or a sequence, of numbers or booleans."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = (values.float() if values.is_floating_point() and values.element_size() < 4 else values).numpy()
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise DataError(f"{name} is not an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise DataError(f"{name} must hold numbers, not {array.dtype}.")
    return array


def as_ids(values: Any, name: str, limit: int, dtype: np.dtype | type | None = None) -> np.ndarray:
    """Return `values` as contiguous integers, after checking that they lie in [0, limit)."""
    array = as_numpy(values, name)
    if array.ndim != 1:
        raise DataError(f"{name} must have one dimension, but has shape {array.shape}.")
    if array.size and array.dtype.kind not in "iu":
        hint = " For a mask, pass np.flatnonzero(mask)." if array.dtype == bool else ""
        raise DataError(f"{name} must hold integers, not {array.dtype}.{hint}")
    for part in slices(len(array)):
        ids = array[part]
        if ids.min() < 0 or int(ids.max()) >= limit:
            place = part.start + int(np.argmax((ids < 0) | (ids >= limit)))
            raise DataError(f"{name}[{place}] is {array[place]}, but must be at least 0 and below {limit}.")
    return np.require(array, dtype or id_dtype(limit), ["C", "A", "E"])


def as_times(values: Any, name: str, count: int, each: str) -> np.ndarray:
    """Return `values` as contiguous int64, after checking that there are `count` of them, one for `each` thing."""
    if getattr(getattr(values, "dtype", None), "kind", None) == "M":
        raise DataError(f'{name} must hold integers. For dates, pass {name}.astype("datetime64[us]").astype("int64").')
    array = as_numpy(values, name)
    if array.shape != (count,):
        raise DataError(f"{name} has shape {array.shape}. Give one integer for each {each}, {count} in all.")
    if array.size and array.dtype.kind not in "iu":
        raise DataError(f"{name} must hold integers, not {array.dtype}. Count time in a unit that makes it whole.")
    if array.size and int(array.max()) >= 2**63:
        raise DataError(f"{name}[{np.argmax(array)}] is {array.max()}, but must be below 2**63.")
    return np.require(array, np.int64, ["C", "A", "E"])


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def distinct(values: np.ndarray) -> np.ndarray:
    """`np.unique`, which in recent versions hashes, and so takes many times as long for integers."""
    ascending = np.sort(values, axis=None)
    return ascending[np.append(True, ascending[1:] != ascending[:-1])[: len(ascending)]]


def starts_of_runs(ids: np.ndarray) -> np.ndarray:
    """Whether each id differs from the one before it. None is negative."""
    return np.diff(ids, prepend=-1) != 0


def entries_of(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`starts[i], starts[i] + 1, ...` for `counts[i]` items, for each i in turn."""
    entries = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    entries += np.arange(len(entries))
    return entries


def as_bytes(table: np.ndarray) -> np.ndarray:
    """A contiguous table as `[rows, bytes]`, without a copy."""
    return table.reshape(len(table), math.prod(table.shape[1:])).view(np.uint8)


def take(table: np.ndarray, index: np.ndarray, threads: int = 1) -> np.ndarray:
    """`table[index]` for a contiguous table: read-only, prefetching, and without the GIL."""
    index = np.ascontiguousarray(index)  # or the binding would convert it, to the narrower type
    return _native.take(as_bytes(table), index, threads).view(table.dtype).reshape(len(index), *table.shape[1:])
