import threading

import pytest

from distgnn.data.config import DataConfig
from distgnn.data.generator import GeneratorConfig
from distgnn.data.prepare import prepare_store
from distgnn.gpu import runtime as runtime_module
from distgnn.gpu.runtime import Runtime
from tests.cuda.conftest import device, emulator, emulator_process, pytest_runtest_setup  # noqa: F401
from tests.gpu.host_runtime import HostRuntime
from tests.gpu.runs import NODES, WIDTH


@pytest.fixture
def new_runtime(device, request, monkeypatch):  # noqa: F811
    """Makes the real `Runtime` on a GPU, and its stand-in with the emulator. Trainers get theirs from it too."""
    if device.type == "cpu":
        # Several threads launch kernels, and the emulator runs one at a time.
        backend, lock = request.getfixturevalue("emulator"), threading.Lock()

        def launch_in_turn(*arguments, launch=backend.launch):
            with lock:
                launch(*arguments)

        monkeypatch.setattr(backend, "launch", launch_in_turn)
    made = []

    def make():
        made.append(Runtime() if device.type == "cuda" else HostRuntime())
        return made[-1]

    monkeypatch.setattr(runtime_module, "Runtime", make)
    yield make
    for each in made:
        each.close()


@pytest.fixture
def runtime(new_runtime, monkeypatch):
    """One runtime for the test and its trainer."""
    only = new_runtime()
    monkeypatch.setattr(runtime_module, "Runtime", lambda: only)
    return only


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    size = GeneratorConfig(NODES, 1500, features=WIDTH, classes=3)
    return prepare_store(DataConfig(generate=size, cache=str(tmp_path_factory.mktemp("store")), random_edge_seed=0))
