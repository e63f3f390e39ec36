"""The command as a user runs it, with the Ray that it starts itself."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import ray

from distgnn import open_ray
from distgnn._system import usable_cores
from distgnn.cluster.launch_worker import shortened
from distgnn.cluster.private_ray import private_ray
from distgnn.training.folder.run_files import read_latest
from tests.support import losses, records, tiny_ogb, weights

TWO_BY_TWO = "cluster.partitions=2", "cluster.trainers=2"
ENDLESS = "train.epochs=100000"


def test_ray_uses_loopback_alone_and_leaves_nothing_behind(command, tmp_path):
    guard, log, home = tmp_path / "guard.so", tmp_path / "network.log", tmp_path / "home"
    source = Path(__file__).with_name("network_guard.cpp")
    subprocess.run([os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-o", guard, source, "-ldl"], check=True)
    home.mkdir()
    env = {"LD_PRELOAD": str(guard), "NETWORK_LOG": str(log), "HOME": str(home), "PYTHONPROFILEIMPORTTIME": "1"}
    env["MPLCONFIGDIR"] = str(tmp_path / "matplotlib")  # torchmetrics imports it, and it makes a folder in the home

    ogb = f"data.path={tiny_ogb(tmp_path / 'in')}", "data.generate=null", "data.name=ogbn-arxiv"
    run = command(*TWO_BY_TWO, *ogb, env=env)
    assert run.wait() == 0, run.output
    sampling, training = max(1, usable_cores() // 8), max(1, usable_cores() // 2)
    assert re.search(f"2 partitions with {sampling} threads?, 2 trainers with {training} thread", run.output)
    assert "test accuracy 0." in run.output
    assert run.leftovers() == []
    assert list(home.iterdir()) == []
    imported = {line.split()[-1] for line in run.output.splitlines() if line.startswith("import time:")}
    assert imported & {"ray", "torch"} == {"ray"}  # by the driver
    lines = log.read_text().splitlines()
    assert any(line.startswith("allowed listen") and "gcs_server" in line for line in lines)
    assert {line for line in lines if not line.startswith("allowed")} == set()

    # The guard does notice a breach.
    subprocess.run(
        [sys.executable, "-c", "import socket; socket.create_server(('', 0))"],
        env=os.environ | env,
        capture_output=True,
    )
    assert "refused listen 0.0.0.0" in log.read_text()


def test_only_a_worker_with_a_runtime_environment_goes_through_rays_launcher():
    command = ["python", "setup_worker.py", "default_worker.py", "--node-id=a", "--language=PYTHON"]
    assert shortened(command) == ["python", "default_worker.py", "--node-id=a"]
    command.append('--serialized-runtime-env-context={"env_vars": {"A": "b"}}')
    assert shortened(command) == command


@pytest.mark.cluster
def test_a_private_ray_starts_an_agent_only_to_apply_a_runtime_environment():
    def agents():
        names = [process.name() for process in psutil.Process().children(recursive=True)]
        return [name[:14] for name in names if name.startswith(("ray::RuntimeEn", "ray::Dashboard"))]

    with open_ray():
        read = ray.remote(lambda: os.environ.get("FLAVOUR"))
        assert ray.get(read.remote(), timeout=120) is None
        assert agents() == []
        flavoured = read.options(runtime_env={"env_vars": {"FLAVOUR": "two words"}})
        assert ray.get(flavoured.remote(), timeout=120) == "two words"
        assert agents() == ["ray::RuntimeEn"]


@pytest.mark.cluster
def test_an_address_selects_a_running_ray_which_outlives_the_run(command):
    with private_ray(120) as address:
        for folder in ("first", "second"):
            run = command(f"cluster.address={address}", f"run.dir={folder}", "run.max_steps=2")
            assert run.wait() == 0, run.output
            assert "cluster: Ray;" in run.output
    run = command(f"cluster.address={address}")
    assert run.wait() == 1
    assert "cannot be reached" in run.output


@pytest.mark.cluster
def test_a_run_killed_in_mid_epoch_goes_on_to_the_same_bits(command, tmp_path):
    settings = *TWO_BY_TWO, "train.batch_size=2", "train.epochs=4", "run.checkpoint_every=7"
    assert command(*settings, "run.dir=whole").wait() == 0

    killed = command(*settings)
    killed.until_step(170)
    killed.process.kill()
    killed.until(lambda: not killed.leftovers(), seconds=10)
    assert 150 < read_latest(killed.run_dir).step < 600
    assert read_latest(killed.run_dir).step % 150

    assert command(*settings).wait() == 0
    assert weights(killed.run_dir) == weights(tmp_path / "whole")
    assert records(killed.run_dir) == records(tmp_path / "whole")
    assert len(losses(killed.run_dir)) == 600


@pytest.mark.cluster
@pytest.mark.parametrize("started", [True, False])
def test_an_interrupt_leaves_no_process(command, started):
    run = command(ENDLESS)
    if started:
        run.until_step(9)
    else:
        run.until(lambda: len(run.seen) >= 3)
    os.killpg(run.process.pid, signal.SIGINT)  # as a terminal does
    assert run.wait() == 130, run.output
    assert run.leftovers() == []
    assert "Traceback" not in run.output


@pytest.mark.cluster
def test_a_private_ray_replaces_a_lost_worker_and_without_retries_names_it(command):
    run = command(ENDLESS, *TWO_BY_TWO)
    run.until_step(9)
    run.actors("TrainerActor")[-1].kill()
    run.until(lambda: "retry 1 of 3" in run.output)
    run.until_step(len(losses(run.run_dir)) + 1)
    run.process.terminate()
    assert run.wait() == 143
    assert read_latest(run.run_dir).step == len(losses(run.run_dir))
    assert run.leftovers() == []

    run = command(ENDLESS, "cluster.max_retries=0", "cluster.heartbeat_timeout=5")
    run.until_step(len(losses(run.run_dir)) + 1)
    run.actors("PartitionActor")[0].suspend()
    assert run.wait() == 75
    error = run.output.partition("error: ")[2]
    assert "No answer from partition 0 for 5 s" in error
    assert f"resume={run.run_dir}" in error
    assert run.leftovers() == []


CRASHES = """
import os, torch

class Net(torch.nn.Linear):
    def forward(self, blocks, x):
        if blocks[-1].num_dst >= 10:  # not the trial batch
            print("about to call the library")
            os.write(2, b"libfancy: bad handle\\n")
            os._exit(1)
        return super().forward(x[: blocks[-1].num_dst])
"""


@pytest.mark.cluster
def test_the_last_words_of_a_crashed_trainer_outlast_the_private_ray(command, tmp_path):
    (tmp_path / "crashes.py").write_text(CRASHES)
    run = command("model.kind=crashes:Net", "cluster.max_retries=0")
    assert run.wait() == 75, run.output
    assert str(run.run_dir / "workers.log") in run.output.partition("error: ")[2]
    assert "--- trainer 0\nabout to call the library\nlibfancy: bad handle" in (run.run_dir / "workers.log").read_text()


@pytest.mark.cluster
@pytest.mark.parametrize(("program", "name"), [("raylet", "raylet"), ("gcs_server", "GCS")])
def test_losing_a_daemon_of_the_private_ray_asks_for_another_try(command, program, name):
    run = command(ENDLESS)
    run.until_step(9)
    (daemon,) = [process for process in run.alive() if process.name() == program]
    daemon.kill()
    assert run.wait() == 75, run.output
    error = run.output.partition("error: ")[2]
    assert error.startswith(f"The {name} of the private Ray has died")
    assert f"resume={run.run_dir}" in error  # which the last resort, an exit from another thread, would not say
    assert "Traceback" not in run.output
    assert "(raylet)" not in run.output
    assert run.leftovers() == []
