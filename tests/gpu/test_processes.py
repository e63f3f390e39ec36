"""Two trainer processes that share a host's devices and its pinned rows: NCCL on GPUs, and gloo on the stand-in."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.gpu.runs import run, spec_of
from tests.gpu.trainer_process import LOST
from tests.support import ROOT

pytestmark = pytest.mark.cuda


@pytest.fixture
def start(store, tmp_path):
    processes = []

    def start(rank, device, *fault):
        command = [sys.executable, "-m", "tests.gpu.trainer_process", tmp_path, store.path, str(rank), device, *fault]
        loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "=lo"}
        processes.append(subprocess.Popen(command, cwd=ROOT, env=loopback, stdout=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()
        process.stdout.close()


@pytest.fixture
def two_devices(device):
    if device.type == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs 2 GPUs")
    return ["cuda:0", "cuda:1"] if device.type == "cuda" else ["cpu", "cpu"]


def test_two_processes_give_the_cpus_losses(start, two_devices, store, tmp_path):
    for process in [start(rank, device) for rank, device in enumerate(two_devices)]:
        output = process.communicate(timeout=240)[0]
        assert process.returncode == 0, output
    expected = run(spec_of(store, "cpu"), tmp_path, steps=(1, 4))[0][:4]
    np.testing.assert_allclose(json.loads(output.splitlines()[-1]), expected, rtol=0, atol=1e-9)


def test_a_trainer_whose_peer_dies_reports_the_loss_or_is_ended_by_nccls_timeout(start, two_devices):
    survivor, _ = start(0, two_devices[0]), start(1, two_devices[1], "dies")
    output = survivor.communicate(timeout=240)[0]
    assert survivor.returncode in ([LOST] if "cpu" in two_devices else [LOST, -signal.SIGABRT]), output


@pytest.mark.gpu
def test_an_error_of_nccl_counts_as_a_lost_worker(start):
    """One GPU is enough for this, since NCCL refuses to put two ranks on it."""
    for process in [start(rank, "cuda:0") for rank in range(2)]:
        output = process.communicate(timeout=240)[0]
        assert process.returncode == LOST, output
        assert "NCCL" in output
