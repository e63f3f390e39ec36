"""What a forward pass writes either leaves several trainers with one trainer's losses, or is refused by name."""

import numpy as np
import pytest
import torch
from torch import nn

from distgnn import train
from distgnn.errors import ConfigError
from distgnn.training.drift import find_drift
from tests.own_models import Assorted, Net, Stateful
from tests.partition.threads import use_threads
from tests.support import losses
from tests.training.own_runs import EXACT, spec_of

pytestmark = pytest.mark.usefixtures("in_tmp_path")

FEW_STEPS = EXACT | {"run.max_steps": 3}
TWO_TRAINERS = [((0,), (0, 0))]


class Writing(Net):
    def __init__(self, in_dim, out_dim, write):
        super().__init__(in_dim, out_dim)
        self.table, self.write = nn.Embedding(1500, 8), write
        self.register_buffer("center", torch.zeros(8))
        self.register_buffer("history", torch.zeros(1500, 8), persistent=False)
        self.register_buffer("steps", torch.tensor(0))

    def hidden(self, block, x):
        h = super().hidden(block, x) + self.history[block.dst_nodes] - self.center
        self.steps += self.training
        self.write(self, block.dst_nodes, h.detach())
        return h + self.table(block.dst_nodes) / (1 + self.steps)


def caps_rows(model, nodes, h):
    model.table.max_norm = 1.0


def clamps_through_data_to_no_effect_yet(model, nodes, h):
    model.table.weight.data[nodes] = model.table.weight.data[nodes].clamp(-100, 100)


def replaces_data(model, nodes, h):
    model.first.bias.data = model.first.bias.data + h.mean(0)


def caps_rows_when_scoring(model, nodes, h):
    model.table.max_norm = None if model.training else 1.0


def follows_the_mean(model, nodes, h):
    model.center = 0.9 * model.center + 0.1 * h.mean(0)


def remembers_rows(model, nodes, h):
    model.history[nodes] = h


def counts_seeds(model, nodes, h):
    model.steps += len(nodes)


def drift_of(model):
    return find_drift(model, spec_of(Net).data, torch.float32)


@pytest.mark.parametrize(
    ("write", "named"),
    [
        (caps_rows, "parameter table.weight"),
        (clamps_through_data_to_no_effect_yet, "parameter table.weight"),
        (replaces_data, "parameter first.bias"),
        (caps_rows_when_scoring, "parameter table.weight"),
        (follows_the_mean, "buffer center"),
        (remembers_rows, "buffer history"),
        (counts_seeds, "buffer steps"),
    ],
)
def test_a_write_that_depends_on_a_trainers_share_is_found_and_named(write, named):
    assert named in str(drift_of(Writing(12, 4, write)))


def test_running_statistics_counts_of_steps_and_spectral_norms_pass_and_are_left_as_they_were():
    normed = Net(12, 4)
    nn.utils.parametrizations.spectral_norm(normed.first)
    for model in (Stateful(12, 4), Assorted(12, 4), normed):
        before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        assert drift_of(model) is None
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0, equal_nan=True)


def test_only_several_trainers_are_refused_even_if_the_write_comes_late(monkeypatch, tmp_path):
    def caps_rows_from_the_third_step(model, nodes, h):
        model.table.max_norm = 1.0 if model.steps >= 3 else None

    harmless = Writing(12, 4, lambda *_: None)
    assert len(losses(train(None, FEW_STEPS, model=Writing(12, 4, caps_rows)).run_dir)) == 3
    one = train(None, FEW_STEPS, model=harmless)

    use_threads(monkeypatch, tmp_path, TWO_TRAINERS)
    np.testing.assert_allclose(losses(train(None, FEW_STEPS, model=harmless).run_dir), losses(one.run_dir), 0, 1e-9)
    for write, named in ((follows_the_mean, "buffer center"), (caps_rows_from_the_third_step, "table.weight")):
        with pytest.raises(ConfigError, match=named):
            train(None, FEW_STEPS, model=Writing(12, 4, write))
