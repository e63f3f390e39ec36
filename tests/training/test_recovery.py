"""The coordinator and real trainers on several hosts in one process, with scripted faults."""

import os
import re
import signal
from types import SimpleNamespace

import numpy as np
import pytest

from distgnn import Run, train
from distgnn.errors import ConfigError, Unrecovered, WorkerLost
from distgnn.training import coordinator, inference, saver
from distgnn.training.folder.run_files import checkpoints_in, read_latest
from distgnn.training.recovery import Retries
from distgnn.training.trainer import Trainer
from tests.partition.threads import ThreadWorkers, use_threads
from tests.support import SMALL, losses, records, tiny_ogb, weights

pytestmark = pytest.mark.usefixtures("in_tmp_path")

EXACT = SMALL | {"train.precision": "float64", "data.random_edge_seed": 0, "sampler.prob": "prob"}
THREE_HOSTS, TWO_HOSTS, ALONE = ((0, 1, 2), (0, 1, 2)), ((0, 1, 0), (0, 0, 1)), ((0, 1), (1,))


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    monkeypatch.setattr(inference, "CHUNK_EDGES", 6000)


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    return train(None, EXACT | {"run.dir": tmp_path_factory.mktemp("calm")})


def assert_same_run(result, expected):
    np.testing.assert_allclose(losses(result.run_dir), losses(expected.run_dir), rtol=0, atol=1e-9)
    assert [r | {"loss": 0} for r in records(result.run_dir)] == [r | {"loss": 0} for r in records(expected.run_dir)]
    assert result.test == pytest.approx(expected.test, abs=1e-6)
    assert result.best_epoch == expected.best_epoch


def dying(ranks, step, evaluating=False, times=1):
    """These trainers die when a reduction ends after `step` steps, while on the others it succeeds."""
    left = dict.fromkeys(ranks, times)

    def fault(rank, trainer):
        if left.get(rank) and trainer.step == step and trainer._replica.model.training != evaluating:
            left[rank] -= 1
            raise WorkerLost(f"trainer {rank} died")

    return fault


@pytest.mark.parametrize(
    "settings",
    [
        {"model.kind": "gcn", "train.class_weights": [1, 5, 0.2, 2], "optim.clip": 0.1, "optim.schedule": "cosine"},
        {"sampler.kind": "labor", "train.feature_precision": "float16", "train.balanced_seeds": True},
        {"train.task": "link", "link.decoder": "mlp", "link.dim": 8, "train.batch_size": 2500, "train.epochs": 2},
    ],
    ids=["class-weights", "half", "link"],
)
def test_several_hosts_give_the_run_of_one_process(monkeypatch, tmp_path, settings):
    expected = train(None, EXACT | settings)
    use_threads(monkeypatch, tmp_path, [((0, 1, 1), (0, 1, 1, 2))])
    assert_same_run(train(None, EXACT | settings), expected)


def test_trainers_that_get_different_classes_give_the_one_trainer_gradient(monkeypatch, tmp_path):
    # Ranges of ids are ranges of classes here, and a trainer's seeds are those of its host.
    folder = tiny_ogb(tmp_path / "in", nodes=60, train=45, labels=np.arange(60) // 15 % 3)
    settings = EXACT | {"data.path": folder, "train.batch_size": 45, "train.class_weights": [1, 10, 100]}
    expected = train(None, settings)
    monkeypatch.setattr("distgnn.partition.shipments.owners_of", lambda *_: np.uint16(np.arange(60) // 15 % 3))
    use_threads(monkeypatch, tmp_path, [THREE_HOSTS])
    assert_same_run(train(None, settings), expected)


def test_a_reduction_that_ends_on_one_survivor_and_fails_on_another_is_applied_once(monkeypatch, tmp_path, calm):
    made = use_threads(monkeypatch, tmp_path, [THREE_HOSTS, TWO_HOSTS], dying([0, 1], 12))
    monkeypatch.setattr(
        "tests.partition.threads.ThreadWorkers._dead", property(lambda _: {1}, lambda *_: None), raising=False
    )
    assert_same_run(train(None, EXACT), calm)
    assert made[0].steps_at_loss == [12, 13]


@pytest.mark.parametrize(
    ("ranks", "step", "evaluating", "goes_on_from"),
    [([1], 7, False, 8), ([0], 16, True, 16), ([2], 24, True, 24), ([0, 1, 2], 13, False, 8), ([0, 1, 2], 16, True, 8)],
    ids=["at-an-epochs-end", "in-validation", "in-the-last-validation", "all", "all-in-validation"],
)
def test_a_run_goes_on_smaller_from_its_survivor_or_else_its_checkpoint(
    monkeypatch, tmp_path, capsys, calm, ranks, step, evaluating, goes_on_from
):
    use_threads(monkeypatch, tmp_path, [THREE_HOSTS, ALONE], dying(ranks, step, evaluating))
    assert_same_run(train(None, EXACT), calm)
    assert f"going on from step {goes_on_from} (retry 1 of 3)" in capsys.readouterr().err


def test_a_run_that_loses_all_trainers_goes_on_from_the_checkpoint_that_time_brought(
    monkeypatch, tmp_path, capsys, calm
):
    monkeypatch.setattr(coordinator, "SPAN_SECONDS", 0)  # so that the clock is read after each step
    use_threads(monkeypatch, tmp_path, [THREE_HOSTS, ALONE], dying([0, 1, 2], 13))
    assert_same_run(train(None, EXACT | {"run.checkpoint_seconds": 1e-9}), calm)
    assert "going on from step 13 (retry 1 of 3)" in capsys.readouterr().err


def test_a_run_grows_at_the_end_of_an_epoch(monkeypatch, tmp_path, calm):
    made = use_threads(monkeypatch, tmp_path, [ALONE, TWO_HOSTS, THREE_HOSTS])
    assert_same_run(train(None, EXACT), calm)
    assert made[0].groups == 3


def test_changed_weights_outlive_the_partitions_that_held_them(monkeypatch, tmp_path):
    def run():
        with Run(None, EXACT) as run:
            run.train(until=3)
            run.set_weights(np.arange(run.graph.num_edges) % 4)
            run.set_weights(0, np.arange(9000), step=15)
            return run.finish()

    expected = run()
    use_threads(monkeypatch, tmp_path, [THREE_HOSTS, TWO_HOSTS], dying([1], 11))
    assert_same_run(run(), expected)


def test_retries_are_bounded_and_the_run_can_be_resumed(monkeypatch, tmp_path, calm):
    with monkeypatch.context() as patch:
        made = use_threads(patch, tmp_path, [ALONE], dying([0], 10, times=99))
        with pytest.raises(Unrecovered, match=r"(?s)trainer 0 died.*after 2 retries.*cluster\.max_retries"):
            train(None, EXACT | {"run.dir": "a", "cluster.max_retries": 2})
    assert made[0].groups == 3
    assert_same_run(train(None, ["resume=a"]), calm)


def test_a_failure_keeps_the_workers_output_and_names_the_file(monkeypatch, tmp_path, capsys):
    made = use_threads(monkeypatch, tmp_path, [ALONE], dying([0], 2, times=99))
    monkeypatch.setattr(ThreadWorkers, "recent_output", lambda self: f"last words of group {made[0].groups}")
    with pytest.raises(Unrecovered) as raised:
        train(None, EXACT | {"run.dir": "a", "cluster.max_retries": 1})
    log = tmp_path / "a" / "workers.log"
    assert str(log) in capsys.readouterr().err
    assert str(log) in "".join(raised.value.__notes__)
    assert re.findall(r"trainer 0 died|group \d", log.read_text()) == [
        "trainer 0 died",
        "group 1",
        "trainer 0 died",
        "group 2",
    ]


def test_a_long_epoch_has_checkpoints_by_default(monkeypatch, tmp_path):
    seconds, train_span = [0], Trainer.train

    def at_50_seconds_a_step(self, first, last):
        seconds[0] += 50 * (last - first + 1)
        return train_span(self, first, last)

    monkeypatch.setattr(Trainer, "train", at_50_seconds_a_step)
    for module in (coordinator, saver):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: seconds[0]))
    folder = train(None, EXACT | {"train.epochs": 1, "run.keep_checkpoints": 9}).run_dir
    assert [int(path.stem[5:]) for path in checkpoints_in(folder)] == [0, 3, 6, 8]


def test_progress_starts_the_count_of_retries_again():
    retries = Retries(2)
    assert [retries.allow(step) for step in (5, 5, 6, 6, 6)] == [True, True, True, True, False]


@pytest.mark.parametrize(("step", "evaluating"), [(4, False), (8, True), (24, True)])
def test_sigterm_waits_for_a_checkpoint_and_then_takes_its_course(monkeypatch, tmp_path, calm, step, evaluating):
    sent = []

    def terminate(rank, trainer):
        if not sent and trainer.step == step and trainer._replica.model.training != evaluating:
            sent.append(os.kill(os.getpid(), signal.SIGTERM))

    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(inference, "CHUNK_EDGES", 300)
            use_threads(patch, tmp_path, [ALONE], terminate)
            with pytest.raises(KeyboardInterrupt):
                train(None, EXACT | {"run.dir": "a"})
        assert signal.getsignal(signal.SIGTERM) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGTERM, usual)
    saved = read_latest(tmp_path / "a")
    assert (saved.step, saved.due) == (len(losses("a")), evaluating)
    assert step <= saved.step <= step + 4
    assert_same_run(train(None, ["resume=a"]), calm)


def test_a_new_run_starts_from_anothers_weights_on_new_data(calm):
    new_data = EXACT | {"data.generate.nodes": 1400, "run.max_steps": 1, "optim.lr": 1e-300}
    result = train(None, new_data | {"train.init_from": calm.run_dir})
    best = read_latest(calm.run_dir).best.model
    assert weights(result.run_dir) == {name: array.tobytes() for name, array in best.items()}
    assert losses(result.run_dir)[0] < 0.8 * losses(train(None, new_data).run_dir)[0]
    with pytest.raises(ConfigError, match=r"layers\.0\.weight is \[16, 24\] in .*\[16, 26\]"):
        train(None, new_data | {"train.init_from": calm.run_dir, "data.generate.features": 13})
    with pytest.raises(ConfigError, match="nowhere does not exist"):
        train(None, new_data | {"train.init_from": "nowhere"})
