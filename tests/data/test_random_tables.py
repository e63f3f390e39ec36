"""Seeded random tables in every accepted form: each gives its rows exactly, or a refusal."""

import bz2
import gzip
import lzma
import random

import pyarrow as pa
import pyarrow.parquet
import pytest

from distgnn.data.tables import csv_rows
from distgnn.data.tables.frames import save_frame
from distgnn.errors import DataError
from tests.data.tables import read_rows, write, zipped

NAMES = ["src", "dst", "weight", "column4"]
PIECES = ["a", "bo", "é", "Ł", "7", "007", "NA", " ", "  ", '"', '""', "#", "%", "# ", "\\", "\n", *",;|\t:", "::"]
SEPARATORS = [",", ";", "\t", "|", " ", "::"]
PACKERS = [bytes, gzip.compress, bz2.compress, lambda data: lzma.compress(data, preset=0), zipped]
PACKERS += [lambda data, codec=codec: pa.compress(data, codec, asbytes=True) for codec in ("zstd", "lz4")]


def random_rows(rng):
    """Spaces around a cell are no part of it. Only the columns after the ends may be empty."""

    def cell(prefix):
        odd = "".join(rng.choices(PIECES, k=rng.randint(1, 4))) if rng.random() < share else ""
        return (odd + prefix if rng.random() < 0.5 else prefix + odd).strip() or None

    width, share = rng.randint(2, 4), rng.choice([0.03, 0.3, 1])
    ends = [[cell(f"n{rng.randrange(9)}") for _ in range(2)] for _ in range(rng.randint(1, 30))]
    return [[*pair, *(cell("") for _ in range(width - 2))] for pair in ends]


def as_line(cells, separator, quoting):
    def spelled(cell):
        if quoting == "never" or (quoting != "always" and not is_special(cell)):
            return cell
        escaped = cell.replace("\\", "\\\\").replace('"', '\\"') if quoting == "backslash" else cell.replace('"', '""')
        return f'"{escaped}"'

    def is_special(cell):
        spaced = separator == " " and ("\t" in cell or not cell)
        return spaced or any(
            mark in cell for mark in (separator[0], '"', "\n", "\\" if quoting == "backslash" else '"')
        )

    return separator.join(spelled(cell or "") for cell in cells)


def save(rng, folder, rows):
    """Return the table's path and the keys that its form needs."""
    names, form = NAMES[: len(rows[0])], rng.choice(["text"] * 8 + ["Parquet", "frame"])
    cut = rng.choice([len(rows), rng.randint(0, len(rows))])
    parts = [rows[:cut], rows[cut:]] if cut < len(rows) else [rows]
    schema = pa.schema([(name, pa.string()) for name in names])
    tables = [pa.Table.from_pylist([dict(zip(names, row, strict=True)) for row in part], schema) for part in parts]
    if form == "frame":
        return save_frame(pa.concat_tables(tables), "edges", folder), {}
    separator, quoting = rng.choice(SEPARATORS), rng.choice(["needed", "needed", "always", "backslash"])
    encoding, line_end = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1250"]), rng.choice(["\n", "\r\n", "\r"])
    header = [names] if rng.random() < 0.7 else []
    for number, (part, table) in enumerate(zip(parts, tables, strict=True)):
        if form == "Parquet":
            pyarrow.parquet.write_table(table, write(folder / f"part-{number}", b""), row_group_size=7)
        else:
            text = "".join(as_line(cells, separator, quoting) + "\n" for cells in header + part)
            write(folder / f"part-{number}", rng.choice(PACKERS)(text.replace("\n", line_end).encode(encoding)))
    keys = {"quotes": "backslash" if quoting == "backslash" else None}
    keys["text_encoding"] = None if encoding.startswith("utf-8") else encoding
    return str(folder / rng.choice(["", "part-*"])), keys


def count_refusals(seeds, folder, monkeypatch, make):
    refusals = 0
    for seed in seeds:
        rng = random.Random(seed)
        monkeypatch.setattr(csv_rows, "BLOCK_BYTES", rng.choice([90, 1 << 20]))
        rows = random_rows(rng)
        given, keys = make(rng, folder / str(seed), rows)
        try:
            names, found, _ = read_rows(given, **keys)
        except DataError:
            refusals += 1
        else:
            width = len(rows[0])
            assert (names[:width], [row[:width] for row in found]) == (NAMES[:width], rows), f"seed {seed}"
            assert not any(cell for row in found for cell in row[width:]), f"seed {seed}"
    return refusals


def test_tables_as_programs_write_them_give_their_rows(tmp_path, monkeypatch):
    assert count_refusals(range(200), tmp_path, monkeypatch, save) <= 10


def save_as_people_do(rng, folder, rows):
    separator, width = rng.choice(",;\t"), len(rows[0])
    header = [rng.choice([str.upper, str.title, str])(name) for name in NAMES[:width]]
    padded, end = separator + rng.choice(["", " "]), rng.choice(["", separator, " "])
    lines = [as_line(cells, separator, "needed") for cells in [header, *rows]]
    if rng.random() < 0.3:
        lines = [padded.join(as_line([cell], separator, "always") for cell in cells) for cells in [header, *rows]]
    lines = [line + end for line in lines]
    for extra in rng.sample(["", " ", separator * (width - 1), "# checked", lines[0]], 2):
        lines.insert(rng.randint(1, len(lines)), extra)
    above = rng.choice(["", "Export of May\n\n", f"Export{separator * (width - 1)}\n", f"sep={separator}\n"])
    text = above + "\n".join(lines) + rng.choice(["", "\n", "\n\n"])
    return write(folder / "edges.csv", text.replace("\n", "\r\n").encode("utf-8-sig")), {}


def test_tables_as_people_save_them_give_their_rows(tmp_path, monkeypatch):
    assert count_refusals(range(150), tmp_path, monkeypatch, save_as_people_do) <= 8


@pytest.mark.parametrize("stray", ['"', '"rent', 'rent"', '5" disk', '"a" b', '\\"'])
def test_quotes_that_were_never_escaped_lose_no_row(tmp_path, stray):
    for seed in range(12):
        rng = random.Random(seed)
        rows = [[f"n{i}", f"m{i}", "x"] for i in range(30)]
        for cell in (stray, rng.choice([stray, '12"'])):
            rng.choice(rows)[2] = cell
        path = write(tmp_path / "edges", "".join(as_line(cells, ",", "never") + "\n" for cells in [NAMES[:3], *rows]))
        assert read_rows(path, quotes="none")[1] == rows
        try:
            assert read_rows(path)[1] == rows
        except DataError as error:
            assert "data.quotes=none" in str(error)  # noqa: PT017
