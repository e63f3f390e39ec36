"""Launches the kernels that read pinned or device arrays. Results are on the device of the indices."""

import torch
from torch import Tensor

from distgnn.ops.cuda import Kernel, i64

THREADS = 256

# Warps that wait on the bus would otherwise fill the GPU and keep training out. Not tuned on a GPU yet.
MOST_COPYING_WARPS = 1024

# These kernels only move bits, so one type of each size serves.
_BY_SIZE = {1: torch.uint8, 4: torch.int32, 8: torch.int64}
_SIZES = [(dtype,) for dtype in _BY_SIZE.values()]
_TAKE = Kernel("gather.cu", "take", _SIZES)
_EXTRACT_ROWS = Kernel("gather.cu", "extract_rows", _SIZES)
_GATHER_ROWS = Kernel("gather.cu", "gather_rows", [(torch.int32,), (torch.int64,)])


def warp_each(count: int) -> tuple[int, int]:
    """The grid and block that give each of `count` items a warp."""
    return -(-32 * count // THREADS), THREADS


def take(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` for a vector."""
    bits, count = _BY_SIZE[table.element_size()], len(index)
    out = index.new_empty(count, dtype=bits)
    _TAKE[bits].launch(-(-count // THREADS), THREADS, table.view(bits), i64(len(table)), index.long(), i64(count), out)
    return out.view(table.dtype)


def extract_rows(edge_array: Tensor, begins: Tensor, offsets: Tensor, total: int) -> Tensor:
    """The rows that start at `begins`, end to end at `offsets`, whose last is `total`."""
    bits = _BY_SIZE[edge_array.element_size()]
    out = begins.new_empty(total, dtype=bits)
    _EXTRACT_ROWS[bits].launch(
        *warp_each(min(len(begins), MOST_COPYING_WARPS)), edge_array.view(bits), begins, offsets, i64(len(begins)), out
    )
    return out.view(edge_array.dtype)


def gather_rows(table: Tensor, nodes: Tensor, cache: Tensor | None = None, slots: Tensor | None = None) -> Tensor:
    """`table[nodes]` for float32 or float64 rows, from `cache[slots[node]]` where that slot is not negative."""
    out = nodes.new_empty((len(nodes), table.shape[1]), dtype=table.dtype)
    words = table.view(torch.int32)
    cached = None if cache is None else cache.view(torch.int32)
    arguments = words, i64(len(table)), i64(words.shape[1]), cached, slots, nodes, i64(len(nodes))
    _GATHER_ROWS[nodes.dtype].launch(*warp_each(min(len(nodes), MOST_COPYING_WARPS)), *arguments, out.view(torch.int32))
    return out
