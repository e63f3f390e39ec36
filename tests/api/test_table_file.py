import csv
import gzip
import resource

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from distgnn.api.table_file import table_file
from distgnn.errors import ConfigError, RunError

RISKY = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\tx", "\rx", "  =1", "\u00a0=1", "\uff1d1", "'=1+1", "\ufeff=1"]
PLAIN = ["007", "7", "-5", "a=b", 'say "hi", twice', "two\nlines", "'quoted'", "é", ""]


def write(path, *chunks):
    with table_file(path) as append:
        for chunk in chunks:
            append(chunk)
    return path


@pytest.mark.parametrize("name", ["out.csv", "OUT.TSV", "out.csv.gz"])
def test_no_text_in_csv_can_run_as_a_formula_and_all_other_values_are_exact(tmp_path, capsys, name):
    chunks = [
        {"id": pa.array(ids), "=x": np.full(len(ids), -1 / 3), "v": np.full((len(ids), 2), -(2**62) - 1)}
        for ids in (RISKY, PLAIN)
    ]
    with (gzip.open if name.endswith("gz") else open)(write(tmp_path / name, *chunks), "rt", newline="") as file:
        header, *rows = csv.reader(file, delimiter="\t" if "TSV" in name else ",")
    assert header == ["id", "'=x", "v_0", "v_1"]
    assert [row[0] for row in rows] == ["'" + text for text in RISKY] + PLAIN
    assert {(float(row[1]), int(row[3])) for row in rows} == {(-1 / 3, -(2**62) - 1)}
    assert "Parquet keeps them exact" in capsys.readouterr().err


def test_parquet_keeps_ids_and_vectors(tmp_path):
    vectors = np.arange(2.0 * len(RISKY)).reshape(-1, 2)
    chunk = {"id": pa.array(RISKY), "embedding": vectors}
    table = pq.read_table(write(tmp_path / "new" / "out.parquet", chunk, chunk))
    assert table.to_pydict() == {"id": RISKY * 2, "embedding": vectors.tolist() * 2}


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    def interrupted():
        with table_file(path) as append:
            append({"id": np.arange(3)})
            raise KeyboardInterrupt

    path = tmp_path / "out.parquet"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]
    for out, message in ((tmp_path / "out.xlsx", "ends in one of"), (path / "out.csv", "cannot be written")):
        with pytest.raises(ConfigError, match=message):
            write(out)


def test_a_killed_writers_partial_file_goes_and_a_live_ones_stays(tmp_path):
    others = [tmp_path / ".notes.txt.12.partial", tmp_path / ".out.csv.partial"]
    for path in (tmp_path / ".yesterday.csv.4711.partial", *others):
        path.write_text("half")
    with table_file(tmp_path / "slow.csv") as append:
        write(tmp_path / "quick.csv", {"id": [1]})
        append({"id": [2]})
    assert set(tmp_path.iterdir()) == {tmp_path / "slow.csv", tmp_path / "quick.csv", *others}
    assert (tmp_path / "slow.csv").read_text().split() == ['"id"', "2"]


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet"])
@pytest.mark.parametrize("rows", [300, 100_000], ids=["at the end", "midway"])
def test_running_out_of_room_names_the_file_and_leaves_nothing(tmp_path, name, rows):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(RunError, match=f"{name} cannot be written: File too large. Make room"):
            write(tmp_path / name, {"score": np.random.default_rng(0).random(rows)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_no_formula_appears_where_a_spreadsheet_splits_on_semicolons(tmp_path):
    texts = ["x;=1+1;", "x;'=1+1;", "x; @y", "x\n=1+1;", "a;b"]
    with table_file(tmp_path / "out.csv") as append:
        append({"id": list("abcde"), "prediction": texts})
    text = (tmp_path / "out.csv").read_text()
    assert [cell for line in text.splitlines() for cell in line.split(";") if cell.strip()[:1] in ("=", "@")] == []
    assert len({row[1] for row in csv.reader(text.splitlines(keepends=True)[1:])}) == len(texts)
    assert "a;b" in text
