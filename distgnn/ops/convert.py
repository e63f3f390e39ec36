"""Conversion between sparse layouts."""

import torch
from torch import Tensor

from distgnn.ops import primitives
from distgnn.ops.arguments import pattern_of, stored_values
from distgnn.ops.pattern import Pattern


def coo_to_csr(adj: Tensor) -> Tensor:
    """Return a COO matrix in CSR layout, as `adj.to_sparse_csr()` does: columns sorted, and repeats added up."""
    if not isinstance(adj, Tensor) or adj.layout != torch.sparse_coo:
        raise TypeError("adj must be a torch sparse COO tensor.")
    pattern, values = pattern_of(adj), stored_values(adj)
    assert pattern.cols is not None
    dtype = primitives.index_dtype(pattern.entries)
    _, by_col = primitives.sort_rows(pattern.cols, pattern.num_cols, dtype)
    indptr, order = primitives.sort_rows(pattern.rows.index_select(0, by_col), pattern.num_rows, dtype)
    order = by_col.index_select(0, order)
    cols, values = pattern.cols.index_select(0, order), values.index_select(0, order)
    rows = Pattern(indptr, cols, True, pattern.num_rows, pattern.num_cols).entry_rows()
    fresh = torch.ones_like(cols, dtype=torch.bool)
    fresh[1:] = (cols[1:] != cols[:-1]) | (rows[1:] != rows[:-1])
    if not fresh.all():
        before = torch.nn.functional.pad(fresh.cumsum(0), (1, 0))
        indptr, cols = before[indptr], cols[fresh]
        wide = values.to(torch.promote_types(values.dtype, torch.float32)) if values.is_floating_point() else values
        values = wide.new_zeros(cols.shape).index_add(0, before[1:] - 1, wide).to(values.dtype)
    return torch.sparse_csr_tensor(indptr, cols, values, adj.shape, check_invariants=False)
