import json

import numpy as np
import pytest

from distgnn import Run, train
from distgnn.errors import ConfigError, DataError, RunError
from distgnn.training.folder import checkpoint
from distgnn.training.folder.run_files import checkpoints_in, read_latest
from tests.support import SMALL, contents, losses, records, tiny_ogb, weights

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def run(folder, **changes):
    return train(None, SMALL | {"run.dir": folder} | {key.replace("__", "."): value for key, value in changes.items()})


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return run(tmp_path_factory.mktemp("whole"))


def test_a_run_learns_and_leaves_the_documented_folder(whole):
    names = {str(path.relative_to(whole.run_dir)) for path in contents(whole.run_dir)}
    steps = {"checkpoints/step-00000016.safetensors", "checkpoints/step-00000024.safetensors"}
    (events,) = (name for name in names if name.startswith("logs/"))
    records_and_results = {"metrics.jsonl", "timings.jsonl", "result.json", "details.json", events}
    assert names == {"config.yaml", "checkpoints/best.safetensors", *steps, *records_and_results}
    assert records(whole.run_dir)[0] == {"step": 1, "epoch": 1, "loss": losses(whole.run_dir)[0]}
    assert json.loads((whole.run_dir / "result.json").read_text())["test"] == whole.test.all
    assert whole.test["accuracy"] > 0.6


def test_the_result_is_that_of_the_best_validation_epoch():
    result = run("a", optim__lr=0.5, train__epochs=12)
    scores = [record["valid"]["accuracy"] for record in records("a") if "valid" in record]
    assert max(scores) > scores[-1]
    assert (result.best_epoch, result.valid["accuracy"]) == (1 + np.argmax(scores), max(scores))
    assert checkpoint.Checkpoint.read(result.run_dir / "checkpoints/best.safetensors").step == 8 * result.best_epoch


@pytest.mark.parametrize("stop", [3, 8, 13])
def test_a_stopped_run_resumes_to_the_same_bits(whole, stop):
    assert not run("a", run__max_steps=stop).finished
    with open("a/metrics.jsonl", "a") as file:  # noqa: PTH123 - as a kill leaves it
        file.write(f'{{"step": {stop + 1}, "epoch": 1, "loss": 9}}\n{{"step": 1')
    assert train(None, ["resume=a", "run.max_steps=null"]).test == whole.test
    assert weights("a") == weights(whole.run_dir)
    assert records("a") == records(whole.run_dir)


@pytest.mark.parametrize("optim", [{"optim__kind": "sgd", "optim__momentum": 0.9}, {"optim__kind": "adamw"}], ids=str)
def test_other_optimizers_resume_to_the_same_bits(optim):
    run("a", run__max_steps=9, **optim)
    run("b", run__max_steps=4, **optim)
    run("b", run__max_steps=9, **optim)
    assert weights("a") == weights("b")


def test_a_finished_run_answers_without_writing_and_can_be_extended(whole):
    first = run("a", train__epochs=2)
    before = contents("a")
    assert run("a", train__epochs=2, cluster__mode="ray") == first
    assert contents("a") == before
    assert run("a").test == whole.test


def test_the_saved_config_repeats_the_run(whole):
    train(whole.run_dir / "config.yaml", {"run.dir": "again"})
    assert weights("again") == weights(whole.run_dir)


def test_an_earlier_checkpoint_goes_on_in_a_new_folder(whole):
    before = contents(whole.run_dir)
    result = train(None, {"resume": checkpoints_in(whole.run_dir)[0]})
    assert result.run_dir.parent.name == "runs"
    assert records(result.run_dir) == records(whole.run_dir)
    assert contents(whole.run_dir) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0, now 1"),
        ({"model__hidden": 8}, "model.hidden"),
        ({"data__generate__seed": 1}, "other data"),
    ],
)
def test_a_folder_with_another_run_is_refused_and_untouched(whole, change, message):
    before = contents(whole.run_dir)
    with pytest.raises(RunError, match=message):
        run(whole.run_dir, **change)
    assert contents(whole.run_dir) == before


def test_a_resume_into_a_new_folder_takes_along_what_belongs_to_the_run(whole, tmp_path):
    run("a", run__max_steps=9)
    assert not train(None, ["resume=a", "run.dir=b"]).finished
    assert (tmp_path / "b/checkpoints/best.safetensors").exists()
    assert records("b") == records("a")

    (tmp_path / "a/kept").mkdir()
    (tmp_path / "a/kept/copy").write_bytes(checkpoints_in(whole.run_dir)[0].read_bytes())
    with pytest.raises(RunError, match="already holds a run"):
        train(None, ["resume=a/kept/copy", "run.dir=b"])
    assert records(train(None, ["resume=a/kept/copy"]).run_dir)[0]["step"] == 17


def test_a_model_too_large_for_memory_gets_a_short_error():
    with pytest.raises(RunError, match=r"Out of memory.*model\.hidden"):
        run("a", model__hidden=10**13)


def test_bfloat16_learns_about_as_well(whole):
    result = run("a", train__precision="bfloat16")
    assert 1e-5 < np.abs(losses("a") - losses(whole.run_dir)).max() < 0.05
    assert result.test["accuracy"] == pytest.approx(whole.test["accuracy"], abs=0.03)


def test_two_runs_cannot_share_a_folder():
    with Run(None, SMALL | {"run.dir": "a"}), pytest.raises(RunError, match="Another process"):
        run("a")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-100],
        lambda data: b"",
        lambda data: data[:-9] + b"\x7f" + data[-8:],
        lambda data: data.replace(b"0.01", b"0.02"),
    ],
)
def test_a_damaged_checkpoint_is_named_and_the_one_before_still_serves(whole, tmp_path, damage):
    run("a", run__max_steps=11)
    latest = checkpoints_in(tmp_path / "a")[-1]
    latest.write_bytes(damage(latest.read_bytes()))
    before = contents("a")
    with pytest.raises(DataError, match=r"(?s)step-00000011.*damaged.*go on from step-00000008"):
        train(None, ["resume=a"])
    assert contents("a") == before
    latest.unlink()
    run("a")
    assert weights("a") == weights(whole.run_dir)


def test_a_checkpoint_from_a_later_release_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "VERSION", 99)
        run("a", run__max_steps=1)
    with pytest.raises(DataError, match=r"format 99.*Upgrade"):
        run("a")
    with pytest.raises(ConfigError, match="does not exist"):
        train(None, ["resume=nowhere"])


def test_a_loss_that_turns_nan_stops_the_run_and_keeps_a_good_checkpoint(tmp_path):
    with pytest.raises(RunError, match=r"(?s)(loss is (nan|inf) at|not finite after) step.*optim.lr"):
        run("a", optim__kind="sgd", optim__lr=1e6, run__checkpoint_every=2)
    kept = read_latest(tmp_path / "a")
    assert kept.step >= 2
    assert all(np.isfinite(array).all() for array in kept.model.values())
    assert np.isfinite(losses("a")).all()
    assert not (tmp_path / "a/result.json").exists()


def test_unlabelled_entries_are_left_out_of_a_multi_label_loss(tmp_path):
    labels = np.random.default_rng(0).integers(0, 2, (40, 3)).astype(float)
    labels[:7, 2] = labels[20:25, 0] = np.nan
    tiny_ogb(tmp_path / "in", labels=labels)
    result = run("a", data__path="in", optim__kind="sgd", train__epochs=1)
    before, after = (checkpoint.Checkpoint.read(path).model["layers.1.bias"] for path in checkpoints_in(tmp_path / "a"))
    assert (before != after).tolist() == [True, True, False]
    assert losses("a")[0] == pytest.approx(np.log(2), abs=0.2)
    assert 0 < result.test["auroc"] < 1


def test_a_run_without_validation_nodes_scores_its_last_model(tmp_path):
    tiny_ogb(tmp_path / "in", splits=(range(9), [], range(9, 40)))
    result = run("a", data__path="in")
    assert (result.valid, result.best_epoch, list(result.test)) == ({}, 3, ["accuracy"])


def test_changed_weights_start_at_their_step_and_survive_a_resume():
    settings = SMALL | {"data.random_edge_seed": 0, "sampler.prob": "prob", "run.max_steps": 14, "cluster.prefetch": 6}
    train(None, settings | {"run.dir": "fixed"})

    def change(run):
        run.train(until=3)
        run.set_weights(0, np.arange(0, run.graph.num_edge_ids, 7), step=5)
        run.set_weights(np.arange(run.graph.num_edge_ids) % 3, step=10)

    with Run(None, settings | {"run.dir": "changed"}) as changed:
        change(changed)
        with pytest.raises(ConfigError, match="at least 4"):
            changed.set_weights(1, step=3)
        changed.finish()
    assert (losses("fixed") == losses("changed")).tolist() == [True] * 4 + [False] * 10

    with Run(None, settings | {"run.dir": "resumed"}) as resumed:
        change(resumed)
    for stop in (7, 11, 14):
        train(None, {"resume": "resumed", "run.max_steps": stop})
    assert weights("resumed") == weights("changed")
