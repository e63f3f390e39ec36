import shutil
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest
from sklearn.metrics import roc_auc_score

from distgnn import Run, predict
from distgnn.data.prepare import prepare_store
from distgnn.errors import ConfigError, DataError
from tests.link_support import LINKS, both_ways, distinct_edges

EDGES = distinct_edges(40, 200)
NAMES = np.array(["007", "7", *(f"u{i}" for i in range(2, 40))])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("links")
    (folder / "edges.csv").write_text("src,dst\n" + "".join(f"{a},{b}\n" for a, b in NAMES[EDGES]))
    settings = {"data.generate": None, "data.edges": folder / "edges.csv", "data.undirected": True}
    with Run(
        None, LINKS | settings | {"link.decoder": "mlp", "train.batch_size": 40, "run.dir": folder / "run"}
    ) as run:
        run.result = run.finish()
    return run


def rows(run, tmp_path, **options):
    predict(run.dir, out=tmp_path / "out.parquet", **options)
    return pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist()


def test_the_scores_of_the_test_pairs_give_the_runs_test_score(run, tmp_path):
    store = prepare_store(run._config.data, "link")
    pairs = np.concatenate([store.splits["test"], store.negative_pairs["test"]])
    ids = list(zip(*(store.ids(end).to_pylist() for end in pairs.T), strict=True))
    (tmp_path / "pairs.csv").write_text("dst,src\n" + "".join(f"{b},{a}\n" for a, b in ids))
    scored = rows(run, tmp_path, pairs=tmp_path / "pairs.csv", split="test")
    assert [(row["src"], row["dst"]) for row in scored] == ids
    area = roc_auc_score(np.arange(len(ids)) < len(store.splits["test"]), [row["score"] for row in scored])
    assert area == pytest.approx(run.result.test["auroc"])
    whole = pyarrow.parquet.read_table(predict(run.dir, tmp_path / "test.parquet", split="test"))
    assert roc_auc_score(whole["label"], whole["score"]) == pytest.approx(area)


def test_pairs_are_scored_from_all_edges_also_when_the_table_is_gone(run, tmp_path):
    def scores(**options):
        return [row["score"] for row in rows(run, tmp_path, pairs=NAMES[EDGES[:20]], **options)]

    table = Path(run._config.data.edges)
    from_all_edges = scores(overrides={"data.edges": shutil.copy(table, tmp_path / "copy.csv")})
    assert scores() == pytest.approx(from_all_edges, abs=1e-6)
    assert scores(split="test") != pytest.approx(from_all_edges, abs=1e-3)
    away = table.rename(tmp_path / "away.csv")
    try:
        assert scores() == pytest.approx(from_all_edges, abs=1e-6)
    finally:
        away.rename(table)


def test_weights_that_the_run_set_also_hold_among_all_edges(run, tmp_path):
    def scores(folder, **options):
        return pyarrow.parquet.read_table(predict(folder, tmp_path / "out.parquet", **options))["score"].to_pylist()

    lines = Path(run._config.data.edges).read_text().splitlines()
    (tmp_path / "nodes.csv").write_text("id,x\n" + "".join(f"{name},{i}\n" for i, name in enumerate(NAMES)))
    keys = {"data.generate": None, "data.edges": run._config.data.edges, "data.nodes": tmp_path / "nodes.csv"}
    with Run(None, LINKS | keys | {"run.dir": tmp_path / "run"}) as changed:
        hidden = np.sort(changed.graph.edge_ids)[:100]
        changed.set_weights(0, hidden)
        changed.train(1)
    (tmp_path / "fewer.csv").write_text("\n".join(np.delete(lines, hidden + 1)))
    pairs = NAMES[EDGES[:20]]
    without_those = scores(changed.dir, pairs=pairs, overrides={"data.edges": tmp_path / "fewer.csv"})
    assert scores(changed.dir, pairs=pairs) == pytest.approx(without_those, abs=1e-6)


def test_the_top_links_are_the_new_pairs_that_score_best(run, tmp_path):
    known = {(NAMES[a], NAMES[b]) for a, b in both_ways(EDGES)}
    best = rows(run, tmp_path, top_k=3, nodes=["7", "007", "7"])
    assert [(row["src"], row["rank"]) for row in best] == [(src, rank) for src in ("7", "007") for rank in (1, 2, 3)]
    new = [("7", str(dst)) for dst in NAMES if dst != "7" and ("7", dst) not in known]
    scores = {row["dst"]: row["score"] for row in rows(run, tmp_path, pairs=new)}
    assert [row["score"] for row in best[:3]] == pytest.approx(sorted(scores.values(), reverse=True)[:3], abs=1e-6)
    assert [row["score"] for row in best[:3]] == pytest.approx([scores[row["dst"]] for row in best[:3]], abs=1e-6)


def test_a_new_graph_gets_links_under_its_own_ids(run, tmp_path):
    (tmp_path / "new.csv").write_text("src,dst\na,b\nb,c\n")
    found = rows(run, tmp_path, top_k=5, overrides={"data.edges": tmp_path / "new.csv"})
    assert sorted((row["src"], row["dst"]) for row in found) == [("a", "c"), ("c", "a")]


def test_the_top_links_are_the_same_in_another_precision(run, tmp_path):
    single, double = (rows(run, tmp_path, top_k=2, overrides={"train.precision": f"float{bits}"}) for bits in (32, 64))
    assert [row["score"] for row in double] == pytest.approx([row["score"] for row in single], abs=1e-5)


def test_a_file_of_pairs_may_be_named_from_the_home_folder(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "pairs.csv").write_text("src,dst\nu2,u3\n")
    assert [(row["src"], row["dst"]) for row in rows(run, tmp_path, pairs="~/pairs.csv")] == [("u2", "u3")]


def test_no_pairs_give_an_empty_file(run, tmp_path):
    assert rows(run, tmp_path, pairs=[]) == rows(run, tmp_path, top_k=1, nodes=[]) == []


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, ConfigError, "Give either pairs=FILE"),
        ({"pairs": [("7", "u2")], "top_k": 1}, ConfigError, "left out where pairs are given"),
        ({"pairs": [("7", "u2")], "nodes": ["7"]}, ConfigError, "pairs names its own nodes"),
        ({"pairs": [("7", "u2"), ("7", "07")]}, DataError, "pairs, dst, entry 2: '07' is not an id"),
        ({"pairs": "~no-such-user.csv"}, DataError, "does not exist"),
        ({"pairs": ["7", "u2"]}, DataError, r"a list of \(src, dst\) ids"),
    ],
)
def test_a_wrong_request_is_explained_and_writes_nothing(run, tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        rows(run, tmp_path, **options)
    assert not (tmp_path / "out.parquet").exists()
