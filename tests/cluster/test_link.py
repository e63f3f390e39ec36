import numpy as np
import pytest

from distgnn import predict, train
from distgnn.config import parse_overrides
from distgnn.training.folder.run_files import read_latest
from tests.link_support import LINKS
from tests.support import losses
from tests.timed_support import events, keys_for, read

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("in_tmp_path")]


def test_link_losses_agree_with_one_process_across_a_kill_and_a_change_of_shape(command):
    settings = LINKS | {
        "model.kind": "gcn",
        "link.decoder": "mlp",
        "link.negative_kind": "in-batch",
        "link.negatives": 2,
        "train.precision": "float64",
        "train.batch_size": 16,
        "train.epochs": 1,
        "run.checkpoint_every": 7,
    }
    expected = train(None, settings)
    typed = [f"{key}={value}" for key, value in parse_overrides(settings).items()]

    killed = command(*typed, "cluster.mode=ray", "cluster.partitions=2", "cluster.trainers=2")
    killed.until_step(30)
    killed.process.kill()
    killed.until(lambda: not killed.alive(), seconds=20)
    assert 0 < read_latest(killed.run_dir).step < len(losses(expected.run_dir))

    resumed = train(
        None, {"resume": killed.run_dir, "cluster.mode": "local", "cluster.partitions": None, "cluster.trainers": None}
    )
    np.testing.assert_allclose(losses(resumed.run_dir), losses(expected.run_dir), rtol=0, atol=1e-9)
    assert resumed.test == pytest.approx(expected.test, abs=1e-6)


def test_timed_links_train_and_predict_as_in_one_process(tmp_path):
    settings = keys_for("link", tmp_path, events(np.random.default_rng(0)))
    expected = train(None, settings)
    result = train(None, settings | {"cluster.mode": "ray", "cluster.partitions": 2, "cluster.trainers": 2})
    np.testing.assert_allclose(losses(result.run_dir), losses(expected.run_dir), rtol=0, atol=1e-9)
    assert result.test == pytest.approx(expected.test, abs=1e-6)
    ours = read(predict(result.run_dir, "out.parquet", {"cluster.mode": "ray"}, split="test"))["score"]
    theirs = read(predict(expected.run_dir, "out.parquet", split="test"))["score"]
    assert ours == pytest.approx(theirs, abs=1e-9)
