"""Text in a CSV file of results: marked so that no spreadsheet runs it as a formula, and read back as it was."""

import re
from itertools import takewhile
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

DELIMITERS = {".csv": ",", ".tsv": "\t"}
# A file of results has one of these columns, and before it those that say what each row is about.
FIRST_RESULTS = ("prediction", "score", "embedding_0")

# With the full-width signs that some spreadsheets accept.
_SIGN = r"[-=+@\x{FF0D}\x{FF1D}\x{FF0B}\x{FF20}]"
# Apostrophes count as part of a formula, so that no two ids become one.
_FORMULA = rf"^'*(?:[\t\r\n]|[\s\p{{Z}}\p{{C}}]*{_SIGN})"
# A spreadsheet that expects semicolons ignores the quotes of all columns but the first, and starts a cell in them.
_CELL_START, _INNER_FORMULA = r"([;\r\n])", rf"""('*(?:["\p{{Z}}]|[^\P{{C}}\r\n])*{_SIGN})"""
_NUMBER = r"^-[0-9]+(?:\.[0-9]+)?$"
_LONGEST_HEADER = 1 << 16  # as far as it is read


def delimiter_of(path: Path) -> str | None:
    """None unless its name is that of a CSV or TSV file."""
    return DELIMITERS.get(path.name.lower().removesuffix(".gz")[-4:])


def defused(texts: pa.Array) -> pa.Array:
    """With an apostrophe before each formula."""
    safe = pc.replace_substring_regex(texts, _CELL_START + _INNER_FORMULA, r"\1'\2")
    return pc.if_else(_is_formula(texts), pc.utf8_replace_slice(safe, 0, 0, "'"), safe)


def restored(texts: pa.Array) -> pa.Array:
    """What `defused` was given."""
    texts = pc.replace_substring_regex(texts, f"{_CELL_START}'{_INNER_FORMULA}", r"\1\2")
    rest = pc.utf8_replace_slice(texts, 0, 1, "")
    return pc.if_else(pc.and_(pc.starts_with(texts, "'"), _is_formula(rest)), rest, texts)


def read_back(path: Path) -> pa.Table | None:
    """The ids and times in a CSV file that `predict` wrote, as exact text. None for any other file.

    The reader of users' tables would trim them, guess the separator, and apply the run's `data.quotes` and encoding.
    """
    delimiter = delimiter_of(path)
    if delimiter is None:
        return None
    compression = "gzip" if path.name.lower().endswith(".gz") else None
    try:
        with pa.input_stream(path, compression) as stream:
            names = _names_before_results(stream.read(_LONGEST_HEADER), delimiter)
        if not names:
            return None
        parsing = pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True)
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), include_columns=names)
        with pa.input_stream(path, compression) as stream:
            table = pyarrow.csv.read_csv(stream, parse_options=parsing, convert_options=as_text)
    except (OSError, pa.ArrowException):  # the other reader says what is wrong, and where
        return None
    if pc.any(pc.equal(table.column(0), "")).as_py():  # empty rows were added, which the other reader leaves out
        return None
    exact = [restored(column) for column in table.columns]
    if not all(defused(column).equals(written) for column, written in zip(exact, table.columns, strict=True)):
        return None
    return pa.table(exact, names=restored(pa.array(names)).to_pylist())


def _names_before_results(start: bytes, delimiter: str) -> list[str]:
    """None of them unless the header is written as `predict` writes it, with each name in quotes."""
    name = '"((?:[^"]|"")++)"'
    header = re.match(f"(?:{name}[{delimiter}\n])+", start.decode(errors="replace"))
    names = [each.replace('""', '"') for each in re.findall(name, header[0])] if header else []
    before = list(takewhile(lambda each: each not in FIRST_RESULTS, names))
    return before if len(before) < len(names) else []


def _is_formula(texts: pa.Array) -> pa.Array:
    """A negative number is harmless."""
    return pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _NUMBER))
