"""Streams the rows of a text file through pyarrow's CSV parser, and refuses what that would misread."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from distgnn.data.config import DataConfig
from distgnn.data.tables.dialect import COLONS, SAMPLE_ROWS, Dialect
from distgnn.data.tables.files import LONGEST_ROW, batch_bytes, read_ahead, text_blocks
from distgnn.errors import DataError

BLOCK_BYTES = 4 << 20


class CsvRows:
    """One pass over a file. Yields cells of `cell_type`, and each row's line. Empty lines and comments are all null."""

    def __init__(self, path: Path, dialect: Dialect, config: DataConfig, cell_type: pa.DataType) -> None:
        self._path, self._dialect, self._config = path, dialect, config
        self.comments = 0
        self._separator = mark = dialect.separator.encode()
        self._types = dict.fromkeys(map(str, range(dialect.width)), cell_type)
        # A quote opens a cell only at its start, and must close it at its end.
        padding = b"" if mark == b" " else b" *"
        cell = rb'(?:"[^"]*(?:""[^"]*)*"%s|[^"%s\n][^%s\n]*|)' % (padding, re.escape(mark), re.escape(mark))
        self._row = rb"[^\n]*\n" if config.quotes == "none" else rb"%s(?:%s%s)*\n" % (cell, re.escape(mark), cell)

    def __iter__(self) -> Iterator[tuple[pa.Table, np.ndarray]]:
        line, skip, rest = self._dialect.skip + 1, self._dialect.skip, b""
        size = batch_bytes(BLOCK_BYTES, self._dialect.width)
        for block in read_ahead(text_blocks(self._path, self._config.text_encoding, size)):
            *skipped, block = block.split(b"\n", skip)
            skip -= len(skipped)
            text = self._as_plain_csv(rest, block)
            end = self._end_of_whole_rows(text)
            if end:
                table, lines = self._parse(text[:end], line)
                line = int(lines[-1])
                yield table, lines[:-1]
            rest = text[end:]  # a quoted cell may go on in the next block
            if len(rest) > LONGEST_ROW:
                break
        if rest:
            raise DataError(
                f'{self._path}, line {line}: a quote (") is never closed, or not at the end of its cell. Correct it, '
                'or set data.quotes=none if quotes are plain text, or data.quotes=backslash if they are written \\".'
            )

    def _as_plain_csv(self, rest: bytes, block: bytes) -> bytes:
        """pyarrow takes one character between cells, and no spaces before a quote."""
        if self._config.quotes == "backslash":
            block = b"\\".join(piece.replace(b'\\"', b'""') for piece in block.split(b"\\\\"))
        if self._dialect.separator == COLONS:
            block = block.replace(b"::", self._separator)
        text = rest + block
        if self._separator == b" ":
            parts = [text] if self._config.quotes == "none" else text.split(b'"')
            unquoted = b'"'.join(parts[::2]).replace(b"\t", b" ")
            while b"  " in unquoted:
                unquoted = unquoted.replace(b"  ", b" ")
            unquoted = unquoted.replace(b" \n", b"\n").replace(b"\n ", b"\n").removeprefix(b" ")
            parts[::2] = unquoted.split(b'"', len(parts) - 1)
            return b'"'.join(parts)
        if b'"' in text and b' "' in text and self._config.quotes != "none":
            padded_cell = rb'([%s\n]) *("(?:[^"]++|"")*+"?)' % re.escape(self._separator)
            return re.sub(padded_cell, rb"\1\2", b"\n" + text)[1:]
        return text

    def _end_of_whole_rows(self, text: bytes) -> int:
        # Arrow's regular expressions are many times as fast as Python's, but cannot say where a match ends.
        if b'"' not in text or pc.match_substring_regex(pa.scalar(text), rb"^(?:%s)*$" % self._row).as_py():
            return len(text)
        return re.match(rb"(?:%s)*+" % self._row, text).end()  # type: ignore[union-attr]

    def _parse(self, text: bytes, line: int) -> tuple[pa.Table, np.ndarray]:
        """Also return the line on which each row starts, and the next one."""
        table, misfits = self._read_csv(text, line)
        marked = self._dialect.comment and (b"#" in text or b"%" in text)
        if not misfits and not marked and (b'"' not in text or len(table) == text.count(b"\n")):
            return table, np.arange(line, line + len(table) + 1)
        rows = re.findall(self._row, text) if b'"' in text else text.splitlines(keepends=True)
        lines = np.cumsum([line, *(row.count(b"\n") for row in rows)])
        if self._config.quotes is None:
            self._refuse_swallowed_rows(rows, lines)
        for i, row in enumerate(rows):
            if (i in misfits and row[:1] in b"#%") or (marked and re.match(self._dialect.comment, row)):
                self.comments += row.count(b"\n")
                rows[i] = b"\n"
            elif i in misfits:
                rows[i] = self._fitted(row, misfits[i], lines[i])
        return self._read_csv(b"".join(rows), line)[0], lines

    def _read_csv(self, text: bytes, line: int) -> tuple[pa.Table, dict[int, int]]:
        """Also return the rows that have another number of cells than the table, with that number."""
        misfits = {}

        def note_misfit(row: pyarrow.csv.InvalidRow) -> str:
            misfits[row.number - 1] = row.actual_columns
            return "skip"

        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(text),
                pyarrow.csv.ReadOptions(column_names=list(self._types), block_size=len(text) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=self._dialect.separator,
                    quote_char=False if self._config.quotes == "none" else '"',
                    newlines_in_values=b'"' in text,
                    ignore_empty_lines=False,
                    invalid_row_handler=note_misfit,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=self._types, null_values=[""], strings_can_be_null=True, check_utf8=False
                ),
            )
        except pa.ArrowInvalid as error:
            found = re.search(r"Row #(\d+):.* invalid value (.{1,40})", str(error))
            row, cell = found.groups() if found else (1, f"a cell from here on ({error})")
            raise DataError(
                f"{self._path}, line {line + int(row) - 1}: {cell} is not a number. This file must hold numbers "
                "separated by commas, with no header."
            ) from None
        return table, misfits

    def _refuse_swallowed_rows(self, rows: list[bytes], lines: np.ndarray) -> None:
        """Two stray quotes can pass for one cell with line breaks. Its lines then look like rows, unlike real text's.

        One cell shows that if it is long, or if its lines start as other rows do. Otherwise, most cells' lines must
        have digits where their row has.
        """
        spans, alike, sure = np.diff(lines) - 1, [], []
        starts = {self._start_of(row) for row in rows[:SAMPLE_ROWS]} - {b""}
        for i in np.flatnonzero(spans):
            split = [line.split(self._separator) for line in rows[i].splitlines()]
            is_regular = all(len(cells) == self._dialect.width for cells in split)
            if is_regular and (len(split) > 3 or all(self._start_of(cells[0]) in starts for cells in split[1:])):
                sure.append(lines[i])
            if len(split[0]) >= self._dialect.width:
                digits = [bool(re.search(rb"\d", cells[0])) for cells in split if len(cells) >= self._dialect.width]
                alike += [lines[i]] * digits[1:].count(digits[0])
        if sure or 2 * len(alike) > spans.sum():
            raise DataError(
                f'{self._path}, line {(sure or alike)[0]}: a quote (") opens a cell whose lines look like rows. Set '
                "data.quotes=none if they are, or data.quotes=doubled if they are one cell."
            )

    def _start_of(self, row: bytes) -> bytes:
        """Its first cell, with any number as 0."""
        return re.sub(rb"\d+", b"0", row.partition(self._separator)[0])

    def _fitted(self, row: bytes, count: int, line: int) -> bytes:
        """A row may have more or fewer separators at its end, but no cell too many, and none too few for the header."""
        width, header, mark = self._dialect.width, self._dialect.header, self._separator
        filled = row.rstrip(b" \t\n" + mark)
        empty_cells = row.count(mark, len(filled))
        if not filled:
            return b"\n"
        if count - empty_cells <= width and (count > width or (header and not any(header[count:]))):
            return filled + mark * (width - count + empty_cells) + b"\n"
        shown = "::" if self._dialect.separator == COLONS else self._dialect.separator
        raise DataError(
            f"{self._path}, line {line}: {count} cells, but the table has {width} columns. Complete or remove the "
            f"row (a header needs a name for each column), and put quotes around cells that contain {shown!r}."
        )
