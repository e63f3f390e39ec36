"""Finds the columns of a database that were filled in later than their row, and so tell earlier examples the future."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.database.folder import Source
from distgnn.data.database.graph import RowGraph
from distgnn.data.database.row_times import UNKNOWN
from distgnn.data.database.target import free_columns
from distgnn.data.database.words import ENDED, has_word
from distgnn.data.encoder.fitting import TrainingRows, restates_label
from distgnn.data.labels import Labels
from distgnn.data.tables.values import BadCell, Values, flags, words
from distgnn.data.times import ALWAYS
from distgnn.graph.arrays import with_slices

COMPARED_ROWS = 2000  # of a table whose columns are compared with what points to it
LEAST_AGREEING, LEAST_VALUES = 0.9, 4  # the share of its rows, and how many different values they must have
MOST_STATES = 20


def kept_up_to_date(
    source: Source, free: list[str], graph: RowGraph, sources: Mapping[str, Source], last_labels: Labels | None
) -> list[str]:
    """Those that show a thing's state at the export. `last_labels` are by row, where questions ask about these rows."""
    name, schema = source.name, graph.schemas[source.name]
    subjects = {name: np.arange(min(COMPARED_ROWS, graph.counts[name]))}
    if schema.time is None and schema.owner is None and len(schema.links) == 1:  # more columns of the same things
        subjects = {parent: graph.rows[name][column] for column, parent in schema.links.items()} | subjects
    found = [column for each in subjects.items() for column in _totals(source, free, *each, graph, sources)]
    if name != graph.target and not subjects.keys().isdisjoint(graph.schemas[graph.target].links.values()):
        found += _endings(source, free)
    if last_labels is not None:
        found += _restating(source, free, last_labels.values, last_labels.known)
    return [column for column in free if column in found]


def _totals(
    source: Source, free: list[str], parent: str, keys: np.ndarray, graph: RowGraph, sources: Mapping[str, Source]
) -> Iterator[str]:
    """Those that hold the count, sum, mean, maximum or last value of what points to `parent`'s rows `keys`."""
    count, values = min(COMPARED_ROWS, graph.counts[parent]), source.values
    names = [name for name in free if values.kind(name) == "number"]
    if not names:
        return
    rows = np.flatnonzero((keys >= 0) & (keys < count))
    columns: dict[str, np.ndarray] = {}
    for summary in _summaries(parent, count, graph, sources):
        columns = columns or {name: _numbers(values, name, rows) for name in names}
        yield from (name for name, column in columns.items() if _agree(column, summary[keys[rows]]))


def _summaries(parent: str, count: int, graph: RowGraph, sources: Mapping[str, Source]) -> Iterator[np.ndarray]:
    """Each has a number for the first `count` rows of `parent`, or NaN where nothing points to one."""
    times = graph.times or {}
    pointing = [(name, link) for name in times for link, to in graph.schemas[name].links.items() if to == parent]
    for name, link in pointing:
        keys = graph.rows[name][link]
        rows = np.flatnonzero((keys >= 0) & (keys < count) & (times[name] != UNKNOWN))
        keys, child_times = keys[rows], times[name][rows]
        if not (child_times > (times[parent][keys] if parent in times else ALWAYS)).any():
            continue  # an invoice comes with its lines, and so with their total
        sizes = np.bincount(keys, minlength=count).astype(np.float64)
        sizes[sizes == 0] = np.nan
        yield sizes
        in_order, child = np.argsort(child_times, kind="stable"), sources[name]
        for column in free_columns(child, graph.schemas[name]):
            if child.values.kind(column) != "number":
                continue
            numbers = np.nan_to_num(_numbers(child.values, column, rows))
            means = np.bincount(keys, numbers, count) / sizes
            largest, last = np.full((2, count), np.nan)
            np.fmax.at(largest, keys, numbers)
            last[keys[in_order]] = numbers[in_order]
            yield means * sizes
            # Rows that repeat a column of their parent, such as a product's price, say nothing against it.
            if not _agree(largest, means):
                yield from (means, largest, last)


def _numbers(values: Values, name: str, rows: np.ndarray) -> np.ndarray:
    """Of these sorted rows. A bad cell is left for the encoder to report."""
    parts = [np.empty(0)]
    try:
        for part, numbers in with_slices(values.stream(name, "number")):
            first, stop = np.searchsorted(rows, [part.start, part.stop])
            parts.append(numbers[rows[first:stop] - part.start])
    except BadCell:
        return np.full(len(rows), np.nan)
    numbers = np.concatenate(parts)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _agree(column: np.ndarray, summary: np.ndarray) -> bool:
    """Up to rounding. The commonest value is set aside, since two columns that are mostly 0 agree there by chance."""
    both = ~np.isnan(column) & ~np.isnan(summary)
    distinct, sizes = np.unique(summary[both], return_counts=True)
    if len(distinct) < LEAST_VALUES:
        return False
    both &= summary != distinct[sizes.argmax()]
    tolerance = 0.02 * np.median(np.abs(summary[both] - np.median(distinct)))
    return bool(np.mean(np.abs(column[both] - summary[both]) <= tolerance) >= LEAST_AGREEING)


def _endings(source: Source, free: list[str]) -> list[str]:
    """Those that say whether a row's thing has ended, by their name or by a value. Nothing starts out closed."""
    values, found = source.values, []
    for name in free:
        kind = values.kind(name)
        states = values.sample(name).unique() if kind in ("text", "boolean", "number") else []
        is_flag = 0 < len(states) <= 2 and has_word(source.table.spelled(name), f"{ENDED} active alive")
        is_status = kind == "text" and len(states) <= MOST_STATES
        if is_flag or (is_status and flags(pc.is_in(states, pa.array(ENDED.split()))).any()):
            found.append(name)
    return found


def _restating(source: Source, free: list[str], outcome: np.ndarray, among: np.ndarray) -> list[str]:
    """Those that alone give away an `outcome` by row, in the rows of the mask `among`."""
    values, rows, found = source.values, TrainingRows(among, ~among, list, outcome), []
    for name in free:
        kind = values.kind(name)
        try:
            numbers = values.whole(name, kind) if kind in ("number", "boolean") else None
        except BadCell:
            continue
        if kind in ("text", "number", "boolean") and restates_label(values, name, numbers, rows, []):
            found.append(name)
    return found


def filled_with(source: Source, free: list[str], later_dates: list[str]) -> list[str]:
    """Those that tell whether one of these dates has been filled in, as a status does of `shipped_at`."""
    found = []
    for date in later_dates:
        cells = source.values.spool.column(date)
        is_filled = flags((words(cells) if cells.type == pa.string() else cells).is_valid())
        if is_filled.any() and not is_filled.all():
            found += _restating(source, free, is_filled.astype(np.int64), np.ones(len(is_filled), bool))
    return found
