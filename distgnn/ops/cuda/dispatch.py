"""The primitives' CUDA kernels: allocate the results, and launch what fills them."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from distgnn.graph.arrays import divide_up
from distgnn.ops import primitives
from distgnn.ops.cpu import dense_rows
from distgnn.ops.cuda import faults
from distgnn.ops.cuda.kernel import Kernel
from distgnn.ops.cuda.operands import BLOCK, FLOATS, PACK, Matrix, bits_for, dense, index, pack_for
from distgnn.ops.cuda.spmm import prefers_atomics, reduce_rows, scatter_sum, state_for
from distgnn.ops.cuda.words import f64, i32, u64

_INDICES = [(torch.int32,), (torch.int64,)]
_ACCUMULATORS = [(torch.float32,), (torch.float64,)]
_PACKS = [(dtype, pack) for dtype in FLOATS for pack in (1, PACK[dtype])]

SDDMM = Kernel("sddmm.cu", "sddmm", [(*packed, packs) for packed in _PACKS for packs in (1, 4)])
DROPOUT = Kernel("dropout.cu", "dropout", _PACKS)
ENTRY_ROWS = Kernel("entries.cu", "entry_rows", _INDICES)
ROW_OFFSETS = Kernel("entries.cu", "row_offsets", _INDICES)
NORMALIZE = Kernel("entries.cu", "normalize", _ACCUMULATORS)
OWN_ENTRIES = Kernel("own_entries.cu", "own_entries", _ACCUMULATORS)
ATTENTION = Kernel("attention.cu", "attention", _ACCUMULATORS)
ATTENTION_GRADIENT = Kernel("attention.cu", "attention_gradient", _ACCUMULATORS)

IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {}


def _shortcut(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that only `direct` calls. Where it cannot, primitives give the same."""

    def checked(*args: Any) -> Any:
        result = function(*args)
        faults.raise_pending()
        return result

    IMPLEMENTATIONS[function.__name__] = checked
    return function


def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    _shortcut(function)
    primitives.LIBRARY.impl(function.__name__, IMPLEMENTATIONS[function.__name__], "CUDA")
    return function


def _expect(name: str, tensor: Tensor | None, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    if tensor is not None and (tensor.shape != shape or tensor.dtype != dtype):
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
    out, arg = primitives.empty_spmm(rows, cols, compressed, num_rows, values, x, reduce, with_arg)
    matrix = Matrix(rows, cols, compressed, num_rows, x.shape[0])
    _reduce(matrix, values, x, tuple(reduce.split(",")), out, arg if arg.shape[1] else None)
    return out, arg


@_shortcut
def product(
    rows: Tensor,
    cols: Tensor | None,
    compressed: bool,
    num_rows: int,
    values: Tensor | None,
    x: Tensor,
    short_rows: bool,
) -> Tensor:
    num_cols, *row_shape = x.shape
    out = x.new_empty(num_rows, *row_shape)
    _reduce(Matrix(rows, cols, compressed, num_rows, num_cols, short_rows), values, x, ("sum",), out, None)
    return out


def _reduce(
    matrix: Matrix, values: Tensor | None, x: Tensor, reductions: tuple[str, ...], out: Tensor, arg: Tensor | None
) -> None:
    heads = x.shape[1] if x.dim() == 3 else 1
    _expect("values", values, (matrix.entries, heads), primitives.accumulator(x.dtype))
    if out.numel() == 0:
        return
    if not matrix.compressed and reductions == ("sum",) and prefers_atomics(matrix, heads * x.shape[-1]):
        scatter_sum(matrix, values, dense_rows(x), out)
    else:
        matrix, order = _in_row_order(matrix)
        reduce_rows(matrix, order, values, dense_rows(x), state_for(reductions), reductions, out, arg)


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
    sizes = heads, width, i32(team_bits)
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
        NORMALIZE[x.dtype].launch(grid, BLOCK, matrix.struct(), dense(x), summary, heads, out)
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
    ROW_OFFSETS[keys.dtype].launch(grid, BLOCK, keys, matrix.entries, num_rows, indptr)
    return indptr, order.to(dtype)


@_kernel
def dropout(x: Tensor, gate: Tensor | None, nodes: Tensor, key: int, site: int, p: float) -> Tensor:
    count, width = x.shape
    _expect("nodes", nodes, (count,), nodes.dtype)
    out = primitives.empty_dropout(x, gate, nodes, key, site, p)
    _expect("gate", gate, (count, width), x.dtype)
    x = dense_rows(x)
    gate = None if gate is None else dense_rows(gate)
    pack = pack_for(width, x, x if gate is None else gate)
    operands = dense(x), dense(gate), index(nodes), count, width
    grid = divide_up(count * width // pack, BLOCK)
    DROPOUT[x.dtype, pack].launch(grid, BLOCK, *operands, u64(key), *_dropout_rule(site, p), out)
    return out


@lru_cache(256)
def _dropout_rule(site: int, p: float) -> tuple[u64, f64, f64]:
    return u64(site), f64(p), f64(1 / (1 - p))


@_shortcut
def own_entries(
    indptr: Tensor,
    cols: Tensor,
    num_src: int,
    places: Tensor | None,
    degrees: Tensor | None,
    edge_weights: Tensor | None,
    values: Tensor | None,
    weighted_degrees: Tensor | None,
    loop_values: Tensor | None,
    weighting: str,
    dtype: torch.dtype,
    with_rows: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
    matrix = _block_matrix(indptr, cols, num_src)
    per_entry, per_node = (matrix.entries,), (matrix.num_cols,)
    _expect("edge_weights", edge_weights, per_entry, dtype)
    _expect("values", values, per_entry, dtype)
    _expect("weighted_degrees", weighted_degrees, per_node, torch.float64)
    _expect("loop_values", loop_values, per_node, torch.float64)
    _expect("degrees", degrees, per_node, torch.int32)
    if places is not None:
        _expect("places", places, per_node, places.dtype)
    results = primitives.empty_own_entries(indptr, cols, weighting, dtype, with_rows)
    rule = primitives.WEIGHTINGS.index(weighting), degrees, edge_weights, values, weighted_degrees, loop_values
    grid = max(divide_up(matrix.entries + matrix.num_rows, BLOCK), 1)  # the offsets of no rows still need their 0
    OWN_ENTRIES[dtype].launch(grid, BLOCK, matrix.struct(), index(places), rule + results)
    return results


def _block_matrix(indptr: Tensor, cols: Tensor, num_src: int) -> Matrix:
    num_dst = indptr.shape[0] - 1
    if not 0 <= num_dst <= num_src:
        raise ValueError(f"A block's {num_src} src nodes must start with its dst nodes, of which it has {num_dst}.")
    return Matrix(indptr, cols, True, num_dst, num_src)


@_shortcut
def attention(indptr: Tensor, cols: Tensor, terms: Tensor, counts: Tensor, slope: float) -> Tensor:
    matrix, heads = _block_matrix(indptr, cols, terms.shape[0]), terms.shape[1] // 2
    _expect("counts", counts, (matrix.entries, 1), terms.dtype)
    out = terms.new_empty(matrix.entries, heads)
    grid, group_bits = _attention_shape(matrix, heads)
    operands = matrix.struct(), terms.contiguous(), counts.contiguous()
    ATTENTION[terms.dtype].launch(grid, BLOCK, *operands, heads, group_bits, f64(slope), out)
    return out


@_shortcut
def attention_gradient(indptr: Tensor, cols: Tensor, terms: Tensor, out: Tensor, grad: Tensor, slope: float) -> Tensor:
    matrix, heads = _block_matrix(indptr, cols, terms.shape[0]), terms.shape[1] // 2
    of_terms = terms.new_zeros(terms.shape)
    grid, group_bits = _attention_shape(matrix, heads)
    operands = matrix.struct(), terms.contiguous(), out, grad.contiguous()
    ATTENTION_GRADIENT[terms.dtype].launch(grid, BLOCK, *operands, heads, group_bits, f64(slope), of_terms)
    return of_terms


def _attention_shape(matrix: Matrix, heads: int) -> tuple[int, int]:
    """The grid, and the logarithm of the lanes that share a row: 8 to 32, about one for each entry of the mean row."""
    group_bits = min(max(bits_for(matrix.entries // max(matrix.num_rows, 1)), 3), 5)
    return divide_up(matrix.num_rows * heads << group_bits, BLOCK), group_bits
