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
from distgnn.nn.slot_layout import Layout, Present, WeightShape, lay_out
from distgnn.ops import direct, primitives
from distgnn.ops.cpu import dense_rows
from distgnn.ops.rows import Rows

REDUCTIONS = {"mean", "sum", "max", "min"}


class Operands(NamedTuple):
    """All that a layer's output has a gradient for.

    Attributes:
        weights: The layer's `src_weight`, `edge_weight`, `own_weight` and `bias`.
        edges: The edges' inputs, or None if they are no more than the ages.
        own: For each of `block.dst_order.types`, its nodes' own inputs. None where those are their rows of x.
    """

    weights: Sequence[Tensor]
    x: Features
    edges: Tensor | None
    own: Sequence[Tensor] | None

    def tensors(self) -> list[Tensor | None]:
        return [*self.weights, self.edges, table_of(self.x), *(self.own or ())]

    def with_tensors(self, tensors: Sequence[Any]) -> "Operands":
        edges, table, *own = tensors[4:]
        return Operands(
            tensors[:4], Rows(table, self.x.index) if isinstance(self.x, Rows) else table, edges, own or None
        )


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
    """
    Attributes:
        widths: How many of x's columns each type has.
        ticks_per_unit: None unless the kernel is to encode the ages.
    """

    shape: WeightShape
    widths: Sequence[int]
    reductions: tuple[str, ...]
    ticks_per_unit: int | None

    def __call__(self, block: ArrangedBlock, operands: Operands, composed: Callable[[Operands], Tensor]) -> Tensor:
        """`composed` gives the same in torch's ops, for a derivative of the gradient."""
        types, x, own = block.dst_order.types, operands.x, operands.own
        own_widths = [self.widths[kind] for kind in types] if own is None else [rows.shape[1] for rows in own]
        if max(own_widths) > self.shape.own_dim:
            raise ValueError(f"A type's own rows have {max(own_widths)} columns, for {self.shape.own_dim} weights.")
        layout = lay_out(self.shape, tuple(zip(types, own_widths, strict=True)), self._present(block))
        owns = [(0, width, 0) if own is None else (1 + i, width, 1) for i, width in enumerate(own_widths)]
        codes = [primitives.REDUCTIONS.index(name) for name in self.reductions]
        ages = first_doubling(self.ticks_per_unit or 1), DOUBLINGS, AGE_SCALE

        groups, index = block.groups, x.index if isinstance(x, Rows) else torch.arange(block.num_src)
        per_group = groups.row_groups, groups.indptr, groups.relations, groups.counts
        arrays = _arrays([*per_group, block.indices.int(), block.ages, index.long(), block.dst_order.places])
        arguments = tuple(arrays), (layout.slots, owns, codes, block.scheme is not None, ages)
        return _Products.apply(_Call(block, layout, arguments, operands, composed), *operands.tensors())

    def _present(self, block: ArrangedBlock) -> tuple[Present, ...]:
        unit = self.ticks_per_unit
        return tuple(
            Present(relation, largest == 1, range(0) if unit is None else varying_ages(youngest, oldest, unit))
            for relation, largest, youngest, oldest in block.groups.spans
        )


class _Call(NamedTuple):
    block: ArrangedBlock
    layout: Layout
    arguments: tuple[Any, ...]  # the first of both native functions
    operands: Operands
    composed: Callable[[Operands], Tensor]


def _arrays(tensors: Sequence[Tensor | None]) -> list[np.ndarray | None]:
    return [None if tensor is None else dense_rows(tensor.detach()).numpy() for tensor in tensors]


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: Any) -> Tensor:
        order, widths = call.block.dst_order, call.layout.widths
        edges, *tables = _arrays(tensors[4:])
        matrices = [tensors[0].new_empty(shape) for shape in zip(order.sizes, widths, strict=True)]
        _native.slots.fill(*call.arguments, tables, edges, _arrays(matrices), torch.get_num_threads())

        weights = call.layout.weight_rows.multiply(torch.cat([weight.flatten(0, -2) for weight in tensors[:4]]))
        out = weights.new_empty(call.block.num_dst, weights.shape[1])
        for matrix, weight, rows in zip(matrices, weights.split(widths), out.split(order.sizes), strict=True):
            torch.mm(matrix, weight, out=rows)
        ctx.call = call
        ctx.save_for_backward(weights, *matrices, *tensors)
        return out if order.places is None else out.index_select(0, order.places)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        call, needs = ctx.call, ctx.needs_input_grad[1:]
        order, widths = call.block.dst_order, call.layout.widths
        weights, *saved = ctx.saved_tensors
        matrices, tensors = saved[: len(widths)], saved[len(widths) :]
        if torch.is_grad_enabled() or not direct.on_plain_cpu(grad):
            return None, *_composed_gradients(call, tensors, needs, grad)

        grads = (grad if order.order is None else grad.index_select(0, order.order)).split(order.sizes)
        of_weights: list[Tensor | None] = [None] * 4
        if any(needs[:4]):
            of_columns = torch.cat([matrix.T @ rows for matrix, rows in zip(matrices, grads, strict=True)])
            sizes = [weight.shape[:-1].numel() for weight in tensors[:4]]
            of_rows = call.layout.weight_rows.transpose().multiply(of_columns).split(sizes)
            of_weights = [rows.view(weight.shape) for rows, weight in zip(of_rows, tensors[:4], strict=True)]

        of_inputs = [t.new_zeros(t.shape) if need else None for t, need in zip(tensors[4:], needs[4:], strict=True)]
        if any(needs[4:]):
            of_matrices = [rows @ weight.T for rows, weight in zip(grads, weights.split(widths), strict=True)]
            (edges, *tables), (of_edges, *of_tables) = _arrays(tensors[4:]), _arrays(of_inputs)
            given = tables, edges, _arrays(matrices), _arrays(of_matrices)
            _native.slots.add_gradients(*call.arguments, *given, of_tables, of_edges, torch.get_num_threads())
        return None, *of_weights, *of_inputs


def _composed_gradients(call: _Call, tensors: list[Any], needs: Sequence[bool], grad: Tensor) -> list[Tensor | None]:
    with torch.enable_grad():
        # One operand may be computed from another, and must not pass its gradient on to that here.
        apart = [tensor.view_as(tensor) if need else tensor for tensor, need in zip(tensors, needs, strict=True)]
        out = call.composed(call.operands.with_tensors(apart))
    wanted = [tensor for tensor, need in zip(apart, needs, strict=True) if need]
    found = iter(torch.autograd.grad(out, wanted, grad, create_graph=torch.is_grad_enabled(), allow_unused=True))
    return [next(found) if need else None for need in needs]
