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
import pyarrow.parquet
import pytest

from distgnn import predict, train
from distgnn.errors import DataError, RunError
from distgnn.graph import Store
from distgnn.training.folder.checkpoint import Checkpoint
from distgnn.training.folder.run_files import read_latest
from tests.support import records

FORMATS = Path(__file__).with_name("formats")
FIXTURES = sorted(path.name for path in FORMATS.iterdir())


@pytest.fixture
def expected(name, tmp_path, monkeypatch):
    """Goes to a copy of the fixture, whose files have new times as after any checkout."""
    monkeypatch.chdir(shutil.copytree(FORMATS / name, tmp_path / "copy", copy_function=shutil.copy))
    return json.loads(Path("expected.json").read_text())


def assert_goes_on_as_recorded(result, expected):
    losses = [record["loss"] for record in records(result.run_dir) if "loss" in record]
    np.testing.assert_allclose(losses, expected["losses"], rtol=0, atol=1e-9)
    ((metric, score),) = expected["test"].items()
    assert next(iter(result.test)) == metric
    assert result.test[metric] == pytest.approx(score, abs=1e-9)


@pytest.mark.parametrize("name", FIXTURES)
def test_a_released_store_and_checkpoint_give_the_recorded_losses(expected, capsys):
    assert Checkpoint.read(Path("checkpoint.safetensors")).target is None
    result = train(None, ["resume=checkpoint.safetensors"])
    assert "taken for a copy" not in capsys.readouterr().err
    assert_goes_on_as_recorded(result, expected)
    assert read_latest(result.run_dir).target["metric"] in expected["test"]


@pytest.mark.parametrize("name", ["v2_labor", "v2_time_cuts"])
def test_a_released_checkpoint_gives_the_recorded_predictions(expected):
    written = pyarrow.parquet.read_table(predict("checkpoint.safetensors", "out.parquet", **expected["predict"]))
    assert written.to_pydict() == {name: pytest.approx(values) for name, values in expected["predictions"].items()}


@pytest.mark.parametrize("name", ["v2_link"])
def test_a_released_run_keeps_its_choices_through_a_checkpoint_of_today_and_without_its_tables(expected):
    step = Checkpoint.read(Path("checkpoint.safetensors")).step
    assert not train(None, ["resume=checkpoint.safetensors", "run.dir=run", f"run.max_steps={step + 1}"]).finished
    Path("edges.csv").unlink()
    assert_goes_on_as_recorded(train(None, ["run.dir=run"]), expected)


@pytest.mark.parametrize("name", ["v2_link"])
def test_a_released_run_whose_table_has_grown_is_refused_with_a_way_to_go_on(expected):
    (store,) = Path("cache").resolve().glob("*/")
    edges = Path("edges.csv")
    edges.write_text(edges.read_text() + "a1,new\n")
    with pytest.raises(RunError, match=f"other data.*\n.*data.path={store},"):
        train(None, ["resume=checkpoint.safetensors"])
    assert_goes_on_as_recorded(train(None, ["resume=checkpoint.safetensors", f"data.path={store}"]), expected)

    shutil.rmtree(store)
    with pytest.raises(RunError, match=r"store is gone.*train\.init_from"):
        train(None, ["resume=checkpoint.safetensors"])
    edges.unlink()
    with pytest.raises(DataError, match=r"edges\.csv does not exist"):
        train(None, ["resume=checkpoint.safetensors"])


@pytest.mark.parametrize(
    ("name", "table", "old", "new"),
    [
        ("v2_labor", "nodes.csv", "a0,1.37,r,0,yes", "a0,1.37,r,0, no"),
        ("v2_time_cuts", "nodes.csv", "a0,1.37", "a0,1.73"),
        ("v2_link", "edges.csv", "a24,a14", "a24,a15"),
    ],
)
def test_an_edit_that_keeps_a_tables_size_is_not_taken_for_a_copy(expected, table, old, new):
    Path(table).write_text(Path(table).read_text().replace(old, new))
    with pytest.raises(RunError, match="other data"):
        train(None, ["resume=checkpoint.safetensors"])


def test_released_stores_give_their_ids_labels_and_negatives():
    nodes, links = Store.open(FORMATS / "v2/store"), Store.open(FORMATS / "v2/links")
    assert (nodes.task, links.task) == ("node", "link")
    assert nodes.ids([0, 1, 2]).to_pylist() == links.ids([0, 1, 2]).to_pylist() == ["007", "7", "é"]
    assert [nodes.class_names[label] for label in nodes.labels[nodes.nodes_of([0, 29])]] == ["low", "high"]
    assert links.negative_pairs["test"].shape == links.splits["test"].shape
