"""Corners of autograd and of floating point, where an op could be silently wrong."""

import numpy as np
import pytest
import torch

from distgnn import ops

LOWER = torch.ones(3, 3).tril()


def test_a_gradient_of_zeros_that_owns_no_memory():
    x = torch.randn(3, 4, requires_grad=True)
    for out in (ops.spmm(LOWER.to_sparse_csr(), x), ops.sddmm(LOWER.to_sparse_csr(), x, x)):
        out.sgn().sum().backward()
    assert x.grad.equal(torch.zeros(3, 4))


def test_forward_mode_is_refused_rather_than_zero():
    with pytest.raises(TypeError, match="forward-mode"):
        torch.func.jvp(
            lambda x: ops.segment_reduce(x, lengths=torch.tensor([2, 4])), (torch.ones(6),), (torch.ones(6),)
        )


def test_results_can_be_changed_in_place_without_touching_the_inputs():
    adj, x = LOWER.to_sparse_csr(), torch.ones(3, 3, requires_grad=True)
    ops.sampled_addmm(adj, LOWER, LOWER).zero_()
    assert adj.to_dense().equal(LOWER)
    mean, top = ops.spmm(adj, x, ["mean", "max"])
    (mean.relu_() + top).sum().backward()
    assert x.grad.sum().item() == pytest.approx(18)


def test_differences_of_nearby_points_far_from_the_origin():
    points = 4.5e6 + torch.arange(50.0).unsqueeze(1) % 7
    summed = ops.sampled_reduce(torch.ones(50, 50).to_sparse_csr(), points, points, "sub")
    assert summed.equal((points - points.T).sum(1, keepdim=True))


def test_a_nearly_constant_row_does_not_swallow_the_gradient_of_std():
    x = torch.tensor([1, 1.0000001, 5], requires_grad=True)
    ops.spmm(torch.tensor([[1.0, 1, 0], [1, 0, 1]]).to_sparse_csr(), x, "std").sum().backward()
    assert x.grad.tolist() == pytest.approx([-1, 0.5, 0.5], abs=1e-6)


def test_a_numpy_integer_is_a_size():
    assert ops.scatter_reduce(torch.ones(2), torch.tensor([1, 1]), size=np.int64(3)).tolist() == [0, 2, 0]
