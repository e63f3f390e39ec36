"""Streams CSV, TSV, SNAP's edge lists and Matrix Market files as columns of text."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.config import DataConfig
from distgnn.data.tables.csv_rows import CsvRows
from distgnn.data.tables.dialect import ANY_MARK, COLONS, Dialect, Sample
from distgnn.data.tables.files import text_blocks
from distgnn.errors import DataError

MOST_COLUMNS = 20_000
Rows = tuple[list[pa.Array], np.ndarray]  # some columns, and each row's line or number in its file


class TextFile:
    """Cells are stripped of spaces, and empty ones are null. A matrix has a `size`: its rows and its entries."""

    unit = "line"

    def __init__(
        self, path: Path, config: DataConfig, wanted: Collection[str], header: bool | None, several_columns: bool
    ) -> None:
        self.path, self._config, self.symmetric = path, config, False
        self.size: tuple[int, int] | None = None
        text = next(text_blocks(path, config.text_encoding, 1 << 20), b"").decode()
        if text.lstrip()[:2] in ('{"', "[{", "{\n", "[\n", "<?", "<!"):
            raise DataError(f"{path} looks like JSON, XML or a web page. Save the table as CSV or Parquet.")
        if "%matrixmarket" in text.lstrip()[:30].lower():
            self.dialect = self._read_banner(text)
        else:
            self.dialect = Sample(str(path), text, wanted, config.quotes).dialect(header, several_columns)
        self.header = None if self.dialect.header is None else self.dialect.header[: self.dialect.width]
        self.types = [pa.string()] * (len(self.header) if self.header else self.dialect.width)
        if len(self.types) > MOST_COLUMNS:
            raise DataError(f"{path} has {len(self.types):,} columns, and the limit is {MOST_COLUMNS:,}. Use Parquet.")

    def batches(self, columns: list[int], skipped: Counter[str]) -> Iterator[Rows]:
        rows, count, empty = CsvRows(self.path, self.dialect, self._config, pa.string()), 0, 0
        for table, lines in rows:
            for position in range(len(self.types), self.dialect.width):
                if len(filled := np.flatnonzero(self._cells(table, position).is_valid())):
                    raise DataError(
                        f"{self.path}, line {lines[filled[0]]}: there are more cells than the {len(self.types)} "
                        "names of the header. Give each column a name."
                    )
            cells = {position: self._cells(table, position) for position in columns}
            blank = self._rows_equal_to([""] * len(self.types), table, cells)
            again = blank[:0]
            if self.header and len(self.header) > 1:
                again = self._rows_equal_to(self.header, table, cells)
            if len(blank) or len(again):
                stay = np.setdiff1d(np.arange(len(table)), [*blank, *again])
                cells, lines = {position: column.take(stay) for position, column in cells.items()}, lines[stay]
            skipped += Counter({"repeated headers": len(again)})
            count, empty = count + len(lines), empty + len(blank)
            yield [cells[position] for position in columns], lines
        skipped += Counter({"empty rows": empty - rows.comments})
        skipped += Counter({"titles and comments": self.dialect.titles + rows.comments})
        if self.size is not None and count != self.size[1]:
            raise DataError(f"{self.path} has {count:,} entries, but declares {self.size[1]:,}. Copy it again.")

    def _cells(self, table: pa.Table, position: int) -> pa.Array:
        cells = table.column(position).combine_chunks()
        raw = np.frombuffer(cells.buffers()[2] or b"", np.int8)
        if raw.min(initial=127) > ord(" "):  # ASCII without spaces, as most columns are
            return cells
        if self.dialect.separator == COLONS:
            cells = pc.replace_substring(cells, COLONS, "::")
        cells = pc.utf8_trim_whitespace(cells)
        return pc.if_else(pc.equal(cells, ""), None, cells)

    def _rows_equal_to(self, row: list[str], table: pa.Table, known: dict[int, pa.Array]) -> np.ndarray:
        same = np.ones(len(table), bool)
        for position in dict.fromkeys([*known, *range(len(row))]):
            cells = known[position] if position in known else self._cells(table, position)
            same &= np.asarray(pc.equal(cells, row[position]).fill_null(False) if row[position] else cells.is_null())
            if not same.any():
                break
        return np.flatnonzero(same)

    def _read_banner(self, text: str) -> Dialect:
        lines = text.split("\n", 100_000)
        kind = " ".join(text.lstrip().partition("\n")[0].lower().split()[1:])
        if not re.fullmatch("matrix coordinate (real|double|integer|pattern) (general|symmetric)", kind):
            raise DataError(
                f"{self.path} is a {kind[:60]}, but must be a matrix in coordinate form that is real, integer or "
                "pattern, and general or symmetric. Convert it."
            )
        at = next((i for i, line in enumerate(lines) if line.strip()[:1] not in ("", "%")), 0)
        if not re.fullmatch(r"\s*[0-9]{1,30}\s+[0-9]{1,30}\s+[0-9]{1,30}\s*", lines[at]):
            raise DataError(f"{self.path}, line {at + 1}: the counts of rows, columns and entries must come first.")
        rows, columns, entries = map(int, lines[at].split())
        if rows != columns:
            raise DataError(f"{self.path} is {rows:,} x {columns:,}, but a graph's matrix is square. Use a table.")
        self.size, self.symmetric = (rows, entries), kind.endswith("symmetric")
        return Dialect(" ", 2 if "pattern" in kind else 3, skip=at + 1, comment=ANY_MARK)
