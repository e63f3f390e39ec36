"""The benchmark reads users' files rightly, and gives every side the same work."""

import gzip

import pytest

from benchmarks.ops import matrices, workloads

MARKET = "%%MatrixMarket matrix coordinate real symmetric\n% a comment\n3 3 2\n2 1 0.5\n3 3 4\n"
SNAP = "# FromNodeId\tToNodeId\n10\t700\n700 42\n\n10\t42\n"


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
@pytest.mark.parametrize(
    ("text", "dense"), [(MARKET, [[0, 0.5, 0], [0.5, 0, 0], [0, 0, 4]]), (SNAP, [[0, 0, 0], [1, 0, 1], [1, 0, 0]])]
)
def test_matrix_market_and_snap_files_are_read(tmp_path, suffix, encode, text, dense):
    path = tmp_path / f"graph.txt{suffix}"
    path.write_bytes(gzip.compress(encode(text)) if suffix else encode(text))
    assert matrices.read_matrix(path).toarray().tolist() == dense


@pytest.mark.parametrize("text", ["a b\n", "1\n", "# nothing\n", MARKET[:-8]])
@pytest.mark.filterwarnings("ignore:loadtxt")
def test_a_damaged_file_is_named(tmp_path, text):
    (tmp_path / "graph.txt").write_text(text)
    with pytest.raises(SystemExit, match=r"error: .*graph\.txt: "):
        matrices.read_matrix(tmp_path / "graph.txt")


@pytest.mark.parametrize(
    ("workload", "matrix", "width", "variant"),
    [
        ("spmm", "giant_row 50", 1, "sum"),
        ("sddmm", "skewed 50 200", 4, ""),
        ("coo_vector", "unsorted 50 0.1", 1, ""),
        ("coo_to_csr", "unsorted 50 0.1", 1, ""),
        ("segment", "skewed 50 200", 4, "max"),
        ("scatter", "skewed 50 200", 4, "mean"),
        ("softmax", "skewed 50 200", 2, "unsorted"),
        ("gcn_step", "skewed 50 200", 4, "sparse CSR"),
        # DGL's own kernels crash under AddressSanitizer.
        pytest.param("dgl_step", "skewed 50 200", 4, "GCN", marks=pytest.mark.heavy),
        pytest.param("dgl_step", "skewed 50 200", 4, "GraphSAGE-pool", marks=pytest.mark.heavy),
    ],
)
def test_every_side_computes_the_same(workload, matrix, width, variant):
    pytest.importorskip("dgl" if workload == "dgl_step" else "torch_geometric")
    ours, theirs = (
        workloads.run(side, [[workload, matrix, width, variant]], None, 0)[0] for side in ("distgnn", "torch")
    )
    assert [result[1] for result in theirs.values()] == pytest.approx([ours["distgnn"][1]] * len(theirs), rel=1e-5)
