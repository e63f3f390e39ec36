"""Ops between a sparse matrix and dense ones."""

import math
from typing import Any, overload

import torch
from torch import Tensor

from distgnn.errors import require_choice
from distgnn.ops import at_once
from distgnn.ops.arguments import (
    Adjacency,
    Several,
    check_ends,
    check_floats,
    pattern_of,
    reduce_rows,
    reductions_of,
    stored_values,
    weights_of,
    with_heads,
)
from distgnn.ops.convert import CsrFromValues
from distgnn.ops.pattern import Pattern
from distgnn.ops.primitives import EXTREMES, accumulator


@overload
def spmm(adj: Adjacency, x: Tensor, reduce: str = "sum", values: Tensor | None = None) -> Tensor: ...
@overload
def spmm(adj: Adjacency, x: Tensor, reduce: Several, values: Tensor | None = None) -> tuple[Tensor, ...]: ...
def spmm(adj: Adjacency, x: Tensor, reduce: str | Several = "sum", values: Tensor | None = None) -> Any:
    """Reduce the messages `values[e] * x[col[e]]` over each row's entries e. With "sum" this is `adj @ x`.

    Args:
        adj: `[num_dst, num_src]`. COO entries may be unsorted and may repeat.
        x: `[num_src, ...]`; a vector too.
        reduce: "sum", "mean", "max", "min", "var" or "std", or a list of them to compute in one pass. Each gives 0
            for a row with no entries. mean, var and std divide by the entry count.
        values: `[E]`, or `[E, heads]` for an x of `[num_src, heads, width]`. They replace adj's own values, which
            for a Block are ones.

    Returns:
        `[num_dst, ...]` in x's dtype, or a tuple of those for a list of reductions.
    """
    if (out := at_once.spmm(adj, x, reduce, values)) is not None:
        return out
    pattern = pattern_of(adj)
    check_floats("x", x, pattern.rows, pattern.num_cols, "column of adj")
    head_dims = 0
    if values is not None:
        head_dims = int(isinstance(values, Tensor) and values.dim() == 2)
        values = weights_of("values", values, pattern, x)
    elif isinstance(adj, Tensor):
        values = weights_of("adj", stored_values(adj), pattern, x)
    return reduce_rows(pattern, x, reduce, values, head_dims)


def sddmm(adj: Adjacency, a: Tensor, b: Tensor) -> Tensor:
    """Return `a[row[e]] · b[col[e]]` for each entry e of `adj`, whose values are not used.

    Args:
        a: `[num_dst, width]` or `[num_dst, heads, width]`. A vector counts as one column.
        b: The same with `num_src` rows.

    Returns:
        `[E]` or `[E, heads]`.
    """
    if (out := at_once.sddmm(adj, a, b)) is not None:
        return out
    pattern = pattern_of(adj)
    check_ends(pattern, a, b)
    head_dims = max(a.dim() - 2, 0)
    out = pattern.dots(with_heads(a, head_dims), with_heads(b, head_dims))
    out = out.view(pattern.entries, *a.shape[1:-1])
    return out if out.dtype == a.dtype else out.to(a.dtype)


def sampled_addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1.0, alpha: float = 1.0, out: Tensor | None = None
) -> Tensor:
    """Return `alpha * (mat1 @ mat2) + beta * input` at the entries of `input`, as `torch.sparse.sampled_addmm` does.

    Args:
        input: Sparse CSR, `[m, n]` or `[*batch, m, n]`. With `beta=0` its values are ignored, even NaN.
        mat1: `[*batch, m, k]`.
        mat2: `[*batch, k, n]`. It is read by columns, so the transpose of a contiguous tensor saves a copy.
        out: A sparse CSR tensor to receive the result.

    Returns:
        Sparse CSR, `[*batch, m, n]`.
    """
    result = at_once.sampled_addmm(input, mat1, mat2, beta, alpha)
    if result is None:
        result = _sampled_addmm(input, mat1, mat2, beta, alpha)
    return result if out is None else out.resize_as_sparse_(result).copy_(result)


def _sampled_addmm(input: Tensor, mat1: Tensor, mat2: Tensor, beta: float, alpha: float) -> Tensor:
    _check_addmm(input, mat1, mat2)
    batch, (m, n), k = mat1.shape[:-2], input.shape[-2:], mat1.shape[-1]
    count, entries = math.prod(batch), input.col_indices().shape[-1]
    crow, cols = input.crow_indices().expand(*batch, m + 1), input.col_indices().expand(*batch, entries)

    indptr, flat_cols = crow.long(), cols
    if batch:  # the matrices become the blocks of one block-diagonal matrix
        shift = torch.arange(count, device=crow.device).unsqueeze(1)
        ends = crow.reshape(count, m + 1)[:, 1:] + shift * entries
        indptr = torch.cat([ends.new_zeros(1), ends.flatten()])
        # A column out of range must not land in the next matrix.
        flat_cols = torch.where((cols < 0) | (cols >= n), -1, cols + (shift * n).view(*batch, 1)).flatten()
    pattern = Pattern(indptr, flat_cols, True, count * m, count * n)
    values = pattern.dots(mat1.reshape(count * m, 1, k), mat2.mT.reshape(count * n, 1, k)).view(*batch, entries)
    if alpha != 1:
        values = values * alpha
    if beta != 0:
        values = torch.add(values, input.values(), alpha=beta)
    crow, cols = (index.clone(memory_format=torch.contiguous_format) for index in (crow, cols))
    return CsrFromValues.apply(crow, cols, values.to(input.dtype), (*batch, m, n))


def _check_addmm(input: Tensor, mat1: Tensor, mat2: Tensor) -> None:
    if not isinstance(input, Tensor) or input.layout != torch.sparse_csr or input.dense_dim() != 0:
        raise TypeError("input must be a sparse CSR tensor with one number per entry. For other layouts, use sddmm.")
    for name, matrix in (("mat1", mat1), ("mat2", mat2)):
        check_floats(name, matrix, input)
        if matrix.dtype != input.dtype:
            raise TypeError(f"{name} is {matrix.dtype} and input is {input.dtype}, but they must have the same dtype.")
    batch, (m, n), k = mat1.shape[:-2], input.shape[-2:], mat1.shape[-1]
    if mat1.shape != (*batch, m, k) or mat2.shape != (*batch, k, n) or input.shape[:-2] not in ((), batch):
        raise ValueError(
            f"input, mat1 and mat2 have shapes {list(input.shape)}, {list(mat1.shape)} and {list(mat2.shape)}, "
            "but must be [m, n] or [*batch, m, n], [*batch, m, k] and [*batch, k, n]."
        )


@overload
def sampled_reduce(adj: Adjacency, a: Tensor, b: Tensor, op: str = "add", reduce: str = "sum") -> Tensor: ...
@overload
def sampled_reduce(adj: Adjacency, a: Tensor, b: Tensor, op: str, reduce: Several) -> tuple[Tensor, ...]: ...
def sampled_reduce(adj: Adjacency, a: Tensor, b: Tensor, op: str = "add", reduce: str | Several = "sum") -> Any:
    """Reduce `a[row[e]] op b[col[e]]` over each row's entries e, with no tensor of `[E, width]`.

    Args:
        adj: `[num_dst, num_src]`. Its values are not used.
        a: `[num_dst, ...]`.
        b: `[num_src, ...]`.
        op: "add", "sub", "mul" or "div".
        reduce: As for `spmm`.

    Returns:
        `[num_dst, ...]`, or a tuple of those for a list of reductions.
    """
    pattern, reductions = pattern_of(adj), reductions_of(reduce)
    check_ends(pattern, a, b)
    require_choice("op", op, ("add", "sub", "mul", "div"))
    # Reducing b before a joins in can cancel, as in n * a - sum(b) for nearby points, or overflow, as in 1 / b^2.
    delicate = {"add": ("sum", "mean"), "sub": ("sum", "mean"), "mul": (), "div": ("var", "std")}[op]
    dtype = torch.float64 if any(name in delicate for name in reductions) else accumulator(a.dtype)
    left, right = with_heads(a).to(dtype), with_heads(b).to(dtype)
    counts = pattern.counts(dtype).view(-1, 1, 1)
    left = torch.where(counts > 0, left, 0)

    # a is constant along a row, so each reduction follows from the same one of b, -b or 1 / b.
    if op == "sub":
        right = -right
    elif op == "div":  # a zero in a row that no entry reads must not get a NaN gradient
        right = torch.where(pattern.transpose().counts(dtype).view(-1, 1, 1) > 0, right, 1).reciprocal()
    scales = op in ("mul", "div")
    needed = reductions
    if scales and any(name in EXTREMES for name in reductions):  # a negative factor swaps them
        needed = (*[name for name in reductions if name not in EXTREMES], *EXTREMES)
    if needed == ("sum",):
        of_right = {"sum": pattern.multiply(right)}
    else:
        of_right = dict(zip(needed, pattern.reduce(right, needed).unbind(1), strict=True))

    results = [
        _scaled(name, left, of_right) if scales else _shifted(name, left, of_right, counts) for name in reductions
    ]
    results = [result.view_as(a).to(a.dtype) for result in results]
    return results[0] if isinstance(reduce, str) else tuple(results)


def _shifted(name: str, shift: Tensor, reduced: dict[str, Tensor], counts: Tensor) -> Tensor:
    if name == "sum":
        return torch.addcmul(reduced[name], shift, counts)
    # The empty slice gives the shift a gradient of zeros, rather than none.
    return reduced[name] + (shift[:0].sum() if name in ("var", "std") else shift)


def _scaled(name: str, factor: Tensor, reduced: dict[str, Tensor]) -> Tensor:
    if name in EXTREMES:
        return factor * torch.where(factor < 0, reduced["min" if name == "max" else "max"], reduced[name])
    return reduced[name] * (factor * factor if name == "var" else factor.abs() if name == "std" else factor)
