import pytest
import torch

from distgnn.api import resolve
from distgnn.cluster import devices
from distgnn.cluster.config import ClusterConfig
from distgnn.cluster.placement import Host, place
from distgnn.cluster.this_host import ThisHost
from distgnn.errors import ConfigError


def device(monkeypatch, cuda, gpus, *overrides):
    monkeypatch.setattr(devices, "GPU_DRIVER_FILES", ["/"])
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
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
