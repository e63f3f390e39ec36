from dataclasses import replace

import pytest
import torch

from distgnn import ops
from distgnn.ops import primitives
from tests.ops.reference import matrix_of

ADJ = matrix_of("csr", [0, 0, 1], [0, 2, 1], (2, 3)).adj
BLOCK = matrix_of("block", [0, 0, 1], [0, 2, 1], (2, 3)).adj
COO = matrix_of("coo", [0, 0, 1], [0, 2, 1], (2, 3)).adj
A, X, INDEX = torch.ones(2, 4), torch.ones(3, 4), torch.tensor([0, 1, 1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.spmm(ADJ, A), ValueError, r"x has shape \[2, 4\], but must have 3 rows"),
        (lambda: ops.spmm(ADJ, X.long()), TypeError, "x must be float32, .* but is torch.int64"),
        (lambda: ops.spmm(ADJ, X.numpy()), TypeError, "x must be a tensor, not ndarray"),
        (lambda: ops.spmm(ADJ, X.to_sparse()), TypeError, "x must be dense"),
        (lambda: ops.spmm(ADJ, X.to("meta")), ValueError, "x is on meta, but the indices are on cpu"),
        (lambda: ops.spmm(ADJ, X.double()), TypeError, "adj is torch.float32, but x is torch.float64"),
        (lambda: ops.spmm(ADJ, X[0, 0]), ValueError, "is a scalar"),
        (lambda: ops.spmm(ADJ, X, "amax"), ValueError, "reduce is 'amax', but must be one of sum, mean, max"),
        (lambda: ops.spmm(ADJ, X, ["max", "max"]), ValueError, "a list of different ones"),
        (lambda: ops.spmm(ADJ, X, []), ValueError, "a list of different ones"),
        (lambda: ops.spmm(ADJ, X, values=torch.ones(4)), ValueError, "3 rows, one for each entry"),
        (lambda: ops.spmm(ADJ, X, values=torch.ones(3, 2)), ValueError, r"or \[E, heads\]"),
        (lambda: ops.spmm(ADJ.to_dense(), X), TypeError, "adj must be a Block or a torch sparse"),
        (lambda: ops.spmm(torch.ones(2, 2, 3).to_sparse(), X), ValueError, "adj must be a matrix"),
        (lambda: ops.spmm(COO.clone().requires_grad_(), X), ValueError, "uncoalesced"),
        (lambda: ops.spmm(replace(BLOCK, indptr=BLOCK.indptr.numpy()), X), TypeError, r"block\.to"),
        (lambda: ops.spmm(replace(BLOCK, indices=torch.ones(3)), X), TypeError, "must be int32 or int64"),
        (lambda: ops.spmm(replace(BLOCK, indices=INDEX.to("meta")), X), ValueError, "block.indices is on meta"),
        (lambda: ops.spmm(replace(BLOCK, indptr=INDEX[:0]), X), ValueError, "block.indptr is empty"),
        (lambda: ops.sddmm(ADJ, A, X[:, :2]), ValueError, "rows must have the same shape"),
        (lambda: ops.sddmm(ADJ, A, X.half()), TypeError, "same dtype"),
        (lambda: ops.sddmm(ADJ, X, X), ValueError, "2 rows, one for each row of adj"),
        (lambda: ops.sampled_addmm(COO, A, X.T), TypeError, "input must be a sparse CSR"),
        (lambda: ops.sampled_addmm(ADJ, A, X), ValueError, r"\[2, 3\], \[2, 4\] and \[3, 4\]"),
        (lambda: ops.sampled_addmm(ADJ, A.double(), X.T), TypeError, "same dtype"),
        (lambda: ops.sampled_reduce(ADJ, A, X, "pow"), ValueError, "op is 'pow'"),
        (lambda: ops.edge_softmax(ADJ, A), ValueError, "one for each entry"),
        (lambda: ops.segment_reduce(X), ValueError, "exactly one of"),
        (lambda: ops.segment_reduce(X, offsets=INDEX, lengths=INDEX), ValueError, "exactly one of"),
        (lambda: ops.segment_reduce(X, offsets=INDEX[:0]), ValueError, "offsets is empty"),
        (lambda: ops.segment_reduce(X, lengths=INDEX), ValueError, "from 0 to 2, but must run from 0 to .* 3"),
        (lambda: ops.segment_reduce(X, lengths=torch.tensor([5, -2])), ValueError, "fall from 5 to 3 at row 1"),
        (lambda: ops.scatter_reduce(X, INDEX[:2]), ValueError, "one for each index"),
        (lambda: ops.scatter_reduce(X, INDEX[None]), ValueError, "one dimension"),
        (lambda: ops.scatter_reduce(X, INDEX, size=-1), ValueError, "size is -1"),
        (lambda: ops.scatter_reduce(X, INDEX, size=0), IndexError, "there are 0 rows"),
        (lambda: ops.coo_to_csr(ADJ), TypeError, "sparse COO"),
        (lambda: ops.dropout(X, 1.0, INDEX, 0), ValueError, "p is 1.0"),
        (lambda: ops.dropout(X, 0.5, INDEX, -1), ValueError, "key is -1"),
        (lambda: ops.dropout(A, 0.5, INDEX, 0), ValueError, "one for each node"),
    ],
)
def test_a_wrong_argument_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("bad", [-1, 50, 2**31 - 1, 2**32, -(2**63)])
@pytest.mark.parametrize("where", [0, 1030, 39_999])
@pytest.mark.parametrize("width", [1, 40])
def test_an_index_out_of_range_is_named_with_its_entry(bad, where, width):
    good, x = torch.arange(40_000) // 800, torch.ones(50, width)
    wrong = good.index_fill(0, torch.tensor(where), bad)
    index_dtype = torch.int32 if abs(bad) < 2**31 else torch.int64
    for layout, row, col, axis in [
        ("csr", good, wrong, "column"),
        ("coo", good, wrong, "column"),
        ("coo", wrong, good, "row"),
        ("csc", wrong, good, "row"),
    ]:
        adj = matrix_of(layout, row, col, (50, 50), index_dtype=index_dtype).adj
        calls = [(ops.spmm, adj, x), (ops.spmm, adj, x, "std"), (ops.sddmm, adj, x, x)]
        calls += [(ops.coo_to_csr, adj)] * (layout == "coo")
        calls += [(ops.edge_softmax, adj, torch.ones(40_000))] * (axis == "row")
        for op, *arguments in calls:
            with pytest.raises(IndexError, match=f"entry {where} has {axis} index {bad}, but there are 50 {axis}s"):
                op(*arguments)


@pytest.mark.parametrize("indptr", [[0, 2, 2], [1, 2, 3], [0, 4, 3], [0, -1, 3], [0, 2**63 - 1, 3], [0, -(2**63), 3]])
def test_damaged_offsets_are_refused(indptr):
    block = replace(BLOCK, indptr=torch.tensor(indptr))
    for op, *arguments in [(ops.spmm, X), (ops.sddmm, A, X), (ops.edge_softmax, X)]:
        with pytest.raises(ValueError, match="row offsets"):
            op(block, *arguments)


@pytest.mark.parametrize(
    "call",
    [
        lambda: primitives.spmm(BLOCK.indptr, INDEX, True, 7, None, X[:, None], "sum", False),
        lambda: primitives.spmm(INDEX[:2], INDEX, False, 2, None, X[:, None], "sum", False),
        lambda: primitives.spmm(INDEX, INDEX, False, 2, torch.ones(1, 1), X[:, None], "sum", False),
        lambda: primitives.spmm(INDEX, INDEX, False, 2, None, X[:, None], "sum,sum", False),
        lambda: primitives.sddmm(INDEX, INDEX, False, A[:, None], X[:, None, :2]),
        lambda: primitives.edge_softmax(INDEX, False, 2, X.half()),
        lambda: primitives.expand_rows(BLOCK.indptr, 3, torch.int8),
        lambda: primitives.sort_rows(INDEX.short(), 2, torch.int64),
        lambda: primitives.dropout(X, A, INDEX, 0, 0, 0.5),
    ],
)
def test_a_primitive_called_wrongly_raises_instead_of_crashing(call):
    with pytest.raises(ValueError, match="sparse kernels expect"):
        call()
