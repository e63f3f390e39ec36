"""Stores and checkpoints of every released format still open, and go on as they did when they were written.

Each folder in formats/ has a small generated store, a checkpoint of a run on it, and the losses that followed.
In v1, the run has changed weights; v2 also has the tables, and a link store. The runs in v2_* stopped in mid-epoch,
and have their tables, their store in `cache`, and some of the checkpoint's predictions. They are never written again:
a new format version gets a new folder.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from distgnn import train
from distgnn.data.config import DataConfig
from distgnn.data.prepare import prepare_store
from distgnn.graph import Store
from tests.support import records


@pytest.mark.parametrize("fixture", sorted(Path(__file__).with_name("formats").iterdir()), ids=lambda path: path.name)
def test_a_released_store_and_checkpoint_give_the_recorded_losses(fixture, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(fixture, tmp_path / "copy"))
    store = [f"data.path={path}" for path in Path().glob("cache/*/")]
    result = train(None, ["resume=checkpoint.safetensors", *store])
    expected = json.loads(Path("expected.json").read_text())
    losses = [record["loss"] for record in records(result.run_dir) if "loss" in record]
    np.testing.assert_allclose(losses, expected["losses"], rtol=0, atol=1e-9)
    assert result.test == expected["test"]


@pytest.mark.parametrize(("name", "task"), [("store", "node"), ("links", "link")])
def test_released_tables_give_the_released_store(name, task):
    """Otherwise a run on tables could not be resumed after an upgrade, or on another host."""
    fixture = Path(__file__).with_name("formats") / "v2"
    keys = json.loads((fixture / "expected.json").read_text())["keys"]
    config = DataConfig(nodes=str(fixture / "nodes.csv"), edges=str(fixture / "edges.csv"), **keys)
    released = Store.open(fixture / name)
    assert prepare_store(config, task).fingerprint == released.fingerprint
    assert (released.task, released.ids([0, 1, 2]).to_pylist()) == (task, ["007", "7", "é"])
    if task == "node":
        assert released.label_values(released.labels[released.nodes_of([0, 29])]).to_pylist() == ["low", "high"]
    else:
        assert released.negative_pairs["test"].shape == released.splits["test"].shape
