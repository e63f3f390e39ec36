import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn import metrics as sk
from sklearn.utils.class_weight import compute_class_weight
from torch.nn import functional

from distgnn.errors import ConfigError
from distgnn.graph import Seeds
from distgnn.training.config import TrainConfig
from distgnn.training.tasks import classification, metrics
from distgnn.training.tasks.choice import choose_task, task_from
from distgnn.training.tasks.metric_names import check_metric
from distgnn.training.tasks.task import Options, finished
from tests.training import tasks

TRAIN, VALID, TEST = np.arange(200), np.arange(200, 400), np.arange(400, 600)
RNG = np.random.default_rng(0)
BINARY = (RNG.random(600) < 0.1).astype(np.int64)
CLASSES = RNG.choice(4, 600, p=[0.6, 0.25, 0.1, 0.05])
LABELS = (RNG.random((600, 3)) < [0.05, 0.1, 0.3]).astype(np.int8)
GAPS = np.where(RNG.random((600, 3)) < 0.2, -1, LABELS).astype(np.int8)
NUMBERS = RNG.normal(250_000, 40_000, 600).astype(np.float32)


def store_of(labels):
    regression = labels.dtype.kind == "f"
    classes = 1 if regression else labels.shape[1] if labels.ndim == 2 else int(labels.max()) + 1
    facts = {"labels": labels, "num_classes": classes, "regression": regression, "multilabel": labels.ndim == 2}
    splits = {"train": TRAIN, "valid": VALID, "test": TEST}
    facts["seeds"] = {name: Seeds(nodes[:, None], labels, label_rows=nodes) for name, nodes in splits.items()}
    facts["class_names"] = [str(i) for i in range(classes)]
    return SimpleNamespace(**facts, num_nodes=600, encoding={}, has_questions=False)


def task_of(labels, metric=None, **train):
    """It has been through JSON, as in a checkpoint."""
    TrainConfig(**train).check()
    task = choose_task(Options(TrainConfig(**train), metric=metric), store_of(labels))
    return task_from(json.loads(json.dumps(task.describe())))


def outputs_for(labels):
    """Informative, and with many ties."""
    signal = labels == 1 if labels.ndim == 2 else np.eye(labels.max() + 1)[labels]
    return torch.tensor((signal + np.random.default_rng(1).normal(0, 0.7, signal.shape)).round(1))


def scored(labels, metric, outputs=None, **train):
    outputs = outputs_for(labels) if outputs is None else outputs
    return tasks.scored(task_of(labels, metric, **train), store_of(labels), outputs)


def loss_of(labels, outputs, nodes, weights=None, own=None):
    task = task_of(labels, class_weights=weights)
    return tasks.summed_loss(task, outputs[nodes], Seeds(nodes[:, None], labels[nodes]), own)


EACH_KIND = pytest.mark.parametrize("labels", [BINARY, CLASSES, GAPS], ids=["binary", "classes", "labels"])


@pytest.mark.parametrize("metric", ["auroc", "average_precision"])
@EACH_KIND
def test_ranking_metrics_equal_scikit_learns(labels, metric):
    outputs = outputs_for(labels) + (labels.ndim == 1) * torch.rand(600, 1) * torch.arange(outputs_for(labels).shape[1])
    scores = (outputs if labels.ndim == 2 else outputs.softmax(1)).numpy()[TEST]
    wanted = labels[TEST] if labels.ndim == 2 else np.eye(labels.max() + 1)[labels[TEST]]
    reference = {"auroc": sk.roc_auc_score, "average_precision": sk.average_precision_score}[metric]
    each = [reference(y[y >= 0], x[y >= 0]) for y, x in zip(wanted.T, scores.T, strict=True)]
    expected = each[1] if labels is BINARY else np.mean(each)
    assert scored(labels, metric, outputs).scores["test"][metric] == pytest.approx(expected, abs=1e-6)


@EACH_KIND
def test_ranking_tells_apart_logits_whose_probabilities_round_to_one(labels):
    first = labels[:, 0] == 1 if labels.ndim == 2 else labels == 1
    outputs = np.zeros((600, store_of(labels).num_classes))
    column = 0 if labels.ndim == 2 else 1
    outputs[:, column] = 800 + first
    ranking = task_of(labels, "auroc")
    if labels is CLASSES:  # classes 0, 2 and 3 are then ranked by the reverse of class 1's logit
        expected = np.mean([sk.roc_auc_score(labels[TEST] == c, first[TEST] == (c == 1)) for c in range(4)])
    else:
        expected = 1 if labels is BINARY else (1 + 0.5 + 0.5) / 3
    assert tasks.scored(ranking, store_of(labels), outputs).scores["test"]["auroc"] == pytest.approx(expected)


@EACH_KIND
@pytest.mark.parametrize("metric", ["accuracy", "f1", "average_precision", "precision@20"])
def test_every_metric_is_measured_at_the_end_with_the_deciding_one_first(labels, metric):
    found = scored(labels, metric).scores["test"]
    assert next(iter(found)) == metric
    assert set(found) == {metric, "accuracy", "f1", "auroc", "average_precision"}
    validation = tasks.scored(task_of(labels, metric), store_of(labels), outputs_for(labels), ["valid"], False)
    assert validation.scores == {"valid": {metric: scored(labels, metric).scores["valid"][metric]}}


@EACH_KIND
@pytest.mark.parametrize("metric", ["accuracy", "f1", "auroc", "average_precision", "precision@20"])
def test_guessing_scores_what_a_model_with_one_answer_does(labels, metric):
    shares = (labels[TRAIN] == 1).mean(0) - 0.5 if labels.ndim == 2 else np.bincount(labels[TRAIN]) / 200
    constant = np.tile(shares * 0 if labels.ndim == 2 and metric == "f1" else shares, (600, 1))
    expected = scored(labels, metric, constant).scores["test"][metric]
    assert task_of(labels, metric).guessing(store_of(labels), "test") == pytest.approx(expected)


@pytest.mark.parametrize("labels", [CLASSES, GAPS], ids=["classes", "labels"])
@pytest.mark.parametrize("metric", ["accuracy", "f1", "auroc"])
def test_many_classes_are_scored_in_narrow_tables_with_the_same_result(labels, metric, monkeypatch):
    whole, task, store = scored(labels, metric), task_of(labels, metric), store_of(labels)
    monkeypatch.setattr(classification, "LAYER_WIDTH", 2)
    monkeypatch.setattr(classification, "TABLE_NUMBERS", 1)
    model, helper = (tasks.TableModel(outputs_for(labels), np.arange(200, 600)) for _ in range(2))
    assert finished(task.score(model, store, ["valid", "test"], True)) == whole
    assert max(model.widths) < task.out_dim
    finished(task.score(helper, store, [], True))
    assert helper.widths == model.widths  # or the trainers would wait for each other


@pytest.mark.parametrize("option", [{"class_weights": "balanced"}, {"balanced_seeds": True}], ids=str)
@EACH_KIND
def test_the_best_constant_model_under_balancing_scores_each_class_by_its_rate(labels, option):
    task, store = task_of(labels, **option), store_of(labels)
    order = task.order(store, 0)
    epochs = [order.batch(epoch, slice(0, 200), epoch) for epoch in range(1, 41)]
    seeds = Seeds(np.concatenate([some.nodes for some in epochs]), np.concatenate([some.labels for some in epochs]))
    bias = torch.zeros(task.out_dim, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([bias], line_search_fn="strong_wolfe")

    def mean_loss():
        optimizer.zero_grad()
        total, count = tasks.summed_loss(task, bias.expand(len(seeds), -1), seeds)
        (total / count).backward()
        return total.item() / count

    optimizer.step(mean_loss)
    _, *scores = task.columns_of(bias.detach().numpy()[None], with_scores=True).values()
    positives, negatives = task.tally(store.seeds["train"])
    np.testing.assert_allclose(np.ravel(scores), positives / (positives + negatives), rtol=0.05)


def test_metrics_equal_ogbs(monkeypatch):
    # Without "outdated", importing ogb does not ask PyPI for updates. The other two would load PyG and DGL.
    for module in ("outdated", "ogb.nodeproppred.dataset_pyg", "ogb.nodeproppred.dataset_dgl"):
        monkeypatch.setitem(sys.modules, module, None)
    from ogb.nodeproppred import Evaluator

    guesses = outputs_for(CLASSES).argmax(1, keepdim=True).numpy()
    theirs = Evaluator("ogbn-arxiv").eval({"y_true": CLASSES[TEST, None], "y_pred": guesses[TEST]})
    assert scored(CLASSES, "accuracy").scores["test"]["accuracy"] == theirs["acc"]

    labels = np.random.default_rng(0).integers(-1, 2, (600, 112)).astype(np.int8)
    labels[:, 3] = 0
    outputs, wanted = 100 * outputs_for(labels).numpy(), np.where(labels >= 0, labels, np.nan)
    theirs = Evaluator("ogbn-proteins").eval({"y_true": wanted[TEST], "y_pred": outputs[TEST]})
    ours = scored(labels, "auroc", outputs).scores["test"]
    assert ours["auroc"] == pytest.approx(theirs["rocauc"], abs=1e-6)
    assert ours["accuracy"] == pytest.approx(np.mean(((outputs > 0) == labels)[TEST][labels[TEST] >= 0]))


@pytest.mark.parametrize("labels", [BINARY, GAPS], ids=["binary", "labels"])
def test_f1_takes_the_best_threshold_on_validation_and_keeps_it_for_test(labels):
    outputs, result = outputs_for(labels), scored(labels, "f1")
    scores = (outputs.sigmoid() if labels.ndim == 2 else outputs.softmax(1)[:, 1]).numpy()

    def f1(nodes, threshold):
        known = labels[nodes] >= 0
        return sk.f1_score(labels[nodes][known], scores[nodes][known] >= threshold)

    threshold, known = result.details["outputs"]["threshold"], labels[VALID] >= 0
    precision, recall, _ = sk.precision_recall_curve(labels[VALID][known], scores[VALID][known])
    assert result.scores["valid"]["f1"] == pytest.approx(max(2 * precision * recall / (precision + recall + 1e-12)))
    assert result.scores["valid"]["f1"] > f1(VALID, 0.5)
    assert result.scores["test"]["f1"] == pytest.approx(f1(TEST, threshold))
    assert tasks.scored(result.task, store_of(labels), outputs, ["test"]).scores["test"] == result.scores["test"]


def test_classes_get_macro_f1_and_scikit_learns_figures_by_class():
    result, guesses = scored(CLASSES, "f1"), outputs_for(CLASSES).argmax(1).numpy()[TEST]
    assert result.scores["test"]["f1"] == pytest.approx(sk.f1_score(CLASSES[TEST], guesses, average="macro"))
    assert result.scores["test"]["accuracy"] == sk.accuracy_score(CLASSES[TEST], guesses)
    rows = result.details["test"]["classes"]
    assert [row["class"] for row in rows] == list("0123")
    found = [[row[key] for row in rows] for key in ("precision", "recall", "f1", "support")]
    np.testing.assert_allclose(found, sk.precision_recall_fscore_support(CLASSES[TEST], guesses))


def test_precision_at_k_shares_the_last_places_among_ties():
    scores, labels = np.array([9.0, 8, 5, 5, 5, 5, 1]), np.array([1, 0, 1, 0, 0, 0, 1])
    assert [metrics.precision_at(k, scores, labels) for k in (1, 2, 4, 7)] == [1, 1 / 2, 1.5 / 4, 3 / 7]
    perfect = torch.tensor(np.eye(2)[BINARY])
    found = scored(BINARY, "precision@100", perfect).scores["test"]
    assert found["precision@100"] == pytest.approx(BINARY[TEST].sum() / 100)


def test_regression_learns_standardised_numbers_and_is_scored_in_their_own_units():
    outputs, numbers = torch.tensor(RNG.normal(size=(600, 1))), NUMBERS.astype(np.float64)
    loss, count = loss_of(NUMBERS, torch.zeros(600, 1), TRAIN)
    assert loss / count == pytest.approx(1)
    predicted = outputs[:, 0].numpy() * numbers[TRAIN].std() + numbers[TRAIN].mean()
    result = scored(NUMBERS, "rmse", outputs)
    assert result.scores["test"]["rmse"] == pytest.approx(sk.root_mean_squared_error(numbers[TEST], predicted[TEST]))
    assert result.scores["test"]["mae"] == pytest.approx(sk.mean_absolute_error(numbers[TEST], predicted[TEST]))
    guessed = scored(NUMBERS, "rmse", torch.zeros(600, 1)).scores["test"]["rmse"]
    assert task_of(NUMBERS).guessing(store_of(NUMBERS), "test") == pytest.approx(guessed)
    assert result.scores["test"]["r2"] == pytest.approx(sk.r2_score(numbers[TEST], predicted[TEST]))
    loss, _ = loss_of(NUMBERS, outputs, TRAIN, own=lambda x, y: (x - y).abs())
    assert loss == pytest.approx(np.abs(predicted - numbers)[TRAIN].sum())


@pytest.mark.parametrize("own", [None, torch.nn.MSELoss(reduction="none")])
def test_a_small_signal_on_a_large_mean_keeps_its_digits(own):
    signal = np.random.default_rng(0).normal(size=600)
    labels = 1.7e9 + signal
    exact = torch.tensor((signal - signal[TRAIN].mean()) / signal[TRAIN].std(), dtype=torch.float32)[:, None]
    assert loss_of(labels, exact, TRAIN, own=own)[0] < 1e-6
    assert loss_of(labels, exact + 1, TRAIN, own=own)[0] > 100
    found = scored(labels, "rmse", exact).scores["test"]
    assert (found["rmse"], found["r2"]) == pytest.approx((0, 1), abs=1e-5)


@pytest.mark.parametrize("own", [None, torch.nn.CrossEntropyLoss(reduction="none")])
def test_weighted_shares_of_different_classes_add_up_to_torchs_weighted_mean(own):
    outputs, seeds = outputs_for(CLASSES), np.array([*TRAIN[:50], 3, 3])
    shares = [seeds[CLASSES[seeds] == 0], seeds[CLASSES[seeds] > 0]]
    losses, counts = zip(*(loss_of(CLASSES, outputs, share, "balanced", own) for share in shares), strict=True)
    weights = torch.tensor(compute_class_weight("balanced", classes=np.arange(4), y=CLASSES[TRAIN]))
    expected = functional.cross_entropy(outputs[seeds], torch.tensor(CLASSES[seeds]), weights)
    assert sum(losses) / sum(counts) == pytest.approx(expected)


@pytest.mark.parametrize("own", [None, torch.nn.BCEWithLogitsLoss(reduction="none")])
def test_label_weights_apply_to_positives_and_unknown_labels_count_for_nothing(own):
    outputs, labels = outputs_for(GAPS), torch.tensor(GAPS[TRAIN]).double()
    loss, count = loss_of(GAPS, outputs, TRAIN, [5, 2, 1], own)
    weights = torch.tensor([5.0, 2, 1])
    each = functional.binary_cross_entropy_with_logits(outputs[TRAIN], labels, pos_weight=weights, reduction="none")
    assert loss == pytest.approx(each[labels >= 0].sum().item())
    assert count == (labels == 0).sum() + ((labels == 1) * weights).sum()
    assert loss_of(GAPS, outputs, TRAIN, "balanced")[1] == pytest.approx(2 * (labels == 0).sum())


@pytest.mark.parametrize(
    ("labels", "weights", "own", "message"),
    [
        (CLASSES, None, functional.cross_entropy, r"returned shape \[\], but must return one loss per example"),
        (CLASSES, None, lambda x, y: 0.5, "returned a float"),
        (CLASSES, None, lambda x, y: x.detach().sum(1), "no gradient"),
        (GAPS, None, lambda x, y: (x - y).square().mean(1), r"of shape \[200, 3\]"),
        (CLASSES, [1, 2], None, "or 4 numbers"),
        (CLASSES, [1, 2, 0, 1], None, "above 0"),
        (CLASSES, "even", None, "balanced"),
        (NUMBERS, "balanced", None, "no classes"),
    ],
)
def test_a_wrong_loss_or_weight_is_named(labels, weights, own, message):
    outputs = torch.zeros(600, store_of(labels).num_classes, requires_grad=True)
    with pytest.raises(ConfigError, match=message):
        loss_of(labels, outputs, TRAIN, weights, own)


def test_the_default_metric_follows_the_labels():
    assert {task_of(labels).metric for labels in (BINARY, LABELS)} == {"average_precision"}
    assert {task_of(labels).metric for labels in (1 - BINARY, CLASSES % 2, 1 - LABELS)} == {"auroc"}
    assert {task_of(labels).metric for labels in (CLASSES, BINARY * (np.arange(600) < 400))} == {"accuracy"}
    assert task_of(NUMBERS).metric == "rmse"


@pytest.mark.parametrize(
    ("name", "labels", "message"),
    [
        ("AUROC", BINARY, "Did you mean auroc"),
        ("precision@K", BINARY, "as in precision@100"),
        ("hits@0", BINARY, "at least 1"),
        ("precision@201", BINARY, "at most 200"),
        ("mrr", BINARY, "for 2 classes"),
        ("accuracy", NUMBERS, "rmse, mae for regression"),
        ("average_precision", BINARY * (np.arange(600) < 400), "test nodes all have the same label"),
    ],
)
def test_a_metric_that_cannot_be_had_is_refused(name, labels, message):
    with pytest.raises(ConfigError, match=message):
        check_metric("eval.metric", name) or task_of(labels, name).check(store_of(labels))


def test_numbers_cannot_be_balanced():
    with pytest.raises(ConfigError, match="labels are numbers"):
        task_of(NUMBERS, balanced_seeds=True)
