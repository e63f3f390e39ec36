"""Each op equals its plain twin, whatever the layout, dtype, width and instruction set."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from distgnn import ops
from tests.ops import reference
from tests.ops.reference import DTYPES, LAYOUTS, REDUCTIONS, assert_matches, randn, random_matrix

pytestmark = pytest.mark.usefixtures("isa")
examples = settings(max_examples=70, deadline=None, derandomize=True, database=None)

dtypes = st.sampled_from(DTYPES)
widths = st.integers(0, 20) | st.sampled_from([31, 47, 64, 65, 100, 137])
reduction_lists = st.lists(st.sampled_from(REDUCTIONS), min_size=1, max_size=1) | st.lists(
    st.sampled_from(REDUCTIONS), min_size=2, unique=True
)


@st.composite
def matrices(draw, dtype):
    shape = draw(st.sampled_from([7, 3, 1, 24, 0])), draw(st.sampled_from([9, 30, 1, 0]))
    entries = draw(st.integers(0, 80) | st.sampled_from([1023, 1024, 1025, 4500]))  # around the length of a piece
    index_dtype = draw(st.sampled_from([torch.int32, torch.int64]))
    return random_matrix(draw(st.sampled_from(LAYOUTS)), shape, entries, dtype, index_dtype, draw(st.integers(0, 99)))


def root_entries(matrix):
    return max(len(matrix.row), 1) ** 0.5


@examples
@given(st.data(), dtypes, widths, reduction_lists, st.sampled_from(["stored", "given", 1, 3]))
def test_spmm(data, dtype, width, reductions, values):
    matrix = data.draw(matrices(dtype))
    heads = (values,) if isinstance(values, int) else ()
    x = randn(matrix.shape[1], *heads, width, dtype=dtype, seed=2)
    values = None if values == "stored" else randn(len(matrix.row), *heads, dtype=dtype, seed=3)
    for reduce, out in zip(reductions, ops.spmm(matrix.adj, x, reductions, values), strict=True):
        assert_matches(out, reference.spmm(matrix, x, reduce, values), dtype, root_entries(matrix))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("layout", ["csr", "coo"])
def test_every_width_up_to_two_tiles(dtype, layout):
    matrix = random_matrix(layout, (4, 9), 70, dtype)
    a, x = randn(4, 140, dtype=dtype, seed=4), randn(9, 140, dtype=dtype)
    expected = {reduce: reference.spmm(matrix, x, reduce) for reduce in ("mean", "min", "std")}
    dots = (a.double()[matrix.row] * x.double()[matrix.col]).cumsum(1)
    for width in range(1, 141):
        for reduce, whole in expected.items():
            assert_matches(ops.spmm(matrix.adj, x[:, :width], reduce), whole[:, :width], dtype)
        assert_matches(ops.sddmm(matrix.adj, a[:, :width], x[:, :width]), dots[:, width - 1], dtype)


@examples
@given(st.data(), st.sampled_from([1, 3, 8, 21]), reduction_lists, st.sampled_from([(), (2,)]), dtypes)
def test_spmm_gradients(data, width, reductions, heads, dtype):
    matrix = data.draw(matrices(dtype))
    if 0 in matrix.shape:
        return
    x = randn(matrix.shape[1], *heads, width, dtype=dtype, seed=2).requires_grad_()
    values = randn(len(matrix.row), *heads, dtype=dtype, seed=3).requires_grad_()
    grads = [randn(matrix.shape[0], *x.shape[1:], dtype=dtype, seed=4 + k) for k in range(len(reductions))]
    actual = torch.autograd.grad(ops.spmm(matrix.adj, x, reductions, values), (x, values), grads)

    exact = x.detach().double().requires_grad_(), values.detach().double().requires_grad_()
    outs = [reference.spmm(matrix, exact[0], reduce, exact[1]) for reduce in reductions]
    for got, expected in zip(actual, torch.autograd.grad(outs, exact, [g.double() for g in grads]), strict=True):
        assert got.dtype == dtype
        size = expected.abs().max().item() + 1 if expected.numel() else 1
        torch.testing.assert_close(got.double(), expected, rtol=0, atol=3 * reference.TOLERANCE[dtype] * size)


@examples
@given(st.data(), dtypes, widths, st.sampled_from([(), (1,), (3,)]))
def test_sddmm(data, dtype, width, heads):
    matrix = data.draw(matrices(dtype))
    a, b = (randn(n, *heads, width, dtype=dtype, seed=seed) for seed, n in enumerate(matrix.shape))
    assert_matches(ops.sddmm(matrix.adj, a, b), (a.double()[matrix.row] * b.double()[matrix.col]).sum(-1), dtype)


@examples
@given(st.data(), dtypes, widths, reduction_lists, st.sampled_from(["add", "sub", "mul", "div"]))
def test_sampled_reduce(data, dtype, width, reductions, op):
    matrix = data.draw(matrices(dtype))
    a, b = (randn(n, width, seed=seed) for seed, n in enumerate(matrix.shape))
    a, b = a.to(dtype), (b + b.sign()).to(dtype)
    messages = getattr(torch, op)(a.double()[matrix.row], b.double()[matrix.col])
    for reduce, out in zip(reductions, ops.sampled_reduce(matrix.adj, a, b, op, reductions), strict=True):
        expected = reference.reduce_messages(messages, matrix.row, matrix.shape[0], reduce)
        assert_matches(out, expected, dtype, root_entries(matrix) ** (2 if reduce == "sum" else 1))


@examples
@given(st.data(), dtypes, widths, reduction_lists, st.sampled_from([torch.int32, torch.int64]))
def test_segment_and_scatter_reduce(data, dtype, width, reductions, index_dtype):
    matrix = data.draw(matrices(dtype))
    index, size = matrix.row.to(index_dtype), matrix.shape[0]
    x = randn(len(index), width, dtype=dtype, seed=2)
    in_order, lengths = x[index.argsort(stable=True)], index.bincount(minlength=size).to(index_dtype)
    offsets = torch.tensor([0, *lengths.cumsum(0)], dtype=index_dtype)
    expected = [reference.reduce_messages(x, index, size, reduce) for reduce in reductions]
    for outs in (
        ops.scatter_reduce(x, index, reductions, size=size),
        ops.segment_reduce(in_order, reductions, lengths=lengths),
        ops.segment_reduce(in_order, reductions, offsets=offsets),
    ):
        for out, wanted in zip(outs, expected, strict=True):
            assert_matches(out, wanted, dtype, root_entries(matrix))


@examples
@given(st.data(), dtypes, st.sampled_from([(), (1,), (3,), (8,), (20,)]), st.sampled_from([1, 1000]))
def test_edge_softmax(data, dtype, heads, spread):
    matrix = data.draw(matrices(dtype))
    scores = (spread * randn(len(matrix.row), *heads, seed=2)).to(dtype)
    assert_matches(ops.edge_softmax(matrix.adj, scores), reference.edge_softmax(matrix, scores), dtype, 0.01)


@examples
@given(dtypes, st.integers(0, 30), st.integers(0, 30), st.integers(0, 3000), st.integers(0, 99))
def test_coo_to_csr(dtype, rows, cols, entries, seed):
    matrix = random_matrix("coo", (rows, cols), entries, dtype, seed=seed)
    csr, expected = ops.coo_to_csr(matrix.adj), matrix.adj.double().to_sparse_csr()
    assert torch.equal(csr.crow_indices(), expected.crow_indices())
    assert torch.equal(csr.col_indices(), expected.col_indices())
    assert_matches(csr.values(), expected.values(), dtype, root_entries(matrix))
