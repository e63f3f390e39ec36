"""Checks of the public ops' arguments, and their conversion to what the primitives take.

Nothing here reads a tensor's contents, so nothing waits for a device. Kernels check the indices as they read them.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from distgnn.errors import require, require_choice
from distgnn.graph.batch import Block
from distgnn.ops.pattern import Pattern
from distgnn.ops.primitives import REDUCTIONS, accumulator

Adjacency = Block | Tensor
Several = list[str] | tuple[str, ...]  # reductions to compute in one pass

_FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


def _check_dense(name: str, tensor: object) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}. Convert it with torch.as_tensor().")
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} must be dense, but has layout {tensor.layout}. Convert it with .to_dense().")


def check_index(name: str, index: Tensor) -> None:
    _check_dense(name, index)
    if index.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must be int32 or int64, but is {index.dtype}. Convert it with .long().")
    if index.dim() != 1:
        raise ValueError(f"{name} must have one dimension, but has shape {list(index.shape)}.")


def check_floats(name: str, x: Tensor, beside: Tensor, rows: int | None = None, each: str = "") -> None:
    """Check that x is a floating-point tensor on the device of `beside`, and has a row for `each` of `rows` things."""
    _check_dense(name, x)
    if x.dtype not in _FLOATS:
        raise TypeError(
            f"{name} must be float32, float64, bfloat16 or float16, but is {x.dtype}. Convert it with .float()."
        )
    if x.device != beside.device:
        raise ValueError(f"{name} is on {x.device}, but the indices are on {beside.device}. Move one with .to().")
    if x.dim() == 0:
        raise ValueError(f"{name} must have at least one dimension, but is a scalar.")
    if rows is not None and x.shape[0] != rows:
        raise ValueError(f"{name} has shape {list(x.shape)}, but must have {rows} rows, one for each {each}.")


def check_ends(pattern: Pattern, a: Tensor, b: Tensor) -> None:
    """Check that a has a row for each row of the pattern and b for each column, and that those rows are alike."""
    check_floats("a", a, pattern.rows, pattern.num_rows, "row of adj")
    check_floats("b", b, pattern.rows, pattern.num_cols, "column of adj")
    if a.dtype != b.dtype:
        raise TypeError(f"a is {a.dtype} and b is {b.dtype}, but they must have the same dtype.")
    if a.shape[1:] != b.shape[1:]:
        raise ValueError(f"a has shape {list(a.shape)} and b {list(b.shape)}, but their rows must have the same shape.")


def reductions_of(reduce: str | Sequence[str]) -> tuple[str, ...]:
    names = tuple(reduce) if isinstance(reduce, tuple | list) else (reduce,)
    for name in names:
        require_choice("reduce", name, REDUCTIONS)
    require(0 < len(names) == len(set(names)), "reduce", reduce, "one reduction, or a list of different ones")
    return names


def pattern_of(adj: Adjacency) -> Pattern:
    if isinstance(adj, Block):
        if not isinstance(adj.indptr, Tensor):
            raise TypeError('adj is a Block of NumPy arrays. Make tensors of them with block.to("cpu").')
        check_index("block.indptr", adj.indptr)
        check_index("block.indices", adj.indices)
        if adj.indices.device != adj.indptr.device:
            raise ValueError(f"block.indices is on {adj.indices.device}, but block.indptr is on {adj.indptr.device}.")
        if adj.num_dst < 0:
            raise ValueError("block.indptr is empty, but must start with 0 even if there are no dst nodes.")
        return Pattern(adj.indptr.long(), adj.indices, True, adj.num_dst, adj.num_src)

    layouts = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)
    if not isinstance(adj, Tensor) or adj.layout not in layouts:
        found = f"a tensor of layout {adj.layout}" if isinstance(adj, Tensor) else type(adj).__name__
        raise TypeError(
            f"adj must be a Block or a torch sparse CSR, CSC or COO tensor, not {found}. From lists of edges, "
            "make one with torch.sparse_coo_tensor(torch.stack([dst, src]), values, (num_dst, num_src))."
        )
    if adj.dim() != 2 or adj.dense_dim() != 0:
        raise ValueError(
            f"adj must be a matrix with one number per entry, but has shape {list(adj.shape)} with "
            f"{adj.dense_dim()} dense dimensions. Pass values for several heads as values=."
        )
    num_rows, num_cols = adj.shape
    if adj.layout == torch.sparse_coo:
        rows, cols = adj._indices().unbind()
        return Pattern(rows, cols, False, num_rows, num_cols)
    if adj.layout == torch.sparse_csr:
        return Pattern(adj.crow_indices().long(), adj.col_indices(), True, num_rows, num_cols)
    return Pattern(adj.ccol_indices().long(), adj.row_indices(), True, num_cols, num_rows).transpose()


def stored_values(adj: Tensor) -> Tensor:
    """`[E]`, the values of a sparse tensor in storage order."""
    if adj.layout != torch.sparse_coo or adj.is_coalesced():
        # Not the view itself: torch.compile cannot take a view of a sparse tensor.
        values = adj.values()
        if not values.requires_grad:
            return values.detach()
        return values.clone() if adj.layout == torch.sparse_coo else _CompressedValues.apply(values)
    if adj.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            "adj requires a gradient, which torch cannot pass to an uncoalesced COO tensor's entries. "
            "Pass the differentiable values as values=, or call adj.coalesce()."
        )
    return adj._values()


def refuse_second_derivative() -> None:
    """For a backward pass through a CSR or CSC tensor, in whose gradient torch silently drops the graph."""
    if torch.is_grad_enabled():
        raise RuntimeError(
            "A second derivative (create_graph=True) cannot pass through a sparse CSR or CSC tensor. Keep the values "
            "dense: get them from ops.sddmm, and pass them to ops.spmm as values=."
        )


class _CompressedValues(torch.autograd.Function):
    """A copy of a CSR or CSC tensor's values, which has one derivative."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        return values.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        refuse_second_derivative()
        return grad


def weights_of(name: str, values: Tensor, pattern: Pattern, x: Tensor) -> Tensor:
    """Return `values`, `[E]` or `[E, heads]`, as `[E, heads]` in x's accumulator dtype."""
    check_floats(name, values, pattern.rows, pattern.entries, "entry of adj")
    dtype = accumulator(x.dtype)
    if values.dtype not in (x.dtype, dtype):
        raise TypeError(f"{name} is {values.dtype}, but x is {x.dtype}. Convert one of them with .to().")
    if values.dim() > 2 or (values.dim() == 2 and (x.dim() < 2 or x.shape[1] != values.shape[1])):
        raise ValueError(
            f"{name} has shape {list(values.shape)} and x {list(x.shape)}, but values must be [E], "
            "or [E, heads] for an x of [num_src, heads, width]."
        )
    values = values.unsqueeze(1) if values.dim() == 1 else values
    return values if values.dtype == dtype else values.to(dtype)


def with_heads(x: Tensor, head_dims: int = 0) -> Tensor:
    """Return x as `[n, heads, width]`, where heads stands for the `head_dims` dimensions after the first."""
    shape = x.shape
    heads = width = 1
    for size in shape[1 : 1 + head_dims]:
        heads *= size
    for size in shape[1 + head_dims :]:
        width *= size
    return x.reshape(shape[0], heads, width)


def reduce_rows(
    pattern: Pattern, x: Tensor, reduce: str | Sequence[str], values: Tensor | None = None, head_dims: int = 0
) -> Tensor | tuple[Tensor, ...]:
    """`pattern.reduce` with results whose rows are shaped like x's: one tensor, or a tuple for a list."""
    if reduce == "sum" and x.dim() == 2 + head_dims:
        return pattern.multiply(x, values)
    out = pattern.reduce(with_heads(x, head_dims), reductions_of(reduce), values)
    shape = pattern.num_rows, *x.shape[1:]
    if isinstance(reduce, str):
        return out.view(*shape)
    # Not unbind, whose results refuse to be changed in place.
    return tuple(out[:, k].view(*shape) for k in range(out.shape[1]))
