"""Rows and cells that are easily lost or misread."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from distgnn.data.config import DataConfig
from distgnn.data.tables import binary_files, csv_rows
from distgnn.data.tables.spool import TableSpool
from distgnn.data.tables.table import Table
from distgnn.data.tables.values import Values
from distgnn.errors import DataError
from tests.data.tables import read_rows, write

AB = {"src": ["a"], "dst": ["b"]}


def converted(folder, path, kind):
    table = Table(path, DataConfig(), ["id"])
    spool = TableSpool(table, table.batches(table.names), table.empty(table.names), folder / "spool")
    return Values(spool).whole("x", kind).tolist()


def numbers(folder, cells, others=None):
    rows = [f"n{i}\t{cell}\t{others or 1}\n" for i, cell in enumerate(cells.split())]
    return converted(folder, write(folder / "nodes", "id\tx\tother\n" + "".join(rows)), "number")


@pytest.mark.parametrize(
    ("text", "rows", "skipped"),
    [
        ("#a1,b\nc1,d\n#e1,a\nb1,c\n", "#a1 b|c1 d|#e1 a|b1 c", {}),
        ("src,dst\n# a,b\n# the end\n", "# a b", {"titles and comments": 1}),
        ("# tags\n#a b1\nc2 #a\n# the end\n", "#a b1|c2 #a", {"titles and comments": 2}),
        ("1 2\n#2 3\n3 4\n", "1 2|3 4", {"titles and comments": 1}),
        (
            "Export\nsrc,dst\n\na,b\n,\nsrc,dst\n",
            "a b",
            {"titles and comments": 1, "empty rows": 2, "repeated headers": 1},
        ),
        ("3fa9,b7c1\nd00d,e5\n", "3fa9 b7c1|d00d e5", {}),
        ("node1,node2\nann,bo\n", "ann bo", {}),
        ("1::Alien: 3, The\n2::Up\n", "1 Alien: 3, The|2 Up", {}),
        ('src,dst\n7,"High St\nYork, UK"\n', "7 High St\nYork, UK", {}),
    ],
)
def test_every_line_is_a_row_or_is_counted(tmp_path, text, rows, skipped):
    _, found, counts = read_rows(write(tmp_path / "edges", text))
    assert (counts, "|".join(map(" ".join, found))) == (skipped, rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label,rest\na,1,2,3\nb,0,4,5\n", "line 2: there are more cells than the 3 names of the header"),
        ("name,rest\na,1,2\nb,4,5\nc,6,7\n", "line 1: 2 cells, but the table has 3 columns.*a header needs"),
        ('src,dst\na,b\n"c \\"d\\"",e\n', "line 3: a quote.*data.quotes=backslash"),
        ('src,dst,memo\na,b,"\nb,c,x\nc,d,"\n', "line 2: a quote.*look like rows"),
        ('src,dst\nann,"bo\nu1,u2\nu2,u3\nu3,u1"\n', "line 2: a quote.*look like rows"),
        ('src,dst,memo\n1,2,"x\n3,4,5"\n4,5,"real\nlines\nof text"\n', "line 2: a quote.*look like rows"),
        ("# a,b\nc,d\nd,c\n", "line 1 may be a comment or a row"),
        ("src,dst\na,b\nc,\0\n", "line 3: this is not text"),
    ],
)
def test_a_text_that_can_be_read_in_two_ways_is_refused(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read_rows(write(tmp_path / "edges", text))


def test_a_pattern_reads_what_its_folder_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("day=007", "day=a%2Fb", "day=__HIVE_DEFAULT_PARTITION__", "_temporary"):
        write(tmp_path / folder / "0.parquet", AB)
    for pattern in (".", str(tmp_path), "*", "*/*.parquet", "**/*.parquet"):
        assert [row[2] for row in read_rows(pattern)[1]] == ["007", None, "a/b"]


@pytest.mark.parametrize(("name", "whole"), [("1.parquet", AB), ("1", AB), ("1.csv", "src,dst\na,b\n")])
def test_an_empty_part_is_a_failed_export(tmp_path, name, whole):
    write(tmp_path / "0", whole)
    with pytest.raises(DataError, match=write(tmp_path / name, "")):
        read_rows(str(tmp_path))


def test_the_times_of_spark_do_not_wrap_round(tmp_path):
    table, path = pa.table({"x": [datetime(9999, 12, 31, tzinfo=UTC)]}), tmp_path / "times.parquet"
    pyarrow.parquet.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert converted(tmp_path, str(path), "time") == [table["x"][0].as_py().timestamp()]


@pytest.mark.parametrize("nested", [False, True])
def test_batches_are_bounded_in_bytes_though_a_dictionary_hides_them(tmp_path, monkeypatch, nested):
    monkeypatch.setattr(binary_files, "BATCH_BYTES", 1 << 20)
    text = pa.DictionaryArray.from_arrays(pa.array(np.arange(1000) > 500).cast(pa.int8()), ["short", "x" * 20_000])
    text = pa.ListArray.from_arrays(range(1001), text) if nested else text
    table = Table(write(tmp_path / "nodes", {"id": range(1000), "text": text}), DataConfig(), ["id"])
    sizes = [batch.nbytes for batch in table.batches(table.names)]
    assert max(sizes) <= 1 << 20 < sum(sizes) / 8
    assert len(list(table.batches(["id"]))) == 1


def test_a_lack_of_memory_is_not_called_damage(tmp_path, monkeypatch):
    def run_out(*_, **__):
        raise pa.ArrowMemoryError

    monkeypatch.setattr(pyarrow.parquet.ParquetFile, "iter_batches", run_out)
    with pytest.raises(DataError, match="Memory ran out"):
        read_rows(write(tmp_path / "edges", AB))


@pytest.mark.parametrize(
    ("cells", "others", "expected"),
    [
        ("4.589 4.590", None, [4.589, 4.59]),
        ("4.589 4.590", "0,5", [4589, 4590]),
        ("4,589 4,590 4,6 0,125", None, [4.589, 4.59, 4.6, 0.125]),
        ("2,500 1,300.5 0.5", None, [2500, 1300.5, 0.5]),
        ("1,5 2", None, [1.5, 2]),
        ("$5 6 ($7)", None, [5, 6, -7]),
        ("5% 0 50%", None, [0.05, 0, 0.5]),
    ],
)
def test_numbers_keep_their_scale(tmp_path, cells, others, expected):
    assert numbers(tmp_path, cells, others) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("1,5 4.589 4.590", "line 2: x '1,5' is not a number"),
        ("4.589 4.590 4.591 1,5 2,5", "line 5: x '1,5' is not a number"),
        ("4,589 4,590 1.5", "'4,589' may have decimals or thousands"),
        ("4,589 4,590 1,5", "'4,589' may have decimals or thousands"),
        ("$5 6 7 8 9 €5", "line 7: x '€5' is in another currency or unit"),
        ("5% 6% 7% 8% 9% 5", "line 7: x '5' is in another currency or unit"),
        ("1 2 3 4 5 6%", "line 7: x '6%' is in another currency or unit"),
    ],
)
def test_no_odd_cell_changes_the_scale_of_a_column(tmp_path, monkeypatch, cells, message):
    monkeypatch.setattr(csv_rows, "BLOCK_BYTES", 12)
    with pytest.raises(DataError, match=message):
        numbers(tmp_path, cells)
