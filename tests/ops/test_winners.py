"""The CPU's kernel for the gradient of max and min."""

import pytest
import torch

from distgnn.ops import cpu


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("columns", [1, 37])
def test_each_gradient_is_added_to_its_winners_row(columns, dtype):
    generator = torch.Generator().manual_seed(0)
    cols = torch.randint(50, (400,), generator=generator, dtype=torch.int32)
    arg = torch.randint(-1, 400, (1000, columns), generator=generator)
    grad = torch.randint(-9, 9, arg.shape, generator=generator).to(dtype)
    expected = torch.zeros(50, columns, dtype=dtype).scatter_add_(0, cols[arg].long(), grad * (arg >= 0))
    assert cpu.add_to_winners(cols, arg, grad, torch.zeros_like(expected)).equal(expected)


@pytest.mark.parametrize(("column", "entry"), [(3, 0), (-1, 0), (0, 1)])
def test_an_index_out_of_range_is_refused(column, entry):
    with pytest.raises(IndexError, match="out of range"):
        cpu.add_to_winners(torch.tensor([column]), torch.tensor([[entry]]), torch.ones(1, 1), torch.zeros(3, 1))
