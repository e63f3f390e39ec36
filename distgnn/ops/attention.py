"""GAT's attention over each row of a block. For sampled rows, a GPU takes one launch, and one for the gradient."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from distgnn.ops import direct
from distgnn.ops.pattern import Pattern

SLOPE = 0.2  # of the LeakyReLU below 0


def attention(pattern: Pattern, terms: Tensor, counts: Tensor) -> Tensor:
    """`[E, heads]`: over each row, the softmax of `LeakyReLU(of_dst[row] + of_src[col])`.

    Args:
        pattern: CSR, with no more rows than columns.
        terms: `[num_cols, 2 * heads]`, `of_dst` and then `of_src`.
        counts: `[E, 1]` in the same dtype, float32 or float64. How many times each entry counts.
    """
    if pattern.short_rows and not counts.requires_grad:  # the fused kernels would give a hub to a single warp
        kernels = direct.kernels_for(terms, counts)
        if kernels is not None and "attention" in kernels and not torch.are_deterministic_algorithms_enabled():
            return _FusedAttention.apply(terms, counts, pattern, kernels)
    return composed_attention(pattern, terms, counts)


def composed_attention(pattern: Pattern, terms: Tensor, counts: Tensor) -> Tensor:
    of_dst, of_src = terms.chunk(2, dim=1)
    of_dst = of_dst[: pattern.num_rows]
    # (d, 1) · (1, s) = d + s
    a = torch.stack([of_dst, torch.ones_like(of_dst)], dim=2)
    b = torch.stack([torch.ones_like(of_src), of_src], dim=2)
    return pattern.softmax(leaky_relu(pattern.dots(a, b), SLOPE) + counts.log())


class _FusedAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, terms: Tensor, counts: Tensor, pattern: Pattern, kernels: direct.Kernels) -> Tensor:
        out = kernels["attention"](pattern.rows, pattern.cols, terms, counts, SLOPE)
        ctx.save_for_backward(pattern.rows, pattern.cols, terms, counts, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        indptr, cols, terms, counts, out = ctx.saved_tensors
        kernels, twice = direct.kernels_for(grad), torch.is_grad_enabled()
        if kernels is not None and not twice:
            return kernels["attention_gradient"](indptr, cols, terms, out, grad, SLOPE), None, None, None
        # A second derivative, or a batch of gradients, needs ops that torch can follow.
        with torch.enable_grad():
            again = composed_attention(Pattern(indptr, cols, True, indptr.shape[0] - 1, terms.shape[0]), terms, counts)
        (of_terms,) = torch.autograd.grad(again, terms, grad, create_graph=twice)
        return of_terms, None, None, None
