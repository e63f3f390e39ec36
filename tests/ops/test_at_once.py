"""The one native call that an op makes where no gradient is wanted."""

import pytest
import torch

from distgnn import ops
from distgnn.ops import at_once
from tests.ops import reference
from tests.ops.reference import LAYOUTS, randn, random_matrix


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("row_shape", [(), (5,), (2, 3), (2, 1, 3)], ids=str)
def test_usual_arguments_are_taken_and_give_what_the_way_with_gradients_gives(layout, index_dtype, row_shape):
    matrix = random_matrix(layout, (7, 9), 40, index_dtype=index_dtype)
    a, b, messages = randn(7, *row_shape), randn(9, *row_shape, seed=1), randn(40, *row_shape, seed=2)
    tracked = b.clone().requires_grad_()
    for reduce in ("sum", "max"):
        for values in (None, randn(40), randn(40, *row_shape[:1])):
            assert at_once.spmm(matrix.adj, b, reduce, values).equal(ops.spmm(matrix.adj, tracked, reduce, values))
    assert at_once.sddmm(matrix.adj, a, b).equal(ops.sddmm(matrix.adj, a, tracked))
    means = at_once.reduce_entries(matrix.row, False, 7, messages, "mean")
    torch.testing.assert_close(means, reference.reduce_messages(messages, matrix.row, 7, "mean"))


def test_a_matrix_changed_through_numpy_is_read_afresh():
    adj, x = torch.eye(2).to_sparse_csr(), torch.tensor([1.0, 10.0])
    assert ops.spmm(adj, x).tolist() == [1, 10]
    adj.crow_indices().numpy()[1] = 2
    adj.values().numpy()[0] = 3
    assert ops.spmm(adj, x).tolist() == [13, 0]
    adj.col_indices().numpy()[1] = 2
    with pytest.raises(IndexError, match="entry 1 has column index 2"):
        ops.spmm(adj, x)


def test_a_view_that_torch_negates_lazily_is_negated():
    negated = torch.tensor([1j, 2j]).conj().imag
    assert negated.is_neg()
    adj = torch.eye(2).to_sparse_csr()
    assert ops.spmm(adj, negated).tolist() == ops.spmm(adj, torch.ones(2), values=negated).tolist() == [-1, -2]
    assert ops.sddmm(adj, torch.ones(2), negated).tolist() == [-1, -2]


def test_a_slice_of_zeros_that_have_no_memory_is_read_as_zeros():
    zeros, adj = torch._efficientzerotensor(5)[3:], torch.eye(2).to_sparse_csr()  # as autograd makes them
    assert ops.spmm(adj, zeros).tolist() == ops.spmm(adj, torch.ones(2), values=zeros).tolist() == [0, 0]
    assert ops.sddmm(adj, torch.ones(2), zeros).tolist() == [0, 0]
    assert ops.scatter_reduce(zeros, torch.arange(2), size=2).tolist() == [0, 0]


@pytest.mark.parametrize("size", [2**61, 2**63 - 1])
def test_more_rows_than_memory_has_offsets_for_are_refused(size):
    with pytest.raises(ValueError, match="rows"):
        ops.scatter_reduce(torch.ones(3, 0), torch.arange(3), size=size)


def test_one_head_of_values_does_not_fit_features_with_more():
    with pytest.raises(ValueError, match=r"or \[E, heads\]"):
        ops.spmm(torch.eye(2).to_sparse_csr(), torch.ones(2, 4), values=torch.ones(2, 1))


@pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (0.5, -2), (3, 0)])
def test_sampled_addmm_is_taken_and_leaves_its_input_alone(alpha, beta):
    matrix, a, b = random_matrix("csr", (7, 9), 40), randn(7, 3), randn(3, 9, seed=1)
    before = matrix.values.clone()
    result = at_once.sampled_addmm(matrix.adj, a, b, beta, alpha)
    torch.testing.assert_close(result.values(), alpha * (a @ b)[matrix.row, matrix.col] + beta * before)
    assert matrix.adj.values().equal(before)
