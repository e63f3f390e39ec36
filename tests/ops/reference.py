"""Slow, obvious twins of the ops, and matrices to try them on."""

from dataclasses import dataclass

import torch

from distgnn import _native
from distgnn.graph.batch import Block

REDUCTIONS = ("sum", "mean", "max", "min", "var", "std")
LAYOUTS = ("block", "csr", "csc", "coo")
DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
ISAS = [isa for isa in _native.Isa if isa.value <= _native.best_isa().value]
TOLERANCE = {torch.float64: 1e-11, torch.float32: 3e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}


@dataclass
class Matrix:
    """A sparse matrix in some layout, with its entries in storage order."""

    adj: object
    row: torch.Tensor
    col: torch.Tensor
    values: torch.Tensor
    shape: tuple


def randn(*shape, dtype=torch.float64, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)).to(dtype)


def matrix_of(layout, row, col, shape, values=None, index_dtype=torch.int64):
    row, col = torch.as_tensor(row, dtype=torch.int64), torch.as_tensor(col, dtype=torch.int64)
    values = torch.ones(len(row)) if values is None else values
    if layout == "coo":
        adj = torch.sparse_coo_tensor(torch.stack([row, col]), values, shape, check_invariants=False)
        return Matrix(adj, row, col, values, shape)
    major, size = (col, shape[1]) if layout == "csc" else (row, shape[0])
    order = major.argsort(stable=True)
    indptr = torch.searchsorted(major[order], torch.arange(size + 1)).to(index_dtype)
    row, col, values = row[order], col[order], values[order]
    if layout == "block":
        adj = Block(indptr.long(), col.to(index_dtype), torch.arange(shape[1]), torch.zeros(shape[1]).int())
        return Matrix(adj, row, col, torch.ones_like(values), shape)
    build, minor = (torch.sparse_csc_tensor, row) if layout == "csc" else (torch.sparse_csr_tensor, col)
    return Matrix(build(indptr, minor.to(index_dtype), values, shape, check_invariants=False), row, col, values, shape)


def random_matrix(layout, shape, entries, dtype=torch.float64, index_dtype=torch.int64, seed=0):
    """Rows of skewed lengths, some of them empty; entries unsorted and repeated."""
    generator = torch.Generator().manual_seed(seed)
    entries = entries if all(shape) else 0
    row = (torch.rand(entries, generator=generator, dtype=torch.float64) ** 4 * shape[0]).long()
    col = (torch.rand(entries, generator=generator, dtype=torch.float64) * shape[1]).long()
    return matrix_of(layout, row, col, shape, randn(entries, dtype=dtype, seed=seed + 1), index_dtype)


def reduce_messages(messages, row, num_rows, reduce):
    def of(group):
        if len(group) == 0:
            return group.sum(0)
        if reduce in ("max", "min"):
            return getattr(group, reduce)(0).values
        if reduce in ("var", "std"):
            return getattr(group, reduce)(0, correction=0) if group.numel() else group.sum(0)
        return getattr(group, reduce)(0)

    rows = [of(messages[row == r].double()) for r in range(num_rows)]
    return torch.stack(rows) if rows else messages[:0].double()


def spmm(matrix, x, reduce="sum", values=None):
    values = (matrix.values if values is None else values).double()
    messages = x.double()[matrix.col] * values.view(*values.shape, *[1] * (x.dim() - values.dim()))
    return reduce_messages(messages, matrix.row, matrix.shape[0], reduce)


def edge_softmax(matrix, scores):
    out = torch.zeros_like(scores, dtype=torch.float64)
    for r in range(matrix.shape[0]):
        out[matrix.row == r] = scores[matrix.row == r].double().softmax(0)
    return out


def assert_matches(actual, expected, dtype, scale=1.0):
    """`scale` is how large the terms are that may have cancelled."""
    assert actual.dtype == dtype
    absolute = TOLERANCE[dtype if dtype == torch.float64 else torch.float32] * scale
    torch.testing.assert_close(actual.double(), expected, rtol=TOLERANCE[dtype], atol=absolute, equal_nan=True)
