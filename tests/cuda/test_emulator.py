"""The emulator does what CUDA's guide says, and catches what CUDA forbids. With a GPU, the GPU agrees with it."""

import pytest
import torch

from distgnn.ops.cuda import i32, i64
from tests.cuda import probes
from tests.cuda.emulator import KernelError

pytestmark = pytest.mark.cuda


def test_arguments_of_every_type_arrive(device):
    out = torch.zeros(8, dtype=torch.float64, device=device)
    probes.ECHO.launch(1, 8, *probes.echo_arguments(out, torch.tensor([0, 10, 20, 30], device=device)[1:]))
    assert out.tolist() == probes.ECHOED


@pytest.mark.parametrize(
    ("position", "wrong", "message"),
    [
        (0, torch.zeros(16), "argument 1: the kernel takes p64, but was given p32"),
        (1, i64(1), "argument 2: the kernel takes i32, but was given i64"),
        (7, (None, i64(1), i64(1)), "argument 8: the kernel takes f64, but was given i64"),
        (7, (None, i64(1)), "have 11 members, but 10 were given"),
    ],
)
def test_arguments_of_the_wrong_type_are_caught(emulator, position, wrong, message):
    arguments = probes.echo_arguments(torch.zeros(8, dtype=torch.float64), torch.arange(3))
    arguments[position] = wrong
    with pytest.raises(KernelError, match=message):
        probes.ECHO.launch(1, 8, *arguments)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_halves_round_as_in_torch(device, dtype):
    bits = torch.randint(-(2**31), 2**31, (4096,), generator=torch.Generator().manual_seed(0), dtype=torch.int32)
    ties = bits & -0x1000
    x = torch.cat([bits, ties, ties & -0x8000]).view(torch.float32)
    x[:3] = torch.tensor([float("inf"), float("nan"), 65520.0])
    rounded, widened = torch.empty_like(x, dtype=dtype, device=device), torch.empty_like(x, device=device)
    probes.CONVERT[dtype].launch(len(x) // 128, 128, x.to(device), rounded, widened)
    torch.testing.assert_close(rounded.cpu(), x.to(dtype), rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(widened.cpu(), x.to(dtype).float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("width", [4, 32])
def test_shuffles_and_votes(device, width):
    out = torch.zeros(9, 64, dtype=torch.int64, device=device)
    probes.COLLECTIVES.launch(1, 64, out, i32(width))
    for t, got in enumerate(out.T.tolist()):
        warp = t - t % 32
        assert got == [
            (t - t % width + 3) * (2**32 + 1),
            t - 2 if t % width >= 2 else t,
            t + 2 if t % width + 2 < width else t,
            t ^ 1,
            sum(1 << lane for lane in range(32) if (warp + lane) % 3 == 0),
            15 << (t % 32 // 4 * 4),
            warp + (1 if t % 2 else 2),
            40,
            2**20 - 1 if t % 32 < 20 else 0,
        ]


def test_every_thread_of_a_grid_runs_once(device):
    seen = torch.zeros(24 * 45, dtype=torch.int32, device=device)
    probes.COUNT_THREADS.launch((4, 3, 2), (5, 3, 3), seen)
    probes.COUNT_THREADS.launch(0, 32, seen)
    assert seen.eq(1).all()


@pytest.mark.parametrize(("span", "barrier", "enough"), [(64, 2, True), (64, 1, False), (32, 1, True), (32, 0, False)])
def test_a_missing_barrier_shows(emulator, span, barrier, enough):
    out = torch.zeros(3, 64, dtype=torch.int32)
    probes.REVERSE.launch(3, 64, out, i32(span), i32(barrier))
    assert (out == torch.arange(64) ^ (span - 1)).all(dim=1).tolist() == [enough] * 3


@pytest.mark.parametrize(
    ("how", "harmless", "harmful", "message"),
    [
        (0, 8, 9, "READ of size 4"),
        (1, 0, -1, "WRITE of size 4"),
        (2, 31, 32, "out of bounds"),
        (3, 4, 1, "misaligned address"),
        (4, 32, 16, "deadlock"),
        (5, -1, 0xFFFF, "not in its own mask"),
    ],
)
def test_what_cuda_forbids_is_caught(emulator, how, harmless, harmful, message):
    probes.MISBEHAVE.launch(1, 32, torch.zeros(9), i32(how), i32(harmless))
    with pytest.raises(KernelError, match=message):
        probes.MISBEHAVE.launch(1, 32, torch.zeros(9), i32(how), i32(harmful))


def test_shared_memory_starts_as_garbage(emulator):
    data = torch.zeros(1)
    probes.MISBEHAVE.launch(1, 32, data, i32(2), i32(5))
    probes.MISBEHAVE.launch(1, 32, data, i32(6), i32(5))
    assert data.isnan().all()
