"""Inputs on which sparse ops are known to go wrong."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import torch

from distgnn import ops
from distgnn.graph.batch import Block
from tests.ops import reference
from tests.ops.reference import DTYPES, LAYOUTS, REDUCTIONS, assert_matches, matrix_of, randn, random_matrix

MATRICES = Path(__file__).parents[3] / "shared/data/matrices"
layouts = pytest.mark.parametrize("layout", LAYOUTS)


@layouts
@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("width", [1, 20])
def test_a_row_without_entries_gives_zero_and_passes_no_gradient(layout, reduce, width):
    adj = matrix_of(layout, [1, 1], [0, 1], (3, 2)).adj
    x, values = -randn(2, width, dtype=torch.float32).abs().requires_grad_(), torch.ones(2, requires_grad=True)
    out = ops.spmm(adj, x, reduce, values)
    assert not out[[0, 2]].any()
    assert not ops.spmm(adj, x.detach(), reduce)[[0, 2]].any()
    assert not any(grad.any() for grad in torch.autograd.grad(out[[0, 2]].sum(), (x, values)))


@layouts
@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (3, 3)])
def test_a_matrix_without_entries_works_backward_too(layout, reduce, shape):
    adj = matrix_of(layout, [], [], shape).adj
    a, b, values = (torch.ones(size, requires_grad=True) for size in ((shape[0], 2), (shape[1], 2), (0,)))
    attention = ops.edge_softmax(adj, ops.sddmm(adj, a, b) + values)
    out = ops.spmm(adj, b, reduce, attention) + ops.sampled_reduce(adj, a, b, "div", reduce)
    assert torch.equal(out, torch.zeros(shape[0], 2))
    assert not any(grad.any() for grad in torch.autograd.grad(out.sum(), (a, b, values)))


@pytest.mark.usefixtures("isa")
@layouts
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("width", [1, 24])
def test_long_sums_in_half_precision_accumulate_in_float32(layout, dtype, width):
    n = 8192  # adding ones stops at 256 in bfloat16, and at 2048 in float16
    adj = matrix_of(layout, [0] * n, [0] * n, (1, 1), torch.ones(n, dtype=dtype)).adj
    x = torch.ones(1, width, dtype=dtype, requires_grad=True)
    out = ops.spmm(adj, x)
    assert out.tolist() == torch.autograd.grad(out.sum(), x)[0].tolist() == [[n] * width]
    long_row = torch.ones(1, n, dtype=dtype)
    assert (ops.sddmm(adj, long_row, long_row) == n).all()


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("width", [1, 4, 16])
def test_every_half_precision_number_is_read_and_rounded_as_torch_does(dtype, width):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).view(-1, width)
    diagonal = matrix_of("block", torch.arange(len(x)), torch.arange(len(x)), (len(x), len(x))).adj
    for factor in (1.0, 1.5, 0.3):
        out = ops.spmm(diagonal, x, values=torch.full((len(x),), factor))
        torch.testing.assert_close(out, (x.float() * factor).to(dtype), rtol=0, atol=0, equal_nan=True)


@layouts
def test_offsets_beyond_two_to_the_31_elements(layout, tmp_path):
    rows, width = 2**25 + 8, 64
    x = torch.from_numpy(np.memmap(tmp_path / "sparse-file", np.float16, "w+", shape=(rows, width)))
    x[3], x[-1] = 1, 2
    if layout == "csc":  # its offsets would be large themselves, so reach the far row by a stride
        x, rows = x[3 :: rows - 4], 2
    ends = [3 if rows > 2 else 0, rows - 1]
    nodes = torch.zeros(1, dtype=torch.int32).expand(rows)
    adj = matrix_of(layout, [0, 0], ends, (1, rows), index_dtype=torch.int32).adj if layout != "block" else None
    adj = Block(torch.tensor([0, 2]), torch.tensor(ends).int(), nodes, nodes) if adj is None else adj
    assert ops.spmm(adj, x).tolist() == [[3] * width]
    assert ops.sddmm(adj, torch.ones(1, width).half(), x).tolist() == [width, 2 * width]


@pytest.mark.heavy
def test_more_than_two_to_the_31_entries():
    entries = 2**31 + 5
    indices, nodes = torch.ones(1, dtype=torch.int32).expand(entries), torch.arange(3)
    block = Block(torch.tensor([0, entries - 3, entries - 1, entries]), indices, nodes, nodes)
    assert ops.spmm(block, torch.tensor([0.0, 1.0, 0.0], dtype=torch.float64)).tolist() == [entries - 3, 2, 1]


@layouts
def test_gradients_of_a_million_by_million_matrix_take_memory_by_its_entries(layout):
    n = 1_000_000  # dense, it would be 4 TB
    adj = matrix_of(layout, [0, 5, n - 1], [7, 8, n - 1], (n, n)).adj
    x, values = torch.arange(n, dtype=torch.float32).requires_grad_(), torch.ones(3, requires_grad=True)
    ops.spmm(adj, x, values=values).sum().backward()
    assert values.grad.tolist() == [7, 8, n - 1]
    assert x.grad.nonzero().flatten().tolist() == [7, 8, n - 1]
    if layout == "csr":
        left = torch.ones(n, 1, requires_grad=True)
        ops.sampled_addmm(adj, left, x.unsqueeze(0)).values().sum().backward()
        assert left.grad[[0, 1, 5]].flatten().tolist() == [7, 0, 8]


def test_repeated_and_unsorted_coo_entries_add_up_without_a_coalesce():
    adj = matrix_of("coo", [1, 0, 1, 1], [2, 1, 0, 2], (2, 3), torch.tensor([1.0, 2.0, 3.0, 4.0])).adj
    x = torch.tensor([1.0, 10.0, 100.0])
    assert ops.spmm(adj, x).tolist() == [20, 503]
    assert ops.sddmm(adj, torch.tensor([1.0, 2.0]), x).tolist() == [200, 10, 2, 200]
    assert not adj.is_coalesced()


@pytest.mark.usefixtures("isa")
@layouts
@pytest.mark.parametrize("name", ["jagmesh7", "karate", "west0067"])
def test_real_matrices_match_scipy(layout, name):
    if not MATRICES.exists():
        pytest.skip(f"{MATRICES} is absent")
    coo = scipy.io.mmread(MATRICES / f"{name}.mtx", spmatrix=True).astype(np.float64)
    matrix, x = matrix_of(layout, coo.row, coo.col, coo.shape, torch.tensor(coo.data)), randn(coo.shape[1], 19)
    values = torch.tensor(coo.tocsr().toarray())[matrix.row, matrix.col] if layout == "block" else None
    for dense in (x, x[:, 0].contiguous()):
        np.testing.assert_allclose(ops.spmm(matrix.adj, dense, values=values), coo @ dense.numpy(), atol=1e-12)
    np.testing.assert_allclose(ops.sddmm(matrix.adj, x, x), (x @ x.T)[matrix.row, matrix.col], atol=1e-12)
    if layout == "coo":
        ours, theirs = ops.coo_to_csr(matrix.adj), coo.tocsr()
        np.testing.assert_array_equal(ours.crow_indices(), theirs.indptr)
        np.testing.assert_array_equal(ours.col_indices(), theirs.indices)
        np.testing.assert_array_equal(ours.values(), theirs.data)


@pytest.mark.parametrize("entries", [50, 5000])
def test_variance_survives_a_large_mean(entries):
    x = (1e4 + randn(entries, 9)).float()
    std = ops.segment_reduce(x, "std", lengths=torch.tensor([entries]))
    torch.testing.assert_close(std[0].double(), x.double().std(0, correction=0), rtol=2e-3, atol=0)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("entries", [1, 7, 3000])
def test_equal_messages_have_a_std_of_exactly_zero_and_no_gradient(entries):
    x = randn(1, 11, dtype=torch.float32).requires_grad_()
    adj = matrix_of("csr", [0] * entries, [0] * entries, (1, 1), torch.full((entries,), 0.3)).adj
    std = ops.spmm(adj, x, "std")
    assert not std.any()
    assert not torch.autograd.grad(std.sum(), x)[0].any()


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("width", [1, 5, 35])
@pytest.mark.parametrize("entries", [3, 40, 2500])
def test_nan_and_infinity_reach_their_own_row_and_no_other(dtype, width, entries):
    index = torch.arange(4).repeat_interleave(entries)
    x = torch.ones(4, entries, width, dtype=dtype)
    x[0, 1], x[1], x[2, -1] = math.nan, -math.inf, math.inf
    x = x.flatten(0, 1)
    for reduce in ("sum", "max", "min", ["max", "min"]):
        for outs in (ops.scatter_reduce(x, index, reduce), ops.segment_reduce(x, reduce, lengths=index.bincount())):
            for name, out in zip(reduce, outs, strict=True) if isinstance(reduce, list) else [(reduce, outs)]:
                assert_matches(out, reference.reduce_messages(x, index, 4, name), dtype)


@pytest.mark.parametrize("entries", [4, 3000])
def test_the_first_of_tied_entries_gets_the_gradient(entries):
    x = torch.ones(entries, 9, requires_grad=True)
    sum(ops.scatter_reduce(x, torch.zeros(entries, dtype=torch.int64), ["max", "min"])).sum().backward()
    assert x.grad[:, 0].tolist() == [2] + [0] * (entries - 1)


@layouts
def test_softmax_leaves_out_scores_of_minus_infinity(layout):
    adj = matrix_of(layout, [0, 0, 1, 1], [0, 1, 2, 3], (2, 4)).adj
    scores = torch.tensor([-math.inf, -1e30, -math.inf, -math.inf], requires_grad=True)
    out = ops.edge_softmax(adj, scores)
    assert out.tolist() == [0, 1, 0, 0]
    assert not torch.autograd.grad(out @ torch.arange(4.0), scores)[0].any()


@pytest.mark.parametrize("layout", ["csr", "coo"])
@pytest.mark.parametrize("width", [1, 6, 40])
def test_results_and_gradients_do_not_depend_on_the_thread_count(layout, width, set_threads):
    matrix = random_matrix(layout, (900, 700), 70_000, torch.float32)  # its first row has 13,000 entries
    a, b = (randn(n, width, dtype=torch.float32, seed=n).requires_grad_() for n in matrix.shape)

    def results(threads):
        set_threads(threads)
        attention = ops.edge_softmax(matrix.adj, ops.sddmm(matrix.adj, a, b))
        outs = [
            *ops.spmm(matrix.adj, b, REDUCTIONS, attention),
            ops.spmm(matrix.adj, b),
            ops.spmm(matrix.adj, b, "max"),
        ]
        outs.append(ops.scatter_reduce(b[matrix.col].detach(), matrix.row, "mean"))
        converted = [ops.coo_to_csr(matrix.adj).values()] if layout == "coo" else []
        return [attention, *outs, *converted, *torch.autograd.grad(outs[:-1], (a, b), [a.detach()] * (len(outs) - 1))]

    alone = results(1)
    assert_matches(alone[7], reference.spmm(matrix, b), torch.float32, 100)
    assert_matches(alone[9], reference.spmm(matrix, b, "mean", torch.ones(70_000))[: len(alone[9])], torch.float32)
    for threads in (2, 3):
        assert all(map(torch.equal, results(threads), alone))


@pytest.mark.parametrize(
    "view",
    [
        pytest.param(lambda t: t.transpose(0, -1).contiguous().transpose(0, -1), id="transposed"),
        pytest.param(lambda t: t.repeat_interleave(2, 0)[::2], id="every other row"),
        pytest.param(lambda t: t.repeat_interleave(2, -1)[..., ::2], id="every other column"),
        pytest.param(lambda t: t[:1].expand(t.shape), id="broadcast"),
    ],
)
@pytest.mark.parametrize("width", [(), (3, 10)])
def test_non_contiguous_tensors_work(view, width):
    matrix = random_matrix("block", (6, 8), 40)
    given = [matrix.adj.indices, matrix.row, randn(6, *width), randn(8, *width), randn(40, *width[:1])]
    indptr = matrix.adj.indptr.repeat_interleave(2)[::2]

    def results(cols, rows, a, b, values):
        adj = Block(indptr, cols, torch.arange(8), torch.arange(8))
        outs = ops.spmm(adj, b, "sum", values), ops.sddmm(adj, a, b), ops.edge_softmax(adj, values)
        return *outs, ops.scatter_reduce(values, rows, size=6), ops.dropout(b, 0.5, cols[:8], 1, relu=True)

    torch.testing.assert_close(results(*map(view, given)), results(*[view(t).contiguous() for t in given]))


@pytest.mark.parametrize("shape", [(3, 2**40), (300_000, 2**20), (5, 2**60)])
def test_coo_to_csr_takes_any_shape(shape):
    matrix = random_matrix("coo", shape, 40_000)
    ours, theirs = ops.coo_to_csr(matrix.adj), matrix.adj.coalesce()
    assert torch.equal(ours.to_sparse_coo().indices(), theirs.indices())
    torch.testing.assert_close(ours.values(), theirs.values())


def test_coo_to_csr_keeps_integers():
    adj = matrix_of("coo", [1, 0, 1], [1, 2, 1], (2, 3), torch.tensor([2**60, 5, 1])).adj
    assert ops.coo_to_csr(adj).to_dense().tolist() == [[0, 0, 5], [0, 2**60 + 1, 0]]


def test_using_the_ops_imports_nothing_heavy():
    code = """
import sys, torch
from distgnn import ops
ops.spmm(torch.eye(2).to_sparse(), torch.ones(2, requires_grad=True), "max").sum().backward()
heavy = {"ray", "omegaconf", "torch_geometric", "torch._dynamo"} & set(sys.modules)
assert not heavy, heavy
"""
    subprocess.run([sys.executable, "-c", code], check=True)
