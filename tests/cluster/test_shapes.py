"""Runs on one Ray that the tests share, against the same run in one process."""

import os
import re
import resource
import signal

import numpy as np
import pytest
import ray
import torch

from distgnn import Run, train
from distgnn.errors import RunError, Unrecovered
from distgnn.training.folder.checkpoint import Checkpoint
from distgnn.training.folder.run_files import checkpoints_in
from tests.support import SMALL, losses, records, tiny_ogb
from tests.training.learned import keys_for, saved_table

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("in_tmp_path", "shared_ray")]

EXACT = SMALL | {"train.precision": "float64", "data.random_edge_seed": 0}


def shape(partitions, trainers):
    return {"cluster.mode": "ray", "cluster.partitions": partitions, "cluster.trainers": trainers}


def assert_same_run(first, second):
    assert len(losses(first.run_dir)) >= 20
    np.testing.assert_allclose(losses(first.run_dir), losses(second.run_dir), rtol=0, atol=1e-9)
    assert [r for r in records(first.run_dir) if "valid" in r] == [r for r in records(second.run_dir) if "valid" in r]
    assert first.valid == second.valid
    assert first.test == pytest.approx(second.test, abs=1e-6)  # rounding may break a tie in AUROC


@pytest.mark.parametrize(
    ("cluster", "settings"),
    [
        (shape(2, 2), {}),
        (
            shape(3, 2),
            {"model.kind": "gcn", "model.input_dropout": 0.2, "sampler.mask": "mask", "eval.metric": "auroc"},
        ),
        (shape(2, 3), {"sampler.kind": "labor", "sampler.prob": "prob", "sampler.kappa": 4, "eval.fanouts": [3, 3]}),
    ],
    ids=["sage", "gcn-mask", "labor"],
)
def test_float64_losses_and_scores_agree_with_one_process(cluster, settings):
    assert_same_run(train(None, EXACT | settings), train(None, EXACT | settings | cluster))


@pytest.mark.parametrize("cluster", [shape(2, 2), shape(3, 2)], ids=["2x2", "3x2"])
def test_the_first_float32_loss_and_gradient_agree_with_one_process(cluster):
    def first_step(settings):
        folder = train(None, settings | {"run.max_steps": 1}).run_dir
        state = Checkpoint.read(checkpoints_in(folder)[-1]).optimizer
        # After one step, Adam's first moment is a tenth of the gradient.
        return np.concatenate(
            [losses(folder), *(10 * state[key].ravel() for key in sorted(state) if key.endswith("/exp_avg"))]
        )

    expected = first_step(SMALL)
    assert np.abs(expected[1:]).max() > 0.01
    np.testing.assert_allclose(first_step(SMALL | cluster), expected, rtol=0, atol=1e-5)


def test_more_trainers_than_seeds_and_an_evaluation_set_that_does_not_divide(tmp_path):
    # 7 training nodes in batches of 3; the wide graph spreads evaluation over several chunks.
    edges = np.random.default_rng(0).integers(0, 70_000, (99_000, 2))
    folder = tiny_ogb(tmp_path / "in", nodes=70_000, edges=edges)
    settings = EXACT | {"data.path": folder, "train.batch_size": 3, "train.epochs": 7, "eval.metric": "auroc"}
    assert_same_run(train(None, settings), train(None, settings | shape(1, 4)))


def test_changed_weights_reach_the_partitions_and_a_resume_on_another_shape():
    def start(settings):
        with Run(None, EXACT | {"sampler.prob": "prob"} | settings) as run:
            run.train(until=4)
            run.set_weights(np.arange(run.graph.num_edges) % 4)
            run.set_weights(0, np.arange(9000), step=15)
            run.train(until=10)
        return run.dir

    local = train(None, {"resume": start({})})
    assert_same_run(local, train(None, {"resume": start(shape(3, 2))} | shape(2, 1)))


def test_learned_vectors_outlive_a_killed_trainer_and_resume_on_another_shape(tmp_path, capsys):
    keys = keys_for(tmp_path) | {"train.epochs": 3, "optim.clip": 0.01}
    with Run(None, keys | shape(1, 3)) as run:
        run.train(until=6)
        os.kill(run._started()._workers.on_trainers(lambda trainer: os.getpid())[1], signal.SIGKILL)
        run.train(until=9)
    assert int(re.search(r"going on from step (\d+) \(retry 1", capsys.readouterr().err)[1]) < 6
    resumed, alone = train(None, {"resume": run.dir} | shape(1, 2)), train(None, keys)
    np.testing.assert_allclose(losses(resumed.run_dir), losses(alone.run_dir), rtol=0, atol=1e-9)
    np.testing.assert_allclose(saved_table(resumed.run_dir), saved_table(alone.run_dir), rtol=0, atol=1e-9)
    assert resumed.test == pytest.approx(alone.test, abs=1e-6)


def test_asking_for_more_cpus_than_there_are_names_them():
    with pytest.raises(RunError, match=r"asks for 2000.* CPUs"):
        train(None, SMALL | shape(1, 2) | {"cluster.trainer_cpus": 1000, "cluster.resource_timeout": 1})


def test_too_few_hosts_are_awaited_for_a_stated_time():
    with pytest.raises(Unrecovered, match=r"needs 2 hosts with CPUs, and Ray has 1, after a wait of 1 s"):
        train(None, SMALL | shape(2, 2) | {"cluster.min_hosts": 2, "cluster.host_timeout": 1})


def test_cpus_that_others_hold_are_awaited_for_a_stated_time():
    held = ray.util.placement_group([{"CPU": ray.cluster_resources()["CPU"]}])
    assert held.wait(30)
    try:
        with pytest.raises(RunError, match="did not come free"):
            train(None, SMALL | shape(1, 1) | {"cluster.resource_timeout": 1})
    finally:
        ray.util.remove_placement_group(held)


class Reuses(torch.nn.Linear):
    def forward(self, blocks, x):
        def faults():
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            bytearray(100 << 20)
            return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

        if blocks[-1].num_dst >= 10:  # not the trial batch
            assert min(faults() for _ in range(3)) < 10, "a large block is faulted in afresh"
        return super().forward(x[: blocks[-1].num_dst])


def test_a_trainer_reuses_large_blocks_of_memory():
    assert train(None, SMALL | shape(1, 1) | {"run.max_steps": 1}, model=Reuses).step == 1


class FailsLater(torch.nn.Linear):
    """It passes the trial batch."""

    def forward(self, blocks, x):
        assert blocks[-1].num_dst < 10, "too many seeds for me"
        return super().forward(x[: blocks[-1].num_dst])


def test_an_error_in_the_users_code_is_shown_once_and_not_retried(capsys):
    with pytest.raises(RunError, match=r"(?s)trainer \d.* failed.*in forward.*too many seeds for me") as raised:
        train(None, SMALL | shape(1, 2), model=FailsLater)
    assert str(raised.value).count("AssertionError") == 1
    assert "retry" not in capsys.readouterr().err
