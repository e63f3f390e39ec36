"""The recipes in trainers/, and the examples on the pages about users' own code."""

import ast
import importlib
import json
import os
import re
import runpy
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection

import pytest

from distgnn import Scorer, predict, train
from tests.api.tables import accounts, write
from tests.api.test_report import Page
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("in_tmp_path")

RECIPES = ROOT / "trainers"
SMALL_DATA = ["data.generate.nodes=3000", "data.generate.edges=24000", "data.generate.signal=0.5"]
QUICK = [*SMALL_DATA, "train.batch_size=128"]
IN_PROCESS = {
    "own_model": [*QUICK, "cluster.mode=local"],
    "own_loop": SMALL_DATA,
    "pyg_model": ["cluster.mode=local"],
    "changing_weights": [*QUICK, "cluster.mode=local"],
}


def accuracy(output):
    return float(re.search(r"test accuracy on generated data: (\S+)", output)[1])


def test_every_recipe_is_tested_and_listed_in_the_manual():
    listed = re.findall(r"\(\.\./trainers/(\w+)\.py\)", (ROOT / "docs" / "own-models.md").read_text())
    assert {path.stem for path in RECIPES.glob("*.py")} == {*IN_PROCESS, "tune_search", "serve_scores"} == set(listed)


@pytest.mark.parametrize("path", sorted(RECIPES.glob("*.py")), ids=lambda path: path.stem)
def test_a_recipe_imports_only_public_names(path):
    imports = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
    names = [(node.module, alias.name) for node in imports if node.module.startswith("distgnn") for alias in node.names]
    assert names
    for module, name in names:
        assert name in getattr(importlib.import_module(module), "__all__", ()), f"{module}.{name}"


@pytest.mark.parametrize("name", IN_PROCESS)
def test_a_recipe_learns(name, monkeypatch, capsys):
    if name == "pyg_model":
        pytest.importorskip("torch_geometric")
    monkeypatch.setattr(sys, "argv", [name, *IN_PROCESS[name]])
    runpy.run_path(str(RECIPES / f"{name}.py"), run_name="__main__")
    assert accuracy(capsys.readouterr().out) > 0.7


@pytest.fixture
def guarded(tmp_path):
    """An environment in which no process may go beyond loopback. None may have tried by the test's end."""
    guard, log = tmp_path / "guard.so", tmp_path / "network.log"
    source = ROOT / "tests" / "cluster" / "network_guard.cpp"
    subprocess.run([os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-o", guard, source, "-ldl"], check=True)
    yield os.environ | {"LD_PRELOAD": str(guard), "NETWORK_LOG": str(log)}
    lines = log.read_text().splitlines()
    assert lines
    assert {line for line in lines if not line.startswith("allowed")} == set()


@pytest.mark.cluster
def test_the_search_follows_the_metrics_direction_and_ends_in_one_report(tmp_path, guarded):
    write(tmp_path, *accounts())
    data = ["data.nodes=accounts.csv", "data.edges=transfers.parquet", "data.label=loss", "data.features=age"]
    settings = [*data, "eval.metric=mae", "train.epochs=4", "train.batch_size=60", "model.hidden=16"]
    command = [sys.executable, RECIPES / "tune_search.py", *settings, "--try", "optim.lr", "0.000001", "0.01", "-1"]
    done = subprocess.run(command, env=guarded, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "2 runs that finished and 1 that failed: {'optim.lr': '0.01'}" in done.stdout
    (report,) = tmp_path.glob("runs/*/report.html")
    rows = Page(report).rows
    start = [row[:4] for row in rows].index(["Run", "valid mae", "test mae", "optim.lr"]) + 1
    assert [row[3] for row in rows[start : start + 2]] == ["0.01", "1e-06"]
    assert predict(report.with_name(rows[start][0])).num_rows == 600


@pytest.mark.cluster
def test_the_server_answers_as_the_scorer_does_and_outlives_bad_requests(tmp_path, guarded):
    keys = {"train.task": "link", "train.epochs": 1, "sampler.fanouts": [3], "cluster.mode": "local", "run.dir": "run"}
    train(None, keys | {"data.edges": write(tmp_path, *accounts())["data.edges"], "model.kind": "sage"})
    scorer, pairs = Scorer("run"), [["007", "=1+1"], ["u9", "7"]]
    added = {"edges": [{"src": "new", "dst": "007", "amount": 0.5}]}
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def post(path, body):
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("POST", path, body if isinstance(body, bytes) else json.dumps(body))
            response = connection.getresponse()
            return response.status, json.load(response)

    command = [sys.executable, RECIPES / "serve_scores.py", "run", "--port", str(port)]
    with subprocess.Popen(command, env=guarded, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any(line.startswith("serving") for line in server.stdout)
            for path, body, status, message in [
                ("/score", {"ids": [["007", "nobody"]]}, 400, "'nobody' is not an id"),
                ("/score", {"ids": pairs, "add": {"edges": [{"src": "new"}]}}, 400, "lacks the column"),
                ("/score", {"pairs": pairs}, 400, "arguments of score"),
                ("/score", b"[1, 2", 400, "JSON object"),
                ("/score", b" " * (2**20 + 1), 413, "1,048,576 bytes"),
                ("/close", {}, 404, "/score"),
            ]:
                found, content = post(path, body)
                assert found == status
                assert message in content["error"]
            for method, body in [
                ("score", {"ids": pairs}),
                ("score", {"ids": [["new", "7"]], "add": added}),
                ("top_k", {"ids": ["007"], "k": 3}),
                ("explain", {"ids": pairs[:1]}),
            ]:
                rows = getattr(scorer, method)(**body).to_pylist()
                assert rows
                assert post(f"/{method}", body) == (200, {"rows": [pytest.approx(row, abs=1e-5) for row in rows]})
        finally:
            server.terminate()
    assert server.returncode == 0


@pytest.mark.parametrize("page", ["own-models.md", "migrating.md"])
def test_a_pages_examples_run_in_order_and_print(page, capsys):
    pytest.importorskip("torch_geometric")
    if page == "migrating.md":
        pytest.importorskip("dgl")
    examples, names = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL), {}
    assert examples
    for example in examples:
        exec(example, names)
        assert capsys.readouterr().out
