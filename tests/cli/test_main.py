import re

import numpy as np
import pytest

from distgnn import _native, prepare
from distgnn.cli import main
from tests.support import tiny_ogb

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize(
    ("settings", "status", "cause"),
    [
        (["config=demo", "optim.rate=1"], 2, "optim.rate"),
        (["config=demo", "sampler.prob=[red]w"], 2, "'[red]w'"),
        (["config=cora_gcn"], 2, "data.path"),
        (["data.path=absent"], 1, "does not exist"),
        (["data.path=nan"], 1, "node-feat.csv.gz, line 1"),
    ],
)
def test_an_error_is_short_and_comes_before_any_work(tmp_path, capsys, settings, status, cause):
    tiny_ogb(tmp_path / "nan", features=np.full((40, 2), [1, np.nan]))
    assert main(["train", *settings]) == status
    error = capsys.readouterr().err.partition("error: ")[2]
    assert cause in error
    assert len(error.splitlines()) <= 2
    assert not (tmp_path / "runs").exists()


def test_doctor_reports_the_installation(capsys):
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert _native.best_isa().name in report
    assert re.search(r"^ray +\d", report, re.MULTILINE)
    assert re.search(r"^GPU +", report, re.MULTILINE)


def test_prepare_prints_a_store_that_train_takes(tmp_path, capsys):
    assert main(["prepare", f"data.path={tiny_ogb(tmp_path / 'in')}"]) == 0
    store = capsys.readouterr().out.strip()
    assert main(["train", f"data.path={store}", "cluster.mode=local", "train.epochs=1"]) == 0
    assert capsys.readouterr().out.startswith("best epoch 1: valid accuracy 0.")


def test_an_id_damaged_inside_a_store_is_reported(tmp_path, capsys):
    store = prepare(None, {"data.path": tiny_ogb(tmp_path / "in")})
    (path,) = (file for file in store.path.glob("*.bin") if file.read_bytes() == store.graph.indices.tobytes())
    with path.open("r+b") as file:
        file.write(np.int32(4000).tobytes())
    assert main(["train", f"data.path={store.path}", "cluster.mode=local"]) == 1
    assert f"{store.path} is damaged" in capsys.readouterr().err
