"""The primitives' CUDA kernels: allocate the results, and launch what fills them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from distgnn.ops import primitives
from distgnn.ops.cpu import dense_rows
from distgnn.ops.cuda import faults
from distgnn.ops.cuda.kernel import Kernel
from distgnn.ops.cuda.operands import BLOCK, FLOATS, PACK, Matrix, bits_for, dense, divide_up, index, pack_for
from distgnn.ops.cuda.spmm import prefers_atomics, reduce_rows, scatter_sum, state_for
from distgnn.ops.cuda.words import f64, i32, i64, u64

_INDICES = [(torch.int32,), (torch.int64,)]
_PACKS = [(dtype, pack) for dtype in FLOATS for pack in (1, PACK[dtype])]

SDDMM = Kernel("sddmm.cu", "sddmm", [(*packed, packs) for packed in _PACKS for packs in (1, 4)])
DROPOUT = Kernel("dropout.cu", "dropout", _PACKS)
ENTRY_ROWS = Kernel("entries.cu", "entry_rows", _INDICES)
ROW_OFFSETS = Kernel("entries.cu", "row_offsets", _INDICES)
NORMALIZE = Kernel("entries.cu", "normalize", [(torch.float32,), (torch.float64,)])

IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {}


def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*args: Any) -> Any:
        result = function(*args)
        faults.raise_pending()
        return result

    IMPLEMENTATIONS[function.__name__] = checked
    primitives.LIBRARY.impl(function.__name__, checked, "CUDA")
    return function


def _expect(name: str, tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    if tensor.shape != shape or tensor.dtype != dtype:
        raise ValueError(f"{name} is {tensor.dtype} {list(tensor.shape)}, but must be {dtype} {list(shape)}.")


def _in_row_order(matrix: Matrix) -> tuple[Matrix, Tensor | None]:
    if matrix.compressed:
        return matrix, None
    indptr, order = sort_rows(matrix.rows, matrix.num_rows, torch.int64)
    return Matrix(indptr, matrix.cols, True, matrix.num_rows, matrix.num_cols), order


@_kernel
def spmm(
    rows: Tensor,
    cols: Tensor | None,
    compressed: bool,
    num_rows: int,
    values: Tensor | None,
    x: Tensor,
    reduce: str,
    with_arg: bool,
) -> tuple[Tensor, Tensor]:
    matrix = Matrix(rows, cols, compressed, num_rows, x.shape[0])
    if values is not None:
        _expect("values", values, (matrix.entries, x.shape[1]), primitives.accumulator(x.dtype))
    out, arg = primitives.empty_spmm(rows, cols, compressed, num_rows, values, x, reduce, with_arg)
    if out.numel() == 0:
        return out, arg
    if not compressed and reduce == "sum" and prefers_atomics(matrix, x.shape[1] * x.shape[2]):
        scatter_sum(matrix, values, dense_rows(x), out)
    else:
        reductions = tuple(reduce.split(","))
        wanted = arg if arg.shape[1] else None
        reduce_rows(*_in_row_order(matrix), values, dense_rows(x), state_for(reductions), reductions, out, wanted)
    return out, arg


@_kernel
def sddmm(rows: Tensor, cols: Tensor | None, compressed: bool, a: Tensor, b: Tensor) -> Tensor:
    _, heads, width = a.shape
    _expect("b", b, (b.shape[0], heads, width), a.dtype)
    matrix = Matrix(rows, cols, compressed, a.shape[0], b.shape[0])
    out = primitives.empty_sddmm(rows, cols, compressed, a, b)
    a, b = dense_rows(a), dense_rows(b)
    pack = pack_for(width, a, b)
    # Few lanes to an entry mean few shuffles. Eight packs are a whole 128-byte line of float32.
    packs = 4 if width // pack > 8 else 1
    team_bits = min(max(bits_for(width // pack) - 2, 3), 5) if packs == 4 else bits_for(width // pack)
    sizes = i64(heads), i64(width), i32(team_bits)
    operands = matrix.struct(), dense(a), dense(b)
    SDDMM[a.dtype, pack, packs].launch(matrix.blocks_by_entries(), BLOCK, *operands, *sizes, out)
    return out


@_kernel
def edge_softmax(rows: Tensor, compressed: bool, num_rows: int, scores: Tensor) -> Tensor:
    entries, heads = scores.shape
    matrix = Matrix(rows, None, compressed, num_rows, entries)
    out = primitives.empty_edge_softmax(rows, compressed, num_rows, scores)
    if num_rows and heads:
        x, summary = dense_rows(scores.unsqueeze(1)), scores.new_empty((num_rows, 2, heads))
        reduce_rows(*_in_row_order(matrix), None, x, "Exponentials", ("max", "sum"), summary, None)
        grid = divide_up(entries * heads, BLOCK)
        NORMALIZE[x.dtype].launch(grid, BLOCK, matrix.struct(), dense(x), summary, i64(heads), out)
    return out


@_kernel
def expand_rows(indptr: Tensor, entries: int, dtype: torch.dtype) -> Tensor:
    matrix = Matrix(indptr, None, True, indptr.shape[0] - 1, entries)
    rows = primitives.empty_expand_rows(indptr, entries, dtype)
    ENTRY_ROWS[dtype].launch(matrix.blocks_by_entries(), BLOCK, matrix.struct(), rows)
    return rows


@_kernel
def sort_rows(rows: Tensor, num_rows: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    matrix = Matrix(rows, None, False, num_rows, rows.shape[0])
    # torch's dense radix sort takes half the passes over 32-bit keys.
    keys = rows.new_empty(rows.shape, dtype=primitives.index_dtype(num_rows))
    ENTRY_ROWS[keys.dtype].launch(matrix.blocks_by_entries(), BLOCK, matrix.struct(), keys)
    keys, order = keys.sort(stable=True)
    indptr = rows.new_empty((num_rows + 1,), dtype=torch.int64)
    grid = divide_up(num_rows + 1, BLOCK)
    ROW_OFFSETS[keys.dtype].launch(grid, BLOCK, keys, i64(matrix.entries), i64(num_rows), indptr)
    return indptr, order.to(dtype)


@_kernel
def dropout(x: Tensor, gate: Tensor | None, nodes: Tensor, key: int, site: int, p: float) -> Tensor:
    count, width = x.shape
    _expect("nodes", nodes, (count,), nodes.dtype)
    out = primitives.empty_dropout(x, gate, nodes, key, site, p)
    if gate is not None:
        _expect("gate", gate, (count, width), x.dtype)
        gate = dense_rows(gate.unsqueeze(1))
    x = dense_rows(x.unsqueeze(1))
    pack = pack_for(width, x, x if gate is None else gate)
    rule = u64(key), u64(site), f64(p), f64(1 / (1 - p))
    operands = dense(x), dense(gate), index(nodes), i64(count), i64(width)
    DROPOUT[x.dtype, pack].launch(divide_up(count * width // pack, BLOCK), BLOCK, *operands, *rule, out)
    return out
