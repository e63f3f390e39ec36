import pytest
import torch
from torch.nn import functional

from distgnn import _native
from distgnn.ops import skipping_zeros

ROWS = 1030


def mostly(rows, columns, density, seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(rows, columns, generator=generator) * (torch.rand(rows, columns, generator=generator) < density)


@pytest.mark.parametrize(("of_x", "of_grad"), [(0.2, 1), (1, 0.2), (0.3, 0.1), (1, 1), (0, 0)])
def test_results_and_gradients_are_those_of_a_linear_layer(of_x, of_grad, instruction_sets):
    inputs = [mostly(ROWS, 71, of_x, 0)[:, 1:], mostly(67, 70, 1, 1), mostly(1, 67, 1, 2)[0]]
    grad = mostly(ROWS, 67, of_grad, 3)

    def results(linear, dtype):
        leaves = [tensor.to(dtype).detach().requires_grad_() for tensor in inputs]
        out = linear(*leaves)
        return out.grad_fn.name(), [t.float() for t in (out, *torch.autograd.grad(out, leaves, grad.to(dtype)))]

    _, expected = results(functional.linear, torch.float64)
    for isa in instruction_sets:
        name, found = results(skipping_zeros.linear, torch.float32)
        assert (name == "_LinearBackward") == (isa != _native.Isa.portable)
        torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-5)


def test_a_nan_is_not_taken_for_a_zero():
    x = torch.zeros(ROWS, 9)
    x[5, 8] = torch.nan
    assert skipping_zeros.linear(x, torch.ones(1, 9)).isnan().nonzero().tolist() == [[5, 0]]


def test_a_second_derivative_is_that_of_a_linear_layer():
    x, weight, results = mostly(ROWS, 4, 0.2, 0).requires_grad_(), mostly(3, 4, 1, 1).requires_grad_(), []
    for linear in (functional.linear, skipping_zeros.linear):
        (of_x,) = torch.autograd.grad(linear(x, weight).square().sum(), x, create_graph=True)
        results.append(torch.autograd.grad(of_x.square().mean(), [x, weight]))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_the_input_of_a_frozen_layer_may_be_changed_in_place():
    x, weight = mostly(ROWS, 4, 0.2, 0).requires_grad_(), mostly(4, 4, 1, 1)
    h = x.clone()
    h += skipping_zeros.linear(h, weight)
    h.sum().backward()
    torch.testing.assert_close(x.grad, (1 + weight.sum(0)).expand(ROWS, 4))
