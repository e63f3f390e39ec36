"""The torch custom ops that everything else is composed of: their schemas and the shapes of their results.

A device needs a kernel for each of these and nothing more. They take dense tensors only, with any strides, and return
new contiguous ones. Three arguments say where a matrix has entries:

    rows        with `compressed`, int64 CSR offsets `[num_rows + 1]`; without, each entry's row `[E]`, in any order
    cols        each entry's column `[E]`, or None if entry e is in column e
    compressed  which of the two `rows` is

Per-entry indices are int32 or int64. Each function below is its op's shape function, and allocates a kernel's results.

Compose a new op if you can: a function on `Pattern` gets every layout, dtype, device and gradient. A segment reduction
is an SpMM whose entry e is in column e, and the backward of SpMM is a transposed SpMM and an SDDMM. For a new kernel,
follow `sddmm` through the same files:

1. This one: the schema, and `empty_sddmm`, which states the meaning and allocates the result.
2. ops/sparse/kernels/dot.h: the inner loop, entered in table.h and table.cpp. It is compiled for each instruction set,
   and may use no standard-library template, because the linker could pick the wrong set's copy.
3. ops/sparse/sddmm.cpp, declared in sparse.h and listed in sources.cmake: share out the work with `parallel_ranges`,
   and read indices through `EntryReader`, which checks them.
4. ops/bind/sparse.cpp and cpu.py: check sizes, bind and register. Each other device registers a kernel likewise.
5. direct.py and gradients.py: its `Primitive`, and the backward.
6. products.py: the public function, exported from __init__.py.
7. tests/ops/: a plain twin and a property test, and lines in the gradcheck, opcheck and error tests.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# In the order of `Reduce` in ops/sparse/kernels/table.h.
REDUCTIONS = ("sum", "mean", "max", "min", "var", "std")
EXTREMES = ("max", "min")
# In the order of `Weighting` in ops/sparse/own_entries_rule.h.
WEIGHTINGS = ("mean", "counts", "normalised")

# Not torch.library.custom_op, whose first call imports torch._dynamo: that takes seconds.
LIBRARY = torch.library.Library("distgnn", "DEF")


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which tensors of `dtype` are computed."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def index_dtype(largest: int) -> torch.dtype:
    return torch.int32 if largest < 2**31 else torch.int64


def _define(schema: str, shape_function: Callable[..., Any]) -> Any:
    name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.register_fake(f"distgnn::{name}", shape_function, lib=LIBRARY)
    return getattr(torch.ops.distgnn, name).default


def empty_spmm(
    rows: Tensor,
    cols: Tensor | None,
    compressed: bool,
    num_rows: int,
    values: Tensor | None,
    x: Tensor,
    reduce: str,
    with_arg: bool,
) -> tuple[Tensor, Tensor]:
    """`out[r, k]` is the k-th reduction of `values[e] * x[cols[e]]` over row r's entries e, or 0 if it has none.

    Args:
        values: `[E, heads]` in x's accumulator dtype, or None for ones.
        x: `[num_cols, heads, width]`.
        reduce: Distinct REDUCTIONS, joined by commas. var and std divide by the count; max and min pass NaN on.

    Returns:
        out: `[num_rows, reductions, heads, width]` in x's dtype.
        arg: `[num_rows, extremes, heads, width]` int64. For each max and min in `reduce`, the first entry that gave
            the result, or -1 in an empty row. Without `with_arg`, extremes is 0.
    """
    names = reduce.split(",")
    extremes = sum(name in EXTREMES for name in names) if with_arg else 0
    _, heads, width = x.shape
    out = x.new_empty(num_rows, len(names), heads, width)
    return out, x.new_empty(num_rows, extremes, heads, width, dtype=torch.int64)


def empty_sddmm(rows: Tensor, cols: Tensor | None, compressed: bool, a: Tensor, b: Tensor) -> Tensor:
    """`out[e, h] = a[rows[e], h] · b[cols[e], h]`, in the accumulator dtype, for a and b of `[n, heads, width]`."""
    return a.new_empty((b if cols is None else cols).shape[0], a.shape[1], dtype=accumulator(a.dtype))


def empty_edge_softmax(rows: Tensor, compressed: bool, num_rows: int, scores: Tensor) -> Tensor:
    """The softmax of float32 or float64 `scores` `[E, heads]` over each row; zeros where all of a row's are -inf."""
    return torch.empty_like(scores, memory_format=torch.contiguous_format)


def empty_expand_rows(indptr: Tensor, entries: int, dtype: torch.dtype) -> Tensor:
    """Each entry's row, `[entries]`, from CSR offsets."""
    return indptr.new_empty(entries, dtype=dtype)


def empty_sort_rows(rows: Tensor, num_rows: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """A stable sort: int64 `indptr`, and `order` of `dtype`. Row r has entries `order[indptr[r]:indptr[r + 1]]`."""
    return rows.new_empty((num_rows + 1,), dtype=torch.int64), rows.new_empty(rows.shape, dtype=dtype)


def empty_dropout(x: Tensor, gate: Tensor | None, nodes: Tensor, key: int, site: int, p: float) -> Tensor:
    """`x / (1 - p)` for x of `[n, width]`, but 0 where ops/sparse/dropout_rule.h drops it or where `gate <= 0`.

    With x as its own gate this is ReLU and dropout in one pass; with that result as the gate, their gradient.
    """
    return torch.empty_like(x, memory_format=torch.contiguous_format)


def empty_own_entries(
    indptr: Tensor, cols: Tensor, weighting: str, dtype: torch.dtype, with_rows: bool
) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
    """Offsets, columns, each entry's row and weights, for the fused kernel of distgnn/nn/own_entries.py."""
    num_dst = indptr.shape[0] - 1
    entries, num_rows = cols.shape[0] + num_dst, 2 * num_dst if weighting == "mean" else num_dst
    rows = indptr.new_empty(entries) if with_rows else None
    return indptr.new_empty(num_rows + 1), indptr.new_empty(entries), rows, indptr.new_empty(entries, 1, dtype=dtype)


spmm = _define(
    "spmm(Tensor rows, Tensor? cols, bool compressed, SymInt num_rows, Tensor? values, Tensor x, str reduce, "
    "bool with_arg) -> (Tensor, Tensor)",
    empty_spmm,
)
sddmm = _define("sddmm(Tensor rows, Tensor? cols, bool compressed, Tensor a, Tensor b) -> Tensor", empty_sddmm)
edge_softmax = _define(
    "edge_softmax(Tensor rows, bool compressed, SymInt num_rows, Tensor scores) -> Tensor", empty_edge_softmax
)
expand_rows = _define("expand_rows(Tensor indptr, SymInt entries, ScalarType dtype) -> Tensor", empty_expand_rows)
sort_rows = _define("sort_rows(Tensor rows, SymInt num_rows, ScalarType dtype) -> (Tensor, Tensor)", empty_sort_rows)
dropout = _define(
    "dropout(Tensor x, Tensor? gate, Tensor nodes, SymInt key, int site, float p) -> Tensor", empty_dropout
)
