"""Launches the kernels that read pinned or device arrays. Results are on the device of the indices."""

from itertools import product

import torch
from torch import Tensor

from distgnn.graph.arrays import divide_up
from distgnn.ops.cuda import Kernel, i64

THREADS = 256

# Warps that wait on the bus would otherwise fill the GPU and keep training out. Not tuned on a GPU yet.
MOST_COPYING_WARPS = 1024

# These kernels only move bits, so one type of each size serves.
_BY_SIZE = {1: torch.uint8, 2: torch.float16, 4: torch.int32, 8: torch.int64}
_SIZES = [(dtype,) for dtype in _BY_SIZE.values()]
_TAKE = Kernel("gather.cu", "take", _SIZES)
_EXTRACT_ROWS = Kernel("gather.cu", "extract_rows", _SIZES)
_GATHER_ROWS = Kernel("gather.cu", "gather_rows", product([_BY_SIZE[2], _BY_SIZE[4]], [torch.int32, torch.int64]))


def warp_each(count: int) -> tuple[int, int]:
    """The grid and block that give each of `count` items a warp."""
    return divide_up(32 * count, THREADS), THREADS


def take(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` for a vector."""
    bits, count = _BY_SIZE[table.element_size()], len(index)
    out = index.new_empty(count, dtype=bits)
    grid = divide_up(count, THREADS)
    _TAKE[bits].launch(grid, THREADS, table.view(bits), i64(len(table)), index.long(), i64(count), out)
    return out.view(table.dtype)


def extract_rows(edge_array: Tensor, begins: Tensor, offsets: Tensor, total: int) -> Tensor:
    """The rows that start at `begins`, end to end at `offsets`, whose last is `total`."""
    bits = _BY_SIZE[edge_array.element_size()]
    out = begins.new_empty(total, dtype=bits)
    grid, block = warp_each(min(len(begins), MOST_COPYING_WARPS))
    _EXTRACT_ROWS[bits].launch(grid, block, edge_array.view(bits), begins, offsets, i64(len(begins)), out)
    return out.view(edge_array.dtype)


def gather_rows(
    table: Tensor | None,
    nodes: Tensor,
    cache: Tensor | None = None,
    slots: Tensor | None = None,
    places: Tensor | None = None,
    fetched: Tensor | None = None,
) -> Tensor:
    """Each node's row, for floats of any size. It is `cache[slots[node]]` where that slot is not negative.

    Otherwise it is `table[place]`, or `fetched[-1 - place]` for a negative place. Without `places`, which has the
    nodes' dtype and length, a node is its own place.
    """
    like = table if fetched is None else fetched
    assert like is not None
    count, row_bytes = len(nodes), like.shape[1] * like.element_size()
    out = nodes.new_empty((count, like.shape[1]), dtype=like.dtype)
    if row_bytes == 0:
        return out
    # A warp that reads 4 bytes per thread asks for a whole line. Rows of float16 may not be aligned for that.
    word_bytes = 4 if row_bytes % 4 == 0 else 2
    word = _BY_SIZE[word_bytes]

    def rows_of(tensor: Tensor | None) -> tuple[Tensor | None, int]:
        return (None, 0) if tensor is None else (tensor.view(word), tensor.shape[0])

    grid, block = warp_each(min(count, MOST_COPYING_WARPS))
    _GATHER_ROWS[word, nodes.dtype].launch(
        grid,
        block,
        rows_of(cache),
        rows_of(table),
        rows_of(fetched),
        row_bytes // word_bytes,
        slots,
        0 if slots is None else slots.shape[0],
        nodes,
        places,
        count,
        out.view(word),
    )
    return out
