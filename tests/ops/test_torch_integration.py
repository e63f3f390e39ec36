"""The ops under autograd, opcheck and torch.compile."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.utils._python_dispatch import TorchDispatchMode

from distgnn import ops
from distgnn.ops import primitives
from tests.ops.reference import DTYPES, LAYOUTS, REDUCTIONS, matrix_of, randn

# Row 2 and column 4 are empty. No entry repeats, so no message ties with another.
ROW, COL, SHAPE = [3, 0, 1, 0, 3, 1, 0, 4], [1, 2, 0, 0, 3, 3, 1, 2], (5, 6)
INDEX, OFFSETS = torch.tensor(ROW), torch.tensor([0, 3, 5, 5, 7, 8])
layouts = pytest.mark.parametrize("layout", LAYOUTS)
reductions = pytest.mark.parametrize("reduce", [*REDUCTIONS, ("std", "max", "mean", "min")], ids=str)


def leaves(*shapes, dtype=torch.float64):
    return tuple(randn(*shape, seed=seed, dtype=dtype).requires_grad_() for seed, shape in enumerate(shapes))


def adjacency(layout):
    return matrix_of(layout, ROW, COL, SHAPE, randn(8, seed=9)).adj


def assert_differentiable_twice(function, inputs):
    assert gradcheck(function, inputs, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


@layouts
@reductions
def test_spmm_gradcheck(layout, reduce):
    adj = adjacency(layout)
    assert_differentiable_twice(lambda x, values: ops.spmm(adj, x, reduce, values), leaves((6, 2, 3), (8, 2)))
    assert gradcheck(lambda x: ops.spmm(adj, x, reduce), leaves((6,)))


@layouts
def test_sddmm_and_softmax_gradcheck(layout):
    adj = adjacency(layout)
    assert_differentiable_twice(lambda a, b: ops.sddmm(adj, a, b), leaves((5, 2, 3), (6, 2, 3)))
    assert_differentiable_twice(lambda scores: ops.edge_softmax(adj, scores), leaves((8, 2)))


@reductions
def test_segment_and_scatter_gradcheck(reduce):
    assert_differentiable_twice(lambda x: ops.segment_reduce(x, reduce, offsets=OFFSETS), leaves((8, 2)))
    assert_differentiable_twice(lambda x: ops.scatter_reduce(x, INDEX, reduce), leaves((8, 2)))


@reductions
@pytest.mark.parametrize("op", ["add", "sub", "mul", "div"])
def test_sampled_reduce_gradcheck(op, reduce):
    adj, (a, b) = adjacency("coo"), leaves((5, 2), (6, 2))
    b.data[4] = 0  # no entry reads it
    assert_differentiable_twice(lambda a, b: ops.sampled_reduce(adj, a, b, op, reduce), (a, b))


@pytest.mark.parametrize("relu", [False, True])
def test_dropout_gradcheck(relu):
    assert_differentiable_twice(lambda x: ops.dropout(x, 0.4, INDEX, 5, relu=relu), leaves((8, 5)))


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc, torch.sparse_coo], ids=str)
def test_a_sparse_tensors_own_values_get_a_gradient(layout):
    dense, x = adjacency("coo").to_dense(), randn(6, 3)
    adj = dense.to_sparse(layout=layout).requires_grad_()
    (grad,) = torch.autograd.grad(ops.spmm(adj, x).sum(), adj)
    torch.testing.assert_close(grad.to_dense(), (dense != 0) * x.sum(1))


def test_coo_to_csr_passes_gradients_on():
    adj = adjacency("coo").coalesce().requires_grad_()
    ops.coo_to_csr(adj).values().square().sum().backward()
    torch.testing.assert_close(adj.grad.to_dense(), 2 * adj.detach().to_dense())


@pytest.mark.parametrize(("batch", "batched_input"), [((), False), ((3,), False), ((2, 3), True), ((0,), False)])
@pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (0.5, -2), (3, 0)])
@pytest.mark.parametrize("k", [0, 9])
def test_sampled_addmm_matches_torch(batch, batched_input, alpha, beta, k):
    dense = adjacency("coo").to_dense()
    if batched_input:
        dense = torch.stack([dense.roll(i, 0).roll(i, 1) for i in range(6)]).view(*batch, *SHAPE)
    arguments = dense.to_sparse_csr(), randn(*batch, 5, k, seed=1), randn(*batch, k, 6, seed=2)
    expected = torch.sparse.sampled_addmm(*arguments, alpha=alpha, beta=beta)
    torch.testing.assert_close(ops.sampled_addmm(*arguments, alpha=alpha, beta=beta), expected)


def test_sampled_addmm_ignores_nan_with_beta_zero_and_fills_out():
    adj, out = torch.full((2, 2), torch.nan).tril().to_sparse_csr(), torch.eye(2).to_sparse_csr()
    assert ops.sampled_addmm(adj, torch.ones(2, 3), torch.ones(3, 2), beta=0, out=out) is out
    assert out.to_dense().tolist() == [[3, 0], [3, 3]]


@pytest.mark.parametrize(
    ("batch", "read"), [((), torch.Tensor.values), ((), torch.Tensor.to_dense), ((2,), torch.Tensor.values)]
)
def test_sampled_addmm_gradcheck(batch, read):
    adj = adjacency("coo").to_sparse_csr()
    inputs = leaves((*batch, 5, 3), (*batch, 3, 6))
    assert gradcheck(lambda a, b: read(ops.sampled_addmm(adj, a, b, alpha=2, beta=3)), inputs, fast_mode=True)
    ops.sampled_addmm(adj.requires_grad_(), *inputs, beta=3).values().sum().backward()
    assert adj.grad.values().tolist() == [3 * max(batch, default=1)] * 8


def test_a_second_derivative_that_torch_would_drop_in_a_compressed_tensor_is_refused():
    a, b, x = leaves((5, 3), (3, 6), (6, 2))
    coo, csr = adjacency("coo").coalesce().requires_grad_(), adjacency("coo").to_sparse_csr().requires_grad_()
    csc = adjacency("coo").to_sparse_csc().requires_grad_()
    for out, wrt in [
        (ops.sampled_addmm(csr, a, b).values(), a),
        (ops.sampled_addmm(csr, a, b).to_dense(), b),
        (ops.spmm(ops.sampled_addmm(csr, a, b), x), a),
        (ops.coo_to_csr(coo).values(), coo),
        (ops.spmm(csr, x), csr),
        (ops.spmm(csc, x), csc),
    ]:
        with pytest.raises(RuntimeError, match=r"second derivative.*ops\.sddmm"):
            torch.autograd.grad(out.square().sum(), wrt, create_graph=True)
    assert_differentiable_twice(lambda x: ops.spmm(csr.detach(), x), (x,))


def test_a_coo_tensors_own_values_have_a_second_derivative():
    dense, (x,) = adjacency("coo").to_dense(), leaves((6, 2))

    def of_penalty(adj, product):
        (gradient,) = torch.autograd.grad(product(adj, x).square().sum(), adj, create_graph=True)
        return torch.autograd.grad((gradient.to_dense() * (dense != 0)).square().sum(), x)

    expected = of_penalty(dense.clone().requires_grad_(), torch.mm)
    torch.testing.assert_close(of_penalty(dense.to_sparse().requires_grad_(), ops.spmm), expected)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64], ids=str)
def test_opcheck(dtype, index_dtype):
    compressed = index_dtype == torch.int32
    rows, cols = OFFSETS if compressed else INDEX, torch.tensor(COL, dtype=index_dtype)
    a, b, x = leaves((5, 2, 3), (6, 2, 3), (8, 4), dtype=dtype)
    (values,) = leaves((8, 2), dtype=primitives.accumulator(dtype))
    # Tracing a backward with dynamic shapes takes seconds, and does not depend on the dtype.
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    checks += ("test_aot_dispatch_dynamic",) * (dtype == torch.float32)
    for op, arguments in [
        (primitives.spmm, (rows, cols, compressed, 5, values, b, "mean,max,std", True)),
        (primitives.spmm, (rows, None, compressed, 5, None, x.detach().view(8, 1, 4).requires_grad_(), "sum", False)),
        (primitives.sddmm, (rows, cols, compressed, a, b)),
        (primitives.edge_softmax, (rows, compressed, 5, values)),
        (primitives.expand_rows, (OFFSETS, 8, index_dtype)),
        (primitives.sort_rows, (cols, 6, index_dtype)),
        (primitives.dropout, (x, x, cols, 2**62, 1, 0.5)),
    ]:
        torch.library.opcheck(op, arguments, test_utils=checks)


def every_op(block, a, b):
    attention = ops.edge_softmax(block, ops.sddmm(block, a, b))
    messages = ops.dropout(b, 0.5, block.src_nodes, block.key, relu=True)[block.indices]
    out = sum(ops.spmm(block, b, ["sum", "max"], attention)) + ops.sampled_reduce(block, a, b, "mul", "mean")
    return out + ops.segment_reduce(messages, offsets=block.indptr) + ops.scatter_reduce(messages, INDEX, size=5)


@pytest.mark.heavy
def test_every_op_compiles_into_one_graph_with_its_backward():
    block, inputs = adjacency("block"), leaves((5, 3), (6, 3))
    # Inductor still plans the buffers and checks each op's strides, but builds no C++ for torch's own ops.
    compiled = torch.compile(every_op, fullgraph=True, options={"fallback_by_default": True})
    outs = [function(block, *inputs) for function in (compiled, every_op)]
    torch.testing.assert_close(*outs)
    torch.testing.assert_close(*[torch.autograd.grad(out.square().sum(), inputs) for out in outs])


@pytest.mark.parametrize("layout", ["csr", "coo"])
@pytest.mark.heavy
def test_sparse_tensors_work_in_compiled_functions(layout):
    def function(adj, a, b):
        scores = ops.sampled_addmm(ops.coo_to_csr(adj) if layout == "coo" else adj, a, b.T).values()
        return ops.spmm(adj, b).tanh() * scores.sum()

    inputs = adjacency(layout), *leaves((5, 3), (6, 3))
    torch.testing.assert_close(torch.compile(function, backend="aot_eager")(*inputs), function(*inputs))


def test_a_dispatch_mode_sees_ops_that_need_no_gradient():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.add(op)
            return op(*args, **kwargs)

    seen, block = set(), adjacency("block")
    with Recorder():
        ops.sddmm(block, ops.spmm(block, randn(6, 2)), randn(6, 2))
    assert {primitives.spmm, primitives.sddmm} <= seen
