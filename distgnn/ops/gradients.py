"""The primitives' gradients. They are composed of primitives, so they serve every device and are differentiable."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from distgnn.ops import cpu, direct
from distgnn.ops.pattern import Pattern
from distgnn.ops.primitives import EXTREMES, accumulator

Gradients = tuple[Tensor | None, ...]


def _save_spmm(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    rows, cols, ctx.compressed, ctx.num_rows, values, x, reduce, _ = inputs
    ctx.reductions, ctx.num_cols = reduce.split(","), x.shape[0]
    ctx.set_materialize_grads(False)  # or autograd fills a gradient of zeros for the winners
    # x is often the largest tensor of a step, so it is kept only if a formula reads it.
    reads_x = (values is not None and values.requires_grad) or "var" in reduce or "std" in reduce
    ctx.save_for_backward(rows, cols, values, x if reads_x else None, output[1])


def _spmm_backward(ctx: Any, grad: Tensor | None, _: None) -> Gradients:
    if grad is None:
        return (None,) * 8
    rows, cols, values, x, arg = ctx.saved_tensors
    pattern = Pattern(rows, cols, ctx.compressed, ctx.num_rows, ctx.num_cols)
    if arg.shape[1] == 0 and any(name in EXTREMES for name in ctx.reductions):
        raise RuntimeError("The gradient of distgnn::spmm's max or min needs with_arg=True.")
    grads, args = grad.unbind(1), arg.unbind(1)

    def total(terms: Any) -> Tensor:
        winners: Iterator[Tensor] = iter(args)
        parts = [
            terms(name, pattern, values, x, g, next(winners) if name in EXTREMES else None)
            for name, g in zip(ctx.reductions, grads, strict=True)
        ]
        return sum(parts[1:], parts[0])

    needs_values, needs_x = ctx.needs_input_grad[4:6]
    grad_values = total(_to_values) if needs_values else None
    grad_x = total(_to_x).to(grad.dtype) if needs_x else None
    return None, None, None, None, grad_values, grad_x, None, None


def _to_x(name: str, pattern: Pattern, values: Tensor | None, x: Tensor, grad: Tensor, arg: Tensor) -> Tensor:
    """One reduction's share of the gradient of x."""
    dtype = accumulator(grad.dtype)
    if name in EXTREMES:
        total = grad.new_zeros((pattern.num_cols, *grad.shape[1:]), dtype=dtype)
        if pattern.entries == 0:
            return total
        if values is None and direct.on_plain_cpu(grad, arg, pattern.cols) and not direct.needs_gradient(grad):
            return cpu.add_to_winners(pattern.cols, arg, grad.to(dtype), total)
        sources, slots = _winners(pattern, arg)
        share = grad.to(dtype) if values is None else grad * values.reshape(-1)[slots]
        return total.scatter_add_(0, sources, torch.where(arg < 0, 0, share))

    transposed = pattern.transpose()
    if name == "sum":
        return transposed.multiply(grad, values)
    if name == "mean":
        shares = _mean_weights(pattern, transposed.cols, dtype)
        return transposed.multiply(grad, shares.expand(-1, grad.shape[1]) if values is None else shares * values)
    x, values = x.double(), None if values is None else values.double()
    slope, mean = _spread_slope(name, pattern, values, x, grad)
    squared = None if values is None else values * values
    return (x * transposed.multiply(slope, squared) - transposed.multiply(slope * mean, values)).to(dtype)


def _to_values(name: str, pattern: Pattern, values: Tensor, x: Tensor, grad: Tensor, arg: Tensor) -> Tensor:
    """One reduction's share of the gradient of the values."""
    if name in EXTREMES:
        total = values.new_zeros(values.numel())
        if pattern.entries > 0:
            sources, slots = _winners(pattern, arg)
            share = torch.where(arg < 0, 0, grad.to(values.dtype) * x.gather(0, sources))
            total.scatter_add_(0, slots.flatten(), share.flatten())
        return total.view(values.shape)

    if name == "sum":
        return pattern.dots(grad, x)
    if name == "mean":
        return pattern.dots(grad, x) * _mean_weights(pattern, pattern.entry_rows(), values.dtype)
    x = x.double()
    slope, mean = _spread_slope(name, pattern, values.double(), x, grad)
    return (values * pattern.dots(slope, x * x) - pattern.dots(slope * mean, x)).to(values.dtype)


def _mean_weights(pattern: Pattern, entry_rows: Any, dtype: torch.dtype) -> Tensor:
    """`[E, 1]`, one over the length of each entry's row."""
    return pattern.counts(dtype).reciprocal().index_select(0, entry_rows).unsqueeze(1)


def _winners(pattern: Pattern, arg: Tensor) -> tuple[Tensor, Tensor]:
    """Each result's row of x and position in the flattened values. An empty row gets those of entry 0."""
    entry, heads = arg.clamp(min=0), arg.shape[1]
    sources = entry if pattern.cols is None else pattern.cols[entry].long()
    return sources, entry * heads + torch.arange(heads, device=arg.device).unsqueeze(1)


def _spread_slope(name: str, pattern: Pattern, values: Tensor | None, x: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    """Per row, slope and mean such that a message m gets the gradient `slope * (m - mean)` from var or std.

    Callers add up its two terms apart, and one nearly constant row makes both huge, so they work in float64.
    """
    mean, variance = pattern.reduce(x, ("mean", "var"), values).unbind(1)
    slope = grad / pattern.counts(x.dtype).clamp(min=1).view(-1, 1, 1)
    if name == "var":
        return 2 * slope, mean
    flat = variance == 0  # std has a kink there, and 0 is a subgradient
    return torch.where(flat, 0, slope * torch.where(flat, 1, variance).rsqrt()), mean


def _save_sddmm(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    rows, cols, ctx.compressed, a, b = inputs
    ctx.save_for_backward(rows, cols, a, b)


def _sddmm_backward(ctx: Any, grad: Tensor) -> Gradients:
    rows, cols, a, b = ctx.saved_tensors
    pattern = Pattern(rows, cols, ctx.compressed, a.shape[0], b.shape[0])
    grad_a = pattern.multiply(b, grad) if ctx.needs_input_grad[3] else None
    grad_b = pattern.transpose().multiply(a, grad) if ctx.needs_input_grad[4] else None
    return None, None, None, grad_a, grad_b


def _save_edge_softmax(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    rows, ctx.compressed, ctx.num_rows, _ = inputs
    ctx.save_for_backward(rows, output)


def _edge_softmax_backward(ctx: Any, grad: Tensor) -> Gradients:
    rows, out = ctx.saved_tensors
    segments = Pattern(rows, None, ctx.compressed, ctx.num_rows, out.shape[0])
    weighted = grad * out
    totals = segments.multiply(weighted.unsqueeze(1)).squeeze(1)
    return None, None, None, torch.addcmul(weighted, out, totals.index_select(0, segments.entry_rows()), value=-1)


def _save_dropout(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, gate, nodes, *ctx.rule = inputs
    # After ReLU the output is positive wherever a gradient passes, and the next layer may keep it anyway.
    ctx.save_for_backward(output if gate is x else gate, nodes)


def _dropout_backward(ctx: Any, grad: Tensor) -> Gradients:
    gate, nodes = ctx.saved_tensors
    return direct.dropout(grad, gate, nodes, *ctx.rule), None, None, None, None, None


direct.spmm.register_gradient(_save_spmm, _spmm_backward)
direct.sddmm.register_gradient(_save_sddmm, _sddmm_backward)
direct.edge_softmax.register_gradient(_save_edge_softmax, _edge_softmax_backward)
direct.dropout.register_gradient(_save_dropout, _dropout_backward)
