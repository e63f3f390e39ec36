"""Where a sparse matrix has entries, as dense index tensors, and the primitives applied to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from distgnn.ops import direct
from distgnn.ops.primitives import EXTREMES, index_dtype


@dataclass(frozen=True, eq=False)
class Pattern:
    """The entries of a `[num_rows, num_cols]` matrix. `primitives` explains the other fields. Nothing is checked.

    `expanded_rows` is what `entry_rows` gives, if whoever made a compressed pattern had that at hand. `short_rows` is
    the hint that no row is far longer than the others, so that a GPU need not look for rows to split.
    """

    rows: Tensor
    cols: Tensor | None
    compressed: bool
    num_rows: int
    num_cols: int
    expanded_rows: Tensor | None = None
    short_rows: bool = False

    @property
    def entries(self) -> int:
        return self.num_cols if self.cols is None else self.cols.shape[0]

    def entry_rows(self) -> Tensor:
        """`[E]`, the row of each entry."""
        if not self.compressed:
            return self.rows
        if self.expanded_rows is not None:
            return self.expanded_rows
        return direct.expand_rows(self.rows, self.entries, index_dtype(self.num_rows))

    def segments(self) -> Pattern:
        """The same rows with entry e in column e, which reduces tensors that have a row per entry."""
        return replace(self, cols=None, num_cols=self.entries)

    def transpose(self) -> Pattern:
        """The transposed matrix, with its entries in the same order."""
        if self.cols is None:
            one_each = torch.arange(self.num_cols + 1, device=self.rows.device)
            return Pattern(one_each, self.entry_rows(), True, self.num_cols, self.num_rows)
        return Pattern(self.cols, self.entry_rows(), False, self.num_cols, self.num_rows)

    def counts(self, dtype: torch.dtype) -> Tensor:
        """`[num_rows]`, the entries in each row."""
        if self.compressed:
            return self.rows.diff().to(dtype)
        ones = self.rows.new_ones((), dtype=torch.float64).expand(self.entries, 1, 1)
        return self.segments().multiply(ones).view(self.num_rows).to(dtype)

    def reduce(self, x: Tensor, reductions: Sequence[str], values: Tensor | None = None) -> Tensor:
        """`[num_rows, reductions, heads, width]` from x `[num_cols, heads, width]` and values `[E, heads]`."""
        with_arg = direct.needs_gradient(x, values) and any(name in EXTREMES for name in reductions)
        reduce = ",".join(reductions)
        return direct.spmm(self.rows, self.cols, self.compressed, self.num_rows, values, x, reduce, with_arg)[0]

    def multiply(self, x: Tensor, values: Tensor | None = None) -> Tensor:
        """The matrix product: `[num_rows, heads, width]`, or `[num_rows, width]` for an x without heads."""
        kernels = direct.kernels_for(x, values, self.rows, self.cols)
        if kernels is None:
            out = self.reduce(x if x.dim() == 3 else x.unsqueeze(1), ("sum",), values)
            return out.view(self.num_rows, *x.shape[1:])
        if direct.needs_gradient(x, values):
            return _Product.apply(x, values, self, kernels)
        return self._multiply_by(kernels, x, values)

    def _multiply_by(self, kernels: direct.Kernels, x: Tensor, values: Tensor | None) -> Tensor:
        return kernels["product"](self.rows, self.cols, self.compressed, self.num_rows, values, x, self.short_rows)

    def dots(self, a: Tensor, b: Tensor) -> Tensor:
        """`[E, heads]` in the accumulator dtype: `a[row] · b[col]` at each entry."""
        return direct.sddmm(self.rows, self.cols, self.compressed, a, b)

    def softmax(self, scores: Tensor) -> Tensor:
        """`[E, heads]`, over each row."""
        return direct.edge_softmax(self.rows, self.compressed, self.num_rows, scores)


class _Product(torch.autograd.Function):
    """`spmm`'s sum without the views around it, each of which would be a node of the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, values: Tensor | None, pattern: Pattern, kernels: direct.Kernels) -> Tensor:
        ctx.layout = pattern.compressed, pattern.num_rows, pattern.num_cols
        kept_x = x if ctx.needs_input_grad[1] else None  # it is often the largest tensor of a step
        ctx.save_for_backward(pattern.rows, pattern.cols, pattern.expanded_rows, values, kept_x)
        return pattern._multiply_by(kernels, x, values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, cols, expanded_rows, values, x = ctx.saved_tensors
        compressed, num_rows, num_cols = ctx.layout
        pattern = Pattern(rows, cols, compressed, num_rows, num_cols, expanded_rows)
        of_x, of_values = None, None
        if ctx.needs_input_grad[0] and cols is None and values is None and grad.is_cpu:
            of_x = grad.index_select(0, pattern.entry_rows())  # on a GPU, a bad index would end the process here
        elif ctx.needs_input_grad[0]:
            of_x = pattern.transpose().multiply(grad, values)
        if ctx.needs_input_grad[1]:
            of_values = pattern.dots(grad, x) if x.dim() == 3 else pattern.dots(grad.unsqueeze(1), x.unsqueeze(1))
        return of_x, of_values, None, None
