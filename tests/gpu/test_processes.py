"""Two trainer processes that share a host's devices and its pinned rows: NCCL on GPUs, and gloo on the stand-in."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

from distgnn.cluster.devices import device_here
from tests.gpu.runs import run, spec_of
from tests.gpu.trainer_process import LOST
from tests.support import ROOT

pytestmark = pytest.mark.cuda


@pytest.fixture
def start(store, tmp_path):
    processes = []

    def start(rank, device):
        command = [sys.executable, "-m", "tests.gpu.trainer_process", tmp_path, store.path, str(rank), device]
        loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "=lo"}
        processes.append(subprocess.Popen(command, cwd=ROOT, env=loopback, stdout=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()
        process.stdout.close()


def test_two_processes_give_the_cpus_losses_and_neither_waits_for_a_dead_peer(start, device, store, tmp_path):
    on_gpus = device.type == "cuda"
    if on_gpus and torch.cuda.device_count() < 2:
        pytest.skip("needs 2 GPUs")
    survivor, _ = (start(rank, f"cuda:{rank}" if on_gpus else "cpu") for rank in range(2))
    output = survivor.communicate(timeout=240)[0]
    # Where NCCL does not notice the death, its timeout ends the process, which the driver takes for a loss too.
    assert survivor.returncode in ([LOST, -signal.SIGABRT] if on_gpus else [LOST]), output
    expected = run(spec_of(store, "cpu"), tmp_path, steps=(1, 4))[0][:4]
    for rank in range(2):
        np.testing.assert_allclose(json.loads((tmp_path / f"losses{rank}").read_text()), expected, rtol=0, atol=1e-9)


@pytest.mark.gpu
def test_an_error_of_nccl_counts_as_a_lost_worker(start):
    """One GPU is enough for this, since NCCL refuses to put two ranks on it."""
    for process in [start(rank, "cuda:0") for rank in range(2)]:
        output = process.communicate(timeout=240)[0]
        assert process.returncode == LOST, output
        assert "NCCL" in output


@pytest.mark.gpu
def test_auto_takes_these_gpus_and_a_trainer_that_is_shown_all_of_them_finds_its_own():
    assert device_here("auto", torch.cuda.device_count()) == "cuda"
    names = [f"GPU-{torch.cuda.get_device_properties(index).uuid}" for index in range(torch.cuda.device_count())]
    code = (
        "import os, torch; from distgnn.cluster.devices import share_gpus;"
        f"torch.cuda.set_device(share_gpus(os.environ['CUDA_VISIBLE_DEVICES'], {names}));"
        "print(torch.cuda.device_count(), f'GPU-{torch.cuda.get_device_properties().uuid}')"
    )
    as_from_ray = os.environ | {"CUDA_VISIBLE_DEVICES": names[-1]}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=as_from_ray, text=True)
    assert output.split() == [str(len(names)), names[-1]]


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs 2 GPUs")
def test_a_trainers_threads_do_not_open_the_hosts_first_gpu(store, tmp_path):
    code = (
        "import pathlib, torch; from distgnn.graph import Store; from tests.gpu.runs import run, spec_of;"
        "torch.cuda.set_device(1);"
        f"spec = spec_of(Store.open({str(store.path)!r}, 0), cache_gb=0, features='staged', sampling='resident');"
        f"run(spec, pathlib.Path({str(tmp_path)!r}));"
        "print(torch._C._cuda_hasPrimaryContext(0))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()[-1] == "False"
