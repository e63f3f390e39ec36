"""Finds and reads a table's column of times."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from distgnn.data.tables.names import TIMES
from distgnn.data.tables.values import Values
from distgnn.data.times import EPOCH_SECONDS, GivenTimes
from distgnn.errors import ConfigError

TIME_LIKE = r"(^|_)(time|date|datetime|ts|at|epoch)$|timestamp|^(time|date)_|^unix"


def find_time(head: Values, taken: Collection[str]) -> str | None:
    """A column named like `time`; or else one of dates, or of times since 1970 under a name like `created_at`."""
    free = [name for name in head.table.names if name not in taken and _may_hold_times(head, name)]
    found = [name for name in free if name in TIMES]
    if not found:
        found = [name for name in free if head.kind(name) == "time" or _is_since_1970(head, name)]
    if len(found) > 1:
        raise ConfigError(
            f"{head.table.given} has several columns of times: {', '.join(found)}. Set data.time to the one that says "
            "when an edge became known, or to none."
        )
    return found[0] if found else None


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


def _is_since_1970(head: Values, name: str) -> bool:
    if not re.search(TIME_LIKE, name):
        return False
    try:
        return bool(np.median(head.sample(name).cast(pa.float64(), safe=False)) >= EPOCH_SECONDS[0])
    except pa.ArrowInvalid:
        return False
