"""Whole runs on users and items, and on triples, with the defaults."""

from collections import defaultdict

import numpy as np
import pytest
import yaml

from distgnn import Scorer, predict, train
from distgnn.errors import ConfigError, DataError
from distgnn.sampling import shared_negatives
from distgnn.training.tasks import link_search
from tests.partition.threads import use_threads
from tests.support import losses

RNG = np.random.default_rng(0)
SPLITS = ("train",) * 6 + ("valid", "test")
# Users buy the items of their group. A relation leads from a group to another.
PURCHASES = [(f"u{user}", f"i{item}") for user in range(40) for item in range(48) if user % 4 == item % 4]
TRIPLES = [(f"e{a}", f"r{r}", f"e{b}") for a in range(24) for r in range(3) for b in range(24) if (a + r - b) % 6 == 0]
ROWS = {
    name: [(*rows[i], SPLITS[place % 8]) for place, i in enumerate(RNG.permutation(len(rows)))]
    for name, rows in {"purchases": PURCHASES, "triples": TRIPLES}.items()
}
HEADERS = {"purchases": "user,item,split", "triples": "Subject,Predicate,Object,split"}
SHORT = {"train.epochs": 1, "train.batch_size": 64, "link.dim": 8, "train.precision": "float64"}


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("ranking"), {}
    for name, rows in ROWS.items():
        (folder / f"{name}.csv").write_text("\n".join([HEADERS[name], *map(",".join, rows)]))
        found[name] = {"train.task": "link", "data.edges": folder / f"{name}.csv", "cluster.mode": "local"}
    return found


@pytest.fixture(scope="module")
def runs(settings, tmp_path_factory):
    keys = {"train.epochs": 3, "train.batch_size": 32, "link.dim": 16, "optim.lr": 0.05}
    return {name: train(None, settings[name] | keys | {"run.dir": tmp_path_factory.mktemp(name)}) for name in ROWS}


def recall_of(links, rows):
    listed, wanted = defaultdict(set), defaultdict(set)
    for link in links.to_pylist():
        listed[tuple(link[name] for name in ("src", "relation") if name in link)].add(link["dst"])
    for *source, dst, split in rows:
        if split == "test":
            wanted[tuple(source)].add(dst)
        assert split == "test" or dst not in listed.get(tuple(source), ())
    assert set(listed) == set(wanted)
    return np.mean([len(listed[source] & targets) / len(targets) for source, targets in wanted.items()])


def test_the_defaults_learn_and_rank_among_all_candidates(runs):
    assert list(runs["purchases"].test.all)[:3] == ["recall@20", "ndcg@20", "auroc"]
    assert runs["purchases"].test["ndcg@20"] > 0.85
    assert list(runs["triples"].test.all) == ["mrr", "hits@1", "hits@3", "hits@10", "auroc"]
    assert runs["triples"].test["mrr"] > 0.85


@pytest.mark.parametrize("name", ROWS)
def test_any_shape_gives_the_same_run_and_a_file_that_has_its_recall(settings, name, tmp_path, monkeypatch):
    monkeypatch.setattr(link_search, "MOST_SOURCES", 7)
    monkeypatch.setattr(shared_negatives, "EDGES_PER_GROUP", 20)
    keys = settings[name] | SHORT | {"eval.metric": "recall@5", "link.negative_kind": "shared"}
    keys |= {"link.loss": "softmax", "link.negatives": 10}
    alone = train(None, keys | {"run.dir": tmp_path / "alone"})
    assert 0 < alone.test["recall@5"] < 1
    links = predict(alone.run_dir, top_k=5, split="test")
    assert recall_of(links, ROWS[name]) == pytest.approx(alone.test["recall@5"], abs=1e-12)

    use_threads(monkeypatch, tmp_path, [((0, 1), (0, 1, 1))])
    stopped = train(None, keys | {"run.dir": tmp_path / "spread", "run.max_steps": 2})
    use_threads(monkeypatch, tmp_path, [((0, 1, 2), (0, 2))])
    spread = train(None, {"resume": stopped.run_dir, "run.max_steps": None})
    np.testing.assert_allclose(losses(spread.run_dir), losses(alone.run_dir), rtol=1e-9)
    assert spread.test.all == pytest.approx(alone.test.all, abs=1e-9)
    assert predict(spread.run_dir, top_k=5, split="test").drop("score") == links.drop("score")


def test_a_list_has_only_new_candidates_and_may_be_short(runs, tmp_path):
    (tmp_path / "stock.csv").write_text("item\ni1\ni0\ni2\ni1\n")
    links = predict(runs["purchases"].run_dir, top_k=5, nodes=["u0", "u3"], candidates=tmp_path / "stock.csv")
    assert sorted(zip(*links.select(["src", "dst"]).to_pydict().values(), strict=True)) == [
        *(("u0", "i1"), ("u0", "i2")),
        *(("u3", "i0"), ("u3", "i1"), ("u3", "i2")),
    ]
    assert len(predict(runs["purchases"].run_dir, top_k=5, candidates=[])) == 0


def test_triples_are_listed_by_relation_and_scored_as_listed(runs, tmp_path):
    run = runs["triples"].run_dir
    links = predict(run, top_k=2, nodes=["e1"])
    assert links["relation"].to_pylist() == ["r0", "r0", "r1", "r1", "r2", "r2"]
    listed = list(zip(*links.select(["src", "relation", "dst"]).to_pydict().values(), strict=True))
    assert set(listed).isdisjoint(TRIPLES)
    for scored in (
        predict(run, pairs=listed),
        predict(run, pairs=predict(run, tmp_path / "links.csv", top_k=2, nodes=["e1"])),
        Scorer(run).score(listed),
    ):
        np.testing.assert_allclose(scored["score"], links["score"], atol=1e-5)
    one = predict(run, pairs=[listed[2][::2]], relation="r1")
    assert one["score"][0].as_py() == pytest.approx(links["score"][2].as_py(), abs=1e-5)
    heads = predict(run, top_k=24, nodes=["e1"], relation="rev_r1")["dst"].to_pylist()
    assert sorted(heads) == sorted(f"e{a}" for a in range(24) if (f"e{a}", "r1", "e1") not in TRIPLES)


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("triples", {"pairs": [("e1", "e2")]}, ConfigError, "This run scores triples"),
        ("triples", {"top_k": 1, "relation": "r7"}, DataError, "'r7' is not a relation of the run"),
        ("purchases", {"top_k": 1, "relation": "r1"}, ConfigError, "unless the run was trained on triples"),
        ("purchases", {"top_k": 1, "candidates": ["u1"]}, DataError, "'u1' is not an id of type item"),
        ("purchases", {"split": "test", "candidates": ["i1"]}, ConfigError, "unless top_k is given"),
    ],
)
def test_a_wrong_request_is_explained(runs, name, options, error, message):
    with pytest.raises(error, match=message):
        predict(runs[name].run_dir, **options)


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("purchases", {"link.loss": "bpr"}, ("lightgcn", "uniform", "dot")),
        ("purchases", {"model.aggregator": "max"}, ("sage", "uniform", "dot")),
        ("triples", {"link.negatives": 2, "link.decoder": "distmult"}, ("lightgcn", "uniform", "distmult")),
    ],
)
def test_the_defaults_yield_to_keys_that_they_would_not_suit(settings, tmp_path, name, given, expected):
    result = train(None, settings[name] | SHORT | given | {"run.dir": tmp_path, "run.max_steps": 1})
    config = yaml.safe_load((result.run_dir / "config.yaml").read_text())
    assert (config["model"]["kind"], config["link"]["negative_kind"], config["link"]["decoder"]) == expected


def test_a_timed_run_is_refused_recall(tmp_path):
    (tmp_path / "edges.csv").write_text(
        "\n".join(["user,item,time", *(f"{a},{b},{i}" for i, (a, b) in enumerate(PURCHASES))])
    )
    keys = {"train.task": "link", "data.edges": tmp_path / "edges.csv", "cluster.mode": "local"}
    with pytest.raises(ConfigError, match=r"these edges have times.*Set data\.time=none"):
        train(None, keys | {"eval.metric": "recall@20", "run.dir": tmp_path / "run"})


def test_ratings_are_learned_as_biases_and_factors(tmp_path):
    users, items = RNG.normal(size=(2, 30, 2))
    ratings = users[:, :1] + items[:, 0] + np.outer(users[:, 1], items[:, 1])
    lines = [f"{user},{item},{rating:.3f}" for (user, item), rating in np.ndenumerate(ratings)]
    (tmp_path / "ratings.csv").write_text("\n".join(["user,item,rating", *lines]))
    keys = {"train.task": "edge", "data.edges": tmp_path / "ratings.csv", "data.label": "rating"}
    keys |= {
        "cluster.mode": "local",
        "train.epochs": 8,
        "optim.lr": 0.1,
        "optim.weight_decay": 3e-4,
        "run.dir": tmp_path / "run",
    }
    assert train(None, keys).test["rmse"] < 0.6 * np.outer(users[:, 1], items[:, 1]).std()
    tested = predict(tmp_path / "run", None, split="test").to_pydict()
    asked = predict(tmp_path / "run", None, pairs=list(zip(tested["user"], tested["item"], strict=True)))
    assert np.corrcoef(asked["prediction"], tested["prediction"])[0, 1] > 0.9
