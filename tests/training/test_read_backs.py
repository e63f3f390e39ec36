"""No step reads anything back from its device. On torch's meta device, which holds no values, any attempt raises."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import torch
import torch.distributed as dist
from torch import nn

from distgnn.nn import pyg
from distgnn.training.group import Group
from distgnn.training.replica import Replica
from distgnn.training.trial import attempt
from tests.own_models import Net
from tests.training.own_runs import SHORT, spec_of

pytestmark = pytest.mark.usefixtures("in_tmp_path")

META = torch.device("meta")


class Spare(Net):
    """Has buffers, a layer that is never used, and one that is used on request."""

    def __init__(self, in_dim, out_dim):
        super().__init__(in_dim, out_dim)
        self.norm, self.never, self.sometimes = nn.BatchNorm1d(8), nn.Linear(8, 8), nn.Linear(8, 8)
        self.uses_spare = False

    def hidden(self, block, x):
        h = self.norm(super().hidden(block, x))
        return self.sometimes(h) if self.uses_spare else h


class Bridged(nn.Module):
    def __init__(self, in_dim, out_dim):
        super().__init__()
        layers = pytest.importorskip("torch_geometric.nn")
        self.first, self.last = layers.GCNConv(in_dim, 8), layers.SAGEConv(8, out_dim)
        pyg.accelerate(self)

    def forward(self, blocks, x):
        x = self.first(x, pyg.from_block(blocks[0]).edge_index)[: blocks[0].num_dst]
        edges, size = pyg.from_block(blocks[1])
        return self.last((x, x[: size[1]]), edges, size=size)


class Peeking(Net):
    def hidden(self, block, x):
        return super().hidden(block, x) * len(block.degrees.tolist())


class Unconnected(Group):
    def _run(self, *arguments):
        """The other trainer adds nothing."""


def step(replica, group, spec, device):
    trial = attempt(lambda trial: trial, spec.data, torch.float32)
    with replica.undoable():
        outputs = replica.forward([block.to(device) for block in trial.blocks], trial.x.to(device))
        replica.backward(outputs.square().sum(), len(outputs))
        replica.synchronise(group)
    replica.update(0.5)


def step_on_meta(model, settings):
    spec = spec_of(model, "cuda", SHORT | {"optim.kind": "sgd", "optim.clip": 1.0} | settings)
    step(Replica(spec, META, torch.float32), Unconnected(0, (0, 0)), spec, META)


@pytest.mark.parametrize("model", ["sage", "gcn", "gat", Spare, Bridged])
def test_a_step_needs_no_value_from_its_device(model):
    if isinstance(model, str):
        step_on_meta(None, {"model.kind": model})
    else:
        step_on_meta(model, {})


def test_a_read_back_would_be_noticed():
    with pytest.raises(NotImplementedError, match="meta tensor"):
        step_on_meta(Peeking, {})


def test_gpu_trainers_agree_on_the_host_about_unused_parameters_and_buffers(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    spec, cpu = spec_of(Spare, "cuda", SHORT | {"optim.weight_decay": 0.1}), torch.device("cpu")
    replicas, meeting = [Replica(spec, cpu, torch.float32, trainers=2) for _ in range(2)], dist.HashStore()
    initial = replicas[0].state()[0]
    replicas[1].model.uses_spare = True
    replicas[1].model.norm.running_mean += 1

    def train(rank):
        group = Group(rank, (0, 0))
        group.join(meeting, 60, False, Event())
        step(replicas[rank], group, spec, cpu)
        return replicas[rank].state()[0]

    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(train, range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    unmoved = {name for name in initial if (first[name] == initial[name]).all()}
    assert unmoved == {"never.weight", "never.bias"}
