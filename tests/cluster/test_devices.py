import os
from types import SimpleNamespace

import pytest
import torch

from distgnn.api import resolve
from distgnn.cluster import actors, devices, ray_cluster
from distgnn.cluster.config import ClusterConfig
from distgnn.cluster.placement import Host, place
from distgnn.cluster.this_host import ThisHost
from distgnn.errors import ConfigError
from distgnn.training import group, trainer


def device(monkeypatch, cuda, gpus, *overrides, capability=(8, 0), built_for="sm_80"):
    monkeypatch.setattr(devices, "GPU_DRIVER_FILES", ["/"])
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built_for.split())
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "Some GPU")
    config = resolve.resolve_config(None, ["data.path=x", *overrides])[0]
    return ThisHost(config.cluster).device(config.train.device)


@pytest.mark.parametrize(
    ("cuda", "gpus", "cause"),
    [(None, 0, "built without CUDA"), ("13.0", 0, "finds no GPU"), ("13.0", 2, "3 trainers need a GPU each")],
)
def test_missing_gpus_are_an_error_for_cuda_and_a_note_for_auto(monkeypatch, capsys, cuda, gpus, cause):
    with pytest.raises(ConfigError, match=f"{cause}.*train.device=cpu"):
        device(monkeypatch, cuda, gpus, "cluster.trainers=3", "train.device=cuda")
    assert device(monkeypatch, cuda, gpus, "cluster.trainers=3") == "cpu"
    assert cause in capsys.readouterr().err


def test_by_default_each_gpu_gets_a_trainer_and_sampling_gets_most_cores(monkeypatch):
    assert device(monkeypatch, "13.0", 4) == "cuda"
    assert device(monkeypatch, "13.0", 4, "train.device=cpu") == "cpu"
    shape = place(ClusterConfig(), [Host("a", "a", cpus=32, gpus=4)], cuda=True).shares[0].shape
    assert str(shape) == "4 partitions with 6 threads, 4 trainers with 2 threads, on 4 GPUs"
    assert shape.cpus <= 32


@pytest.mark.parametrize(
    ("capability", "built_for", "expected"),
    [
        ((7, 0), "sm_75 sm_80 sm_120 compute_120", "cpu"),  # a V100 under CUDA 13
        ((8, 9), "sm_75 sm_86", "cuda"),
        ((12, 0), "sm_80 sm_90", "cpu"),
        ((12, 0), "sm_80 compute_90", "cuda"),
        ((10, 3), "sm_100a", "cpu"),
        ((10, 3), "sm_100f", "cuda"),
    ],
)
def test_auto_takes_only_gpus_that_torch_has_kernels_for(monkeypatch, capsys, capability, built_for, expected):
    assert device(monkeypatch, "13.0", 1, capability=capability, built_for=built_for) == expected
    assert ("has no kernels for GPU 0, Some GPU" in capsys.readouterr().err) == (expected == "cpu")


def cluster_device(wanted, gpus_left):
    """On two hosts, of which the first has GPUs that its torch cannot use."""
    hosts = SimpleNamespace(
        here="head",
        watch=None,
        await_placement=lambda place: None,
        rule_out_useless_gpus=lambda: ["on a torch has no kernels"],
        alive=lambda: [Host("a", "a", cpus=8), Host("b", "b", cpus=8, gpus=gpus_left)],
    )
    return ray_cluster.RayCluster(ClusterConfig(), hosts).device(wanted)


def test_a_cluster_does_without_the_gpus_that_its_hosts_cannot_use(capsys):
    assert cluster_device("auto", gpus_left=1) == "cuda"
    assert "a host is left out, because on a torch has no kernels" in capsys.readouterr().err
    assert cluster_device("auto", gpus_left=0) == "cpu"
    with pytest.raises(ConfigError, match="on a torch has no kernels"):
        cluster_device("cuda", gpus_left=0)


def test_a_trainer_sees_the_gpus_of_its_hosts_trainers_and_works_on_its_own(monkeypatch):
    events = []
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": "5"})
    monkeypatch.setattr(actors.ray, "get_gpu_ids", lambda: [5])
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    monkeypatch.setattr(torch.cuda, "set_device", lambda i: events.append((os.environ["CUDA_VISIBLE_DEVICES"], i)))
    monkeypatch.setattr(
        group.Group, "join", lambda self, meeting, seconds, cuda, halted: events.append((seconds, cuda))
    )
    monkeypatch.setattr(trainer, "Trainer", lambda *_: events.append("trainer"))
    monkeypatch.setattr(actors, "replace", lambda spec, data: spec)
    monkeypatch.setattr(actors.HostSetup, "open_data", lambda self: None)
    setup = actors.HostSetup(1, 0, None, SimpleNamespace(scratch=None), [], [], (0,))
    trainers = actors.TrainerSetup(None, hosts=(0, 0, 0), first=None, prefetch=2, timeout=45)
    actor = actors.TrainerActor(actors.DriverEnvironment(home=None, path=[]))
    actor.see_gpus(["5", "2", "7"])
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "2,5,7"  # before the user's model arrives, whose import may start CUDA
    actor.build(setup, trainers, rank=0, threads=1)
    assert events == [("2,5,7", 1), (45, True), "trainer"]


@pytest.mark.parametrize(
    ("address", "users", "expected"),
    [
        (None, {"NCCL_SOCKET_IFNAME": "ib"}, ("lo", "=lo")),
        ("127.0.0.1", {}, ("lo", "=lo")),
        ("127.0.0.1", {"NCCL_SOCKET_IFNAME": "^docker"}, ("lo", "^docker")),
        ("no interface has this", {}, (None, None)),
    ],
)
def test_nccl_is_given_an_exact_interface_unless_the_user_chose(monkeypatch, address, users, expected):
    monkeypatch.setattr(os, "environ", {"GLOO_SOCKET_IFNAME": "stale"})
    devices.choose_interface(address, users)
    assert (os.environ.get("GLOO_SOCKET_IFNAME"), os.environ.get("NCCL_SOCKET_IFNAME")) == expected
