"""A linear layer that skips the zeros of its input and of its output's gradient, with the kernels of `rectified`.

After ReLU and dropout 0.5, three quarters of an input are zeros. The bridges use this, since they see a layer's input
but not the ops that made it.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from distgnn import _native
from distgnn.ops import cpu, direct, rectified

# With fewer rows or a larger share of nonzero numbers, a dense product is as fast.
_FEWEST_ROWS, _DENSEST = 1024, 0.6


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x weight^T + bias`."""
    fits = x.dim() == weight.dim() == 2 and x.shape[0] >= _FEWEST_ROWS and x.shape[1] == weight.shape[1]
    fits = fits and (bias is None or bias.shape == weight.shape[:1])
    if fits and rectified.has_kernel(x, weight, weight if bias is None else bias):
        return _Linear.apply(x, weight, bias)
    return functional.linear(x, weight, bias)


class _Marked(NamedTuple):
    """A contiguous matrix, a bit for each of its numbers that is not zero, and the share of those."""

    matrix: Tensor
    marks: Tensor
    density: float

    @classmethod
    def of(cls, matrix: Tensor) -> "_Marked":
        matrix = matrix.contiguous()
        marks = matrix.new_empty((matrix.shape[0], -(-matrix.shape[1] // 64)), dtype=torch.int64)
        return cls(matrix, marks, cpu.call(_native.sparse.mark_nonzero, matrix, marks) / matrix.numel())

    def times(self, other: Tensor, bias: Tensor | None = None) -> Tensor:
        out = other.new_empty((self.matrix.shape[0], other.shape[1]))
        if self.density > _DENSEST:  # our dense kernel, since torch's is at half its speed on AMD's processors
            bias = other.new_zeros(other.shape[1]) if bias is None else bias.contiguous()
            cpu.call(_native.sparse.linear, self.matrix, other.T.contiguous(), bias, out)
            return out
        cpu.call(_native.sparse.rectified_x_gradient, self.matrix, other.contiguous(), 0.0, self.marks, out)
        return out if bias is None else out.add_(bias)

    def transposed_times(self, other: Tensor) -> Tensor:
        if self.density > _DENSEST:
            return self.matrix.T @ other
        columns = self.matrix.shape[1]
        out, unused_sums = other.new_empty((columns, other.shape[1])), other.new_empty(columns)
        cpu.call(_native.sparse.rectified_weight_gradient, self.matrix, other, 0.0, self.marks, out, unused_sums)
        return out


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        marked = _Marked.of(x)
        ctx.density = marked.density
        needs_x, needs_weight, _ = ctx.needs_input_grad
        # As in torch's layer, what no gradient reads may be changed in place afterwards.
        ctx.save_for_backward(x if needs_weight else None, marked.marks, weight if needs_x else None)
        return marked.times(weight.T, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, marks, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        of_bias = grad.sum(0) if needs_bias else None
        if torch.is_grad_enabled() or not direct.on_plain_cpu(grad):
            # A second derivative, or a batch of gradients, needs ops that torch can transform.
            return grad @ weight if needs_x else None, grad.T @ x if needs_weight else None, of_bias

        grads = _Marked.of(grad)
        of_x = grads.times(weight) if needs_x else None
        if not needs_weight:
            return of_x, None, of_bias
        inputs = _Marked(x.contiguous(), marks, ctx.density)
        if grads.density <= inputs.density:
            return of_x, grads.transposed_times(inputs.matrix), of_bias
        return of_x, inputs.transposed_times(grads.matrix).T, of_bias
