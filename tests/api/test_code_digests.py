"""Edits to a user's code are noticed, and nothing else is."""

import pytest

from distgnn import train
from distgnn.api.code_digests import code_digests, edited
from distgnn.errors import RunError
from tests.support import SMALL

SCRIPT = '''
import torch

SCALE, EPOCHS = 2.0, 3


def squashed(x, shift=0):
    return x.tanh() * SCALE + shift


class Base(torch.nn.Module):
    @staticmethod
    @torch.enable_grad()
    def prepared(x):
        return x + 1


class Net(Base):
    def __init__(self, in_dim, out_dim):
        """One layer."""
        super().__init__()
        self.layer = torch.nn.Linear(in_dim, out_dim)

    def forward(self, blocks, x):
        return self.layer(squashed(self.prepared(x))[: blocks[-1].num_dst])
'''


def net_of(old="", new=""):
    assert old in SCRIPT
    names = {"__name__": "script"}
    exec(SCRIPT.replace(old, new), names)
    return names["Net"]


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        ("tanh", "relu", ["script:squashed"]),
        ("2.0, 3", "0.5, 3", ["script:squashed"]),
        ("shift=0", "shift=1", ["script:squashed"]),
        ("x + 1", "x - 1", ["script:Base.prepared"]),
        ("out_dim)\n", "out_dim, bias=False)\n", ["script:Net.__init__"]),
        ("2.0, 3", "2.0, 30", []),
        ("One layer.", "A linear layer.", []),
        ("import torch", "# A comment\n\nimport torch", []),
    ],
)
def test_only_edits_to_what_the_model_runs_count(old, new, names):
    before, now = net_of(), net_of(old, new)
    assert edited(code_digests([before]), code_digests([now])) == names
    assert edited(code_digests([before(2, 2)]), code_digests([now(2, 2)])) == names
    assert edited(*(code_digests([lambda a, b, net=net: net(a, b)]) for net in (before, now))) == names


def test_a_command_does_not_take_up_the_run_of_other_code_unless_told_to(tmp_path, capsys):
    keys, other = SMALL | {"run.dir": tmp_path / "run", "run.max_steps": 1}, net_of("tanh", "relu")
    train(None, keys, model=net_of())
    assert train(None, keys, model=net_of()).step == 1
    with pytest.raises(RunError, match="script:squashed has been edited"):
        train(None, keys, model=other)
    train(None, {"resume": keys["run.dir"], "run.max_steps": 2}, model=other)
    assert "script:squashed has been edited since step 1" in capsys.readouterr().err
    assert train(None, keys | {"run.max_steps": 2}, model=other).step == 2
