import pytest
import torch

from distgnn.ops.cuda import kernel
from tests.cuda.emulator import Emulator


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def emulator_process():
    emulator = Emulator()
    yield emulator
    emulator.close()


@pytest.fixture
def emulator(emulator_process, monkeypatch):
    """Makes every launch run on the host, on CPU tensors."""
    emulator_process.reset()
    monkeypatch.setattr(kernel, "backend", lambda: emulator_process)
    return emulator_process


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test twice: on "cpu" with the emulator, and on "cuda"."""
    if request.param == "gpu":
        return torch.device("cuda", torch.cuda.current_device())
    request.getfixturevalue("emulator")
    return torch.device("cpu")
