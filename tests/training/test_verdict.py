"""What a finished run says of the graph's worth, of its end, and of thresholds. All data is generated."""

import json
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn import metrics as sk

from distgnn import Dataset, Graph, predict, train, write_report
from distgnn.training import without_graph
from distgnn.training.config import EvalConfig, TrainConfig
from distgnn.training.tasks.thresholds import Cuts, precision_recall
from distgnn.training.verdict import Baseline, verdict
from tests.api.test_report import Page
from tests.partition.threads import use_threads
from tests.support import SMALL

pytestmark = pytest.mark.usefixtures("in_tmp_path")

QUICK = {"cluster.mode": "local", "run.dir": "run", "model.kind": "sage", "model.hidden": 16, "model.dropout": 0}
QUICK |= {"sampler.fanouts": [3], "train.batch_size": 100, "train.epochs": 4, "optim.lr": 0.05}
RNG, NODES = np.random.default_rng(0), np.arange(1000)
X = RNG.normal(size=(1000, 2))


@pytest.fixture(scope="module", autouse=True)
def brief_comparison():
    """Here the model without the graph takes all its steps."""


def ring(labels):
    """Each node hears from the next."""
    return Dataset(Graph.from_edges(NODES, np.roll(NODES, 1)), X, labels)


def test_the_graph_helps_where_only_a_neighbour_knows_the_label(capsys):
    result = train(None, QUICK, graph=ring((np.roll(X[:, 0], -1) > 0).astype(int)))
    assert result.guessing == {"valid": 0.5, "test": 0.5}
    assert result.without_graph["test"] == pytest.approx(0.5, abs=0.12)
    assert result.graph_gain["test"] == result.test["auroc"] - max(0.5, result.without_graph["test"]) > 0.35
    assert f"the graph helped by {result.graph_gain['test']:.4f}" in capsys.readouterr().err
    assert json.loads(Path("run/result.json").read_text())["without_graph"] == result.without_graph
    assert train(None, {"resume": "run"}) == result
    assert yaml.safe_load(yaml.safe_dump(result.test)) == result.test

    scores = (result.without_graph["test"], result.test["auroc"])
    row = ["run", "test auroc", "0.5000", *(f"{x:.4f}" for x in scores), f"+{result.graph_gain['test']:.4f}"]
    assert row in Page(write_report(["run"], "report.html")).rows


def test_own_columns_get_the_credit_for_what_they_know_even_if_it_is_no_slope():
    result = train(None, QUICK | {"model.kind": "gcn"}, graph=ring(np.abs(X[:, 0]) + 0.5))
    assert result.lower_is_better
    assert result.without_graph["test"] < 0.4 * result.guessing["test"]
    assert result.graph_gain["test"] == result.without_graph["test"] - result.test["rmse"] < 0


@pytest.mark.parametrize("own", [{"x": X[:, 0]}, {}], ids=["a column", "none"])
def test_features_made_from_edges_count_for_the_graph(own):
    amounts = RNG.random(1000)
    nodes = pd.DataFrame({"id": NODES, "label": (amounts > 0.5).astype(int), **own})
    edges = pd.DataFrame({"src": np.roll(NODES, 1), "dst": NODES, "amount": amounts})
    result = train(None, QUICK | {"data.nodes": nodes, "data.edges": edges})
    assert result.graph_gain["test"] > 0.3
    assert bool(result.without_graph) == bool(own)
    assert ("1 own input" if own else "no columns of their own") in result.without_graph_method


def test_an_edges_own_columns_are_used_but_not_its_pairs_history():
    src = RNG.integers(0, 200, 1000)
    edges = pd.DataFrame({"src": src, "dst": (src + 1) % 200, "time": NODES, "x": X[:, 0]})
    edges["bad"] = (X[:, 0] + 0.5 * X[:, 1] > 0).astype(int)
    keys = {"train.task": "edge", "data.edges": edges, "data.label": "bad", "train.epochs": 1, "link.dim": 8}
    assert train(None, QUICK | keys).without_graph["test"] > 0.9


@pytest.mark.parametrize("task", [{"eval.metric": "auroc"}, {"train.task": "link", "link.dim": 8}], ids=str)
def test_the_comparison_is_the_same_on_several_hosts(task, monkeypatch, tmp_path):
    small = {"data.generate": {"nodes": 300, "edges": 1200, "features": 6, "classes": 3, "signal": 2}}
    settings = SMALL | small | task | {"train.epochs": 1, "train.batch_size": 200}
    alone = train(None, settings)
    use_threads(monkeypatch, tmp_path, [((0, 1), (0, 1))])
    assert train(None, settings).without_graph == alone.without_graph
    assert alone.without_graph["test"] > 0.55


def test_a_fault_in_the_comparison_leaves_the_run_its_result(monkeypatch):
    monkeypatch.setattr(without_graph, "LR", float("inf"))
    result = train(None, QUICK | {"train.epochs": 1}, graph=ring((X[:, 0] > 0).astype(int)))
    assert (result.finished, result.without_graph, result.graph_gain) == (True, {}, {})
    assert result.without_graph_method.startswith("not measured")
    assert result.too_early["key"] == "train.epochs"
    assert "train.epochs" in Page(write_report(["run"], "report.html")).texts


@dataclass
class Scripted:
    lower_is_better: bool
    metric = "m"

    def guessing(self, store, split):
        return -0.5 if self.lower_is_better else 0.5


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("scores", "limit", "steps_per_epoch", "key"),
    [
        ([0.6, 0.7, 0.75, 0.8], 4, 10, "train.epochs"),
        ([0.6, 0.8, 0.8, 0.8001], 4, 10, None),
        ([0.6, 0.9, 0.7, 0.8], 4, 10, None),
        ([0.5, 0.5, 0.5, 0.5], 4, 1, "train.epochs"),
        ([0.6, 0.65, 0.65, 0.6501], 4, 50, None),
        ([0.6, 0.9, 0.8], 100, 1, None),
        ([0.6, 0.65, 0.6], 100, 1, "train.patience"),
        ([0.6, 0.65, 0.6], 100, 200, None),
    ],
)
def test_an_early_end_names_the_key_that_caused_it(scores, limit, steps_per_epoch, key, sign):
    spec = SimpleNamespace(task=Scripted(sign < 0), data=SimpleNamespace(store=None), train=TrainConfig(patience=1))
    plan = SimpleNamespace(spec=spec, last_step=limit * steps_per_epoch, steps_per_epoch=steps_per_epoch)
    plan.eval = EvalConfig()
    result = {"valid": {"m": sign * max(scores)}, "test": {}, "best_epoch": 1 + int(np.argmax(scores))}
    result["step"] = len(scores) * steps_per_epoch
    validations = {epoch: sign * score for epoch, score in enumerate(scores, 1)}
    too_early = verdict(plan, result, Baseline("", {"valid": sign * 0.7}), validations)["too_early"]
    assert (too_early and too_early["key"]) == key


def test_thresholds_are_chosen_on_validation_and_hold_for_the_predicted_scores():
    labels = (X[:, 0] + RNG.normal(size=1000) > 0.8).astype(int)
    data = ring(labels)
    train(None, QUICK | {"train.class_weights": "balanced"}, graph=data)
    tables = {split: predict("run", split=split, graph=data).to_pandas() for split in ("valid", "test")}
    rows = Page(write_report(["run"], "report.html")).rows
    shown = {row[0]: row[1:] for row in rows if row and row[0].startswith(("best F1", "recall of", "precision of"))}
    for threshold, *figures, flagged in shown.values():
        expected = []
        for table in tables.values():
            wanted, given = labels[table.id], table.score_1 >= float(threshold)
            expected += [sk.precision_score(wanted, given)] * bool(given.any()) + [sk.recall_score(wanted, given)]
        assert (figures, flagged) == ([f"{x:.3f}" for x in expected], str(given.sum()))

    precision, recall, _ = sk.precision_recall_curve(labels[tables["valid"].id], tables["valid"].score_1)
    best = np.argmax(precision * recall / (precision + recall + 1e-12))
    assert shown["best F1"][1:3] == [f"{precision[best]:.3f}", f"{recall[best]:.3f}"]
    assert shown["precision of 50%"][2] == f"{recall[precision >= 0.5].max():.3f}"
    assert shown["recall of 80%"][2] == f"{recall[recall >= 0.8].min():.3f}"


def test_the_curve_covers_the_average_precision_and_tied_scores_share_a_point():
    labels = RNG.integers(0, 2, 150)
    scores = (labels + RNG.normal(size=150)).round(1)
    curve = Cuts(scores, labels).curve()
    area = np.diff(curve["recall"], prepend=0) @ curve["precision"]
    assert area == pytest.approx(sk.average_precision_score(labels, scores), abs=1e-4)
    assert Cuts(np.full(4, 0.3), np.array([1, 0, 0, 0])).curve() == {"recall": [1], "precision": [0.25]}
    assert precision_recall({"valid": Cuts(scores, 0 * labels)}, None) == {"curves": {}, "thresholds": []}
