"""Reads the edge table: its ends as node numbers, and its other columns as edge data."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from distgnn.data.contents import EDGE_ID, NEVER, PERIOD, Edges, Request
from distgnn.data.encoder.fitting import shortened
from distgnn.data.tables.ids import DST, SRC, Numbering
from distgnn.data.tables.names import TIMES
from distgnn.data.tables.roles import identifiers
from distgnn.data.tables.splits import periods_of, split_like, split_masks, time_kind
from distgnn.data.tables.spool import TableSpool
from distgnn.data.tables.table import Table
from distgnn.data.tables.values import BadCell, Values, words
from distgnn.errors import DataError

MOST_TIMES = 1 << 24  # default cuts come from this many edges' times, evenly spaced in the table
DATA_KINDS = ("number", "boolean", "vector")
DIRECTIONS = {"directed", "undirected"}


class EdgeTable:
    """Reads only the columns that may be edge data, those that must (`needed`), and those that split the edges."""

    def __init__(
        self,
        table: Table,
        ends: list[str],
        numbering: Numbering,
        request: Request,
        needed: list[str],
        splitting: list[str],
        scratch: Path,
    ) -> None:
        head = Values(TableSpool(table, [table.head], table.empty(table.names), scratch / "edge-head"))
        config, taken = request.config, {*ends, *splitting, *split_like(table)}
        self._config, is_settled = config, request.scoring and "columns" in (request.like or {})
        self._free = [name for name in table.names if name not in taken]
        for name in set(needed) & taken:
            raise DataError(f"{name} is an edge's end, time or split, so it is no edge data. Check data.edge_features.")
        self._directions, self._maybe_data, unsafe = [], [], {*TIMES, *identifiers(table)}
        for name in self._free:
            kind = head.kind(name)
            is_safe = kind in (*DATA_KINDS, "empty") and name not in unsafe
            if name in needed or (is_safe and not is_settled):
                self._maybe_data.append(name)
            elif kind == "text" and set(head.sample(name).to_pylist()) <= DIRECTIONS:
                self._directions.append(name)
        others = self._maybe_data + self._directions + splitting
        fields = [(SRC, pa.int32()), (DST, pa.int32()), *(table.empty(others).schema if others else ())]
        if config.unknown_nodes == "drop":
            fields.append((EDGE_ID, pa.int64()))
        batches = numbering.read(table, ends, others, config.unknown_nodes)
        self.values = Values(TableSpool(table, batches, pa.schema(fields).empty_table(), scratch / "edge-table"))

    def says_undirected(self) -> bool:
        """As a column such as Gephi's Type does."""
        for name in self._directions:
            found = {
                word for batch in self.values.spool.batches([name]) for word in words(batch[name]).unique().to_pylist()
            }
            if "undirected" in found and len(found) > 1:
                raise DataError(
                    f"{self.values.table.given}: {name} says undirected for only some edges. Set data.undirected to "
                    "true; or list those edges both ways, and set it to false."
                )
            return "undirected" in found
        return False

    def data_columns(self, needed: list[str], notes: list[str]) -> dict[str, str]:
        """The kinds of the columns that become edge data."""
        kinds = {}
        for name in self._maybe_data:
            kind = self.values.kind(name)
            if name in needed:
                kinds[name] = kind if kind in DATA_KINDS else "number"
            elif kind in DATA_KINDS:
                try:  # a bad cell is an error later, unless the features are settled without this column
                    if needed or self._config.listed("edge_features"):
                        for _ in self.values.stream(name, kind, self._width(name, kind)):
                            pass
                    kinds[name] = kind
                except BadCell as error:
                    notes.append(f"warning: {error} Until then, the column is not used")
        if kinds:
            notes.append(f"edge data: {shortened(list(kinds))}")
        if unused := [name for name in self._free if name not in (*kinds, *self._directions)]:
            notes.append(f"edge columns that are not used: {shortened(unused)}")
        return kinds

    def times(self, name: str) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        start, kind = 0, time_kind(self.values, name)
        for batch in self.values.spool.batches([SRC, DST, name]):
            times = self.values.convert(batch[name], name, kind, start)
            self.values.refuse(~np.isfinite(times), batch[name], name, start, "is not a time, which each edge needs")
            start += len(batch)
            yield batch, times

    def some_times(self, name: str) -> np.ndarray:
        step, start, found = 1 + self.values.spool.count // MOST_TIMES, 0, [np.empty(0)]
        for _, times in self.times(name):
            found.append(times[-start % step :: step].copy())
            start += len(times)
        return np.concatenate(found)

    def first_times(self, name: str, num_nodes: int) -> np.ndarray:
        """The time of each node's first edge, or NaN."""
        first = np.full(num_nodes, np.inf)
        for batch, times in self.times(name):
            for end in (SRC, DST):
                np.minimum.at(first, batch[end].to_numpy(), times)
        return np.where(first < np.inf, first, np.nan)

    def stream(
        self, kinds: dict[str, str], split: list[str], time: str | None, cuts: np.ndarray | None, notes: list[str]
    ) -> Iterator[Edges]:
        """PERIOD comes from the column `time` and `cuts`, or else from the `split` columns."""
        values, start, never, gaps = self.values, 0, 0, {}
        widths = {name: self._width(name, kind) for name, kind in kinds.items()}
        blank = pa.RecordBatch.from_pylist([], values.spool.schema)
        timed = self.times(time) if time and values.spool.count else None
        ids = [EDGE_ID] if EDGE_ID in blank.schema.names else []
        for batch in values.spool.batches([SRC, DST, *ids, *kinds, *split]) if values.spool.count else [blank]:
            data = {name: batch[name].to_numpy() for name in ids}
            for name, kind in kinds.items():
                try:
                    numbers = values.convert(batch[name], name, kind, start, widths[name])
                except BadCell as error:
                    raise DataError(f"{error}\nOr set data.edge_features to none, or to the columns to use.") from None
                numbers = np.where(np.isinf(numbers), np.nan, numbers)
                large = (np.abs(numbers) > 1e38).reshape(len(batch), widths[name]).any(axis=1)
                values.refuse(large, batch[name], name, start, "is too large")
                if kind == "number" and name not in gaps and np.isnan(numbers).any():
                    gaps[name] = values.spool.where(start + int(np.argmax(np.isnan(numbers))))
                data[name] = numbers == 1 if kind == "boolean" else numbers.astype(np.float32)
            if timed is not None and cuts is not None:
                data[PERIOD] = periods_of(next(timed)[1], cuts)
            elif split:
                masks = split_masks(values, {name: batch[name] for name in split}, start)
                data[PERIOD] = np.where(masks.any(axis=0), 2 - masks[::-1].argmax(axis=0), NEVER).astype(np.int8)
            never += int((data[PERIOD] == NEVER).sum()) if PERIOD in data else 0
            start += len(batch)
            yield Edges(batch[SRC].to_numpy(), batch[DST].to_numpy(), data)
        notes += [
            f"{name} has missing values (first at {place}), so it cannot be a weight" for name, place in gaps.items()
        ]
        if never:
            notes.append(
                f"{never:,} edges are {'after the last cut' if time else 'in no split'}, so no split sees them"
            )

    def _width(self, name: str, kind: str) -> int:
        return max(1, self.values.width(name)) if kind == "vector" else 1
