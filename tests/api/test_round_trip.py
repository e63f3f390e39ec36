"""`predict` hands its rows back as a table, and reads the ids of its own files."""

import csv
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from distgnn import predict, train
from distgnn.api.csv_text import defused, restored
from distgnn.api.listed_ids import listed_nodes, listed_pairs
from distgnn.api.table_file import table_file
from distgnn.cluster import this_host
from distgnn.data.config import DataConfig
from distgnn.training.folder.checkpoint import Checkpoint
from distgnn.training.folder.run_files import BEST
from tests.generated_shop import keys_for, shop

pytestmark = pytest.mark.usefixtures("in_tmp_path")

ODD = ["007", "7", "7.0", "=1", "'=1", "''=1", "-5", "'-5", " a ", "a", "#b", 'c"d', "e,f;=g", "h\r\n@i", "NA", "é\\"]
TEXTS = st.text("'\"=-+@;,\t\r\n \u00a0\uff1d\\#07.aé", min_size=1, max_size=6)
QUICK = {"cluster.mode": "local", "train.epochs": 1, "model.hidden": 8, "sampler.fanouts": [3]}


@given(st.lists(TEXTS, min_size=1, max_size=50))
@example(["a\n\n=1", "a; \n=1"])
def test_defusing_leaves_no_formula_and_can_be_undone(texts):
    safe = defused(pa.array(texts))
    assert restored(safe).to_pylist() == texts
    cells = [cell for text in safe.to_pylist() for line in text.splitlines() for cell in line.split(";")]
    assert [cell for cell in cells if cell.strip().startswith(("=", "+", "@"))] == []


@settings(max_examples=30)
@given(st.lists(st.tuples(TEXTS, TEXTS), max_size=12), st.sampled_from(["a.csv", "A.TSV", "a.csv.gz"]))
@example(list(zip(ODD, reversed(ODD), strict=True)), "a.csv")
def test_any_ids_come_back_from_a_file_of_results_however_the_runs_tables_were_spelled(pairs, name):
    src, dst = (pa.array([pair[end] for pair in pairs], pa.large_string()) for end in (0, 1))
    keys = DataConfig(quotes="none", text_encoding="utf-16")
    with table_file(Path(name)) as append:
        append({"src": src, "dst": dst, "score": np.ones(len(src))})
    assert [listed.ids for listed in listed_pairs(name, keys, {})] == [src, dst]
    with table_file(Path(name)) as append:
        append({"id": src, "prediction": dst, "score_=1": np.ones(len(src))})
    assert listed_nodes(name, keys, {}).ids == src


def test_empty_rows_that_were_added_to_a_file_of_results_are_left_out():
    Path("a.csv").write_text('"id","prediction"\n"007",1\n,\n\n"u8",0\n')
    assert listed_nodes("a.csv", DataConfig(), {}).ids.to_pylist() == ["007", "u8"]


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("odd"), np.random.default_rng(0)
    ids = np.array(ODD + [f"u{i}" for i in range(40)])
    src, dst = rng.choice(ids, (2, 400))
    days = np.datetime64("2024-01-01T00:00:00") + np.arange(400) * np.timedelta64(5000, "s")
    nodes = {"id": ids, "x": rng.normal(size=len(ids)), "label": np.arange(len(ids)) % 3}
    pq.write_table(pa.table(nodes), folder / "nodes.parquet")
    pq.write_table(pa.table({"src": src, "dst": dst, "time": days}), folder / "edges.parquet")
    return {"data.nodes": folder / "nodes.parquet", "data.edges": folder / "edges.parquet"}


def test_a_table_has_the_files_rows_needs_no_ray_and_is_what_its_own_csv_asks_for(tables, monkeypatch):
    train(None, QUICK | tables | {"data.time": "none", "run.dir": "run"})
    table = predict("run")
    assert table["id"].to_pylist()[: len(ODD)] == ODD
    assert table.equals(pq.read_table(predict("run", "out.parquet")))
    assert predict("run", nodes=predict("run", "out.csv")).equals(table)

    with Path("out.csv").open(newline="") as file, Path("saved.csv").open("w") as again:
        csv.writer(again).writerows(row for row in csv.reader(file) if row[0] in ("id", "007", "'=1", "'''=1"))
    assert predict("run", nodes="saved.csv")["id"].to_pylist() == ["007", "=1", "''=1"]

    def start_ray(*_):
        raise InterruptedError

    # As if the run had gone through Ray.
    checkpoint = Checkpoint.read(Path("run/checkpoints") / BEST)
    checkpoint.config["cluster"]["mode"] = "ray"
    monkeypatch.setattr(Checkpoint, "read", lambda _: checkpoint)
    monkeypatch.setattr(this_host, "private_workers", start_ray)
    assert predict("run").equals(table)
    with pytest.raises(InterruptedError):
        predict("run", overrides={"cluster.trainers": 1})


def test_pairs_come_back_with_their_times(tables):
    train(None, QUICK | {"data.edges": tables["data.edges"], "train.task": "link", "run.dir": "run"})
    table = predict("run", split="train")
    again = predict("run", pairs=predict("run", "out.csv", split="train"))
    assert set(ODD) <= set(table["src"].to_pylist())
    assert again.select(["src", "dst"]).equals(table.select(["src", "dst"]))
    np.testing.assert_allclose(again["score"], table["score"], atol=1e-5)


def test_questions_come_back_with_their_keys_and_dates(tmp_path):
    tables = shop(customers=20, orders=200)
    odd = dict(zip(tables["customers"]["customerId"], ["007", "=1", "'=1", "e,f;=g", 'c"d', "@x"], strict=False))
    for name in ("customers", "orders", "churn"):
        tables[name]["customerId"] = np.array([odd.get(each, each) for each in tables[name]["customerId"]])
    train(None, keys_for(tmp_path, tables, "churn") | {"run.dir": "run", "train.epochs": 1})
    table = predict("run")
    assert set(odd.values()) <= set(table["customerId"].to_pylist())
    assert predict("run", questions=predict("run", "out.csv")).equals(table)


def test_candidates_come_back_from_a_file_of_embeddings(tables):
    keys = {"data.edges": tables["data.edges"], "data.time": "none", "train.task": "link", "run.dir": "run"}
    train(None, QUICK | keys)
    listed = predict("run", "vectors.csv", output="embeddings", nodes=ODD)
    links = predict("run", top_k=len(ODD), candidates=listed)
    assert set(links["dst"].to_pylist()) == set(ODD)
    assert links.equals(predict("run", top_k=len(ODD), candidates=ODD))
