"""What the group does with NCCL, which is a stand-in here."""

from datetime import timedelta
from threading import Event
from types import SimpleNamespace

import pytest
import torch.distributed as dist

from distgnn.errors import WorkerLost
from distgnn.training.group import Group

ON_A_GPU = SimpleNamespace(is_cuda=True, device=SimpleNamespace(type="cuda"))


def raise_abort(*_):
    raise dist.DistBackendError("NCCL communicator was aborted on rank 0")


def joined(monkeypatch, **methods):
    """Return rank 0 of two, and the options that NCCL was given."""
    given = []

    def nccl(store, rank, size, options):
        given.append(options)
        return SimpleNamespace(**methods)

    nccl.Options = dist.ProcessGroupGloo._Options  # which has its timeout from the same base class
    monkeypatch.setattr(dist, "ProcessGroupNCCL", nccl, raising=False)
    monkeypatch.setattr(dist, "ProcessGroupGloo", lambda *_: None)
    group = Group(0, (0, 1))
    group.join(dist.HashStore(), 45, True, Event())
    return group, given[0]


def test_nccl_gets_our_timeout(monkeypatch):
    assert joined(monkeypatch)[1]._timeout == timedelta(seconds=45)


@pytest.mark.parametrize(
    "allreduce", [raise_abort, lambda *_: SimpleNamespace(wait=raise_abort)], ids=["start", "wait"]
)
def test_an_error_of_nccl_is_a_lost_worker(monkeypatch, allreduce):
    group, _ = joined(monkeypatch, allreduce=allreduce)
    with pytest.raises(WorkerLost, match="communicator was aborted"):
        group.sum(ON_A_GPU)
