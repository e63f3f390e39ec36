"""Runs with a user's model: how it is handed over, trained, resumed and used to predict."""

import copy
import sys
import threading
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import distgnn
from distgnn import Dataset, Graph, prepare, train
from distgnn.errors import ConfigError
from distgnn.nn import pyg
from distgnn.training.folder.run_files import read_latest
from tests.own_models import Assorted, Net, focal
from tests.support import losses, weights
from tests.training.own_runs import EXACT, MLP_LINKS, SHORT, STEP, assert_trained_alike, plain_torch

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_a_class_a_function_a_partial_an_instance_and_a_name_give_one_run(tmp_path, monkeypatch):
    class Local(Net):
        pass

    (tmp_path / "only_here.py").write_text("from tests.own_models import Net as Mine\n")
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    wide = STEP | {"model.args.hidden": 5}
    torch.manual_seed(0)
    instance = Net(12, 4, 5)
    before = copy.deepcopy(instance.state_dict())
    expected = weights(train(None, wide, model=Net).run_dir)
    for settings, model in [
        (wide, Local),
        (STEP, lambda a, b: Net(a, b, 5)),
        (STEP, partial(Net, hidden=5)),
        (STEP, instance),
        (wide | {"model.kind": "only_here:Mine"}, None),
    ]:
        assert weights(train(None, settings, model=model).run_dir) == expected
    torch.testing.assert_close(instance.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("clip", [None, 0.3])
def test_unused_frozen_shared_and_rarely_used_parameters_move_as_in_plain_torch(clip):
    model = Assorted(12, 4).double()
    settings = {"optim.kind": "adamw", "optim.weight_decay": 0.1, "optim.clip": clip}
    result = train(None, EXACT | settings, model=model)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, weight_decay=0.1)
    assert_trained_alike(result, model, plain_torch(model, optimizer, clip=clip))
    assert 0 < optimizer.state[model.rare]["step"] < 16


def test_a_built_in_model_with_a_users_changes_counts_as_own():
    model = distgnn.nn.GraphSAGE(12, 4, 8, dropout=0).double()
    model.norms, model.spare = nn.ModuleList([nn.BatchNorm1d(8).double()]), nn.Linear(2, 2).double()
    result = train(None, EXACT | {"optim.weight_decay": 0.1}, model=model)
    assert_trained_alike(
        result, model, plain_torch(model, torch.optim.Adam(model.parameters(), 0.01, weight_decay=0.1))
    )


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"model": Net(12, 4)}, {}, "Pass it again, as model="),
        ({"loss": lambda *pair: focal(*pair)}, {}, "Pass it again, as loss="),
        ({"optimizer": partial(torch.optim.SGD, momentum=0.9)}, {}, "Pass it again, as optimizer="),
        ({"model": partial(Net, hidden=3)}, {"model": partial(Net, hidden=4)}, "another run: model.kind was"),
        ({"model": Net(12, 4)}, {"model": Net(12, 4, 3)}, "saved weights do not fit.*first.weight"),
    ],
)
def test_a_resume_never_goes_on_with_other_code_unnoticed(first, second, message):
    folder = train(None, STEP, **first).run_dir
    with pytest.raises(distgnn.DistGNNError, match=message):
        train(None, {"resume": folder, "run.max_steps": 3}, **second)
    assert len(losses(folder)) == 2


def test_predicting_needs_the_model_again_but_not_the_loss_or_the_optimizer(tmp_path):
    model, own = Net(12, 4), {"loss": lambda *pair: focal(*pair), "optimizer": partial(torch.optim.RMSprop)}
    result = train(None, SHORT, model=model, **own)
    with pytest.raises(ConfigError, match="Pass it again, as model="):
        distgnn.predict(result.run_dir, tmp_path / "out.csv")
    out = distgnn.predict(result.run_dir, tmp_path / "out.csv", {"cluster.mode": "local"}, split="test", model=model)
    nodes, classes = np.loadtxt(out, str, delimiter=",", quotechar='"', skiprows=1, usecols=(0, 1)).astype(int).T
    assert np.mean(prepare(None, SHORT).labels[nodes] == classes) == pytest.approx(result.test["accuracy"])


def test_code_that_cannot_be_sent_is_refused_before_ray_starts(monkeypatch):
    monkeypatch.setattr("distgnn.cluster.this_host.connected", lambda *_, **__: pytest.fail("Ray was started"))
    lock = threading.Lock()
    with pytest.raises(ConfigError, match=r"The loss .* cannot be sent to the trainers.*lock"):
        train(None, SHORT | {"cluster.mode": "ray"}, loss=lambda *pair: lock and focal(*pair))


def test_lazy_pyg_layers_learn_and_resume():
    layers = pytest.importorskip("torch_geometric.nn")

    class Lazy(nn.Module):
        def __init__(self, in_dim, out_dim):
            super().__init__()
            self.convs = nn.ModuleList([layers.GATConv((-1, -1), 8, heads=2), layers.SAGEConv(-1, out_dim)])
            self.norm = nn.LazyBatchNorm1d()

        def forward(self, blocks, x):
            for conv, block in zip(self.convs, blocks, strict=True):
                edges, size = pyg.from_block(block)
                x = conv((x, x[: size[1]]), edges, size=size)
                x = x if conv is self.convs[-1] else self.norm(x).relu()
            return x

    whole, instance = train(None, SHORT, model=Lazy), pyg.accelerate(Lazy(0, 4))
    stopped = train(None, SHORT | {"run.max_steps": 5}, model=Lazy)
    resumed = train(None, {"resume": stopped.run_dir, "run.max_steps": None}, model=Lazy)
    assert weights(resumed.run_dir) == weights(whole.run_dir)
    assert min(whole.test["accuracy"], train(None, EXACT, model=instance).test["accuracy"]) > 0.6


def test_an_own_model_and_loss_train_links_with_the_decoders_parameters():
    settings = STEP | {"train.task": "link", "link.decoder": "mlp", "link.dim": 6, "link.negatives": 2}
    settings["train.precision"] = "float64"  # Adam magnifies float32's rounding of a gradient that should be 0
    own = train(None, settings, model=Net, loss=lambda edge, others: (others - edge[:, None]).exp().log1p().mean(1))
    built_in = train(None, settings | {"link.loss": "bpr"}, model=Net)
    np.testing.assert_allclose(losses(own.run_dir), losses(built_in.run_dir), atol=1e-9)
    assert any(name.startswith("_head.") for name in read_latest(own.run_dir).optimizer)


@pytest.mark.parametrize("task", [{}, MLP_LINKS], ids=["node", "link"])
def test_a_model_may_have_a_layer_named_head(task):
    class Headed(Net):
        def __init__(self, in_dim, out_dim):
            super().__init__(in_dim, 5)
            self._head = nn.Linear(5, out_dim)

        def forward(self, blocks, x):
            return self._head(super().forward(blocks, x))

    whole, stopped = (train(None, STEP | task | {"run.max_steps": steps}, model=Headed) for steps in (2, 1))
    resumed = train(None, {"resume": stopped.run_dir, "run.max_steps": 2}, model=Headed)
    assert weights(resumed.run_dir) == weights(whole.run_dir)


@pytest.mark.parametrize("task", [{}, MLP_LINKS], ids=["node", "link"])
def test_a_model_with_lazy_layers_predicts_on_a_new_graph_as_one_without(task, tmp_path):
    def lazy(in_dim, out_dim):
        model = Net(in_dim, out_dim)
        model.first = nn.LazyLinear(8)
        return model

    def data(size):
        rng = np.random.default_rng(size)
        graph = Graph.from_edges(*rng.integers(size, size=(2, 4 * size)), size)
        return Dataset(graph, rng.normal(size=(size, 3)), np.arange(size) % 2)

    folder = train(None, STEP | task | {"data.generate": None}, model=lazy, graph=data(200)).run_dir
    first, second = (
        distgnn.predict(folder, tmp_path / name, top_k=2 if task else None, model=model, graph=data(30)).read_text()
        for name, model in (("lazy.csv", lazy), ("sized.csv", Net))
    )
    assert first == second
    assert len(first.splitlines()) == (61 if task else 31)


def test_a_store_a_dataset_and_pyg_data_give_the_configs_run():
    data_class = pytest.importorskip("torch_geometric.data").Data
    store, expected = prepare(None, SHORT), train(None, SHORT, model=Net)
    graph, splits = store.graph, store.splits
    edges = torch.tensor(np.stack([graph.indices, np.repeat(np.arange(1500), np.diff(graph.indptr))]))
    x, y = torch.tensor(store.features), torch.tensor(store.labels)
    masks = {
        f"{theirs}_mask": torch.tensor(np.isin(np.arange(1500), splits[ours]))
        for ours, theirs in [("train", "train"), ("valid", "val"), ("test", "test")]
    }
    settings = {key: value for key, value in SHORT.items() if key != "data.generate"}
    for own in (store, Dataset(Graph.from_edges(*edges, 1500), x, y, splits), data_class(x, edges, y=y, **masks)):
        result = train(None, settings, model=Net, graph=own)
        assert (weights(result.run_dir), result.test) == (weights(expected.run_dir), expected.test)
