"""Making CSR tensors."""

from typing import Any

import torch
from torch import Tensor

from distgnn.ops import cpu, direct, primitives
from distgnn.ops.arguments import pattern_of, refuse_second_derivative, stored_values


def coo_to_csr(adj: Tensor) -> Tensor:
    """Return a COO matrix in CSR layout, as `adj.to_sparse_csr()` does: columns sorted, and repeats added up."""
    if not isinstance(adj, Tensor) or adj.layout != torch.sparse_coo:
        raise TypeError("adj must be a torch sparse COO tensor.")
    pattern, values = pattern_of(adj), stored_values(adj)
    assert pattern.cols is not None
    in_one_go = values.is_floating_point() and pattern.num_rows * pattern.num_cols <= 2**61
    native = in_one_go and direct.on_plain_cpu(values) and not direct.needs_gradient(values)
    coalesce = cpu.coalesce if native else _coalesce
    return CsrFromValues.apply(*coalesce(pattern.rows, pattern.cols, values, *adj.shape), adj.shape)


def _coalesce(
    rows: Tensor, cols: Tensor, values: Tensor, num_rows: int, num_cols: int
) -> tuple[Tensor, Tensor, Tensor]:
    """`cpu.coalesce` for any device and dtype, with a gradient."""
    by_col = cols.argsort(stable=True)
    indptr, order = direct.sort_rows(rows[by_col], num_rows, torch.int64)
    order = by_col[order]
    rows, cols = rows[order], cols[order]
    if cols.numel() and not 0 <= cols.min() <= cols.max() < num_cols:
        raise IndexError(f"adj has a column index outside its {num_cols} columns. Indices count from 0.")
    fresh = torch.ones_like(cols, dtype=torch.bool)
    fresh[1:] = (cols[1:] != cols[:-1]) | (rows[1:] != rows[:-1])
    before = torch.nn.functional.pad(fresh.cumsum(0), (1, 0))
    wide = values.to(primitives.accumulator(values.dtype)) if values.is_floating_point() else values
    cols = cols[fresh]
    return before[indptr], cols, wide.new_zeros(cols.shape).index_add(0, before[1:] - 1, wide[order]).to(values.dtype)


class CsrFromValues(torch.autograd.Function):
    """`torch.sparse_csr_tensor`, with a backward that stays in proportion to the entries where torch's goes dense."""

    @staticmethod
    def forward(ctx: Any, crow: Tensor, cols: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
        ctx.save_for_backward(crow, cols)
        return torch.sparse_csr_tensor(crow, cols, values, shape, check_invariants=False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor, None]:
        refuse_second_derivative()
        crow, cols = ctx.saved_tensors
        if grad.layout == torch.sparse_csr and grad.crow_indices().equal(crow) and grad.col_indices().equal(cols):
            return None, None, grad.values(), None
        # Any other gradient is read at our entries.
        positions = torch.sparse_csr_tensor(
            crow, cols, torch.ones_like(cols, dtype=grad.dtype), grad.shape, check_invariants=False
        ).to_sparse_coo()
        index = positions._indices()
        if grad.layout == torch.strided:
            return None, None, grad[tuple(index)].view(cols.shape), None
        return None, None, grad.to_sparse_coo().coalesce().sparse_mask(positions)._values().view(cols.shape), None
