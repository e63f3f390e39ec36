"""The functions of DGL's backend on our ops. Each takes the same arguments, and returns None to leave a call to DGL.

That includes calls with wrong shapes or dtypes, so the errors stay its own.
"""

import math
from functools import lru_cache
from typing import Any

import dgl
import torch
from dgl._sparse_ops import _gspmm
from dgl.base import is_all
from dgl.heterograph_index import HeteroGraphIndex
from torch import Tensor

from distgnn.nn._bridging import are_plain
from distgnn.nn._dgl_edges import Edges, edges_of


def spmm(graph: HeteroGraphIndex, op: str, reduce: str, x: Any, weights: Any) -> Tensor | None:
    """DGL divides a sum for the mean, and has given x and the weights equally many dimensions."""
    if op not in ("copy_lhs", "mul") or reduce not in ("sum", "max", "min"):
        return None
    weights = weights if op == "mul" else None
    if not (are_plain(x, weights) if op == "mul" else are_plain(x)):
        return None
    edges = edges_of(graph)
    if edges is None or not _has_rows(x, edges.pattern.num_cols):
        return None

    heads, values = 1, None
    if weights is not None:
        heads = math.prod(weights.shape[1:])
        if not (_has_rows(weights, edges.pattern.entries) and _is_one_per_head(weights, x)):
            return None
        values = edges.in_entry_order(weights.reshape(-1, heads))
    rows = x.reshape(x.shape[0], heads, -1)
    if reduce == "sum":
        return edges.multiply(rows, values).view(-1, *x.shape[1:])

    out = extreme(edges, reduce, rows, values)
    if out is None:
        return None
    if len(edges.empty_rows):
        out = out.index_fill(0, edges.empty_rows, -math.inf if reduce == "max" else math.inf)
    return out.view(-1, *x.shape[1:])


def extreme(edges: Edges, reduce: str, x: Tensor, values: Tensor | None = None) -> Tensor | None:
    """`[num_dst, heads, width]`, with 0 for no messages. Among ties, the gradient goes where DGL would send it."""
    pattern = edges.pattern
    values_shape = None if values is None else (values.shape[1], 1)
    if _last_tie_wins(reduce, x.dtype, x.shape[1:], values_shape, dgl.is_libxsmm_enabled()):
        pattern, order = edges.backwards
        values = None if values is None else values.index_select(0, order)
    out = pattern.reduce(x, (reduce,), values).squeeze(1)
    return out if _is_finite(out) else None  # DGL passes over a NaN, and we pass it on


@lru_cache(maxsize=256)
def _last_tie_wins(reduce: str, dtype: torch.dtype, x_shape: Any, values_shape: Any, _libxsmm: bool) -> bool:
    """DGL's own kernels take the first, and libxsmm's the last. Which it uses depends on the CPU too, so ask it."""
    graph = dgl.graph(([0, 1], [0, 0]))._graph
    x = torch.ones(2, *x_shape, dtype=dtype)
    values = None if values_shape is None else torch.ones(2, *values_shape, dtype=dtype)
    _, (winners, _) = _gspmm(graph, "copy_lhs" if values is None else "mul", reduce, x, values)
    return bool(winners[0].all())


def sddmm(
    graph: HeteroGraphIndex, op: str, left: Any, right: Any, lhs_target: str = "u", rhs_target: str = "v"
) -> Tensor | None:
    if op != "dot" or {lhs_target, rhs_target} != {"u", "v"} or not are_plain(left, right):
        return None
    src, dst = (left, right) if lhs_target == "u" else (right, left)
    if src.dim() < 2 or src.shape[1:] != dst.shape[1:] or (edges := edges_of(graph)) is None:
        return None
    if not (_has_rows(src, edges.pattern.num_cols) and _has_rows(dst, edges.pattern.num_rows)):
        return None
    *heads, width = src.shape[1:]
    dots = edges.pattern.dots(dst.reshape(len(dst), -1, width), src.reshape(len(src), -1, width))
    return edges.in_id_order(dots).view(-1, *heads, 1)


def edge_softmax(graph: HeteroGraphIndex, logits: Any, eids: Any = dgl.ALL, norm_by: str = "dst") -> Tensor | None:
    if not is_all(eids) or norm_by != "dst" or not are_plain(logits) or (edges := edges_of(graph)) is None:
        return None
    # Where all of a node's logits are -inf, DGL gives NaN and we give 0.
    if not (_has_rows(logits, edges.pattern.entries) and _is_finite(logits)):
        return None
    scores = edges.in_entry_order(logits.reshape(len(logits), -1))
    return edges.in_id_order(edges.pattern.softmax(scores)).view(logits.shape)


def _has_rows(x: Tensor, rows: int) -> bool:
    return x.shape[:1] == (rows,) and x.numel() > 0


def _is_one_per_head(weights: Tensor, x: Tensor) -> bool:
    """Whether the weights have x's first dimensions, and then ones. Our kernels are not made for one per column."""
    head_dims = max((dim for dim in range(1, weights.dim()) if weights.shape[dim] > 1), default=0)
    heads, widths = x.shape[1 : head_dims + 1], x.shape[head_dims + 1 :]
    return weights.shape[1 : head_dims + 1] == heads and (head_dims == 0 or math.prod(widths) > 1)


def _is_finite(x: Tensor) -> bool:
    """It may also be False for numbers whose sum overflows."""
    return math.isfinite(x.detach().sum())
