"""Stores and checkpoints of every released format still open, and go on as they did when they were written.

Each folder in formats/ has a small generated store, a checkpoint of a run on it that has changed weights, and the
losses that followed. They are never written again: a new format version gets a new folder.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from distgnn import train
from tests.support import records


@pytest.mark.parametrize("fixture", sorted(Path(__file__).with_name("formats").iterdir()), ids=lambda path: path.name)
def test_a_released_store_and_checkpoint_give_the_recorded_losses(fixture, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(fixture, tmp_path / "copy"))
    result = train(None, ["resume=checkpoint.safetensors"])
    expected = json.loads(Path("expected.json").read_text())
    losses = [record["loss"] for record in records(result.run_dir) if "loss" in record]
    np.testing.assert_allclose(losses, expected["losses"], rtol=0, atol=1e-9)
    assert result.test == expected["test"]
