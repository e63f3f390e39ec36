"""Works out from a text table's first lines how it is laid out."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from distgnn.errors import DataError
from distgnn.graph.column_names import plain_name

SAMPLE_ROWS = 200
COLONS = "\x1f"  # takes the place of ::, since parsers split at one character
MARKS = ("#", "%")
ANY_MARK, MARK_AND_SPACE = rb"[#%]", rb"[#%]+\s"
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Dialect:
    separator: str  # a space stands for any run of spaces and tabs
    width: int
    header: list[str] | None = None
    skip: int = 0  # lines before the data
    titles: int = 0  # those of them that are neither empty nor the header
    comment: bytes = b""  # a pattern for the start of a line that is a comment even if it has the cells of a row


@dataclass(frozen=True)
class _Row:
    start: int  # the lines before it
    end: int
    cells: list[str]

    @property
    def filled(self) -> list[int]:
        return [i for i, cell in enumerate(self.cells) if cell]


class Sample:
    """A file's first lines. `wanted` has names that a header is likely to have."""

    def __init__(self, name: str, text: str, wanted: Collection[str], quotes: str | None) -> None:
        self._name, self._wanted, self._quotes = name, wanted, quotes
        self._lines = [line + "\n" for line in text.split("\n", 50 * SAMPLE_ROWS)[:-1]]
        self._declared = re.match(r'(?i)"?sep=([,;|\t:^~])"?\s*\n', text)
        if self._declared:
            self._lines[0] = "\n"
        csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))

    def dialect(self, header: bool | None, several_columns: bool) -> Dialect:
        """Its width is 0 if there are no rows."""
        unmarked = ["\n" if line.startswith(MARKS) else line for line in self._lines]
        if sum(bool(line.strip()) for line in unmarked) < 2:  # in a list of hashtags, every line is marked
            unmarked = ["\n" if re.match(r"[#%]\W", line) else line for line in self._lines]
        separator = self._declared[1] if self._declared else self._separator(unmarked, several_columns)
        rows = self._split(unmarked, separator)
        if not rows:
            return Dialect(separator, 0)
        width, agreeing = _usual_width(rows)
        if len(rows[-1].cells) == 1 and 2 * agreeing <= len(rows):
            width = 1
        # The marked lines at the top, and those of them that cannot be rows.
        marked = [i for i, line in enumerate(self._lines[: rows[0].start]) if line.startswith(MARKS)]
        notes = {i for i in marked if len(self._cells(self._lines[i], separator)) != width}
        comment = b""
        if separator == " " or notes or any(re.match(MARK_AND_SPACE, self._lines[i].encode()) for i in marked):
            # Even in a file with comments, #a is a hashtag, unless the ids are numbers.
            numbers = all(NUMBER.fullmatch(row.cells[0]) for row in rows[1:] or rows)
            comment = ANY_MARK if numbers else MARK_AND_SPACE
        if header is not False and not self._named(rows[0].cells):
            for i in reversed(marked):  # SNAP and NumPy write a header as a comment
                cells = self._cells(self._lines[i].lstrip("#% "), separator)
                if len(cells) == width and self._named(cells) >= (2 if separator == " " else 1):
                    return Dialect(separator, width, cells, i + 1, self._filled_lines(i), comment)

        comments = notes | {i for i in marked if comment and re.match(comment, self._lines[i].encode())}
        rows = self._split(["\n" if i in comments else line for i, line in enumerate(self._lines)], separator)
        at = self._first_row(rows, width, by_name=header is not False)
        if header or (header is None and self._is_header(rows[at].cells, rows[at + 1 :])):
            first = rows[at]
            width = max(width, first.filled[-1] + 1)
            return Dialect(separator, width, first.cells, first.end, self._filled_lines(first.start), comment)
        if comment == MARK_AND_SPACE and separator != " " and width > 1 and not notes:
            where = f"{self._name}, line {marked[0] + 1}"
            raise DataError(f"{where} may be a comment or a row. Remove it, or put its first cell in quotes.")
        # What stands right above a table without a header is no title, unless it is a single cell.
        while at > 0 and rows[at - 1].end == rows[at].start and len(rows[at - 1].filled) > 1:
            at -= 1
        return Dialect(separator, width, None, rows[at].start, self._filled_lines(rows[at].start), comment)

    def _separator(self, lines: list[str], several_columns: bool) -> str:
        """The one that shows a header, or else by which most rows have the same width."""
        tried, agreeing, loose_quotes = {}, {}, {}
        for mark in (*",\t;|", COLONS, " "):
            rows = tried[mark] = self._split(lines, mark)
            width, agreeing[mark] = _usual_width(rows)
            # A title may have the words "from" and "to" too, but hardly the width of the rows as well.
            headers = [row for row in rows[:10] if self._named(row.cells) > 1]
            if headers and (mark != " " or (len(headers[0].cells) == width and 2 * agreeing[mark] > len(rows))):
                return mark
            loose_quotes[mark] = sum(cell.count('"') for row in rows for cell in row.cells)
        best = max("\t;|,", key=lambda mark: (agreeing[mark], -loose_quotes[mark]))
        if several_columns and agreeing[COLONS] > max(agreeing[best], agreeing[" "]):
            return COLONS
        # As in "1 2 0,5", or NetworkX's "1 2 {'a': 1, 'b': 2}", a comma may come after the ends.
        late = all(re.match(r"\d+ +\d+ +-?\d+,\d+$|\S+ \S+ \{", best.join(row.cells)) for row in tried[best])
        spaced = (late or agreeing[" "] > 2 * agreeing[best]) and 2 * agreeing[" "] > len(tried[" "])
        return " " if several_columns and spaced else best

    def _first_row(self, rows: list[_Row], width: int, by_name: bool) -> int:
        """Titles above a table are shorter than it, or padded with empty cells."""
        seen = Counter(cell for row in rows for cell in set(row.cells[:2]) if cell)
        for at, row in enumerate(rows[:10] if by_name else ()):
            if self._named(row.cells) >= min(2, width):
                return at
            if len(row.filled) == width and (width == 1 or seen[row.cells[0]] > 1) and " " not in row.cells[0]:
                break  # data, so a later row such as u,v is no header
        used = len({i for row in rows for i in row.filled})
        for at, row in enumerate(rows[:20]):
            whole = (len(row.cells) >= width or len(row.filled) >= used) and row.filled[-1] < width
            well_filled = 2 * len(row.filled) > used or self._named(row.cells)
            if NUMBER.fullmatch(row.cells[row.filled[0]]) or (whole and well_filled):
                return at
        return 0

    def _is_header(self, first: list[str], rest: list[_Row]) -> bool:
        """Names differ in kind from the cells below them."""
        numbers = [cell for cell in first if NUMBER.fullmatch(cell)]
        if self._named(first) > 1 or (first[0] == "0" and self._named(first)):
            return True
        if first[0] and _shape(first[0]) in {_shape(cell) for row in rest for cell in row.cells[:2]}:
            return False
        if numbers and not self._named(first):
            return bool(rest) and numbers == [str(i) for i in range(len(numbers))]  # as pandas names columns
        if self._named(first) or not re.search(r"\d", first[0]):
            return True
        numbered = re.fullmatch(r"(\D{2,})[01] \1[12]", " ".join(first[:2]))  # such as node1 and node2
        return bool(numbered) or (bool(rest) and all(NUMBER.fullmatch(row.cells[0]) for row in rest))

    def _named(self, cells: list[str]) -> int:
        return sum(plain_name(cell) in self._wanted for cell in cells)

    def _filled_lines(self, end: int) -> int:
        return sum(bool(line.strip()) for line in self._lines[:end])

    def _cells(self, line: str, separator: str) -> list[str]:
        return [cell for row in self._split([line], separator) for cell in row.cells]

    def _split(self, lines: Iterable[str], separator: str) -> list[_Row]:
        """The first rows that have a filled cell."""
        if separator == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        elif separator == COLONS:
            lines = (line.replace("::", COLONS) for line in lines)
        quoting: Any = csv.QUOTE_NONE if self._quotes == "none" else csv.QUOTE_MINIMAL
        escape = "\\" if self._quotes == "backslash" else None
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=quoting, escapechar=escape)
        rows, start = [], 0
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append(_Row(start, reader.line_num, [cell.strip() for cell in cells]))
            if len(rows) == SAMPLE_ROWS:
                break
            start = reader.line_num
        return rows


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _usual_width(rows: list[_Row]) -> tuple[int, int]:
    """The most common number of cells above one, and how many rows have it."""
    widths = Counter(len(row.cells) for row in reversed(rows) if len(row.cells) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)
