"""Decides what a column holds, and turns its cells into numbers."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.tables.dates import DATE, day_comes_first, parse_times
from distgnn.data.tables.names import FALSE, MISSING, NO_NUMBER, TRUE
from distgnn.data.tables.spool import TableSpool
from distgnn.data.tables.table import HEAD_ROWS
from distgnn.errors import DataError

MARKS = {"point": (".", ","), "comma": (",", ".")}  # for decimals, and between thousands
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
    text = pc.replace_substring_regex(text, f"[{SPACERS}]*[$€£¥][{SPACERS}]*|^'", "")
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
        self.kept = spool
        self._marks: dict[str, str] = {}
        self._day_first: dict[str, bool | None] = {}

    def sample(self, name: str) -> pa.Array:
        """The first cells that are not missing."""
        cells = pa.array([], self.spool.schema.field(name).type)
        for batch in self.spool.batches([name]):
            more = batch[name].drop_null()
            more = words(more.slice(0, 20 * HEAD_ROWS), NO_NUMBER).drop_null() if more.type == pa.string() else more
            if len(cells := pa.concat_arrays([cells, more.slice(0, HEAD_ROWS - len(cells))])) == HEAD_ROWS:
                break
        return cells

    def kind(self, name: str) -> str:
        if len(cells := self.sample(name)) == 0:
            return "empty"
        if is_list(cells.type):
            return "vector" if is_number(inner := cells.type.value_type) or pa.types.is_boolean(inner) else "other"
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
        vector = r"^[\[({]?\s*([-+.e\d]+|nan)([\s,;|]+([-+.e\d]+|nan))+\s*[\])}]?$|^\[[-+.e\d]+\]$"
        return "vector" if flags(pc.match_substring_regex(cells, vector)).mean() > 0.5 else "text"

    def stream(self, name: str, kind: str, width: int = 1) -> Iterator[np.ndarray]:
        start = 0
        for batch in self.spool.batches([name]):
            yield self.convert(batch[name], name, kind, start, width)
            start += len(batch)

    def whole(self, name: str, kind: str) -> np.ndarray:
        return np.concatenate([np.empty(0), *self.stream(name, kind)])

    def width(self, name: str) -> int:
        """That of the first vector that is not empty."""
        cells = self.sample(name)
        return next(filter(None, (len(self._lists(cells[i : i + 1])[0].values or ()) for i in range(len(cells)))), 0)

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
            values, bad = parse_numbers(cells, self._mark(name))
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
            (values, strays), bad = parse_numbers(flat, "point"), np.zeros(len(cells), bool)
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

    def _mark(self, name: str) -> str:
        if name not in self._marks:
            mark, doubt = (self.table.decimal, None) if self.table.decimal else self._evidence(name)
            if mark is None and doubt is not None:
                semicolons = getattr(getattr(self.table.first, "dialect", None), "delimiter", "") == ";"
                if (mark := self._usual_mark) is None and (semicolons or "," in doubt[1]):
                    raise DataError(
                        f"{self.spool.where(doubt[0])}: {name} {doubt[1]!r} may have decimals or thousands. "
                        "Set data.decimal to point or to comma."
                    )
            self._marks[name] = mark or "point"
        return self._marks[name]

    @cached_property
    def _usual_mark(self) -> str | None:
        """The mark on which the other columns agree."""
        names = [field.name for field in self.spool.schema if field.type == pa.string()]
        marks = {self._evidence(name)[0] for name in names if self.kind(name) == "number"} - {None}
        return marks.pop() if len(marks) == 1 else None

    def _evidence(self, name: str) -> tuple[str | None, tuple[int, str] | None]:
        """The mark that the column's numbers prove, or else the row and text of one that fits both."""
        start, doubt = 0, None
        for batch in self.spool.batches([name]):
            rows = np.flatnonzero(
                flags(pc.match_substring(batch[name], ".")) | flags(pc.match_substring(batch[name], ","))
            )
            for some in (rows[:100], rows[100:]):
                cells = batch[name].take(some)
                point, comma = (
                    (~np.isnan(parse_numbers(cells, mark)[0]) for mark in MARKS) if len(some) else (some,) * 2
                )
                if (point != comma).any():
                    return "point" if point.sum() >= comma.sum() else "comma", None
                if doubt is None and point.any():
                    doubt = start + int(some[np.argmax(point)]), cells[int(np.argmax(point))].as_py()
            start += len(batch)
        return None, doubt
