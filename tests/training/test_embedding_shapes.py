"""Learned embeddings give one process's run on several hosts, after a resume, and after a lost host."""

import numpy as np
import pytest

from distgnn import predict, train
from distgnn.errors import WorkerLost
from distgnn.training import answers, inference
from distgnn.training.embeddings import transfer
from distgnn.training.group import Group
from tests import timed_support
from tests.partition.threads import use_threads
from tests.support import SMALL, losses
from tests.timed_support import read
from tests.training.learned import ITEMS, USERS, WIDTH, keys_for, saved_table

pytestmark = pytest.mark.usefixtures("in_tmp_path")

THREE_HOSTS, TWO_HOSTS = ((0, 1, 2), (0, 1, 2)), ((0, 1, 0), (0, 1))
CLIPPED = {"optim.clip": 0.01, "optim.schedule": "cosine", "optim.weight_decay": 0.01}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(transfer, "SHARD_NUMBERS", 23 * WIDTH)
    monkeypatch.setattr(inference, "CHUNK_EDGES", 6000)
    monkeypatch.setattr(answers, "BATCH_ENTRIES", 1000)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return keys_for(tmp_path_factory.mktemp("listens")) | CLIPPED


@pytest.fixture(scope="module")
def calm(keys, tmp_path_factory):
    return train(None, keys | {"run.dir": tmp_path_factory.mktemp("calm")})


def assert_same_run(result, expected):
    np.testing.assert_allclose(losses(result.run_dir), losses(expected.run_dir), rtol=0, atol=1e-9)
    np.testing.assert_allclose(saved_table(result.run_dir), saved_table(expected.run_dir), rtol=0, atol=1e-9)
    assert (result.best_epoch, result.test) == (expected.best_epoch, pytest.approx(expected.test, abs=1e-6))


def test_three_hosts_each_hold_a_third_reduce_none_of_it_and_give_the_same_run(keys, calm, monkeypatch, tmp_path):
    expected = read(predict(calm.run_dir, "alone.parquet", output="embeddings"))
    made, reduced, add_up = use_threads(monkeypatch, tmp_path, [THREE_HOSTS]), [], Group.sum
    monkeypatch.setattr(Group, "sum", lambda self, tensor: (reduced.append(tensor.numel()), add_up(self, tensor)))
    result = train(None, keys | {"run.max_steps": 3})
    assert max(reduced) < WIDTH
    assert [len(trainer.embeddings.held) for trainer in made[0]._trainers] == [22, 22, USERS + ITEMS - 44]
    assert_same_run(train(None, {"resume": result.run_dir, "run.max_steps": None}), calm)
    found = read(predict(calm.run_dir, "spread.parquet", output="embeddings"))
    np.testing.assert_allclose(found["embedding"], expected["embedding"], atol=1e-6)


def test_a_resume_is_exact_and_may_change_the_shape(keys, calm, monkeypatch, tmp_path):
    begun = train(None, keys | {"run.max_steps": 5}).run_dir
    moved = train(None, {"resume": begun, "run.dir": "moved", "run.max_steps": None})
    assert losses(moved.run_dir).tolist() == losses(calm.run_dir).tolist()
    assert saved_table(moved.run_dir).tobytes() == saved_table(calm.run_dir).tobytes()
    use_threads(monkeypatch, tmp_path, [TWO_HOSTS])
    assert_same_run(train(None, {"resume": begun, "run.max_steps": None}), calm)


@pytest.mark.parametrize("moment", ["in a step", "while saving"])
def test_a_host_is_lost_with_its_rows_and_the_run_goes_back_to_its_checkpoint(
    keys, calm, monkeypatch, tmp_path, moment
):
    lost, last_step = [], len(losses(calm.run_dir))

    def lose_once(rank, trainer):
        if rank == 1 and not lost and trainer.step == (last_step - 2 if moment == "in a step" else last_step):
            lost.append(trainer.step)
            trainer.embeddings.held[:] = np.nan
            raise WorkerLost("trainer 1 died")

    made = use_threads(
        monkeypatch, tmp_path, [THREE_HOSTS, TWO_HOSTS], lose_once if moment == "in a step" else lambda *_: None
    )
    if moment == "while saving":
        learned_rows = transfer.Workers.learned_rows

        def failing(workers, start, stop):
            if start > 0:
                lose_once(1, workers._trainers[1])
            return learned_rows(workers, start, stop)

        monkeypatch.setattr(transfer.Workers, "learned_rows", failing)
    assert_same_run(train(None, keys), calm)
    assert (len(lost), made[0].groups) == (1, 2)


def timed_edges(folder):
    keys = timed_support.keys_for("edge", folder, timed_support.events(np.random.default_rng(0), 150))
    return keys | {"train.epochs": 1, "optim.kind": "adamw", "optim.weight_decay": 0.1}


def an_own_model_with_idle_trainers(folder):
    nodes = {"data.generate": {"nodes": 60, "edges": 300, "features": 3, "classes": 3}, "train.batch_size": 2}
    own = {"model.kind": "tests.training.test_embedding_shapes:own_model", "optim.kind": "sgd", "optim.momentum": 0.9}
    return SMALL | nodes | own | {"train.precision": "float64", "train.epochs": 1}


def own_model(in_dim, out_dim):
    from distgnn.nn import GAT

    assert in_dim == 3 + 4
    return GAT(in_dim, out_dim, hidden=4, dropout=0)


def one_type_of_two(folder):
    model = {"model.kind": "sage", "model.hidden": 8, "model.embedded": ["item"], "model.embedding_dropout": 0.75}
    return keys_for(folder) | model | {"train.epochs": 1}


@pytest.mark.parametrize("case", [timed_edges, an_own_model_with_idle_trainers, one_type_of_two])
def test_other_tasks_and_models_give_the_same_run_on_several_hosts(case, monkeypatch, tmp_path):
    keys = case(tmp_path) | {"model.embeddings": 4, "optim.clip": 0.5}
    expected = train(None, keys)
    assert not np.array_equal(saved_table(expected.run_dir, 0)[:, 0], saved_table(expected.run_dir)[:, 0])
    use_threads(monkeypatch, tmp_path, [((0, 1), (0, 1, 1))])
    assert_same_run(train(None, keys), expected)
