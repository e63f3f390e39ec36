"""Where a sparse matrix has entries, as dense index tensors, and the primitives applied to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from distgnn.ops import cpu, primitives
from distgnn.ops.primitives import EXTREMES, index_dtype


@dataclass(frozen=True, eq=False)
class Pattern:
    """The entries of a `[num_rows, num_cols]` matrix. `primitives` explains the other fields. Nothing is checked."""

    rows: Tensor
    cols: Tensor | None
    compressed: bool
    num_rows: int
    num_cols: int

    @property
    def entries(self) -> int:
        return self.num_cols if self.cols is None else self.cols.shape[0]

    def entry_rows(self) -> Tensor:
        """`[E]`, the row of each entry."""
        if self.compressed:
            return primitives.expand_rows(self.rows, self.entries, index_dtype(self.num_rows))
        return self.rows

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
            return (self.rows[1:] - self.rows[:-1]).to(dtype)
        ones = self.rows.new_ones((), dtype=torch.float64).expand(self.entries, 1, 1)
        return self.segments().multiply(ones).view(self.num_rows).to(dtype)

    def reduce(self, x: Tensor, reductions: Sequence[str], values: Tensor | None = None) -> Tensor:
        """`[num_rows, reductions, heads, width]` from x `[num_cols, heads, width]` and values `[E, heads]`."""
        with_arg = torch.is_grad_enabled() and (x.requires_grad or (values is not None and values.requires_grad))
        with_arg = with_arg and any(name in EXTREMES for name in reductions)
        reduce = ",".join(reductions)
        spmm = cpu.spmm if cpu.can_call_directly(self.rows, self.cols, values, x) else primitives.spmm
        return spmm(self.rows, self.cols, self.compressed, self.num_rows, values, x, reduce, with_arg)[0]

    def multiply(self, x: Tensor, values: Tensor | None = None) -> Tensor:
        """The matrix product, `[num_rows, heads, width]`."""
        return self.reduce(x, ("sum",), values).squeeze(1)

    def dots(self, a: Tensor, b: Tensor) -> Tensor:
        """`[E, heads]` in the accumulator dtype: `a[row] · b[col]` at each entry."""
        sddmm = cpu.sddmm if cpu.can_call_directly(self.rows, self.cols, a, b) else primitives.sddmm
        return sddmm(self.rows, self.cols, self.compressed, a, b)

    def softmax(self, scores: Tensor) -> Tensor:
        """`[E, heads]`, over each row."""
        return primitives.edge_softmax(self.rows, self.compressed, self.num_rows, scores)
