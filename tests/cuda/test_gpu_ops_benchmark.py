"""The GPU benchmark runs from end to end. Without a GPU it times the CPU ops, which only shows that."""

import pytest
import torch

from benchmarks import gpu_ops

pytestmark = pytest.mark.cuda

TINY = ["--scale", "0.0003", "--widths", "8"]


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_row_is_printed(where, tmp_path, capsys):
    pytest.importorskip("scipy", reason="reading files needs SciPy")
    pytest.importorskip("torch_geometric", reason="the bridge needs PyG")
    (tmp_path / "edges.txt").write_text("# SNAP\n10 30\n30 20\n30 20\n")
    (tmp_path / "wide.mtx").write_text("%%MatrixMarket matrix coordinate real general\n2 3 2\n2 3 5\n1 1 2\n")
    gpu_ops.main([str(tmp_path / "edges.txt"), str(tmp_path / "wide.mtx"), "--device", where, *TINY])
    printed = capsys.readouterr().out
    for op in ("SpMM", "SDDMM"):
        for row in ("whole graph", "block 1", "block 3", "edges.txt | 2", "wide.mtx | 2", "calls"):
            assert f"| {op} | {row} |" in printed
    assert printed.count("unsorted COO by a vector") == 4
    assert "PyG GCN step" in printed


def test_a_wrong_result_is_not_timed(monkeypatch):
    monkeypatch.setattr(gpu_ops.ops, "spmm", lambda adj, x: 1.01 * (adj @ x))
    with pytest.raises(SystemExit, match="SpMM on whole graph at width 8"):
        gpu_ops.main(["--device", "cpu", *TINY])


def test_a_missing_gpu_is_explained(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="finds no GPU"):
        gpu_ops.main([])
