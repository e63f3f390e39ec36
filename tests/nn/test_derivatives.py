"""First and second derivatives of the layers, whichever of their kernels are fused."""

from dataclasses import replace

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck

from distgnn.nn import GAT, GCN, GCNConv, GraphSAGE
from tests.nn.test_own_entries import block_of, with_every_array
from tests.ops.reference import randn

MODELS = {
    "sage": lambda: GraphSAGE(3, 3, hidden=4),
    "narrowing sage": lambda: GraphSAGE(3, 1, hidden=1),
    "sage of every aggregator": lambda: GraphSAGE(3, 2, hidden=4, aggregator="mean,sum,max,min,var,std"),
    "gcn": lambda: GCN(3, 2, hidden=4),
    "gat": lambda: GAT(3, 2, hidden=4, heads=2, attention_dropout=0.3),
}


def assert_differentiable_twice(model, block, x):
    names, parameters = zip(*model.named_parameters(), strict=True)

    def forward(x, *parameters):
        return torch.func.functional_call(model, dict(zip(names, parameters, strict=True)), (block, x))

    # Biases of 0 would put a node without inputs at ReLU's kink.
    moved = [parameter + randn(*parameter.shape, seed=i).to(x.device) / 4 for i, parameter in enumerate(parameters)]
    inputs = [tensor.detach().requires_grad_() for tensor in (x, *moved)]
    assert gradcheck(forward, inputs, fast_mode=True, nondet_tol=1e-12)
    assert gradgradcheck(forward, inputs, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", MODELS)
def test_models_with_dropout(kind, weighted):
    torch.manual_seed(0)
    block = with_every_array(block_of(12, nodes=12)) if weighted else block_of(12, nodes=12)
    assert_differentiable_twice(MODELS[kind]().double(), block, randn(12, 3))


def test_gcns_edge_values_have_two_derivatives_and_refuse_forward_mode():
    block, layer, x = with_every_array(block_of(8, nodes=12)), GCNConv(3, 4).double(), randn(12, 3)
    values = block.values.double().requires_grad_()

    def forward(values):
        return layer(replace(block, values=values), x[: block.num_src])

    assert gradcheck(forward, values, fast_mode=True)
    assert gradgradcheck(lambda values: forward(values).square(), values, fast_mode=True)
    with forward_ad.dual_level(), pytest.raises(TypeError, match="forward-mode"):
        forward(forward_ad.make_dual(values.detach(), torch.ones_like(values)))


@pytest.mark.parametrize("kind", ["sage", "gcn", "gat"])
def test_batches_of_gradients(kind):
    model, x, grads = MODELS[kind]().double(), randn(12, 3).requires_grad_(), randn(2, 12, 3, seed=1)
    out = model(block_of(12, nodes=12), x)
    grads = grads[:, :, : out.shape[1]]
    (batched,) = torch.autograd.grad(out, x, grads, is_grads_batched=True, retain_graph=True)
    torch.testing.assert_close(batched[1], torch.autograd.grad(out, x, grads[1])[0])
