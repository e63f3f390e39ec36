"""Sums and means over CSR rows of fewer than 64 bytes, which have a kernel for each width."""

from dataclasses import replace

import pytest
import torch

from distgnn import ops
from tests.ops import reference
from tests.ops.reference import matrix_of, randn, random_matrix


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("layout", "index_dtype"), [("block", torch.int32), ("csr", torch.int64)], ids=str)
def test_every_width_is_right_and_the_same_for_any_threads_and_stride(layout, index_dtype, dtype, set_threads):
    matrix = random_matrix(layout, (12, 50), 6000, dtype, index_dtype)  # its first row is three windows long
    table = randn(50, 17, dtype=dtype)
    for width in range(1, 17):
        for reduce in ("sum", "mean"):
            set_threads(1)
            out = ops.spmm(matrix.adj, table[:, :width].contiguous(), reduce)
            expected = reference.spmm(matrix, table[:, :width], reduce)
            torch.testing.assert_close(out.double(), expected, rtol=0, atol=30 * reference.TOLERANCE[dtype])
            set_threads(3)
            assert ops.spmm(matrix.adj, table[:, :width], reduce).equal(out)


@pytest.mark.parametrize("bad", [-1, 0, 20_001, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("row", [2, 9_999, 10_000, 10_001, 19_999])
def test_a_damaged_offset_is_found_whichever_thread_has_it(bad, row, set_threads):
    set_threads(2)
    block = matrix_of("block", torch.arange(20_000), torch.zeros(20_000), (20_000, 1)).adj
    block = replace(block, indptr=block.indptr.index_fill(0, torch.tensor(row), bad))
    with pytest.raises(ValueError, match="row offsets fall"):
        ops.spmm(block, torch.ones(1))
