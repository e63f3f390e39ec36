"""What tasks mean for whole runs: results, checkpoints, and the new task of docs/development.md."""

import json
import pickle
import re
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import torch
from sklearn.metrics import f1_score

from distgnn import Dataset, Graph, predict, train
from distgnn.training.batch_norm import allow_single_rows
from distgnn.training.folder.checkpoint import Checkpoint
from distgnn.training.tasks import classification
from tests.partition.threads import use_threads
from tests.support import ROOT, SMALL, records

pytestmark = pytest.mark.usefixtures("in_tmp_path")

QUICK = {
    "cluster.mode": "local",
    "run.dir": "run",
    "model.kind": "sage",
    "model.hidden": 16,
    "model.dropout": 0,
    "sampler.fanouts": [2],
    "train.batch_size": 100,
    "train.epochs": 8,
    "optim.lr": 0.05,
}
X = np.random.default_rng(0).normal(size=(1000, 2))
RARE = (np.random.default_rng(1).random((1000, 2)) < 1 / (1 + np.exp(3 - X))).astype(np.int64)


def ring(labels):
    nodes = np.arange(len(X))
    return Dataset(Graph.from_edges(nodes, np.roll(nodes, 1)), X, labels)


def predicted(data, run="run", **options):
    return pyarrow.parquet.read_table(predict(run, "out.parquet", graph=data, **options)).to_pydict()


def test_the_new_task_of_the_developers_page_trains_resumes_and_predicts(monkeypatch):
    (example,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / "development.md").read_text())
    Path("counts.py").write_text(example)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setitem(sys.modules, "counts", None)
    del sys.modules["counts"]  # and so it is forgotten afterwards
    rates = np.exp(X[:, 0])
    data = ring(np.random.default_rng(2).poisson(rates).astype(float))
    train(None, QUICK | {"train.task": "counts:Counts", "data.label_kind": "number", "run.max_steps": 5}, graph=data)
    assert train(None, {"resume": "run", "run.max_steps": None}, graph=data).test["r2"] > 0.4
    # A model of one layer is linear, so only a task that takes the logarithm of the rates can follow them.
    assert np.median(np.abs(np.log(predicted(data)["prediction"] / rates))) < 0.15


def test_a_result_has_every_metric_and_the_run_says_what_guessing_would_score(capsys):
    result = train(None, QUICK | {"train.epochs": 1}, graph=ring(RARE[:, 0]))
    saved = json.loads(Path("run/result.json").read_text())["test"]
    assert list(saved) == ["average_precision", "auroc", "accuracy", "f1"]
    assert result.test == asdict(result)["test"] == {"average_precision": saved["average_precision"]}
    for scores in (result.test, pickle.loads(pickle.dumps(result)).test):
        assert (scores["accuracy"], scores.get("f1"), scores.all) == (saved["accuracy"], saved["f1"], saved)
    rate = RARE[predicted(ring(RARE[:, 0]), split="test")["id"], 0].mean()
    assert re.search(rf"average_precision; always guessing would score .* {rate:.4f} on test", capsys.readouterr().err)


@pytest.mark.parametrize("option", [{"train.class_weights": "balanced"}, {"train.balanced_seeds": True}], ids=str)
@pytest.mark.parametrize("labels", [RARE[:, 0], RARE], ids=["classes", "labels"])
def test_scores_stay_probabilities_under_balancing(labels, option):
    train(None, QUICK | option | {"eval.every": 8}, graph=ring(labels))
    assert np.mean(predicted(ring(labels))["score_1"]) == pytest.approx(0.07, abs=0.03)


def test_of_epochs_that_rank_perfectly_the_surest_is_kept_also_after_a_resume():
    nodes, labels = np.arange(100), np.arange(100) % 2
    data = Dataset(Graph.from_edges(nodes, nodes), labels.astype(float), labels)
    train(None, QUICK | {"optim.lr": 0.5, "run.max_steps": 6}, graph=data)
    result = train(None, {"resume": "run", "run.max_steps": None}, graph=data)
    assert [record["valid"]["auroc"] for record in records("run") if "valid" in record][3:] == [1] * 5
    assert result.best_epoch == 8


def test_many_classes_are_ranked_alike_in_several_passes_on_several_hosts(monkeypatch, tmp_path):
    settings = SMALL | {"train.epochs": 1, "train.precision": "float64", "eval.metric": "auroc"}
    expected = train(None, settings).test.all
    monkeypatch.setattr(classification, "LAYER_WIDTH", 3)
    monkeypatch.setattr(classification, "TABLE_NUMBERS", 1)
    use_threads(monkeypatch, tmp_path, [((0, 1), (0, 1, 1))])
    assert train(None, settings).test.all == pytest.approx(expected, abs=1e-6)


def test_the_best_checkpoint_alone_gives_the_runs_f1():
    data = ring(RARE[:, 0])
    result = train(None, QUICK | {"eval.metric": "f1", "train.class_weights": [1, 3]}, graph=data)
    Path("run/checkpoints/best.safetensors").rename("alone.safetensors")
    assert Checkpoint.read(Path("alone.safetensors")).target["threshold_logit"] < 0
    written = predicted(data, "alone.safetensors", split="test")
    assert f1_score(RARE[written["id"], 0], written["prediction"]) == pytest.approx(result.test["f1"])


def test_a_directed_graph_learns_which_way_its_edges_run():
    src, dst = np.random.default_rng(0).integers(90, size=(2, 1500))
    pairs = np.unique(np.column_stack([src, dst])[(dst - src) % 3 == 1], axis=0)
    data = Dataset(Graph.from_edges(*pairs.T, 90), np.eye(3)[np.arange(90) % 3])
    by_default = {key: value for key, value in QUICK.items() if key != "model.kind"}
    train(None, by_default | {"train.task": "link", "link.dim": 5}, graph=data)
    forth, back = np.reshape(predicted(data, pairs=np.concatenate([pairs, pairs[:, ::-1]]))["score"], (2, -1))
    assert np.mean(forth > back + 1) > 0.95


def test_the_counts_of_a_dense_graphs_relations_do_not_swamp_its_features():
    src, dst = np.random.default_rng(0).integers(150, size=(2, 4000))
    pairs = np.unique(np.column_stack([src, dst])[(dst - src) % 3 == 1], axis=0)
    data = Dataset(Graph.from_edges(*pairs.T, 150), np.eye(3)[np.arange(150) % 3])
    keys = {"train.task": "link", "link.dim": 16, "data.reverse": True, "model.hidden": 32, "optim.lr": 0.01}
    keys |= {"sampler.fanouts": [10, 10], "train.batch_size": 64, "train.epochs": 2, "cluster.mode": "local"}
    assert train(None, keys, graph=data).test["auroc"] > 0.75


@pytest.mark.parametrize("keeps_statistics", [True, False])
def test_batch_norm_takes_a_single_row_and_is_otherwise_unchanged(keeps_statistics):
    plain, layer = (torch.nn.BatchNorm1d(2, track_running_stats=keeps_statistics) for _ in range(2))
    allow_single_rows(torch.nn.Sequential(layer))
    rows = torch.tensor(X[:9], dtype=torch.float32)
    torch.testing.assert_close(layer(rows), plain(rows))
    expected = plain.eval()(rows[:1]) if keeps_statistics else torch.zeros(1, 2)
    torch.testing.assert_close(layer(rows[:1]), expected, atol=1e-4, rtol=0)
    assert layer.training
    torch.testing.assert_close(layer.state_dict(), plain.state_dict())
