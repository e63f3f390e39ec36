"""A linear layer, ReLU and dropout as one op, where the CPU's kernels are faster than torch's three.

That is in float32 with AVX2, for a weight of at most 1,024 by 1,024, with no residual, norm or hook. The backward pass
multiplies only the outputs that passed.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from distgnn import _native
from distgnn.ops import cpu, direct

# The kernels keep a tile of whole rows in cache, and a copy of the weight's gradient for each share of the rows.
_WIDEST = 1024


@dataclass(frozen=True, eq=False)
class Rectifier:
    """ReLU, and then `ops.dropout` with these arguments. `p` may be 0."""

    p: float
    nodes: Tensor
    key: int
    site: int

    def __call__(self, h: Tensor) -> Tensor:
        """This may overwrite h, which is `[n, width]`."""
        return direct.dropout(h, h, self.nodes, self.key, self.site, self.p) if self.p > 0 else h.relu_()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, then: Rectifier | None = None) -> Tensor:
    """`then(x weight^T + bias)`, for x of `[n, in_dim]`."""
    if then is None:
        return functional.linear(x, weight, bias)
    if bias is None or not has_kernel(x, weight, bias):
        return then(functional.linear(x, weight, bias))
    return _RectifiedLinear.apply(x, weight, bias, then)


def has_kernel(x: Tensor, weight: Tensor, bias: Tensor) -> bool:
    return (
        x.is_cpu
        and direct.on_plain_cpu(x, weight, bias)
        and x.dtype == weight.dtype == bias.dtype == torch.float32
        and 0 < min(weight.shape) <= max(weight.shape) <= _WIDEST
        and _native.active_isa() != _native.Isa.portable  # there, torch's matrix library has wider vectors
        and not torch.is_autocast_enabled("cpu")
    )


class _RectifiedLinear(torch.autograd.Function):
    """ops/sparse/rectified.h describes the kernels."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, then: Rectifier) -> Tensor:
        rows, out_dim = x.shape[0], weight.shape[0]
        out, passed = x.new_empty((rows, out_dim)), x.new_empty((rows, -(-out_dim // 64)), dtype=torch.int64)
        inputs = x.contiguous(), weight.contiguous(), bias.contiguous(), then.nodes, then.key, then.site
        cpu.call(_native.sparse.rectified_linear, *inputs, then.p, passed, out)
        ctx.p = then.p
        ctx.save_for_backward(x, weight, passed)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, passed = ctx.saved_tensors
        if torch.is_grad_enabled() or not direct.on_plain_cpu(grad):
            # A second derivative, or a batch of gradients, needs ops that torch can transform.
            bits = (passed.unsqueeze(2) >> torch.arange(64) & 1).flatten(1)[:, : weight.shape[0]]
            grad = torch.where(bits == 1, grad / (1 - ctx.p), 0)
            return grad @ weight if ctx.needs_input_grad[0] else None, grad.T @ x, grad.sum(0), None

        grad, of_x, of_weight, of_bias = grad.contiguous(), None, None, None
        if ctx.needs_input_grad[0]:
            of_x = x.new_empty(x.shape)
            cpu.call(_native.sparse.rectified_x_gradient, grad, weight.contiguous(), ctx.p, passed, of_x)
        if any(ctx.needs_input_grad[1:]):
            of_weight, of_bias = weight.new_empty(weight.shape), weight.new_empty(weight.shape[0])
            cpu.call(_native.sparse.rectified_weight_gradient, grad, x.contiguous(), ctx.p, passed, of_weight, of_bias)
        return of_x, of_weight, of_bias, None
