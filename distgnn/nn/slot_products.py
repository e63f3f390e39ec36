"""A relational GraphSAGE layer on the CPU: one native call fills each type's matrix, and one product each follows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from distgnn import _native
from distgnn.nn.aggregate import Features, table_of
from distgnn.nn.arrangement import ArrangedBlock
from distgnn.nn.edge_inputs import AGE_SCALE, DOUBLINGS, first_doubling, varying_ages
from distgnn.nn.shared_sources import SharedSources, shared_sources
from distgnn.nn.slot_layout import Layout, Present, WeightShape, lay_out
from distgnn.ops import direct, primitives
from distgnn.ops.cpu import dense_rows
from distgnn.ops.pattern import Pattern
from distgnn.ops.rows import Rows

REDUCTIONS = {"mean", "sum", "max", "min"}


class Operands(NamedTuple):
    """All that a layer's output has a gradient for.

    Attributes:
        weights: The layer's `src_weight`, `edge_weight`, `own_weight` and `bias`.
        edges: The edges' inputs, or None if they are no more than the ages.
    """

    weights: Sequence[Tensor]
    x: Features
    edges: Tensor | None

    def tensors(self) -> list[Tensor | None]:
        return [*self.weights, self.edges, table_of(self.x)]

    def with_tensors(self, tensors: Sequence[Any]) -> "Operands":
        *weights, edges, table = tensors
        return Operands(weights, Rows(table, self.x.index) if isinstance(self.x, Rows) else table, edges)


def has_kernel(block: ArrangedBlock, operands: Operands) -> bool:
    table, tensors = table_of(operands.x), operands.tensors()
    return (
        block.edge_weights is None
        and table.is_cpu
        and table.dtype in (torch.float32, torch.float64)
        and all(tensor is None or tensor.dtype == table.dtype for tensor in tensors)
        and direct.on_plain_cpu(table, *tensors)
        and not torch.is_autocast_enabled("cpu")
    )


@dataclass(frozen=True)
class SlotProducts:
    """`ticks_per_unit` is None unless the kernel is to encode the ages. `kept` is for weights that never change."""

    shape: WeightShape
    reductions: tuple[str, ...]
    ticks_per_unit: int | None
    kept: Callable[[Pattern], Tensor] | None = None

    def __call__(self, block: ArrangedBlock, operands: Operands, composed: Callable[[Operands], Tensor]) -> Tensor:
        """`composed` gives the same in torch's ops, for a derivative of the gradient."""
        types, x = tuple(block.dst_order.types), operands.x
        groups, index = block.groups, x.index if isinstance(x, Rows) else torch.arange(block.num_src)
        present = self._present(block)
        shared = shared_sources(block, index, len(table_of(x)), self._to_one(block, present))
        projected = () if shared is None else shared.relations
        layout = lay_out(self.shape, types, present, projected)

        own_widths = [self.shape.widths[kind] for kind in types]
        codes = [primitives.REDUCTIONS.index(name) for name in self.reductions]
        ages = first_doubling(self.ticks_per_unit or 1), DOUBLINGS, AGE_SCALE
        per_group = groups.row_groups, groups.indptr, groups.relations, groups.counts
        arrays = _arrays([*per_group, block.indices.int(), block.ages, index.long(), block.dst_order.places])
        arguments = tuple(arrays), (layout.slots, own_widths, codes, block.scheme is not None, ages)
        call = _Call(block, layout, shared, arguments, operands, composed, self.kept)
        tensors = operands.tensors()
        return _Products.apply(call, *tensors) if direct.needs_gradient(*tensors) else _multiply(call, tensors)[0]

    def _present(self, block: ArrangedBlock) -> tuple[Present, ...]:
        unit = self.ticks_per_unit
        return tuple(
            Present(relation, largest == 1, range(0) if unit is None else varying_ages(youngest, oldest, unit))
            for relation, largest, youngest, oldest in block.groups.spans
        )

    def _to_one(self, block: ArrangedBlock, present: Sequence[Present]) -> dict[int, tuple[int, int]]:
        nodes = dict(zip(block.dst_order.types, block.dst_order.sizes, strict=True))
        ends = {each.relation: self.shape.relations[each.relation] for each in present if each.is_single}
        return {relation: (width, nodes[dst]) for relation, (_, dst, width) in ends.items()}


class _Call(NamedTuple):
    block: ArrangedBlock
    layout: Layout
    shared: SharedSources | None
    arguments: tuple[Any, ...]  # the first of both native functions
    operands: Operands
    composed: Callable[[Operands], Tensor]
    kept: Callable[[Pattern], Tensor] | None


def laid_out_weights(parameters: Sequence[Tensor], weight_rows: Pattern) -> Tensor:
    """A row for each of a `Layout`'s columns."""
    return weight_rows.multiply(torch.cat([weight.flatten(0, -2) for weight in parameters]))


def _arrays(tensors: Sequence[Tensor | None]) -> list[np.ndarray | None]:
    """Only for where no gradient is being recorded, or for integers."""
    return [None if tensor is None else dense_rows(tensor).numpy() for tensor in tensors]


def _multiply(call: _Call, tensors: Sequence[Any]) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The layer's output, and the weights and factors that its gradient needs."""
    order, widths, shared = call.block.dst_order, call.layout.widths, call.shared
    *parameters, edges, table = tensors
    factors = [table.new_empty(size, width) for size, width in zip(order.sizes, widths, strict=False)]
    _native.slots.fill(*call.arguments, *_arrays([table, edges]), _arrays(factors), torch.get_num_threads())

    weight_rows = call.layout.weight_rows
    weights = laid_out_weights(parameters, weight_rows) if call.kept is None else call.kept(weight_rows)
    parts, count = weights.split_with_sizes(widths), len(factors)
    if shared is None:
        out = weights.new_empty(call.block.num_dst, weights.shape[1])
    else:
        sources = table.index_select(0, shared.rows).split(shared.sizes)
        factors += [rows[:, :width] for rows, width in zip(sources, widths[count:], strict=True)]
        out = shared.pattern.multiply(torch.cat(list(map(torch.mm, factors[count:], parts[count:]))))
    for rows, matrix, weight in zip(out.split_with_sizes(order.sizes), factors, parts, strict=False):
        torch.addmm(rows, matrix, weight, beta=0 if shared is None else 1, out=rows)
    if order.places is not None:
        out = out.index_select(0, order.places)
    return out, weights, factors


class _Products(torch.autograd.Function):
    """Its tensors are `Operands.tensors`. The factors are the matrices, and then the rows that are projected first."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: Any) -> Tensor:
        out, weights, factors = _multiply(call, tensors)
        ctx.call = call
        ctx.save_for_backward(weights, *factors, *tensors)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        call, needs = ctx.call, ctx.needs_input_grad[1:]
        order, widths, shared = call.block.dst_order, call.layout.widths, call.shared
        weights, *saved = ctx.saved_tensors
        factors, tensors = saved[: len(widths)], saved[len(widths) :]
        if torch.is_grad_enabled() or not direct.on_plain_cpu(grad):
            return None, *_composed_gradients(call, tensors, needs, grad)

        *parameters, edges, table = tensors
        grad = grad if order.order is None else grad.index_select(0, order.order)
        grads = grad.split(order.sizes)
        if shared is not None:
            grads += shared.pattern.transpose().multiply(grad).split(shared.sizes)
        of_columns = torch.cat([factor.T @ rows for factor, rows in zip(factors, grads, strict=True)])
        of_rows = call.layout.weight_rows.transpose().multiply(of_columns)
        shapes = [weight.shape for weight in parameters]
        of_weights = map(Tensor.view, of_rows.split([shape[:-1].numel() for shape in shapes]), shapes)

        of_edges = edges.new_zeros(edges.shape) if needs[-2] else None
        of_table = table.new_zeros(table.shape) if needs[-1] else None
        if any(needs[-2:]):
            of_factors = [rows @ weight.T for rows, weight in zip(grads, weights.split(widths), strict=True)]
            count = len(order.sizes)
            given = *_arrays([table, edges]), _arrays(factors[:count]), _arrays(of_factors[:count])
            _native.slots.add_gradients(
                *call.arguments, *given, *_arrays([of_table, of_edges]), torch.get_num_threads()
            )
            if shared is not None and of_table is not None:
                for rows, gradient in zip(shared.rows.split(shared.sizes), of_factors[count:], strict=True):
                    of_table[:, : gradient.shape[1]].index_add_(0, rows, gradient)
        return None, *of_weights, of_edges, of_table


def _composed_gradients(call: _Call, tensors: list[Any], needs: Sequence[bool], grad: Tensor) -> list[Tensor | None]:
    with torch.enable_grad():
        # One operand may be computed from another, and must not pass its gradient on to that here.
        apart = [tensor.view_as(tensor) if need else tensor for tensor, need in zip(tensors, needs, strict=True)]
        out = call.composed(call.operands.with_tensors(apart))
    wanted = [tensor for tensor, need in zip(apart, needs, strict=True) if need]
    found = iter(torch.autograd.grad(out, wanted, grad, create_graph=torch.is_grad_enabled(), allow_unused=True))
    return [next(found) if need else None for need in needs]
