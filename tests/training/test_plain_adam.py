import pytest
import torch
from torch import nn

from distgnn.training.config import OptimConfig
from distgnn.training.optimizers import build_optimizer, load_optimizer_state, optimizer_state, step_at
from distgnn.training.plain_adam import PlainAdam
from distgnn.training.state_arrays import from_arrays, to_arrays


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("kind", "torchs"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)])
def test_it_has_the_bits_of_torchs_class_and_goes_on_from_that_ones_state(kind, torchs, dtype):
    torch.manual_seed(0)
    ours, theirs = nn.Linear(37, 5, dtype=dtype), nn.Linear(37, 5, dtype=dtype)
    ours.load_state_dict(theirs.state_dict())
    config = OptimConfig(kind, lr=0.01, weight_decay=0.1)
    plain = build_optimizer(config, None, list(ours.parameters()), ours)
    usual = torchs(theirs.parameters(), lr=0.01, weight_decay=0.1, fused=True)
    assert isinstance(plain, PlainAdam)

    def state(optimizer, model):
        return to_arrays(optimizer_state(optimizer, dict(model.named_parameters()), is_own=False))

    for step in range(6):
        if step == 3:
            plain = build_optimizer(config, None, list(ours.parameters()), ours)
            load_optimizer_state(plain, dict(ours.named_parameters()), from_arrays(state(usual, theirs)))
        x = torch.randn(8, 37, dtype=dtype)
        for model, optimizer in ((ours, plain), (theirs, usual)):
            model.zero_grad()
            model(x).square().sum().backward()
            if step % 2 == 0:
                model.bias.grad = None
            step_at(optimizer, 1 / (1 + step))
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
        torch.testing.assert_close(state(plain, ours), state(usual, theirs), rtol=0, atol=0)
