"""Ops on tensors that have a row for each entry."""

from numbers import Integral
from typing import Any, overload

import torch
from torch import Tensor

from distgnn.errors import require
from distgnn.ops import at_once
from distgnn.ops.arguments import (
    Adjacency,
    Several,
    check_floats,
    check_index,
    pattern_of,
    reduce_rows,
    with_heads,
)
from distgnn.ops.pattern import Pattern
from distgnn.ops.primitives import accumulator


@overload
def segment_reduce(
    x: Tensor, reduce: str = "sum", *, offsets: Tensor | None = None, lengths: Tensor | None = None
) -> Tensor: ...
@overload
def segment_reduce(
    x: Tensor, reduce: Several, *, offsets: Tensor | None = None, lengths: Tensor | None = None
) -> tuple[Tensor, ...]: ...
def segment_reduce(
    x: Tensor, reduce: str | Several = "sum", *, offsets: Tensor | None = None, lengths: Tensor | None = None
) -> Any:
    """Reduce runs of consecutive rows of x, given by either `offsets` or `lengths`.

    Args:
        x: `[E, ...]`.
        reduce: As for `spmm`. An empty segment gives 0.
        offsets: `[segments + 1]`, rising from 0 to E.
        lengths: `[segments]`, adding up to E.

    Returns:
        `[segments, ...]`, or a tuple of those for a list of reductions.
    """
    if offsets is not None and lengths is None:
        check_index("offsets", offsets)
        if offsets.shape[0] == 0:
            raise ValueError("offsets is empty, but must start with 0 even if there are no segments.")
    elif lengths is not None and offsets is None:
        check_index("lengths", lengths)
        offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    else:
        raise ValueError("segment_reduce takes exactly one of offsets= and lengths=.")
    if (out := at_once.reduce_entries(offsets, True, offsets.shape[0] - 1, x, reduce)) is not None:
        return out
    check_floats("x", x, offsets)
    pattern = Pattern(offsets.long(), None, True, offsets.shape[0] - 1, x.shape[0])
    return reduce_rows(pattern, x, reduce)


@overload
def scatter_reduce(x: Tensor, index: Tensor, reduce: str = "sum", *, size: int | None = None) -> Tensor: ...
@overload
def scatter_reduce(x: Tensor, index: Tensor, reduce: Several, *, size: int | None = None) -> tuple[Tensor, ...]: ...
def scatter_reduce(x: Tensor, index: Tensor, reduce: str | Several = "sum", *, size: int | None = None) -> Any:
    """Reduce the rows of x that have the same index.

    Args:
        x: `[E, ...]`.
        index: `[E]`, in any order.
        reduce: As for `spmm`. An index that never occurs gives 0.
        size: The number of results. By default it is the largest index plus one, and reading that waits for the device.

    Returns:
        `[size, ...]`, or a tuple of those for a list of reductions.
    """
    if type(size) is int and (out := at_once.reduce_entries(index, False, size, x, reduce)) is not None:
        return out
    check_index("index", index)
    check_floats("x", x, index, index.shape[0], "index")
    if size is None:
        size = max(int(index.max()) + 1, 0) if index.shape[0] else 0
    require(isinstance(size, Integral | torch.SymInt) and size >= 0, "size", size, "an integer of at least 0")
    pattern = Pattern(index, None, False, size if isinstance(size, torch.SymInt) else int(size), x.shape[0])
    return reduce_rows(pattern, x, reduce)


def edge_softmax(adj: Adjacency, scores: Tensor) -> Tensor:
    """Return the softmax of `scores` over the entries of each row of `adj`, whose values are not used.

    Args:
        scores: `[E]` or `[E, heads]`. -inf leaves an entry out, and a row with nothing else gets zeros.
    """
    pattern = pattern_of(adj)
    check_floats("scores", scores, pattern.rows, pattern.entries, "entry of adj")
    columns = with_heads(scores).squeeze(1).to(accumulator(scores.dtype))
    return pattern.softmax(columns).view(scores.shape).to(scores.dtype)
