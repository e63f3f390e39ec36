"""Training, a kill and a resume through Ray on real GPUs."""

import numpy as np
import pytest
import torch

from tests.support import SMALL, losses

pytest.importorskip("ray", reason="needs Ray")
pytest.importorskip("omegaconf", reason="needs OmegaConf")

from distgnn import train
from tests.cluster.conftest import command  # noqa: F401

pytestmark = [pytest.mark.cuda, pytest.mark.gpu]


@pytest.mark.parametrize("gpus", [1, 2])
def test_a_killed_run_on_gpus_resumes_to_the_cpus_losses(command, tmp_path, gpus):  # noqa: F811
    if torch.cuda.device_count() < gpus:
        pytest.skip(f"needs {gpus} GPUs")
    same = {"train.precision": "float64", "train.batch_size": 1, "train.epochs": 3, "optim.lr": 0.0001}
    placed = "train.device=cuda", f"cluster.trainers={gpus}", "gpu.cache_gb=0.00002", "gpu.features=uva"
    settings = *(f"{key}={value}" for key, value in same.items()), *placed, "run.checkpoint_every=7"
    killed = command(*settings)
    killed.until_step(20)
    killed.process.kill()
    killed.until(lambda: not killed.leftovers(), seconds=20)

    resumed = command(*settings)
    assert resumed.wait() == 0, resumed.output
    assert "going on from step" in resumed.output
    assert f"on {gpus} GPU" in resumed.output
    expected = train(None, SMALL | same | {"train.device": "cpu", "run.dir": tmp_path / "cpu"})
    np.testing.assert_allclose(losses(resumed.run_dir), losses(expected.run_dir), rtol=0, atol=1e-8)
