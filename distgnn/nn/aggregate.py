"""What the layers share: their inputs, and reductions over a block's entries."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from distgnn.graph.batch import Block
from distgnn.ops.arguments import check_floats, pattern_of
from distgnn.ops.pattern import Pattern
from distgnn.ops.rows import Rows

Features = Tensor | Rows

# Reading one number of a scattered row takes about as long as this many multiply-adds of a matrix product.
_GATHER_COST = 16


def table_of(x: Features) -> Tensor:
    return x.table if isinstance(x, Rows) else x


def gathered(x: Features) -> Tensor:
    return x.gather() if isinstance(x, Rows) else x


def dst_rows(block: Block, x: Features) -> Tensor:
    return Rows(x.table, x.index[: block.num_dst]).gather() if isinstance(x, Rows) else x[: block.num_dst]


def through_layers(model: Any, blocks: Sequence[Block], x: Features) -> Tensor:
    """Apply `model.forward_layer` to each block in turn."""
    if len(blocks) != len(model.layers):
        raise ValueError(
            f"The model has {len(model.layers)} layers, but got {len(blocks)} blocks. Give each layer a fanout."
        )
    for i, block in enumerate(blocks):
        x = model.forward_layer(i, block, x)
    return gathered(x)


def check_features(block: Block, x: Features, in_dim: int) -> None:
    """A layer's one look at its arguments. Only those that do not fit are examined, to say what is wrong."""
    table = table_of(x)
    if isinstance(table, Tensor) and isinstance(block.indptr, Tensor):
        usable = table.is_floating_point() and table.layout == torch.strided and table.device == block.indptr.device
        if usable and _shape_of(x) == (block.num_src, in_dim):
            return
    check_floats("x", table, pattern_of(block).rows)
    raise ValueError(
        f"x has shape {list(_shape_of(x))}, but this layer takes [{block.num_src}, {in_dim}]: "
        "a row of in_dim features for each of the block's src nodes."
    )


def _shape_of(x: Features) -> tuple[int, ...]:
    return (x.index.shape[0], *x.table.shape[1:]) if isinstance(x, Rows) else x.shape


def project_first(block: Block, x: Features, in_dim: int, out_dim: int) -> bool:
    """Whether `A (x W)` is less work than `(A x) W`."""
    extra_products = (block.num_src - block.num_dst) * in_dim * out_dim
    saved_reads = block.num_edges * (in_dim - out_dim) - (block.num_src * in_dim if isinstance(x, Rows) else 0)
    return extra_products < _GATHER_COST * saved_reads


def reduce_rows(pattern: Pattern, x: Features, reductions: tuple[str, ...], weights: Tensor | None = None) -> Tensor:
    """`[num_rows, reductions * width]`, with `weights` of `[E]`. Rows are read straight from their table."""
    if isinstance(x, Rows):
        assert pattern.cols is not None
        pattern = replace(pattern, cols=x.index.index_select(0, pattern.cols), num_cols=x.table.shape[0])
    values = None if weights is None else weights.unsqueeze(1)
    return pattern.reduce(table_of(x).unsqueeze(1), reductions, values).flatten(1)


def edges_per_entry(block: Block, entry_rows: Tensor, dtype: torch.dtype) -> Tensor:
    """`[E]`, how many of the whole graph's edges each of the block's entries stands for."""
    degrees = block.degrees[: block.num_dst].to(dtype)
    if block.edge_weights is None:
        return (degrees / block.indptr.diff()).index_select(0, entry_rows)
    return degrees.index_select(0, entry_rows) * block.edge_weights.to(dtype)
