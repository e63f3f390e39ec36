"""Bad indices raise an error, and no kernel follows them out of bounds, which the emulator would report instead."""

import pytest
import torch

from distgnn.ops.cuda import faults, kernel
from distgnn.ops.cuda.dispatch import IMPLEMENTATIONS

pytestmark = pytest.mark.cuda

ROWS, COLUMNS, ENTRIES = 4, 6, 600
INDPTR = [0, 10, 10, 590, 600]


def calls(device, rows, cols, compressed, reads_cols=False):
    rows, cols = rows.to(device), cols.to(device)
    for width in (1, 36):
        a, x = torch.ones(ROWS, 1, width, device=device), torch.ones(COLUMNS, 1, width, device=device)
        for reduce in ("sum", "max", "min,std"):
            yield "spmm", (rows, cols, compressed, ROWS, None, x, reduce, True)
        yield "sddmm", (rows, cols, compressed, a, x)
    if not reads_cols:
        yield "edge_softmax", (rows, compressed, ROWS, torch.ones(ENTRIES, 2, device=device))
        yield ("expand_rows", (rows, ENTRIES, torch.int32)) if compressed else ("sort_rows", (rows, ROWS, torch.int32))


def finish(device, primitive, arguments):
    IMPLEMENTATIONS[primitive](*arguments)
    if device.type == "cuda":
        torch.cuda.synchronize()
        faults.raise_pending()


def assert_all_raise(device, error, message, cases):
    for primitive, arguments in cases:
        with pytest.raises(error, match=message):
            finish(device, primitive, arguments)
        faults.raise_pending()  # it is raised once


@pytest.mark.parametrize("bad", [-1, COLUMNS, 2**32, -(2**63)])
@pytest.mark.parametrize("compressed", [True, False], ids=["csr", "coo"])
def test_a_column_out_of_range(device, bad, compressed):
    rows, cols = torch.tensor(INDPTR) if compressed else torch.arange(ENTRIES) % ROWS, torch.arange(ENTRIES) % COLUMNS
    cols[301] = bad
    cases = calls(device, rows, cols, compressed, reads_cols=True)
    assert_all_raise(device, IndexError, "entry 301 has a column index out of range", cases)


@pytest.mark.parametrize("bad", [-1, ROWS, 2**32 + 1])
def test_a_row_out_of_range(device, bad):
    rows, cols = torch.arange(ENTRIES) % ROWS, torch.arange(ENTRIES) % COLUMNS
    rows[599] = bad
    assert_all_raise(device, IndexError, "entry 599 has a row index", calls(device, rows, cols, False))


@pytest.mark.parametrize(
    "indptr",
    [
        [1, 10, 10, 590, 600],
        [0, 10, 10, 590, 599],
        [0, 10, 10, 590, 2**40],
        [0, 590, 10, 590, 600],
        [0, 600, 0, 0, 600],
        [0, -(2**63), 2**63 - 1, 590, 600],
    ],
    ids=str,
)
def test_bad_offsets(device, indptr):
    cases = calls(device, torch.tensor(indptr), torch.arange(ENTRIES) % COLUMNS, True)
    assert_all_raise(device, ValueError, "row offsets are wrong at row", cases)


def test_sizes_that_disagree_are_refused_before_any_launch(emulator):
    spmm, indptr, cols = IMPLEMENTATIONS["spmm"], torch.tensor([0, 2]), torch.tensor([0, 0])
    with pytest.raises(ValueError, match="there must be 3 of them"):
        spmm(indptr, cols, True, 2, None, torch.ones(1, 1, 1), "sum", False)
    with pytest.raises(IndexError, match="A 1 x 0 matrix can have no entries"):
        spmm(indptr, cols, True, 1, None, torch.ones(0, 1, 1), "sum", False)
    with pytest.raises(ValueError, match=r"values is torch.float32 \[1, 1\], but must be torch.float32 \[2, 1\]"):
        spmm(indptr, cols, True, 1, torch.ones(1, 1), torch.ones(1, 1, 1), "sum", False)
    with pytest.raises(TypeError, match="int32 or int64"):
        spmm(indptr, cols.short(), True, 1, None, torch.ones(1, 1, 1), "sum", False)
    assert kernel.backend().launched == []
