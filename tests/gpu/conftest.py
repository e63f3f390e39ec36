import threading

import pytest

from distgnn.gpu.runtime import Runtime
from tests.cuda.conftest import device, emulator, emulator_process, pytest_runtest_setup  # noqa: F401
from tests.gpu.host_runtime import HostRuntime


@pytest.fixture
def runtime(device, request, monkeypatch):  # noqa: F811
    """The real `Runtime` on a GPU, and its stand-in with the emulator."""
    if device.type == "cpu":
        # Sampling launches kernels from a second thread, and the emulator runs one at a time.
        backend, lock = request.getfixturevalue("emulator"), threading.Lock()

        def launch_in_turn(*arguments, launch=backend.launch):
            with lock:
                launch(*arguments)

        monkeypatch.setattr(backend, "launch", launch_in_turn)
    runtime = Runtime() if device.type == "cuda" else HostRuntime()
    yield runtime
    runtime.close()
