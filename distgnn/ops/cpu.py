"""The primitives' CPU kernels: allocate the results, and hand the arrays to ops/sparse."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from distgnn import _native
from distgnn.ops import primitives

IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {}

CODES = {name: code for code, name in enumerate(primitives.REDUCTIONS)}


def _shortcut(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that only `direct` calls. Where it cannot, primitives give the same."""
    IMPLEMENTATIONS[function.__name__] = function
    return function


def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    primitives.LIBRARY.impl(function.__name__, function, "CPU")
    return _shortcut(function)


def call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args, torch.get_num_threads())


def dense_rows(x: Tensor) -> Tensor:
    """x with each row contiguous. Rows may be any distance apart, so slices are not copied."""
    if x.is_contiguous() or x[:1].is_contiguous():
        return x
    return x[:1].contiguous().expand(x.shape) if x.stride(0) == 0 else x.contiguous()


def _rows(rows: Tensor, compressed: bool) -> Tensor:
    return rows.contiguous() if compressed else rows


@_kernel
def spmm(
    rows: Tensor,
    cols: Tensor | None,
    compressed: bool,
    num_rows: int,
    values: Tensor | None,
    x: Tensor,
    reduce: str,
    with_arg: bool,
) -> tuple[Tensor, Tensor]:
    out, arg = primitives.empty_spmm(rows, cols, compressed, num_rows, values, x, reduce, with_arg)
    codes = [CODES[name] for name in reduce.split(",")]
    wanted = arg if arg.shape[1] else None
    call(_native.sparse.spmm, _rows(rows, compressed), cols, compressed, values, dense_rows(x), codes, out, wanted)
    return out, arg


@_shortcut
def product(
    rows: Tensor,
    cols: Tensor | None,
    compressed: bool,
    num_rows: int,
    values: Tensor | None,
    x: Tensor,
    short_rows: bool,
) -> Tensor:
    """`spmm`'s sum, shaped like x, which may lack the dimension of heads."""
    return _reduce_rows(rows, cols, compressed, num_rows, values, x, "sum")


def _reduce_rows(
    rows: Tensor, cols: Tensor | None, compressed: bool, num_rows: int, values: Tensor | None, x: Tensor, reduce: str
) -> Tensor:
    """One of `spmm`'s reductions, shaped like x."""
    matrix = _rows(rows, compressed), cols, compressed, num_rows, x.shape[0]
    return call(_native.sparse.reduce_rows, *matrix, values, dense_rows(x), CODES[reduce])


@_kernel
def sddmm(rows: Tensor, cols: Tensor | None, compressed: bool, a: Tensor, b: Tensor) -> Tensor:
    out = primitives.empty_sddmm(rows, cols, compressed, a, b)
    call(_native.sparse.sddmm, _rows(rows, compressed), cols, compressed, dense_rows(a), dense_rows(b), out)
    return out


@_kernel
def edge_softmax(rows: Tensor, compressed: bool, num_rows: int, scores: Tensor) -> Tensor:
    out = primitives.empty_edge_softmax(rows, compressed, num_rows, scores)
    rows, x = _rows(rows, compressed), scores.contiguous()
    limits = torch.finfo(x.dtype)
    # The clamps matter only in a row of -inf: they make its terms 0 / tiny, where they would be NaN.
    top = _reduce_rows(rows, None, compressed, num_rows, None, x, "max").clamp_(min=limits.min)
    call(_native.sparse.shift_rows, rows, compressed, x, top, False, out)
    total = _reduce_rows(rows, None, compressed, num_rows, None, out.exp_(), "sum").clamp_(min=limits.tiny)
    call(_native.sparse.shift_rows, rows, compressed, out, total, True, out)
    return out


@_kernel
def expand_rows(indptr: Tensor, entries: int, dtype: torch.dtype) -> Tensor:
    rows = primitives.empty_expand_rows(indptr, entries, dtype)
    call(_native.sparse.expand_rows, indptr.contiguous(), rows)
    return rows


@_kernel
def sort_rows(rows: Tensor, num_rows: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    indptr, order = primitives.empty_sort_rows(rows, num_rows, dtype)
    call(_native.sparse.sort_rows, rows, indptr, order)
    return indptr, order


@_kernel
def dropout(x: Tensor, gate: Tensor | None, nodes: Tensor, key: int, site: int, p: float) -> Tensor:
    out = primitives.empty_dropout(x, gate, nodes, key, site, p)
    gate = None if gate is None else dense_rows(gate)
    call(_native.sparse.dropout, dense_rows(x), gate, nodes, key, site, p, out)
    return out


@_shortcut
def own_entries(
    indptr: Tensor,
    cols: Tensor,
    num_src: int,
    places: Tensor | None,
    degrees: Tensor | None,
    edge_weights: Tensor | None,
    values: Tensor | None,
    weighted_degrees: Tensor | None,
    loop_values: Tensor | None,
    weighting: str,
    dtype: torch.dtype,
    with_rows: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
    results = primitives.empty_own_entries(indptr, cols, weighting, dtype, with_rows)
    block = indptr, cols, num_src, places, degrees, edge_weights, values, weighted_degrees, loop_values
    call(_native.sparse.own_entries, *block, primitives.WEIGHTINGS.index(weighting), *results)
    return results


def coalesce(rows: Tensor, cols: Tensor, values: Tensor, num_rows: int, num_cols: int) -> tuple[Tensor, Tensor, Tensor]:
    """CSR offsets, columns and values of a COO matrix. Not a primitive: `coo_to_csr` does without it elsewhere."""
    wide = values.to(primitives.accumulator(values.dtype)).contiguous()
    indptr, out_cols, sums = rows.new_empty(num_rows + 1), rows.new_empty(rows.shape), torch.empty_like(wide)
    kept = call(_native.sparse.coalesce, rows, cols, num_cols, wide, indptr, out_cols, sums)
    if kept < rows.shape[0] // 2:  # a slice would hold on to all the memory
        out_cols, sums = out_cols[:kept].clone(), sums[:kept].clone()
    return indptr, out_cols[:kept], sums[:kept].to(values.dtype)


def add_to_winners(cols: Tensor | None, arg: Tensor, grad: Tensor, of_x: Tensor) -> Tensor:
    """Add the gradient of a max or min to the rows of `of_x` that gave it. Not a primitive: torch's ops do the same."""
    arg, grad = arg.flatten(1).contiguous(), grad.flatten(1).contiguous()
    call(_native.sparse.add_to_winners, cols, arg, grad, of_x.flatten(1))
    return of_x
