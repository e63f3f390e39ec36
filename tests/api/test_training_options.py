import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from distgnn import train
from distgnn.cli import main
from distgnn.training.folder.checkpoint import Checkpoint
from distgnn.training.folder.run_files import checkpoints_in
from distgnn.training.folder.stages import STAGES
from tests.api.tables import settings
from tests.support import SMALL, losses, records

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_class_weights_and_balanced_seeds_raise_the_rare_classs_recall(tmp_path):
    def recall(name, **options):
        run = train(None, settings(tmp_path, "status", run__dir=name, **options)).run_dir
        return json.loads((run / "details.json").read_text())["test"]["classes"][1]["recall"]

    plain = recall("plain")
    assert recall("balanced", train__class_weights="balanced") > plain + 0.3
    assert recall("listed", train__class_weights=[1, 10]) > plain + 0.3
    assert recall("seeds", train__balanced_seeds=True) > plain + 0.3


def test_early_stopping_keeps_the_lowest_error(tmp_path):
    config = settings(tmp_path, "loss", train__epochs=200, train__patience=2)
    result = train(None, config)
    errors = [record["valid"]["rmse"] for record in records("run") if "valid" in record]
    assert len(errors) == result.best_epoch + 2 < 200
    assert result.best_epoch == 1 + np.argmin(errors) > 1
    assert result.valid["rmse"] == pytest.approx(min(errors))
    assert train(None, config) == result


def test_a_clipped_sgd_step_is_as_long_as_the_schedule_says():
    config = SMALL | {"train.epochs": 1, "train.precision": "float64", "run.checkpoint_every": 1}
    optim = {"kind": "sgd", "lr": 2.0, "clip": 0.001, "schedule": "linear", "warmup_steps": 4}
    run = train(None, config | {"optim": optim, "run.keep_checkpoints": 9}).run_dir
    models = [Checkpoint.read(path).model for path in checkpoints_in(run)]
    weights = [np.concatenate([x.ravel() for _, x in sorted(model.items())]) for model in models]
    lengths = np.linalg.norm(np.diff(weights, axis=0), axis=1)
    np.testing.assert_allclose(lengths, 0.002 * np.array([1, 2, 3, 4, 4, 3, 2, 1]) / 4, rtol=1e-4)


def test_a_resumed_run_has_each_epoch_once_in_its_lines_logs_timings_and_report(tmp_path, capsys):
    train(None, SMALL | {"run.dir": "a", "run.max_steps": 20, "run.keep_checkpoints": 9})
    train(None, {"resume": "a/checkpoints/step-00000008.safetensors", "run.max_steps": None, "run.dir": "b"})
    shown = capsys.readouterr().err
    assert "\x1b" not in shown
    assert "…" not in shown
    (line,) = [line for line in shown.splitlines() if line.startswith("epoch 3/3")]
    assert all(word in line for word in (*STAGES, "bottleneck: "))

    timings = [json.loads(line) for line in (tmp_path / "b" / "timings.jsonl").read_text().splitlines()]
    assert [(timing["epoch"], tuple(timing["stages"])) for timing in timings] == [(e, STAGES) for e in (1, 2, 3)]
    logged = EventAccumulator("a/logs").Reload().Scalars("train/loss")
    np.testing.assert_allclose([event.value for event in logged], losses("a"), rtol=1e-6)
    assert main(["report", "a", "b"]) == 0
    page = (tmp_path / "report.html").read_text()
    assert all(text in page for text in ("unfinished", "The bottleneck is", "Results by class", "run.max_steps"))


def test_a_narrow_terminal_shows_the_bar_and_every_stage():
    code = (
        "from distgnn._console import progress; from distgnn.training.folder.stages import STAGES, describe\n"
        "with progress('training', 10, keep=True) as bar:\n"
        "    bar(5, 'step 12,345, loss 1.2345; ' + describe(dict.fromkeys(STAGES, 1.2)))"
    )
    screen, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", code], stderr=terminal, env=os.environ | {"COLUMNS": "80", "TERM": "xterm"})
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen), os.close(terminal)
    assert all(text in shown for text in ("\x1b[", "training", "50%", "loss 1.2345", "sample 1,200", "bottleneck:"))
    assert "…" not in shown


def test_a_terminal_that_cannot_redraw_gets_plain_lines_with_the_stages(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(os, "isatty", lambda descriptor: True)
    monkeypatch.setenv("TERM", "dumb")
    train(None, SMALL | {"train.epochs": 1, "run.dir": str(tmp_path / "run")})
    (line,) = (line for line in capsys.readouterr().err.splitlines() if line.startswith("epoch 1/1"))
    assert "bottleneck: " in line
