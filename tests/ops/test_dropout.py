import pytest
import torch

from distgnn import ops
from tests.ops.reference import DTYPES, assert_matches, randn


def draw64(key, counter):
    x = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def draw32(key, counter):
    x = (counter ^ key) * 0xED5AD4BB % 2**32
    x = ((x ^ x >> 15) + (key >> 32)) * 0xAC4C1B51 % 2**32
    x = (x ^ x >> 15) * 0x31848BAB % 2**32
    return x ^ x >> 14


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("width", [1, 3, 5, 16, 47, 259, 600])
def test_masks_follow_the_rule_in_every_dtype_and_width(dtype, width):
    nodes, key, p = [7, 2**40, 0, 7], 2**63 - 1, 0.3
    row_keys = [draw64(draw64(key, 3), node) for node in nodes]
    kept = torch.tensor([[draw32(row, c) >= int(p * 2**32) for c in range(width)] for row in row_keys])
    x = randn(4, width, dtype=dtype)
    for relu in (False, True):
        out = ops.dropout(x, p, torch.tensor(nodes), key, site=3, relu=relu)
        assert_matches(out, (x.relu() if relu else x).double() * kept / (1 - p), dtype)


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_elements_are_dropped_independently_at_the_given_rate(p):
    def mask(key=1, site=0):
        return (ops.dropout(torch.ones(2000, 128), p, torch.arange(2000), key, site=site) == 0).double()

    first, error = mask(), 5 / (2000 * 128) ** 0.5
    assert first.mean().item() == pytest.approx(p, abs=error / 2)
    for other in (first.roll(1, 0), first.roll(1, 1), mask(key=2), mask(site=1)):
        assert torch.corrcoef(torch.stack([first.flatten(), other.flatten()]))[0, 1].abs() < error


def test_fused_relu_lets_nan_through_so_that_a_diverged_run_is_noticed():
    assert ops.dropout(torch.full((1, 20), torch.nan), 0.0, torch.tensor([0]), 0, relu=True).isnan().all()
