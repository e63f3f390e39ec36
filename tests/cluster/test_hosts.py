"""Ray nodes in namespaces of their own, with no disk in common. benchmarks/faults.py does more of the same."""

import re
import sys

import pytest

from benchmarks import faults
from benchmarks.fault_trials import SETTINGS, STEPS_PER_EPOCH, LabTrial, assert_same_records
from benchmarks.lab import Lab, unavailable, until
from distgnn import train
from tests.s3_server import BUCKET, s3_server
from tests.support import ROOT, shared_data, tiny_ogb

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("in_tmp_path")]


@pytest.fixture(scope="module")
def lab():
    if reason := unavailable():
        pytest.skip(reason)
    with Lab(disk_mb=320) as lab, s3_server(Lab.SWITCH, lab.switch.prefix, settle=False) as variables:
        lab.env |= variables
        lab.switch.env |= variables
        lab.add(1, dashboard=True)
        lab.add(1)
        yield lab


def submit(lab, settings, log):
    words = [f"{key}={value}" for key, value in settings.items()]
    address = f"--address=http://{lab.head.address}:8265"
    return lab.switch.start([sys.executable, ROOT / "scripts/submit.py", address, *words], log)


def test_a_submitted_job_with_an_own_model_gives_the_losses_of_one_process(lab, tmp_path):
    head, worker = lab.nodes
    tiny_ogb(worker.path(lab.private / "input"), nodes=400, train=100)
    settings = {"train.precision": "float64", "train.batch_size": 10, "train.epochs": 2}
    settings |= {"data.random_edge_seed": 0, "sampler.prob": "prob", "sampler.fanouts": "3,2"}
    settings |= {"model.kind": "trainers.own_model:Net"}  # which reaches the workers with the job's upload
    placing = {"data.path": lab.private / "input", "run.dir": lab.private / "job", "cluster.partitions": 3}
    assert submit(lab, settings | placing, log := tmp_path / "log").wait(240) == 0, log.read_text()

    local = {"data.path": tiny_ogb(tmp_path / "input", nodes=400, train=100), "cluster.mode": "local"}
    assert_same_records(head.path(lab.private / "job"), train(None, settings | local).run_dir)
    assert f"store: on {worker.address}" in log.read_text()
    parts = [{path.name for path in node.path(lab.private).glob("**/part-*[!k]")} for node in lab.nodes]
    assert sorted(map(len, parts)) == [1, 2]
    assert not parts[0] & parts[1]


@pytest.mark.timeout(600)
def test_a_job_on_a_database_gives_the_losses_of_one_process_on_three_hosts_that_lose_one(lab, tmp_path):
    settings = {"data.tables": shared_data("f1").resolve(), "data.target": "driver_dnf"}
    settings |= {"train.precision": "float64", "train.epochs": 1, "train.batch_size": 256}
    settings |= {"model.hidden": 16, "sampler.fanouts": "6,3"}
    expected = train(None, settings | {"cluster.mode": "local"}).run_dir

    third, log, folder = lab.add(1), tmp_path / "log", lab.head.path(lab.private / "f1")
    placing = {"run.dir": lab.private / "f1", "cluster.heartbeat_timeout": 10, "run.checkpoint_every": 3}
    job = submit(lab, settings | placing, log)
    try:
        until(lambda: len(list(folder.glob("checkpoints/step-*"))) > 1 or job.poll() is not None, 400, log.read_text)
    finally:
        lab.remove(third)
    assert job.wait(400) == 0, log.read_text()
    assert re.findall(r"cluster: Ray; (\d) hosts", log.read_text()) == ["3", "2"]
    assert_same_records(folder, expected)


@pytest.mark.timeout(600)
def test_a_run_outlives_one_fault_of_each_kind(lab, tmp_path):
    settings = SETTINGS | {"data.cache": f"s3://{BUCKET}/stores"}
    words = [f"{key}={value}" for key, value in settings.items()]
    log = tmp_path / "log"
    assert lab.switch.start(["distgnn", "prepare", *words], log).wait(120) == 0, log.read_text()
    from_s3 = {"data.path": log.read_text().split()[-1], "data.generate": "null"}
    trial = LabTrial(lab, "run", {"sampler.kind": "labor"}, heartbeat=5, seed=0, placing=from_s3)
    assert len(faults.run_faults(trial, faults.ON_THREE_HOSTS, overlap=0)) == 10
    assert trial.finish() >= 2 * STEPS_PER_EPOCH
    assert trial.output.count("fetching s3://") > 2
    assert "Traceback" not in trial.output
