"""What the layers share: their inputs, and a block's matrix with each dst node's own entry added."""

from dataclasses import replace

import torch
from torch import Tensor

from distgnn import _native
from distgnn.graph.batch import Block
from distgnn.ops import cpu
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


def check_features(block: Block, x: Features, in_dim: int) -> None:
    table = table_of(x)
    check_floats("x", table, block.indptr)
    shape = [(x.index if isinstance(x, Rows) else x).shape[0], *table.shape[1:]]
    if shape != [block.num_src, in_dim]:
        raise ValueError(
            f"x has shape {shape}, but this layer takes [{block.num_src}, {in_dim}]: "
            "a row of in_dim features for each of the block's src nodes."
        )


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


def with_own_rows(block: Block, x: Features) -> tuple[Pattern, Features]:
    """`WithOwnEntries(block).as_rows()`, and what it reads. On the CPU one native pass replaces eight ops."""
    pattern, table, index = pattern_of(block), table_of(x), x.index if isinstance(x, Rows) else None
    if not cpu.are_plain(pattern.rows, pattern.cols, index):
        return WithOwnEntries(block).as_rows(), x
    indptr, cols = (
        pattern.rows.new_empty(2 * block.num_dst + 1),
        pattern.rows.new_empty(block.num_edges + block.num_dst),
    )
    cpu.call(_native.sparse.add_own_rows, pattern.rows.contiguous(), pattern.cols, block.num_src, index, indptr, cols)
    return Pattern(indptr, cols, True, 2 * block.num_dst, table.shape[0]), table


def edges_per_entry(block: Block, entry_rows: Tensor, dtype: torch.dtype) -> Tensor:
    """`[E]`, how many of the whole graph's edges each of the block's entries stands for."""
    degrees = block.degrees[: block.num_dst].to(dtype)
    if block.edge_weights is None:
        return (degrees / block.indptr.diff()).index_select(0, entry_rows)
    return degrees.index_select(0, entry_rows) * block.edge_weights.to(dtype)


class WithOwnEntries:
    """A block's entries, with one more after each row's that points at the dst node itself."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.entry_rows = pattern_of(block).entry_rows()
        device = block.indptr.device
        self._dst = torch.arange(block.num_dst, device=device)
        self._entry_slots = torch.arange(block.num_edges, device=device).add_(self.entry_rows)
        self._own_slots = block.indptr[1:] + self._dst
        self._cols = self.merge(block.indices, self._dst.to(block.indices.dtype))

    def merge(self, per_entry: Tensor, per_dst: Tensor) -> Tensor:
        """`[E + num_dst]` in this matrix's order, from `[E]` and `[num_dst]`."""
        merged = per_entry.new_empty(self.block.num_edges + self.block.num_dst)
        return merged.scatter_(0, self._entry_slots, per_entry).scatter_(0, self._own_slots, per_dst)

    def as_loops(self) -> Pattern:
        """Each own entry ends its node's row."""
        return self._pattern(self._own_slots + 1)

    def as_rows(self) -> Pattern:
        """Each own entry is a row, after its node's. So one product gives neighbours and self side by side."""
        return self._pattern(torch.stack([self._own_slots, self._own_slots + 1], dim=1).flatten())

    def edges_per_entry(self, dtype: torch.dtype) -> Tensor:
        """As the function, but self-loops get 0: the own entry stands for them, whether or not they were sampled."""
        counts = edges_per_entry(self.block, self.entry_rows, dtype)
        return counts.masked_fill(self.block.indices == self.entry_rows, 0)

    def _pattern(self, row_ends: Tensor) -> Pattern:
        indptr = torch.nn.functional.pad(row_ends, (1, 0))
        return Pattern(indptr, self._cols, True, row_ends.shape[0], self.block.num_src)
