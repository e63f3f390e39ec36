"""The step that tries a user's code before a run starts."""

import threading
from dataclasses import fields, replace

import pytest
import torch
from torch import nn

from distgnn import ops, train
from distgnn.cluster.this_host import ThisHost
from distgnn.errors import ConfigError
from distgnn.graph import Outline
from distgnn.nn import aggregate_neighbors
from distgnn.training import trial_step
from tests.own_models import Net
from tests.support import losses
from tests.training.own_runs import MLP_LINKS, SHORT, STEP, by_layer, spec_of

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def model_with(forward, **members):
    """A Net whose `forward(self, blocks, x)` is another."""
    return type("Changed", (Net,), {"forward": forward, **members})


def holding(value, buffer=False):
    model = Net(12, 4)
    model.register_buffer("extra", value) if buffer else setattr(model, "extra", value)
    return model


def with_a_head_like_the_decoder():
    model = Net(12, 4)
    model._head = nn.ModuleDict({"out": nn.Linear(4, 1)})
    return model


MISFITS = {
    "takes other arguments": ({"model": nn.Bilinear}, r"cannot be called as Model\(in_dim, out_dim"),
    "is not a module": ({"model": lambda a, b: (a, b)}, "a subclass of torch.nn.Module"),
    "raises when built": ({"model": lambda a, b: 1 / 0}, r"cannot be built \(.*test_trial_step.py, line \d+\): Zero"),
    "has no parameters": ({"model": nn.Identity}, "no parameter to train"),
    "is for other features": ({"model": Net(13, 4)}, r"fails on a batch.*own_models.py, line \d+.*x12 and 13x8"),
    "is for other classes": ({"model": Net(12, 3)}, r"returned shape \[40, 3\].*\[40, 4\].\nEnd it with"),
    "has PyG's signature": ({"model": model_with(lambda self, x, edges: self.first(x))}, r"forward\(blocks, x\) gets"),
    "keeps src rows": ({"model": model_with(lambda self, _, x: self.last(self.first(x)))}, "one layer per fanout"),
    "returns a pair": ({"model": model_with(lambda *a: (Net.forward(*a), 0))}, "returned a tuple"),
    "detaches": ({"model": model_with(lambda *a: Net.forward(*a).detach())}, "has no gradient"),
    "fails in eval": ({"model": model_with(lambda *a: Net.forward(*a) * (1 // a[0].training))}, "in eval mode"),
    "has a wrong layer": ({"model": model_with(Net.forward, forward_layer=lambda *a: a[3])}, "forward_layer 0 of"),
    "has an idle lazy layer": ({"model": holding(nn.LazyLinear(3))}, "extra.weight of .* is lazy"),
    "has a sparse buffer": ({"model": holding(torch.eye(3).to_sparse(), True)}, "persistent=False"),
    "cannot be copied": ({"model": holding(threading.Lock())}, "cannot be copied.*lock"),
    "averages the loss": ({"loss": nn.CrossEntropyLoss()}, "one loss per example"),
    "has a loss with parameters": ({"loss": nn.Bilinear(4, 1, 1)}, "would not be trained"),
    "needs a closure": ({"optimizer": torch.optim.LBFGS}, "no closure"),
    "returns no optimizer": ({"optimizer": lambda parameters: parameters}, "must return a torch optimizer"),
    "optimizes the original": ({"optimizer": lambda _: torch.optim.SGD(Net(12, 4).parameters())}, "its own copy"),
    "is a built optimizer": ({"optimizer": torch.optim.SGD(Net(12, 4).parameters())}, "a class or a function"),
    "has args for an instance": ({"model": Net(12, 4), "overrides": {"model.args.hidden": 3}}, "Pass its class"),
    "has a wrong argument": ({"overrides": {"optim.args.beta": 0.9}}, "beta.*\nCheck optim.args"),
    "leaves the decoder out": ({"model": Net, "optimizer": by_layer, "overrides": MLP_LINKS}, "of link.decoder"),
    "has the decoder's names": ({"model": with_a_head_like_the_decoder(), "overrides": MLP_LINKS}, "Rename that"),
    "detaches the links' loss": ({"loss": lambda edge, _: edge.detach(), "overrides": MLP_LINKS}, "has no gradient"),
    "has two losses": ({"loss": lambda edge, _: -edge, "overrides": MLP_LINKS | {"link.loss": "bpr"}}, "link.loss"),
    "names no module": ({"overrides": {"model.kind": "absent:Net"}}, "No module named 'absent'"),
}


@pytest.mark.parametrize(("given", "message"), MISFITS.values(), ids=MISFITS)
def test_what_does_not_fit_is_refused_before_any_worker_or_folder(given, message, monkeypatch, tmp_path):
    monkeypatch.setattr(ThisHost, "workers", lambda *_: pytest.fail("workers were started"))
    with pytest.raises(ConfigError, match=message):
        train(**given | {"overrides": SHORT | given.get("overrides", {})})
    assert not (tmp_path / "runs").exists()


def test_an_error_in_an_installed_package_names_the_users_line_that_called_it():
    package = {}
    exec(compile("def layer(x): raise ValueError", "/elsewhere/site-packages/layers.py", "exec"), package)
    with pytest.raises(ConfigError, match=r"fails on a batch.*test_trial_step.py, line \d+\): ValueError"):
        trial_step.try_model(spec_of(model_with(lambda self, blocks, x: package["layer"](x))))


def needs_many_rows(self, blocks, x):
    return Net.forward(self, blocks, x - x.topk(100, dim=0).values.mean(0))


def needs_the_batch_size(self, blocks, x):
    outputs = Net.forward(self, blocks, x)
    return outputs.view(4, 10, -1).flatten(0, 1) if self.training else outputs


def needs_real_features(self, blocks, x):
    return Net.forward(self, blocks, x / x[x < 0].min())


def needs_real_edge_data(self, blocks, x):
    assert not blocks[0].edge_data["mask"].all()
    return Net.forward(self, blocks, x)


def needs_autocast(self, blocks, x):
    return self.last(self.hidden(blocks[0], x)[: blocks[1].num_dst].bfloat16())


@pytest.mark.parametrize(
    ("forward", "settings"),
    [
        (needs_many_rows, {}),
        (needs_the_batch_size, {}),
        (needs_real_features, {}),
        (needs_real_edge_data, {"data.random_edge_seed": 0, "sampler.edge_data": ["mask"]}),
        (needs_autocast, {"train.precision": "bfloat16"}),
    ],
)
def test_a_model_that_needs_a_real_batch_is_not_refused(forward, settings):
    assert len(losses(train(None, STEP | settings, model=model_with(forward)).run_dir)) == 2


def test_a_failure_that_may_be_the_trials_fault_is_a_warning(capsys):
    def needs_a_gpu(self, blocks, x):
        raise RuntimeError("Expected all tensors to be on the same device, but found cuda:0 and cpu")

    assert "first.weight" in trial_step.try_model(spec_of(model_with(needs_a_gpu), "cuda"))
    assert "ran on the CPU" in capsys.readouterr().err
    with pytest.raises(ConfigError, match="same device"):
        trial_step.try_model(spec_of(model_with(needs_a_gpu)))

    def on_outline(model):
        spec = spec_of(model)
        store = Outline(**{f.name: getattr(spec.data.store, f.name) for f in fields(Outline)} | {"graph": None})
        return trial_step.try_model(replace(spec, data=replace(spec.data, store=store)))

    assert "first.weight" in on_outline(model_with(needs_many_rows))
    assert "was made up" in capsys.readouterr().err
    with pytest.raises(ConfigError, match="returned shape"):
        on_outline(Net(12, 3))


@pytest.mark.parametrize("factor", [1, 2])
def test_layers_that_disagree_with_forward_get_a_warning(factor, capsys):
    def forward_layer(self, i, block, x):
        return factor * self.last(ops.spmm(block, x, "mean") + x[: block.num_dst]) if i else self.hidden(block, x)

    trial_step.try_model(spec_of(model_with(Net.forward, forward_layer=forward_layer)))
    assert ("other outputs than forward" in capsys.readouterr().err) == (factor == 2)


@pytest.mark.parametrize("reduce", [ops.spmm, aggregate_neighbors], ids=["unweighted", "weighted"])
def test_a_model_that_ignores_the_weights_of_prob_gets_a_warning(reduce, capsys):
    def forward(self, blocks, x):
        return self.last(reduce(blocks[1], self.hidden(blocks[0], x), "mean"))

    train(None, STEP | {"data.random_edge_seed": 0, "sampler.prob": "prob"}, model=model_with(forward))
    assert ("ignores block.edge_weights" in capsys.readouterr().err) == (reduce is ops.spmm)
