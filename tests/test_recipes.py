"""The recipes in trainers/, and the examples on the pages about users' own code."""

import ast
import importlib
import os
import re
import runpy
import subprocess
import sys

import pytest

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
    assert {path.stem for path in RECIPES.glob("*.py")} == {*IN_PROCESS, "tune_search"} == set(listed)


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


@pytest.mark.cluster
def test_the_search_finds_the_rate_that_learns_and_uses_loopback_alone(tmp_path):
    guard, log = tmp_path / "guard.so", tmp_path / "network.log"
    source = ROOT / "tests" / "cluster" / "network_guard.cpp"
    subprocess.run([os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-o", guard, source, "-ldl"], check=True)
    env = os.environ | {"LD_PRELOAD": str(guard), "NETWORK_LOG": str(log)}
    done = subprocess.run([sys.executable, RECIPES / "tune_search.py", *QUICK], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "'optim.lr': 0.01" in done.stdout
    assert accuracy(done.stdout) > 0.7
    assert len(list(tmp_path.glob("runs/*/*/run/result.json"))) == 4
    assert {line.split()[0] for line in log.read_text().splitlines()} == {"allowed"}


@pytest.mark.parametrize("page", ["own-models.md", "migrating.md"])
def test_a_pages_examples_run_in_order_and_print(page, capsys):
    pytest.importorskip("torch_geometric")
    examples, names = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL), {}
    assert examples
    for example in examples:
        exec(example, names)
        assert capsys.readouterr().out
