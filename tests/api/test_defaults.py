"""What a run on tables or on data in memory chooses for itself."""

import numpy as np
import pytest
import torch
import yaml
from torch_geometric.data import Data, HeteroData

from distgnn import Dataset, Graph, Run, predict, prepare, train
from distgnn.api import defaults
from distgnn.data.config import DataConfig
from distgnn.data.prepare import prepare_store
from distgnn.training.folder.run_files import read_latest
from tests.partition.threads import use_threads
from tests.support import SMALL, losses, records
from tests.timed_support import read, write
from tests.training.test_recovery import ALONE, THREE_HOSTS, TWO_HOSTS, assert_same_run, dying

pytestmark = pytest.mark.usefixtures("in_tmp_path")

LOCAL = {"cluster.mode": "local", "train.device": "cpu"}
NODES = 400
RNG = np.random.default_rng(0)
# Each account pays one other. It is marked if that one's balance, a long-tailed number, lies in a middle band.
PAYEES, BALANCES = (np.arange(NODES) + RNG.integers(1, NODES, NODES)) % NODES, RNG.lognormal(8, 3, NODES)
MARKED = (np.abs(np.log(BALANCES[PAYEES]) - 8) < 2).astype(int)
SPLIT = np.where(np.arange(NODES) < 320, "train", "test")


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accounts")
    nodes = {"id": np.arange(NODES), "balance": BALANCES, "label": MARKED, "split": SPLIT}
    return LOCAL | {
        "data.nodes": write(folder / "nodes.parquet", nodes),
        "data.edges": write(folder / "edges.parquet", {"src": np.arange(NODES), "dst": PAYEES}),
    }


def chosen(keys, **own):
    with Run(None, keys, **own) as run:
        return run._config


def test_the_defaults_learn_from_out_edges_and_stop_by_themselves(tables):
    result = train(None, tables)
    assert result.test["auroc"] > 0.95
    assert 0 < result.best_epoch < 60
    saved = yaml.safe_load((result.run_dir / "config.yaml").read_text())
    assert (saved["model"]["kind"], saved["data"]["reverse"]) == ("tabular", True)

    again = {key: tables[key] for key in ("data.nodes", "data.edges")}
    scores = [read(predict(result.run_dir, "out.parquet", keys))["score_1"] for keys in (None, again)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-6)


def test_unscaled_arrays_need_no_preparing():
    data = Data(x=torch.tensor(BALANCES[:, None]), edge_index=torch.tensor(np.stack([np.arange(NODES), PAYEES])))
    data.y = torch.tensor(MARKED)
    assert train(None, LOCAL | {"train.patience": 2}, graph=data).test["auroc"] > 0.9


def test_given_keys_win_and_take_their_companions_with_them(tables):
    config = chosen(tables | {"model.hidden": 12, "sampler.fanouts": [2, 2, 2], "train.epochs": 50})
    assert (config.model.kind, config.model.hidden, config.sampler.fanouts) == ("tabular", 12, [2, 2, 2])
    assert (config.train.epochs, config.train.patience, config.train.epoch_steps) == (50, None, None)

    config = chosen(tables | {"model.kind": "gcn", "train.patience": 3})
    assert (config.model.hidden, config.optim.kind, config.data.reverse) == (256, "adam", None)
    assert (config.train.epochs, config.train.patience) == (1000, 3)

    config = chosen(tables | {"optim.kind": "sgd", "optim.schedule": "cosine"})
    assert (config.optim.weight_decay, config.optim.average, config.train.epochs) == (0, 0, 10)


def test_a_generated_graph_keeps_the_plain_defaults():
    config = chosen(LOCAL | {"data.generate": SMALL["data.generate"]})
    assert (config.model.kind, config.train.epochs, config.train.patience) == ("sage", 10, None)


class Own(torch.nn.Linear):
    def forward(self, blocks, x):
        assert blocks[0].relations is None
        return super().forward(x[: blocks[-1].num_dst])


def test_an_own_model_and_an_own_loop_get_the_edges_as_they_are(tables):
    assert train(None, tables | {"train.epochs": 1}, model=Own).finished
    assert prepare(None, tables).num_edges == NODES
    assert prepare(None, tables | {"data.reverse": True}).relation_names == ["edge", "rev_edge"]


def test_links_between_ends_that_share_no_id_get_reverses_in_a_run_but_not_for_an_own_loop(tmp_path):
    edges = write(tmp_path / "edges.parquet", {"src": np.arange(NODES) % 40, "dst": 1000 + PAYEES})
    keys = LOCAL | {"train.task": "link", "data.edges": edges}
    assert prepare(None, keys).relation_types == [(0, 1)]
    with Run(None, keys) as run:
        assert run._plan.spec.data.store.relation_types == [(0, 1), (1, 0)]


def test_edges_that_are_listed_both_ways_get_no_reverses():
    both = np.append(np.arange(NODES), PAYEES), np.append(PAYEES, np.arange(NODES))
    store = prepare_store(DataConfig(reverse=True), own=Dataset(Graph.from_edges(*both), BALANCES, MARKED))
    assert (store.num_relations, store.num_edges) == (1, 2 * NODES)


def ends_of(store):
    dst = np.repeat(np.arange(store.num_nodes), np.diff(store.graph.indptr))
    return set(zip(store.graph.indices.tolist(), dst.tolist(), strict=True))


@pytest.mark.parametrize("is_hetero", [False, True])
def test_no_held_out_or_own_link_is_seen_through_its_reverse(is_hetero):
    data = Dataset(Graph.from_edges(np.arange(NODES), PAYEES), BALANCES)
    if is_hetero:
        data = HeteroData()
        data["user"].num_nodes = data["shop"].num_nodes = NODES
        data["user", "pays", "shop"].edge_index = torch.tensor(np.stack([np.arange(NODES), PAYEES]))
    keys = {"train.task": "link", "train.batch_size": 20, "sampler.fanouts": [-1]}
    with Run(None, LOCAL | keys | ({} if is_hetero else {"data.reverse": True}), graph=data) as run:
        spec = run._plan.spec.data
    training = {tuple(pair) for pair in spec.store.splits["train"].tolist()}
    assert spec.store.num_relations == 2
    assert len(spec.store.splits["test"]) > 0
    assert ends_of(spec.store) == training | {(dst, src) for src, dst in training}
    assert spec.order(spec.store, 0).undirected  # so a batch's own edges are left out both ways


def test_a_reverse_does_not_show_a_row_before_its_time():
    data = HeteroData()
    data["user"].x, data["user"].y, data["user"].time = torch.ones(20, 1), torch.arange(20) % 2, torch.arange(20)
    data["order"].x, data["order"].time = torch.ones(20, 1), torch.arange(20) + 100
    data["user", "placed", "order"].edge_index = torch.arange(20).expand(2, -1)
    store = prepare_store(DataConfig(reverse=True), own=data)
    assert store.relation_names == ["user__placed__order", "order__rev_placed__user"]
    assert store.graph.times[store.graph.relations == 1].tolist() == list(range(100, 120))


def test_validation_is_the_latest_of_a_timed_training_split():
    graph = Graph.from_edges(np.arange(NODES), PAYEES, times=np.arange(NODES))
    splits, asked_at = {"train": np.arange(300), "test": np.arange(300, NODES)}, RNG.permutation(NODES)
    store = prepare_store(DataConfig(), own=Dataset(graph, BALANCES, MARKED, splits, asked_at))
    assert [len(store.splits[name]) for name in ("train", "valid", "test")] == [240, 60, 100]
    assert store.seeds["train"].times.max() < store.seeds["valid"].times.min()


def test_a_long_epoch_is_cut_short_and_validated_on_a_sample(tables, monkeypatch):
    for name, value in {"MOST_EPOCH_STEPS": 4, "MOST_VALIDATED": 10, "FEWEST_OF_A_CLASS": 10}.items():
        monkeypatch.setattr(defaults, name, value)
    result = train(None, tables | {"train.batch_size": 8, "train.patience": 1, "eval.metric": "accuracy"})
    sample = read_latest(result.run_dir).config["eval"]["sample"]
    validations = [record for record in records(result.run_dir) if "valid" in record]
    assert [record["step"] for record in validations[:2]] == [4, 8]

    scored = read(predict(result.run_dir, "out.parquet", split="valid"))
    is_right = np.array(scored["prediction"]) == MARKED[scored["id"]]
    assert 20 <= sample < len(is_right)
    assert result.valid["accuracy"] == pytest.approx(is_right.mean())
    in_sample = is_right[np.arange(sample) * len(is_right) // sample]
    assert validations[result.best_epoch - 1]["valid"]["accuracy"] == pytest.approx(in_sample.mean())


def test_gains_below_the_tolerance_do_not_keep_a_run_going():
    keys = SMALL | {"train.epochs": 6, "train.patience": 2, "train.epoch_steps": 2}
    assert train(None, keys).step == 12
    assert train(None, keys | {"train.tolerance": 0.99}).step == 8  # the second validation doubles the score


def test_a_checkpoint_holds_the_mean_of_the_weights_which_training_ignores():
    keys = SMALL | {"train.precision": "float64", "train.epoch_steps": 1, "run.keep_checkpoints": 9}
    latest = []
    with Run(None, keys) as plain:
        for step in (1, 2, 3):
            plain.train(step)
            latest.append(read_latest(plain.dir).model)
    averaged = train(None, keys | {"optim.average": 0.5})
    np.testing.assert_array_equal(losses(averaged.run_dir), losses(plain.dir))
    for name, mean in read_latest(averaged.run_dir).model.items():
        np.testing.assert_allclose(mean, np.mean([weights[name] for weights in latest], axis=0), atol=1e-12)


@pytest.mark.parametrize("more", [{"sampler.kind": "labor"}, {"data.undirected": True, "model.input_dropout": 0.2}])
def test_the_default_model_is_the_same_through_a_resume_a_loss_and_changes_of_shape(
    tables, more, monkeypatch, tmp_path
):
    keys = tables | more | {"train.precision": "float64", "train.epochs": 3, "train.epoch_steps": 3, "eval.sample": 30}
    keys |= {"model.hidden": 8, "train.batch_size": 32, "sampler.fanouts": [2, 1]}
    calm, stopped = train(None, keys), train(None, keys | {"run.max_steps": 2})
    use_threads(monkeypatch, tmp_path, [THREE_HOSTS, TWO_HOSTS, ALONE], dying([1], step=4, evaluating=True))
    assert_same_run(train(None, {"resume": stopped.run_dir, "run.max_steps": None}), calm)
