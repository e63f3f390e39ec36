"""The layers' fused kernels against the CPU."""

from dataclasses import replace

import pytest
import torch

from distgnn.nn.own_entries import own_entries
from distgnn.ops.attention import attention, composed_attention
from distgnn.ops.cuda import faults
from distgnn.ops.pattern import Pattern
from distgnn.ops.primitives import WEIGHTINGS
from distgnn.ops.rows import Rows
from tests.cuda.routing import cuda_ops
from tests.cuda.test_kernels import poisoned_outputs  # noqa: F401
from tests.nn.test_derivatives import MODELS, assert_differentiable_twice
from tests.nn.test_own_entries import block_of, contents, with_every_array
from tests.ops.reference import randn

pytestmark = pytest.mark.cuda

ACCUMULATORS = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


@ACCUMULATORS
@pytest.mark.parametrize("seeds", [0, 1, 150])
def test_own_entries_equal_the_cpus(device, seeds, dtype):
    def inputs(block, device):
        trained = torch.zeros(block.num_src, 1, dtype=dtype, device=device, requires_grad=True)
        return trained, Rows(torch.zeros(300, 1, dtype=dtype, device=device), block.src_nodes.to(device))

    plain = block_of(seeds, nodes=300)
    for block in (plain, with_every_array(replace(plain, indices=plain.indices.long()))):
        for x, moved in zip(inputs(block, "cpu"), inputs(block, device), strict=True):
            for weighting in WEIGHTINGS:
                with cuda_ops(device):
                    actual = contents(*own_entries(block.to(device), moved, weighting))
                torch.testing.assert_close(actual, contents(*own_entries(block, x, weighting)))


def attention_inputs(lengths, heads, dtype, device="cpu"):
    """A third of the entries do not count. Some scores are so large that their exponentials would overflow."""
    indptr, entries = torch.nn.functional.pad(torch.tensor(lengths).cumsum(0), (1, 0)), sum(lengths)
    cols = torch.randint(40, (entries,), generator=torch.Generator().manual_seed(0))
    terms, counts = randn(40, 2 * heads, dtype=dtype), (torch.arange(entries).view(-1, 1) % 3 * 1.5).to(dtype)
    terms[2, :heads] += 100 if dtype == torch.float32 else 1000
    pattern = Pattern(indptr.to(device), cols.to(device), True, len(lengths), 40, short_rows=True)
    return pattern, terms.to(device).requires_grad_(), counts.to(device)


@ACCUMULATORS
@pytest.mark.parametrize("heads", [1, 3])
@pytest.mark.parametrize("lengths", [[1, 0, 9, 2, 0, 3], [12, 17, 16], [300, 1, 33, 0, 64]], ids=str)
def test_attention_and_its_gradient_equal_the_cpus(device, lengths, heads, dtype):
    def results(function, device):
        pattern, terms, counts = attention_inputs(lengths, heads, dtype, device)
        out = function(pattern, terms, counts)
        assert ("Fused" in out.grad_fn.name()) == (function is attention)
        return out.cpu(), torch.autograd.grad(out, terms, randn(*out.shape, dtype=dtype, seed=1).to(device))[0].cpu()

    with cuda_ops(device):
        actual = results(attention, device)
    torch.testing.assert_close(actual, results(composed_attention, "cpu"))


def test_a_wrong_hint_of_short_rows_costs_only_time(device):
    pattern, x, weights = attention_inputs([700, 1, 0, 300], 4, torch.float64, device)
    with cuda_ops(device):
        hinted, split = (replace(pattern, short_rows=hint).multiply(x, weights) for hint in (True, False))
    torch.testing.assert_close(hinted, split)


def test_deterministic_mode_does_without_the_atomics_of_fused_attention(emulator, monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    with cuda_ops(torch.device("cpu")):
        attention(*attention_inputs([3, 4], 2, torch.float64)).square().sum().backward()
    assert {variant.name for variant in emulator.launched} == {
        "sddmm",
        "spmm",
        "normalize",
        "entry_rows",
        "row_offsets",
    }


@pytest.mark.parametrize("kind", ["sage", "gcn", "gat"])
def test_models_have_second_derivatives(device, kind):
    torch.manual_seed(0)
    with cuda_ops(device):
        model, block = MODELS[kind]().to(device, torch.float64), block_of(12, nodes=12).to(device)
        assert_differentiable_twice(model, block, randn(12, 3).to(device))


@pytest.mark.parametrize("bad", [-1, 2**40])
def test_bad_indices_are_refused_and_never_followed(device, bad):
    def build(indptr, cols):
        own_entries(replace(block, indptr=indptr, indices=cols), x, "normalised")

    def attend(indptr, cols):
        attention(
            Pattern(indptr, cols, True, block.num_dst, block.num_src, short_rows=True),
            x,
            x.new_ones(block.num_edges, 1),
        )

    block = block_of(30, nodes=60).to(device)
    x = torch.zeros(block.num_src, 2, device=device, requires_grad=True)
    bad_offsets, bad_cols = block.indptr.clone(), block.indices.long()
    bad_offsets[3] = bad_cols[7] = bad
    for function in (build, attend):
        for arrays, error in (((bad_offsets, block.indices), ValueError), ((block.indptr, bad_cols), IndexError)):
            with cuda_ops(device), pytest.raises(error, match="found on the GPU"):  # noqa: PT012
                function(*arrays)
                torch.cuda.synchronize()
                faults.raise_pending()
