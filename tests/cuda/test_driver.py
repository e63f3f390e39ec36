"""What the launch code asks of CUDA's driver, seen by a stand-in for it behind the real cuda-bindings."""

import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from distgnn.errors import RunError
from distgnn.ops.cuda import compiler, f32, i32, i64, u64
from tests.cuda import probes
from tests.cuda.stand_in_driver import MAPPING, StandInDriver

pytestmark = pytest.mark.cuda

ROOT = Path(__file__).parents[2]


def on_gpu(index):
    """A tensor that claims to be on a GPU."""
    claims = {"is_cuda": True, "is_cpu": False, "device": torch.device("cuda", index), "get_device": lambda _: index}
    return torch.zeros(8).as_subclass(type("OnGpu", (torch.Tensor,), claims))


def launch_through_a_stand_in(folder):
    from distgnn.ops.cuda import driver

    cuda = StandInDriver(folder)
    driver.current_stream = lambda index: [0, 0x5000][index]
    out, span = on_gpu(1), torch.arange(3)
    cuda.pinned.add(span.data_ptr())
    cuda.sizes = [8, 4, 4, 8, 8, 4, 8, 24, 8]

    probes.ECHO.launch((3, 2), 8, *probes.echo_arguments(out, span))
    (launch,) = cuda.launches
    assert (launch.device, launch.stream, launch.geometry) == (1, 0x5000, (3, 2, 1, 8, 1, 1, 0))
    values = out.data_ptr(), -7, 2**32 - 1, -(2**40), 2**63, 1.5, 0.1, span.data_ptr() + MAPPING, 3, 0.5, 0
    assert b"".join(launch.parameters) == struct.pack("<QiIqQfdQqdQ", *values)
    assert compiler.cached(probes.ECHO[()], "sm_90").image.startswith(launch.image)

    # Another thread has no context. Another device gets a module of its own, and the legacy default stream.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(probes.ECHO.launch, 1, 8, *probes.echo_arguments(out, span)).result()
    probes.ECHO.launch(1, 8, *probes.echo_arguments(on_gpu(0), span))
    assert [(launch.device, launch.stream) for launch in cuda.launches[1:]] == [(1, 0x5000), (0, 1)]
    assert len(cuda.modules) == 2
    assert compiler.cached(probes.ECHO[()], "sm_80").image.startswith(cuda.launches[-1].image)

    for block, arguments, error, message in (
        (8, (out, torch.arange(3)), ValueError, "not pinned"),
        (8, (out, on_gpu(0)), ValueError, "on cuda:1 was given a tensor on cuda:0"),
        (8, (out, 0.5), TypeError, "cannot take the float 0.5"),
        (8, (None, span), ValueError, "No argument of echo is on a GPU"),
        (8, (on_gpu(2), span), RunError, "could not find GPU 2: CUDA_ERROR_INVALID_DEVICE"),
        (2048, (out, span), RunError, "could not launch echo .*CUDA_ERROR_INVALID_VALUE"),
    ):
        with pytest.raises(error, match=message):
            probes.ECHO.launch(1, block, *probes.echo_arguments(*arguments))
    assert cuda.contexts == []


@pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests use the real driver")
def test_launches_use_the_right_context_stream_and_bytes(tmp_path):
    subprocess.run([sys.executable, "-m", "tests.cuda.test_driver", tmp_path], cwd=ROOT, check=True)


@pytest.mark.gpu
def test_a_kernel_reads_pinned_memory_and_refuses_other_host_memory():
    out, span = torch.zeros(8, dtype=torch.float64, device="cuda"), torch.tensor([0, 10, 20, 30])
    pinned = span.pin_memory()
    probes.ECHO.launch(1, 8, *probes.echo_arguments(out, pinned[1:]))
    assert out.tolist() == probes.ECHOED
    with pytest.raises(ValueError, match="not pinned"):
        probes.ECHO.launch(1, 8, *probes.echo_arguments(out, span[1:]))


@pytest.mark.parametrize(("kind", "value"), [(i32, 2**31), (i64, -(2**63) - 1), (u64, -1), (f32, 1e39)])
def test_a_scalar_that_does_not_fit_is_refused(kind, value):
    with pytest.raises(OverflowError):
        kind(value)


def test_an_undeclared_variant_is_refused():
    with pytest.raises(KeyError, match="convert<float> is not among"):
        probes.CONVERT[torch.float32]


def test_cpu_ops_import_no_cuda_bindings():
    program = """
import sys, torch
before = set(sys.modules)
from distgnn import ops
ops.spmm(torch.eye(2).to_sparse(), torch.ones(2))
print([name for name in set(sys.modules) - before if name.startswith("cuda") or name.endswith(".cuda.driver")])"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).strip() == "[]"


if __name__ == "__main__":
    launch_through_a_stand_in(Path(sys.argv[1]))
