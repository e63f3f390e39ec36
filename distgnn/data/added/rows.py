"""New rows of a run's tables, encoded as in training. Their nodes still go by ids, as `GivenRows.ids` gives them."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from distgnn.data.tables.given_rows import GivenRows
from distgnn.data.tables.time_columns import read_times
from distgnn.data.times import choose_clock
from distgnn.graph import Store
from distgnn.graph.column_names import plain_name
from distgnn.graph.folder import read_manifest

_MICROSECONDS = pa.timestamp("us")


class NewNodes(NamedTuple):
    """`features` are their table's own columns, and `times` are ticks. `where` names a row for a message."""

    type: int
    ids: np.ndarray
    features: np.ndarray
    times: np.ndarray | None
    where: Callable[[int], str]


class End(NamedTuple):
    """With `may_be_unknown`, an id that names no node gives no edge, and else it is an error."""

    type: int
    column: str
    ids: np.ndarray
    may_be_unknown: bool = False


class NewEdges(NamedTuple):
    """`data` is named as in `Edges`. `reverse` has what differs in their reverses, if a relation holds those."""

    src: End
    dst: End
    data: dict[str, np.ndarray]
    reverse: dict[str, np.ndarray] | None
    where: Callable[[int], str]


@dataclass
class NewRows:
    """
    Attributes:
        nodes, edges: In the order in which the graph gets them.
        unlisted: For each type whose nodes need no row, the own features of one that only an edge names.
    """

    nodes: list[NewNodes] = field(default_factory=list)
    edges: list[NewEdges] = field(default_factory=list)
    unlisted: Mapping[int, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Reading:
    """What a call's rows are read with.

    Attributes:
        needed: The edge data that the sampler or the features read.
        weights: Those of them that may not be negative or missing.
        unknown_nodes: As the run's key of that name.
    """

    store: Store
    needed: Collection[str] = ()
    weights: Collection[str] = ()
    decimal: str | None = None
    unknown_nodes: str = "error"

    def rows(self, given: Any, name: str) -> GivenRows:
        return GivenRows(given, name, self.decimal, self.manifest.get("decimal_commas", False))

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return read_manifest(self.store.path)

    def ticks(self, rows: GivenRows, column: str, each: str = "row") -> np.ndarray:
        cells, clock = rows.cells(column), self.store.clock
        if clock is not None and clock.is_date and cells.null_count == 0 and cells.type in (pa.string(), _MICROSECONDS):
            with suppress(pa.ArrowInvalid):  # most are ISO dates, and finding out what else they are takes long
                ticks = cells.cast(_MICROSECONDS).to_numpy().view(np.int64)
                if np.abs(ticks).max() < 2**53:  # as far as `read_times` keeps each microsecond
                    return ticks
        times = read_times(rows, column, each)
        return times.ticks(choose_clock([times], self.store.encoding))

    def edge_data(self, rows: GivenRows) -> dict[str, np.ndarray]:
        """The store's columns of edge data. One that nothing reads may be left out."""
        data = {}
        for name, (shape, dtype) in self.store.edge_columns.items():
            if name == "features" and self.store.num_edge_features > 0:  # those are the encoded columns
                continue
            if name == "count" and self._counts_repeats:
                data[name] = np.ones(rows.count, dtype)
                continue
            if name not in self.needed and plain_name(name) not in rows.names:
                data[name] = np.zeros((rows.count, *shape), dtype)
                continue
            column, kind = plain_name(name), "vector"
            if not shape:
                kind = "boolean" if dtype.kind == "b" else "number"
            cells = rows.cells(column)
            numbers = rows.convert(cells, column, kind, 0, int(np.prod(shape)))
            numbers = np.where(np.isinf(numbers), np.nan, numbers)
            rows.refuse((np.abs(numbers) > 1e38).reshape(rows.count, -1).any(1), cells, column, 0, "is too large")
            if name in self.weights and kind == "number":
                rows.refuse(~(numbers >= 0), cells, column, 0, "is no weight, which is a number of at least 0")
            data[name] = (numbers == 1 if kind == "boolean" else numbers.astype(dtype)).reshape(rows.count, *shape)
        return data

    @property
    def _counts_repeats(self) -> bool:
        """Whether the edge data "count" is the writer's, and no column of the user's."""
        encoding = self.store.encoding
        return encoding.get("repeats") == "sum" and "count" not in encoding.get("columns", {}).get("edge_data", [])
