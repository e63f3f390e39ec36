"""Whole runs with types, times and edge labels, on generated tables."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from distgnn import predict, prepare, train
from distgnn.errors import ConfigError, DataError
from distgnn.graph import Seeds
from distgnn.sampling.schedule import Shuffled
from distgnn.training import answers
from distgnn.training.folder.run_files import read_latest
from tests.link_support import link_schedule
from tests.partition.threads import use_threads
from tests.timed_support import QUICK, events, keys_for, people, read, split_at, write
from tests.training.test_recovery import ALONE, THREE_HOSTS, TWO_HOSTS, assert_same_run, dying

pytestmark = pytest.mark.usefixtures("in_tmp_path")

EDGES, PEOPLE = events(np.random.default_rng(0)), people(np.random.default_rng(0))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """By task: the keys, and a run in one process."""
    found = {}
    for task, settings in {"node": {"train.batch_size": 6}, "link": {"link.negatives": 2}, "edge": {}}.items():
        folder = tmp_path_factory.mktemp(task)
        keys = keys_for(task, folder, EDGES, PEOPLE) | settings | {"eval.metric": "auroc"}
        found[task] = keys, train(None, keys | {"run.dir": folder / "run"})
    return found


def predicted(result, **options):
    return read(predict(result.run_dir, "out.parquet", **options))


@pytest.mark.parametrize("task", ["node", "link", "edge"])
def test_a_run_is_the_same_through_a_resume_a_loss_and_changes_of_shape(runs, task, monkeypatch, tmp_path):
    keys, calm = runs[task]
    expected = predicted(calm, split="test")
    stopped = train(None, keys | {"run.max_steps": 3})
    monkeypatch.setattr(answers, "BATCH_ENTRIES", 500)
    use_threads(monkeypatch, tmp_path, [THREE_HOSTS, TWO_HOSTS, ALONE], dying([1], step=4, evaluating=True))
    resumed = train(None, {"resume": stopped.run_dir, "run.max_steps": None})
    assert_same_run(resumed, calm)
    for name, column in predicted(resumed, split="test").items():
        assert column == pytest.approx(expected[name], abs=1e-9)


@pytest.mark.parametrize("task", ["node", "link", "edge"])
def test_layers_and_batches_give_the_same_answers(runs, task, monkeypatch):
    by_batches = predicted(runs[task][1], split="test")
    monkeypatch.setattr(answers, "FEWEST_BY_LAYERS", 0)
    for name, column in predicted(runs[task][1], split="test").items():
        assert column == pytest.approx(by_batches[name], abs=1e-9)


def test_the_reported_scores_are_those_of_the_predicted_files(runs):
    node, link, edge = (predicted(runs[task][1], split="test") for task in ("node", "link", "edge"))
    is_test = split_at(EDGES["time"]) == "test"
    assert list(edge) == ["src", "dst", "time", "prediction", "score_0", "score_1"]
    for name in ("src", "dst", "time"):
        assert edge[name] == link[name][::2] == EDGES[name][is_test].tolist()
    found = {
        "node": roc_auc_score(PEOPLE["label"][node["id"]], node["score_1"]),
        "link": roc_auc_score(link["label"], link["score"]),
        "edge": roc_auc_score(EDGES["label"][is_test], edge["score_1"]),
    }
    assert found == pytest.approx({task: run.test["auroc"] for task, (_, run) in runs.items()}, abs=1e-6)


def test_new_rows_of_an_edge_table_are_labelled_in_its_order(runs):
    whole = predicted(runs["edge"][1])
    assert whole["time"] == EDGES["time"].tolist()
    unlabelled = write("new.parquet", {name: column for name, column in EDGES.items() if name != "label"})
    again = predicted(runs["edge"][1], overrides={"data.edges": unlabelled})
    assert again["score_1"] == pytest.approx(whole["score_1"], abs=1e-9)
    with pytest.raises(ConfigError, match="own columns"):
        predicted(runs["edge"][1], pairs=[(1, 2)])


def test_pairs_with_times_are_asked_at_those(runs):
    scored = predicted(runs["link"][1], split="test")
    pairs = write("pairs.parquet", {name: scored[name] for name in ("time", "src", "dst")})
    assert predicted(runs["link"][1], pairs=pairs)["score"] == pytest.approx(scored["score"], abs=1e-9)


def test_top_k_lists_the_new_links_that_score_best_as_pairs(runs):
    known = set(zip(EDGES["src"].tolist(), EDGES["dst"].tolist(), strict=True))
    new = [(3, dst) for dst in range(30) if dst != 3 and (3, dst) not in known]
    assert any(pair[::-1] in known for pair in new)
    scores = predicted(runs["link"][1], pairs=new)["score"]
    best = predicted(runs["link"][1], top_k=30, nodes=[3])
    by_dst = {dst: score for (_, dst), score in zip(new, scores, strict=True)}  # ties may come in any order
    assert dict(zip(best["dst"], best["score"], strict=True)) == pytest.approx(by_dst, abs=1e-9)
    assert best["score"] == pytest.approx(sorted(scores, reverse=True), abs=1e-9)


@pytest.mark.parametrize("kind", ["uniform", "degree"])
def test_training_negatives_exist_by_their_examples_time(runs, kind):
    from distgnn.sampling.link_config import LinkConfig
    from distgnn.sampling.negatives import WithEarlierNegatives

    store = prepare(None, runs["link"][0])
    order = WithEarlierNegatives(store, 0, LinkConfig(negatives=20, negative_kind=kind))
    seeds = order.batch(1, slice(0, len(order.seeds)), 1)
    is_new = store.first_times[seeds.nodes[:, 1]] >= seeds.times
    assert (seeds.nodes[is_new, 2:] == seeds.nodes[is_new, 1:2]).all()
    seeds = seeds[~is_new]
    assert (store.first_times[seeds.nodes[:, 2:]] < seeds.times[:, None]).all()
    assert len(np.unique(seeds.nodes[:, 2:])) == 30


def test_random_purchases_of_items_that_are_often_new_score_at_chance():
    users, items = np.random.default_rng(0).integers([[100], [1500]], size=(2, 1500))
    edges = write("edges.parquet", {"user_id": users, "item_id": items, "time": np.arange(1500)})
    keys = {"train.task": "link", "data.edges": edges, "data.test_share": 0.4, "link.dim": 8, "optim.lr": 0.03}
    result = train(None, QUICK | keys | {"train.epochs": 1, "eval.metric": "auroc"})
    assert result.test["auroc"] == pytest.approx(0.5, abs=0.08)
    seen_before = [item in items[:row] for row, item in enumerate(items)]
    assert sum(predicted(result, split="test")["label"]) == sum(seen_before[900:])


def test_timed_links_can_be_ranked_among_drawn_negatives_and_keep_given_keys(runs):
    keys = runs["link"][0] | {"link.eval_negatives": 4, "eval.metric": "mrr", "train.epochs": 1}
    result = train(None, keys)
    table = predicted(result, split="test")
    scores, targets = np.reshape(table["score"], (-1, 5)), np.reshape(table["dst"], (-1, 5))
    assert (targets[:, 1:] != targets[:, :1]).all()
    assert result.test["mrr"] == pytest.approx(np.mean(1 / (scores >= scores[:, :1]).sum(1)))
    model = read_latest(result.run_dir).config["model"]
    assert (model["hidden"], model["dropout"]) == (8, 0.1)


def test_the_examples_of_one_node_are_shuffled_apart():
    seeds = Seeds(np.repeat(np.arange(2), 50)[:, None], times=np.arange(100))
    assert 15 < Shuffled(seeds, 0).batch(1, slice(0, 50), 1).nodes.sum() < 35


@pytest.mark.parametrize(
    ("label", "metric", "bound"), [("grade", "accuracy", 0.8), ("tags", "auroc", 0.9), ("price", "rmse", 0.6)]
)
def test_an_edges_label_is_learnt_from_its_own_columns(label, metric, bound):
    x, y = np.random.default_rng(1).normal(size=(2, len(EDGES["src"])))
    labels = {
        "grade": np.array(["low", "mid", "high"])[np.digitize(x + y, [-0.6, 0.6])],
        "tags": np.array(["c", "a|c", "b", "a|b"])[(x + y > 0) + 2 * (x > y)],
        "price": 100 + x + y,
    }
    edges = write("edges.parquet", {"src": EDGES["src"], "dst": EDGES["dst"], "a": x, "b": y, label: labels[label]})
    keys = {"train.task": "edge", "data.edges": edges, "data.label": label, "link.dim": 16, "optim.lr": 0.03}
    result = train(None, QUICK | keys | {"train.epochs": 6})
    assert result.test[metric] < bound if metric == "rmse" else result.test[metric] > bound


def test_the_head_learns_from_a_pairs_own_history():
    """The label says whether the dst has written to the src before, which no node's embedding can tell."""
    src, dst = np.random.default_rng(0).integers(30, size=(2, 900))
    is_reply = [((src[:i] == dst[i]) & (dst[:i] == src[i])).any() for i in range(900)]
    edges = write("edges.parquet", {"src": src, "dst": dst, "time": np.arange(900), "label": is_reply})
    keys = {"train.task": "edge", "data.edges": edges, "link.dim": 8, "optim.lr": 0.03}
    assert train(None, QUICK | keys).test["auroc"] > 0.97


@pytest.fixture
def purchases():
    users, items = np.random.default_rng(0).integers(1, [[40], [15]], (2, 250))
    edges = write("purchases.parquet", {"user_id": users, "item_id": items})
    return QUICK | {"train.task": "link", "data.edges": edges, "link.dim": 4, "train.epochs": 1}


@pytest.mark.parametrize("corrupt", ["dst", "either"])
@pytest.mark.parametrize("kind", ["uniform", "degree", "in-batch"])
def test_a_negative_has_the_type_of_the_end_that_it_replaces(purchases, kind, corrupt):
    store = prepare(None, purchases)
    types = store.types_of(link_schedule(store, 64, negatives=5, negative_kind=kind, corrupt=corrupt).seeds(1).nodes)
    assert (types[:, 2:] == types[:, 1:2]).all()
    assert len(np.unique(types[:, 1])) == (2 if corrupt == "either" else 1)


def test_users_and_items_are_found_and_written_within_their_type(purchases):
    result = train(None, purchases | {"link.eval_negatives": 3})
    assert max(predicted(result, split="test")["dst"]) < 15
    best = predicted(result, top_k=20)
    assert max(best["src"]) > 15 > max(best["dst"])
    pairs = list(zip(best["src"], best["dst"], strict=True))
    assert predicted(result, pairs=pairs)["score"] == pytest.approx(best["score"], abs=1e-9)
    swapped = write("pairs.parquet", {"item_id": best["dst"], "user_id": best["src"]})
    assert predicted(result, pairs=swapped)["score"] == pytest.approx(best["score"], abs=1e-9)
    both = predicted(result, output="embeddings", nodes=[7])
    assert (both["id"], len(set(both["type"]))) == (["7", "7"], 2)
    items = write("items.parquet", {"item_id": [7]})
    assert predicted(result, output="embeddings", nodes=items)["type"] == both["type"][1:]
    with pytest.raises(DataError, match=r"lists nodes of type item.*, but this asks about user"):
        predicted(result, top_k=3, nodes=items)
    with pytest.raises(DataError, match="'30' is not an id of type"):
        predicted(result, pairs=[(7, 30)])
