import pytest
import torch
from torch.nn import functional

from distgnn import _native, ops
from distgnn.ops import cpu
from distgnn.ops.rectified import Rectifier, _RectifiedLinear, linear
from tests.ops.reference import randn

# Rows, in_dim and out_dim on both sides of each panel, strip, word, tile and share.
SHAPES = [
    (0, 3, 5),
    (1, 1, 1),
    (5, 7, 3),
    (67, 104, 64),
    (97, 103, 17),
    (193, 200, 130),
    (30, 1024, 65),
    (2100, 33, 47),
]


def integers(*shape, seed):
    """Small ones, whose products are exact in any order."""
    return (2 * randn(*shape, dtype=torch.float32, seed=seed)).round()


def layer(rows, in_dim, out_dim, numbers=integers):
    shapes = (rows, in_dim), (out_dim, in_dim), (out_dim,)
    return [numbers(*shape, seed=seed).float().requires_grad_() for seed, shape in enumerate(shapes)]


def rectifier(rows, p):
    return Rectifier(p, torch.arange(2 * rows)[::2] * 2**31, 2**63 - 1, 3)


def twin(x, weight, bias, then):
    return ops.dropout(functional.linear(x, weight, bias).relu(), then.p, then.nodes, then.key, site=then.site)


def with_gradients(function, inputs, then):
    out = function(*inputs, then)
    return out, *torch.autograd.grad(out, [x for x in inputs if x.requires_grad], integers(*out.shape, seed=9))


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("p", [0, 0.5, 0.75])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_outputs_and_gradients_equal_those_of_three_separate_ops(shape, p):
    arguments = layer(*shape), rectifier(shape[0], p)
    expected = with_gradients(twin, *arguments)
    torch.testing.assert_close(with_gradients(_RectifiedLinear.apply, *arguments), expected, rtol=0, atol=0)


@pytest.mark.usefixtures("isa")
def test_results_have_the_same_bits_for_any_number_of_threads(set_threads):
    arguments, results = (layer(2100, 230, 40, randn), rectifier(2100, 0.3)), []
    for threads in (1, 2, 5):
        set_threads(threads)
        results.append(with_gradients(_RectifiedLinear.apply, *arguments))
    torch.testing.assert_close(results[1:], [results[0]] * 2, rtol=0, atol=0)
    torch.testing.assert_close(results[0], with_gradients(twin, *arguments), rtol=1e-4, atol=1e-3)


@pytest.mark.usefixtures("isa")
def test_nan_is_passed_on_where_it_is_not_dropped():
    (x, weight, bias), then = layer(9, 5, 21), rectifier(9, 0.5)
    x = x.detach().index_fill(0, torch.tensor([4]), torch.nan)
    out = _RectifiedLinear.apply(x, weight, bias, then)
    assert 0 < out.isnan().sum() < 21
    torch.testing.assert_close(out, twin(x, weight, bias, then), equal_nan=True)


@pytest.mark.parametrize("trained", range(3))
def test_strided_inputs_of_which_only_one_is_trained(trained):
    x, weight, bias = (tensor.detach() for tensor in layer(20, 12, 18))
    inputs = [x[:, ::2], weight.T.contiguous().T[::2, :6], bias[::2]]
    inputs[trained].requires_grad_()
    torch.testing.assert_close(*(with_gradients(f, inputs, rectifier(20, 0.5)) for f in (linear, twin)))


def test_second_derivatives_and_batches_of_gradients():
    inputs, then = layer(11, 6, 70), rectifier(11, 0.5)

    def second(function):
        first = torch.autograd.grad(function(*inputs, then).square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(gradient.sum() for gradient in first), inputs)

    torch.testing.assert_close(second(linear), second(twin))
    out, grads = linear(*inputs, then), integers(2, 11, 70, seed=5)
    batched = torch.autograd.grad(out, inputs[1], grads, is_grads_batched=True, retain_graph=True)[0]
    torch.testing.assert_close(batched[1], torch.autograd.grad(out, inputs[1], grads[1])[0])


def test_the_kernels_serve_plain_float32_alone():
    def fused(inputs):
        out = linear(*inputs, rectifier(4, 0.5))  # in torch 2.11 a Function's node dies with its tensor
        return "Rectified" in out.grad_fn.name()

    inputs = layer(4, 3, 2)
    assert fused(inputs) == (_native.active_isa() != _native.Isa.portable)
    assert not fused([x.double() for x in inputs])
    assert not fused(layer(4, 1025, 2))
    with torch.autocast("cpu", torch.bfloat16):
        assert not fused(inputs)


def test_wrong_arguments_are_refused():
    with pytest.raises(ValueError, match="0 <= p < 1"):
        _RectifiedLinear.apply(*layer(4, 3, 2), rectifier(4, 1))
    for inputs, rows in ((layer(4, 3, 2), 5), ([layer(4, 5, 2)[0], *layer(4, 3, 2)[1:]], 4)):
        with pytest.raises(ValueError, match="kernels expect"):
            _RectifiedLinear.apply(*inputs, rectifier(rows, 0.5))


@pytest.mark.usefixtures("isa")
def test_bits_past_the_last_column_are_ignored():
    grad, weight, of_x = integers(3, 5, seed=0), integers(5, 4, seed=1), torch.empty(3, 4)
    cpu.call(_native.sparse.rectified_x_gradient, grad, weight, 0.0, torch.full((3, 1), -1), of_x)
    assert torch.equal(of_x, grad @ weight)
