"""Numbers the nodes, and turns the ends of edges from ids into those numbers. Here, every id is text."""

import json
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn import _native
from distgnn._console import progress
from distgnn._system import available_memory
from distgnn.data.edge_streams import EDGE_ID
from distgnn.data.tables.spool import TableSpool
from distgnn.data.tables.table import PLACE, Table, id_column
from distgnn.errors import DataError
from distgnn.graph.arrays import slices
from distgnn.graph.node_ids import find, text_of, text_parts

MOST_NODES = 2**31 - 1
LEAST_BYTES_PER_NODE = 100
TOTALS = ("total", "totals", "sum", "grand total")
SRC, DST = "<Src>", "<Dst>"


class Numbering:
    """The nodes so far.

    Attributes:
        source: What an id must be, such as "an id in nodes.csv". None while the edges alone define the nodes.
        textual: Whether the ids' file declares them text, so that they stay text even if all look like integers.
    """

    def __init__(self) -> None:
        self._map, self.textual = _native.IdMap(), False
        self.edges_read = self._dropped = self._known = 0
        self.source: str | None = None

    def __len__(self) -> int:
        return len(self._map)

    def add_column(self, nodes: TableSpool, name: str, as_integers: bool = False) -> None:
        """`as_integers` takes 7.0 for 7."""
        _require_room(nodes.count, nodes.table.given)
        self.source, self.textual = f"an id in {nodes.table.given}", _declared_text(nodes.table, [name])
        for batch in nodes.batches([name, PLACE]):
            start, ids = len(self), id_column(nodes.table, batch, name)
            rows = self._number(whole_floats_as_integers(ids) if as_integers else ids, add=True)
            if len(self) < start + len(ids):
                again = int(np.argmax(rows != start + np.arange(len(ids))))
                raise DataError(
                    f"{nodes.where(start + again)}: {name} {ids[again].as_py()!r} is already at "
                    f"{nodes.where(int(rows[again]))}. Keep one row per node."
                )

    def add_rows(self, first: int, count: int, where: str) -> None:
        _require_room(count, where)
        self.source = f"a row of {where}, which has {first} to {first + count - 1}"
        for part in slices(count):
            self._number(pa.array(first + np.arange(part.start, part.stop)).cast(pa.large_string()), add=True)

    def read(
        self, edges: Table, ends: list[str], numberings: list["Numbering"], others: list[str], unknown_nodes: str
    ) -> Iterator[pa.Table]:
        """Yield SRC, DST and the other columns of the edges that stay. This is one of `numberings`, or both."""
        self._known, first_unknown = len(self), None
        floats = [name for name in ends if has_only_whole_floats(edges.head[name])]
        is_shared = len(set(numberings)) == 1
        for name, numbering in zip(ends, numberings, strict=True):
            numbering.textual |= numbering.source is None and _declared_text(edges, [name])
        adds = [numbering.source is None or unknown_nodes == "add" for numbering in numberings]
        with progress("reading edges", None) as bar:
            for batch in edges.batches([*ends, *others]):
                columns = {name: id_column(edges, batch, name) for name in ends}
                if len(floats) == 1 and numberings[ends.index(floats[0])].source is None:
                    columns[floats[0]] = whole_floats_as_integers(columns[floats[0]])
                ids = pa.concat_arrays(list(columns.values()))
                if is_shared:
                    src, dst = np.split(self.rows_of(ids, adds[0], edges.given, num_ends=2), 2)
                else:
                    src, dst = (numberings[end].rows_of(columns[ends[end]], adds[end], edges.given) for end in (0, 1))
                unknown = (src < 0) | (dst < 0)
                if unknown.any() and first_unknown is None:
                    row = int(np.argmax(unknown))
                    end = 0 if src[row] < 0 else 1
                    shown = json.dumps(ids[row + end * len(src)].as_py()[:80], ensure_ascii=False)
                    first_unknown = f"{edges.where(batch[PLACE][row].as_py())}: {ends[end]} {shown}"
                self._dropped += int(unknown.sum())
                kept = pa.table({SRC: src, DST: dst} | {name: batch[name] for name in [*others, PLACE] if others})
                if unknown_nodes == "drop":
                    kept = kept.append_column(EDGE_ID, pa.array(self.edges_read + np.arange(len(kept))))
                if not (self._dropped and unknown_nodes == "error"):
                    yield kept.filter(~unknown) if unknown.any() else kept
                self.edges_read += len(batch)
                bar(self.edges_read, f"{self.edges_read:,} rows")
        if first_unknown and unknown_nodes == "error":
            raise DataError(
                f"{first_unknown} is not {self.source} (edges like it: {self._dropped:,}).\n"
                "Add those nodes, or set data.unknown_nodes=drop."
            )

    def finish(self, where: str, notes: list[str]) -> pa.Array:
        """All nodes' ids. 7 is an integer, but only if no id is like 007 or u9."""
        ids = text_of(*self._map.known())
        if len(ids) == 0:
            raise DataError(f"{where} has no edges. Export it again.")
        if not self.textual:
            _require_intact(ids, where)
        if (last := ids[(self._known or len(ids)) - 1].as_py()).lower().rstrip(":") in TOTALS:
            notes.append(f"warning: the last row, {last!r}, is taken as a node. If it holds totals, remove it")
        if self._dropped:
            notes.append(f"warning: {self._dropped:,} edges name unknown nodes, and are dropped")
        if 0 < self._known < len(ids):
            notes.append(f"{len(ids) - self._known:,} nodes are only in the edges, and have no features or label")
        if self.textual:
            return ids
        for kind in (pa.int64(), pa.uint64()):
            with suppress(pa.ArrowInvalid):
                ids.slice(0, 100).cast(kind)  # failing is slow, so fail early
                if (numbers := ids.cast(kind)).cast(ids.type).equals(ids):
                    return numbers
        return ids

    def _number(self, ids: pa.Array, add: bool) -> np.ndarray:
        return self._map.number(*text_parts(ids), add)

    def rows_of(self, ends: pa.Array, add: bool, where: str, num_ends: int = 1) -> np.ndarray:
        """`ends` has one end of some edges, or their sources and then their targets."""
        rows = self._number(ends, add=False).copy()
        if self.source is not None and len(missed := np.flatnonzero(rows < 0)):
            rows[missed] = self._number(whole_floats_as_integers(ends.take(missed)), add=False)
        if add and len(new := np.flatnonzero((rows < 0).reshape(num_ends, -1).T)):
            # Edge by edge, so that it does not matter where a batch ends.
            new = new // num_ends + new % num_ends * (len(ends) // num_ends)
            rows[new] = self._number(ends.take(new), add=True)
            _require_room(len(self), where)
        return rows


def _require_room(count: int, where: str) -> None:
    if count > MOST_NODES:
        raise DataError(f"{where} has {count:,} nodes, and the limit for tables is {MOST_NODES:,}. Use OGB's layout.")
    if (needed := count * LEAST_BYTES_PER_NODE) > (free := available_memory()):
        raise DataError(
            f"{where} has {count:,} nodes, which take at least {needed / 1e9:.1f} GB to import, but {free / 1e9:.1f} "
            "GB are free. Prepare it on a larger host."
        )


def _require_intact(ids: pa.Array, where: str) -> None:
    """A spreadsheet shows 12 digits or more as 1.23457E+11, and turns those after the 15th into zeros."""
    suspects = ids.filter(pc.match_substring_regex(ids, r"^(\d([.,]\d+)?[eE]\+\d\d|\d{16,}|\d+\.0)$"))
    parts = pc.extract_regex(suspects, r"^(?P<id>\d[.,]?(?P<digits>\d*)[eE]\+(?P<power>\d\d))$").drop_null()
    power = parts.field("power").cast(pa.int64()).to_numpy()
    rounded = parts.field("id").filter((power >= 11) & (power > pc.utf8_length(parts.field("digits")).to_numpy()))
    long = suspects.filter(pc.ascii_is_decimal(suspects))
    if len(long) >= 10 and pc.all(pc.match_substring_regex(long, r"^\d{15}0+$")).as_py():
        rounded = long
    if len(rounded):
        raise DataError(
            f"Ids such as {rounded[0]}, for {where}, were rounded, as by a spreadsheet, so different nodes may have "
            "become one. Export the ids again, as text."
        )
    floats = suspects.filter(pc.ends_with(suspects, ".0"))
    if len(floats) and len(twins := floats.filter(find(pc.utf8_slice_codeunits(floats, 0, -2), ids) >= 0)):
        raise DataError(f"{where} has the id {twins[0]} with and without its .0. Save all ids alike.")


def has_only_whole_floats(cells: pa.ChunkedArray) -> bool:
    return cells.type == pa.string() and bool(pc.all(pc.match_substring_regex(cells, r"^-?\d+\.0+$")).as_py())


def _declared_text(table: Table, names: list[str]) -> bool:
    return not table.is_text and any(table.schema.field(name).type == pa.string() for name in names)


def whole_floats_as_integers(ids: pa.Array) -> pa.Array:
    """NumPy saves 7 as 7.000e+00, and a data frame saves it as 7.0 if its column once had gaps."""
    floats = pc.if_else(pc.match_substring_regex(ids, r"^-?\d{1,15}\.0+$|^-?\d\.\d+e\+(0\d|1[0-4])$"), ids, None)
    numbers = floats.cast(pa.float64())
    whole = pc.if_else(pc.equal(numbers, pc.floor(numbers)), numbers, None)
    return pc.coalesce(whole.cast(pa.int64()).cast(ids.type), ids)
