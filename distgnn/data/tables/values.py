"""Decides what a column holds, and turns its cells into numbers."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.tables.dates import DATE, day_comes_first, parse_times
from distgnn.data.tables.names import FALSE, MISSING, NO_NUMBER, TRUE
from distgnn.data.tables.spool import TableSpool
from distgnn.data.tables.table import HEAD_ROWS, SAMPLE_BYTES, Table
from distgnn.errors import DataError
from distgnn.graph.arrays import with_slices

MARKS = {"point": (".", ","), "comma": (",", ".")}  # for decimals, and between thousands
CURRENCIES = "$€£¥"
MARKED_CELLS = 500  # decide a column's decimal mark
SPACERS = " '\u00a0\u202f\u2019"


class BadCell(DataError):
    """A cell is not of its column's kind."""


def words(cells: pa.Array, missing: tuple[str, ...] = MISSING) -> pa.Array:
    """Cells as stripped text in lower case, with null for those that are `missing`."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(cells.cast(pa.string())))
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():  # an accent may be saved apart from its letter
        text = pc.utf8_normalize(text, "NFD")
    return pc.if_else(pc.is_in(text, pa.array(missing)), None, text)


def flags(mask: pa.Array) -> np.ndarray:
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def parse_numbers(text: pa.Array, mark: str) -> tuple[np.ndarray, np.ndarray]:
    """Return float64 values, with NaN for none, and the mask of the cells that are neither numbers nor missing."""
    decimal, thousands = MARKS[mark]
    if mark == "point":
        try:
            text.slice(0, 100).cast(pa.float64())  # failing is slow, so fail early
            return text.cast(pa.float64()).to_numpy(zero_copy_only=False), np.zeros(len(text), bool)
        except pa.ArrowInvalid:
            pass
    text = pc.replace_substring(words(text, NO_NUMBER), "\u2212", "-")
    text = pc.replace_substring_regex(text, f"[{SPACERS}]*[{CURRENCIES}][{SPACERS}]*|^'", "")
    text = pc.replace_substring_regex(text, r"^\((.*)\)$|^(.*\d)-$", r"-\1\2")  # as accountants write it
    percent, text = flags(pc.ends_with(text, "%")), pc.utf8_rtrim(text, "%" + SPACERS)
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}{SPACERS}]\d{{3}})+)"
    good = pc.match_substring_regex(
        text, rf"^[-+]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?|inf(inity)?)$"
    )
    text = pc.replace_substring_regex(pc.if_else(good, text, None), f"[{thousands}{SPACERS}]", "")
    values = pc.replace_substring(text, decimal, ".").cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(percent, values / 100, values), flags(pc.invert(good))


class Values:
    """The columns of a spooled table. A kind is "number", "boolean", "vector", "time", "text", "empty" or "other"."""

    def __init__(self, spool: TableSpool) -> None:
        self.spool, self.table = spool, spool.table
        self._kinds: dict[str, str] = {}
        self._marks: dict[str, str] = {}
        self._units: dict[str, set[str]] = {}
        self._day_first: dict[str, bool | None] = {}

    @staticmethod
    def of_head(table: Table) -> "Values":
        """The table's first rows, in memory."""
        return Values(TableSpool(table, [table.head], table.empty(table.names)))

    @staticmethod
    def of_columns(table: Table, names: list[str], path: Path) -> "Values":
        """All rows of these columns, which are copied to `path`."""
        return Values(TableSpool(table, table.batches(names), table.empty(names), path))

    @property
    def has_decimal_commas(self) -> bool:
        """In any column that has been converted."""
        return "comma" in self._marks.values()

    def sample(self, name: str) -> pa.Array:
        """The first cells that are not missing."""
        cells = pa.array([], self.spool.schema.field(name).type)
        for batch in self.spool.batches([name]):
            more = batch[name].drop_null()
            if more.type == pa.string():
                more = words(more.slice(0, 20 * HEAD_ROWS), NO_NUMBER).drop_null()
            cells = pa.concat_arrays([cells, more.slice(0, HEAD_ROWS - len(cells))])
            if len(cells) == HEAD_ROWS or cells.nbytes > SAMPLE_BYTES:
                break
        return cells

    def kind(self, name: str) -> str:
        if name not in self._kinds:
            self._kinds[name] = self._kind(name)
        return self._kinds[name]

    def _kind(self, name: str) -> str:
        cells = self.sample(name)
        if len(cells) == 0:
            return "empty"
        if is_list(cells.type):
            inner = cells.type.value_type
            return "vector" if is_number(inner) or pa.types.is_boolean(inner) else "other"
        if not pa.types.is_string(cells.type):
            known = {"number": is_number, "boolean": pa.types.is_boolean, "time": pa.types.is_temporal}
            return next((kind for kind, test in known.items() if test(cells.type)), "other")
        distinct = cells.unique()
        if set(distinct.to_pylist()) <= {*TRUE, *FALSE} and set(distinct.to_pylist()) not in ({"f"}, {"n"}):
            return "boolean"
        if flags(pc.match_substring_regex(cells, DATE)).mean() > 0.5:
            return "time"
        if flags(pc.match_substring_regex(distinct, r"^0\d+$")).any():  # codes, such as postal ones
            return "text"
        if any(parse_numbers(cells, mark)[1].mean() < 0.5 for mark in MARKS):
            return "number"
        if flags(pc.match_substring_regex(cells, r"(^|\s)0\d|^\+\d+\s")).any():  # groups, as in a phone number
            return "text"
        vector = r"^[\[({]?\s*([-+.e\d]+|nan)([\s,;|]+([-+.e\d]+|nan))+\s*[\])}]?$|^\[[-+.e\d]+\]$"
        return "vector" if flags(pc.match_substring_regex(cells, vector)).mean() > 0.5 else "text"

    def stream(self, name: str, kind: str, width: int = 1) -> Iterator[np.ndarray]:
        for part, batch in with_slices(self.spool.batches([name])):
            yield self.convert(batch[name], name, kind, part.start, width)

    def whole(self, name: str, kind: str) -> np.ndarray:
        return np.concatenate([np.empty(0), *self.stream(name, kind)])

    def width(self, name: str) -> int:
        """That of the first vector that is not empty."""
        cells = self.sample(name)
        widths = (len(self._lists(cells[i : i + 1])[0].values or ()) for i in range(len(cells)))
        return next((width for width in widths if width), 0)

    def convert(self, cells: pa.Array, name: str, kind: str, start: int, width: int = 1) -> np.ndarray:
        """float64 with NaN for none: `[n]`, or `[n, width]` for vectors. `start` is the first cell's row."""
        if cells.null_count == len(cells):
            return np.full((len(cells), width) if kind == "vector" else len(cells), np.nan)
        try:
            if kind == "vector":
                return self._vectors(cells, name, start, width)
            if kind == "time":
                return self._times(cells, name, start)
            if not pa.types.is_string(cells.type):
                return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        except (pa.ArrowNotImplementedError, pa.ArrowTypeError, pa.ArrowInvalid):
            raise BadCell(f"{self.table.given}: {name} is {cells.type}, but must hold {kind}s.") from None
        if kind == "boolean":
            text = words(cells, NO_NUMBER)
            yes, no = (flags(pc.is_in(text, pa.array(spelled))) for spelled in ((*TRUE, "1"), (*FALSE, "0")))
            values, bad = np.where(yes | no, yes, np.nan), flags(text.is_valid()) & ~(yes | no)
        else:
            if name not in self._marks:
                self._marks[name] = self.table.decimal or self._mark(name)
            values, bad = parse_numbers(cells, self._marks[name])
            if not bad.any():
                self._require_one_unit(cells, name, start)
        self.refuse(bad, cells, name, start, "is not true or false" if kind == "boolean" else "is not a number")
        return values

    def refuse(self, bad: np.ndarray, cells: pa.Array, name: str, start: int, problem: str) -> None:
        if bad.any():
            row = int(np.argmax(bad))
            shown = "(empty)" if (cell := cells[row].as_py()) is None else repr(str(cell)[:60])
            raise BadCell(f"{self.spool.where(start + row)}: {name} {shown} {problem}. Correct it.")

    def _lists(self, cells: pa.Array) -> pa.Array:
        if not pa.types.is_string(cells.type):
            return cells
        text = pc.utf8_trim(words(cells, (*NO_NUMBER, "[]")), "[](){} \n")
        number = r"([-+]?\d+(,\d+)?(e[-+]?\d+)?|nan)"
        decimal_commas = pc.match_substring_regex(text, rf"^{number}([\s;|]+{number})+$")  # as in 0,5 1,5
        text = pc.if_else(decimal_commas, pc.replace_substring(text, ",", "."), text)
        return pc.split_pattern_regex(text, r"[\s,;|]+")

    def _vectors(self, cells: pa.Array, name: str, start: int, width: int) -> np.ndarray:
        lists = self._lists(cells)
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        self.refuse((lengths != width) & (lengths > 0), cells, name, start, f"does not have {width} values")
        rows, flat = np.full((len(cells), width), np.nan), pc.list_flatten(lists)
        if pa.types.is_string(flat.type):
            values, strays = parse_numbers(flat, "point")
            bad = np.zeros(len(cells), bool)
            bad[lengths > 0] = strays.reshape(-1, width).any(axis=1)
            self.refuse(bad, cells, name, start, "is not a list of numbers")
        else:
            values = flat.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        rows[lengths > 0] = values.reshape(-1, width)
        return rows

    def _times(self, cells: pa.Array, name: str, start: int) -> np.ndarray:
        if not pa.types.is_string(cells.type):
            if not pa.types.is_temporal(cells.type):  # an integer would be cast to microseconds
                raise pa.ArrowTypeError
            exact = cells.cast(pa.timestamp("us", getattr(cells.type, "tz", None)), safe=False)
            return exact.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
        try:
            with suppress(pa.ArrowInvalid):
                return parse_times(cells)
            if name not in self._day_first:
                proofs = (day_comes_first(batch[name]) for batch in self.spool.batches([name]))
                self._day_first[name] = next((proof for proof in proofs if proof is not None), None)
            return parse_times(words(cells), self._day_first[name])
        except pa.ArrowInvalid:
            if len(cells) == 1:
                problem = "is not a time that can be read in just one way, as 2024-01-31 or 2024-01-31 14:30:00 can"
                self.refuse(np.ones(1, bool), cells, name, start, problem)
            half = len(cells) // 2
            return np.append(self._times(cells[:half], name, start), self._times(cells[half:], name, start + half))

    def _require_one_unit(self, cells: pa.Array, name: str, start: int) -> None:
        """A bare number is in the column's currency, but among percentages it may be a share. Zero fits any unit."""
        seen = self._units.setdefault(name, set())
        raw = b"".join(chunk.buffers()[2] or b"" for chunk in pa.chunked_array(cells).chunks)  # quick to search
        if "%" not in seen and raw.isascii() and b"$" not in raw and b"%" not in raw:
            if re.search(b"[1-9]", raw):
                seen.add("")
            return
        units = pc.replace_substring_regex(cells, f"[^{CURRENCIES}%]", "")
        units = pc.if_else(pc.match_substring_regex(cells, "[1-9]"), units, None)
        for unit in units.drop_null().unique().to_pylist():
            seen.add(unit)
            if len(seen if "%" in seen else seen - {""}) > 1:
                problem = "is in another currency or unit than the cells before it"
                self.refuse(flags(pc.equal(units, unit)), cells, name, start, problem)

    def _mark(self, name: str) -> str:
        """A cell such as 1.234 fits both decimal marks. Several others must show its scale, never a single one."""
        votes, doubts = self._evidence(name)
        mark = max(votes, key=votes.__getitem__)
        if not doubts or votes[mark] >= max(2, len(doubts) / 100):
            return mark
        if len(self._usual_marks) == 1:
            return self._usual_marks[0]
        row, cell = doubts[0]
        if "," in cell or self.table.separator == ";":
            raise DataError(
                f"{self.spool.where(row)}: {name} {cell!r} may have decimals or thousands. "
                "Set data.decimal to point or to comma."
            )
        return "point"

    @cached_property
    def _usual_marks(self) -> list[str]:
        """Those that several cells of some column of numbers prove."""
        names = [field.name for field in self.spool.schema if field.type == pa.string()]
        votes = [self._evidence(name)[0] for name in names if self.kind(name) == "number"]
        return [mark for mark in MARKS if any(column[mark] > 1 for column in votes)]

    def _evidence(self, name: str) -> tuple[dict[str, int], list[tuple[int, str]]]:
        """Of the first cells with a point or comma: how many prove each mark, and the rows and cells that fit both."""
        rows: list[int] = []
        texts = []
        for part, batch in with_slices(self.spool.batches([name])):
            marked = flags(pc.match_substring(batch[name], ".")) | flags(pc.match_substring(batch[name], ","))
            found = np.flatnonzero(marked)[: MARKED_CELLS - len(rows)]
            rows += (part.start + found).tolist()
            texts += batch[name].take(found).to_pylist()
            if len(rows) == MARKED_CELLS:
                break
        cells = pa.array(texts, pa.string())
        point, comma = (~np.isnan(parse_numbers(cells, mark)[0]) for mark in MARKS)
        doubts, proofs = [(rows[i], texts[i]) for i in np.flatnonzero(point & comma)], point != comma
        if proofs.sum() < len(doubts):  # so a few 1,5 say nothing about many 4.589, though 4.5 and 1.250,5 do
            proofs &= flags(pc.match_substring(cells, "," if "," in doubts[0][1] else "."))
        return {"point": int((proofs & point).sum()), "comma": int((proofs & comma).sum())}, doubts
