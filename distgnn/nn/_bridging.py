"""What the bridges to PyG and DGL share."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import _has_any_global_hook
from torch.utils.weak import WeakTensorKeyDictionary

from distgnn.ops import direct
from distgnn.ops.arguments import with_heads
from distgnn.ops.pattern import Pattern
from distgnn.ops.primitives import index_dtype
from distgnn.ops.skipping_zeros import linear


def sort_by_row(pattern: Pattern) -> tuple[Pattern, Tensor]:
    """A COO pattern as CSR, and the place that each of its entries had."""
    assert pattern.cols is not None
    indptr, order = direct.sort_rows(pattern.rows, pattern.num_rows, index_dtype(pattern.entries))
    return Pattern(indptr, pattern.cols.index_select(0, order), True, pattern.num_rows, pattern.num_cols), order


class KeptPattern:
    """A CSR pattern for many products, whose gradients would each sort its transpose again."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern = pattern
        self._transposed_values = WeakTensorKeyDictionary()

    @cached_property
    def _transposed(self) -> tuple[Pattern, Tensor]:
        return sort_by_row(self.pattern.transpose())

    def multiply(self, x: Tensor, values: Tensor | None = None) -> Tensor:
        """As `Pattern.multiply`. The same `values` tensor must always hold the same numbers."""
        return _KeptProduct.apply(x, values, self)

    def multiply_transposed(self, x: Tensor, values: Tensor | None) -> Tensor:
        pattern, order = self._transposed
        if values is None:
            return pattern.multiply(x)
        if values.requires_grad:
            return pattern.multiply(x, values.index_select(0, order))
        if values not in self._transposed_values:
            self._transposed_values[values] = values.index_select(0, order)
        return pattern.multiply(x, self._transposed_values[values])


class _KeptProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, values: Tensor | None, kept: KeptPattern) -> Tensor:
        ctx.kept = kept
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, values)
        return kept.pattern.multiply(x, values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, values = ctx.saved_tensors
        of_x, of_values = None, None
        if ctx.needs_input_grad[0]:
            of_x = ctx.kept.multiply_transposed(grad, values)
        if ctx.needs_input_grad[1]:
            head_dims = x.dim() - 2
            of_values = ctx.kept.pattern.dots(with_heads(grad, head_dims), with_heads(x, head_dims))
        return of_x, of_values, None


def are_plain(first: Any, *others: Any) -> bool:
    """Whether these are CPU tensors, all float32 or all float64, on which nothing watches or casts the ops."""
    tensors = (first, *others)
    return (
        all(isinstance(tensor, Tensor) and tensor.layout == torch.strided and tensor.is_cpu for tensor in tensors)
        and direct.on_plain_cpu(*tensors)
        and first.dtype in (torch.float32, torch.float64)
        and all(tensor.dtype == first.dtype for tensor in others)
        and not torch.is_autocast_enabled("cpu")
    )


def is_bare(layer: nn.Module, kind: type) -> bool:
    """Whether a call of `layer` is `kind.forward` and nothing else, so that its parameters can be used in its place."""
    hooks = layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks
    return type(layer) is kind and "forward" not in vars(layer) and not any(hooks) and not _has_any_global_hook()


def convolve(
    multiply: Callable[[Tensor, Tensor | None], Tensor],
    values: Tensor | None,
    num_dst: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
) -> Tensor:
    """`A x weight^T + bias` in the cheaper order, where `multiply(x, values)` is the product with A."""
    out_dim, in_dim = weight.shape
    # At equal sizes the weight comes first, while x still has its zeros.
    if in_dim < out_dim or (in_dim == out_dim and num_dst < x.shape[0]):
        return linear(multiply(x, values), weight, bias)
    out = multiply(linear(x, weight), values)
    return out if bias is None else out.add_(bias)
