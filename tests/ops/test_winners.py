"""The CPU's kernels that find which entry gave a max or min, and send it the gradient."""

import pytest
import torch

from distgnn.ops import cpu, direct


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


@pytest.mark.parametrize("reduce", ["max", "min"])
@pytest.mark.parametrize("width", [61, 128, 200])
def test_the_first_of_tied_entries_wins_in_wide_rows(reduce, width, instruction_sets):
    generator = torch.Generator().manual_seed(0)
    indptr = torch.tensor([0, 0, 1, 9, 9, 1200])
    cols = torch.randint(300, (1200,), generator=generator)
    values = torch.randint(2, (1200, 1), generator=generator) * 2.0 - 1
    x = torch.randint(-9, 9, (300, 1, width), generator=generator).float()
    best, winners = torch.zeros(5, width), torch.full((5, width), -1)
    for row in (1, 2, 4):
        messages = (x[cols, 0] * values)[indptr[row] : indptr[row + 1]]
        best[row], places = getattr(messages, reduce)(0)
        winners[row] = indptr[row] + places
    for _ in instruction_sets:
        out, arg = direct.spmm(indptr, cols, True, 5, values, x, reduce, True)
        assert out[:, 0, 0].equal(best)
        assert arg[:, 0, 0].equal(winners)
