"""Finds and reads a table's column of times."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.tables.names import TIMES, words_of
from distgnn.data.tables.values import Values, flags, is_list
from distgnn.data.times import EPOCH_SECONDS, GivenTimes
from distgnn.errors import ConfigError, DataError

TIME_LIKE = r"(^|_)(time|date|datetime|ts|at|epoch)$|timestamp|^(time|date)_|^unix"
HAS_YEAR = r"(19|20)\d\d|^\d{9,}$"  # or is a time since 1970
DAY_AS_NUMBER = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d$"


def find_time(head: Values, taken: Collection[str]) -> str | None:
    """A column named like `time`; or else one of dates, which may be numbers under a name like `created_at`."""
    untaken = [name for name in head.table.names if name not in taken]
    dates = date_columns(head, untaken)
    found = [name for name in untaken if name in TIMES and _may_hold_times(head, name)]
    if not set(found) & set(dates):  # beside dates, a `time` of small numbers may say how long something took
        found += dates
    if not found:
        refuse_unread_dates(head, untaken, "data.time")
    if len(found) > 1:
        raise ConfigError(
            f"{head.table.given} has several columns of times: {', '.join(found)}. Set data.time to the one that says "
            "when an edge became known, or to none."
        )
    return found[0] if found else None


def date_columns(head: Values, names: list[str]) -> list[str]:
    usable = [name for name in names if _may_hold_times(head, name)]
    return [name for name in usable if head.kind(name) == "time" or _has_dates_as_numbers(head, name)]


def read_times(values: Values, name: str, needed_by: str | None) -> GivenTimes:
    """Whole numbers stay exact. An empty cell is an error if each `needed_by`, such as "edge", needs a time."""
    is_date, parts, start = values.kind(name) != "number", [np.empty(0, np.int64)], 0
    for batch in values.spool.batches([name]):
        cells = batch[name]
        numbers = None if is_date else _whole_numbers(cells)
        if numbers is None:
            numbers = values.convert(cells, name, "time" if is_date else "number", start)
            values.refuse(np.isinf(numbers), cells, name, start, "is not a time")
            if needed_by is not None:
                values.refuse(np.isnan(numbers), cells, name, start, f"is not a time, which each {needed_by} needs")
        parts.append(numbers)
        start += len(batch)
    return GivenTimes(f"{values.table.given}: {name}", np.concatenate(parts), is_date)


def _whole_numbers(cells: pa.Array) -> np.ndarray | None:
    if cells.null_count or not (pa.types.is_integer(cells.type) or pa.types.is_string(cells.type)):
        return None
    try:
        cells.slice(0, 100).cast(pa.int64())  # failing is slow, so fail early
        return cells.cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def _may_hold_times(head: Values, name: str) -> bool:
    declared = head.spool.schema.field(name).type
    is_on_no_date = pa.types.is_time(declared) or pa.types.is_duration(declared)
    return head.kind(name) in ("time", "number") and not is_on_no_date


def refuse_unread_dates(head: Values, names: list[str], key: str) -> None:
    """Passing over them would let every example see the future."""
    for name in names:
        if _is_named_like_time(head, name) and head.kind(name) in ("text", "vector") and _mostly(head, name, HAS_YEAR):
            raise DataError(
                f"{head.table.given}: {name} seems to hold times, such as {head.sample(name)[0].as_py()!r}, that "
                f"cannot be read. Save them all like 2024-01-31 or 2024-01-31 14:30:00, or set {key}=none."
            )


def _is_named_like_time(head: Values, name: str) -> bool:
    return any(re.search(TIME_LIKE, each) for each in (name, "_".join(words_of(head.table.spelled(name)))))


def _mostly(head: Values, name: str, pattern: str) -> bool:
    cells = head.sample(name)
    return not is_list(cells.type) and flags(pc.match_substring_regex(cells.cast(pa.string()), pattern)).mean() > 0.5


def _has_dates_as_numbers(head: Values, name: str) -> bool:
    """Such as 20240131, or times since 1970."""
    if not _is_named_like_time(head, name):
        return False
    if _mostly(head, name, DAY_AS_NUMBER):
        return True
    try:
        return bool(np.median(head.sample(name).cast(pa.float64(), safe=False)) >= EPOCH_SECONDS[0])
    except pa.ArrowInvalid:
        return False
