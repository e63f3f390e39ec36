"""What can be shown of `python -m benchmarks.gpu` without a GPU."""

import subprocess
import sys

import pytest

from benchmarks import gpu_pipeline
from distgnn.gpu import runtime as runtime_module
from tests.support import ROOT

pytestmark = pytest.mark.cuda

ABSENT = "ray omegaconf ogb pymetis yaml safetensors torchmetrics hypothesis scipy torch_geometric sklearn"


def test_it_and_its_tests_need_only_the_few_packages_that_the_docs_name():
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({ABSENT.split()}));"
        "import benchmarks.gpu, pytest;"
        "quiet = ['-q', '--disable-plugin-autoload', 'tests/gpu', 'tests/cuda'];"
        "collected = pytest.main([*quiet, '--collect-only', '-m', 'gpu']);"
        "sys.exit(collected or pytest.main([*quiet, '-k', 'two_hosts and emulator and static']))"
    )
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "test_every_data_path" in result.stdout
    assert "1 passed" in result.stdout


def test_the_pipeline_benchmark_runs_at_a_tiny_size(runtime, monkeypatch, capsys):
    monkeypatch.setattr(runtime_module, "Runtime", lambda: runtime)
    monkeypatch.setattr(gpu_pipeline, "find_spec", lambda name: None)
    gpu_pipeline.main(["--nodes", "48", "--batch-size", "4", "--repeats", "1"])
    table = capsys.readouterr().out
    assert table.count("of a pinned copy's") == table.count("| Step of ") == table.count("one of two hosts") == 3
    assert "dynamic cache" in table
    assert table.count("| Epoch, ") == 3
