"""The public ops on the CPU in one native call, where no gradient is wanted and nothing watches.

On a block, checking the arguments in Python takes longer than the kernel. These functions leave that to the checks in
ops/bind/sparse.cpp, and return None for whatever they cannot take as it is. The caller then goes its usual way, which
converts the arguments or says what is wrong with them.
"""

from typing import Any

import torch
from torch import Tensor, get_num_threads
from torch.autograd import _profiler_enabled
from torch.nn import Parameter

from distgnn import _native
from distgnn.graph.batch import Block
from distgnn.ops import cpu, direct
from distgnn.ops.arguments import pattern_of
from distgnn.ops.cpu import CODES
from distgnn.ops.primitives import accumulator

# What a wrong argument raises on the way to the kernel.
_REFUSALS = (AttributeError, LookupError, RuntimeError, TypeError, ValueError)

_reduce_rows = _native.sparse.reduce_rows


def spmm(adj: Any, x: Any, reduce: Any, values: Any) -> Tensor | None:
    if not _applies(x):
        return None
    try:
        rows, cols, compressed, num_rows, num_cols = _matrix(adj)
        if values is not None:
            if not _is_plain(values) or (values.dim() == 2 and values.shape[1] != x.shape[1]):
                return None
        elif type(adj) is not Block:
            if adj.requires_grad and torch.is_grad_enabled():
                return None
            values = adj._values() if adj.is_sparse else adj.values()
        return _reduce_rows(rows, cols, compressed, num_rows, num_cols, values, x, CODES[reduce], get_num_threads())
    except _REFUSALS:
        return None


def sddmm(adj: Any, a: Any, b: Any) -> Tensor | None:
    if not _applies(a) or not _is_plain(b):
        return None
    try:
        rows, cols, compressed, num_rows, num_cols = _matrix(adj)
        shape, dtype = a.shape, a.dtype
        if shape[0] != num_rows or b.shape[0] != num_cols or dtype != accumulator(dtype):
            return None
        out = a.new_empty(cols.shape[0], *shape[1:-1])
        cpu.call(_native.sparse.sddmm, rows, cols, compressed, cpu.dense_rows(a), cpu.dense_rows(b), out)
    except _REFUSALS:
        return None
    return out


def sampled_addmm(input: Any, mat1: Any, mat2: Any, beta: float, alpha: float) -> Tensor | None:
    if not (_applies(input) and _is_plain(mat1) and _is_plain(mat2)) or input.layout is not torch.sparse_csr:
        return None
    if mat1.dim() != 2 or mat2.dim() != 2 or mat1.dtype != input.dtype:
        return None
    if isinstance(alpha, Tensor) or isinstance(beta, Tensor):  # they may need a gradient
        return None
    if (products := sddmm(input, mat1, mat2.t())) is None:
        return None
    if alpha != 1:
        products.mul_(alpha)
    result = input.clone()
    values = result.values()
    if beta == 0:
        values.copy_(products)
    else:
        torch.add(products, values, alpha=beta, out=values)
    return result


def reduce_entries(rows: Any, compressed: bool, num_rows: int, x: Any, reduce: Any) -> Tensor | None:
    """The reduction of x, which has a row for each entry, by offsets or by each entry's row."""
    if not _applies(x) or type(rows) is not Tensor:
        return None
    try:
        return _reduce_rows(rows, None, compressed, num_rows, x.shape[0], None, x, CODES[reduce], get_num_threads())
    except _REFUSALS:
        return None


def _applies(x: Any) -> bool:
    if direct.watched() or _profiler_enabled():  # a profile should name the op
        return False
    return _is_plain(x) and direct.KERNELS["cpu"] is cpu.IMPLEMENTATIONS


def _is_plain(x: Any) -> bool:
    """The kernels themselves refuse the batched tensors that `direct.kernels_for` also looks for."""
    if (type(x) is not Tensor and type(x) is not Parameter) or not x.is_cpu:
        return False
    if x.requires_grad and torch.is_grad_enabled():
        return False
    return not (x.is_neg() or x._is_zerotensor())


def _matrix(adj: Any) -> tuple[Tensor, Any, bool, int, int]:
    """The first fields of `pattern_of(adj)`, unchecked, and with offsets that may be int32."""
    if type(adj) is Block and type(adj.indptr) is type(adj.indices) is Tensor:
        return adj.indptr, adj.indices, True, adj.num_dst, adj.num_src
    if type(adj) is not Tensor:
        raise TypeError("adj is not a plain tensor.")
    if adj.layout is torch.sparse_csr:
        num_rows, num_cols = adj.shape
        return adj.crow_indices(), adj.col_indices(), True, num_rows, num_cols
    pattern = pattern_of(adj)
    return pattern.rows, pattern.cols, pattern.compressed, pattern.num_rows, pattern.num_cols
