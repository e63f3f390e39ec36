import contextlib
import os

import pytest

# Before OpenMP loads. Its threads otherwise spin, which makes small ops many times slower on a busy machine.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Without a backend, DGL writes its choice of one into the user's home.
os.environ["DGLBACKEND"] = "pytorch"

from distgnn import _native

with contextlib.suppress(ImportError):  # the GPU's tests run without it
    from hypothesis import HealthCheck, settings

    settings.register_profile("distgnn", deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
    settings.load_profile("distgnn")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module", autouse=True)
def brief_comparison(request):
    """Each run ends by fitting a model without the graph. Two steps of that go through all of its code.

    Workers in other processes would take more, so a module that may compare its runs with theirs keeps them all.
    """
    tests = [test for test in request.session.items if test.path == request.path]
    with pytest.MonkeyPatch.context() as patch:
        if not any(test.get_closest_marker(name) for test in tests for name in ("cluster", "cuda")):
            for bound in ("FEWEST_STEPS", "MOST_STEPS"):
                patch.setattr(f"distgnn.training.without_graph.{bound}", 2)
        yield


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def instruction_sets():
    """An iterator that switches to each instruction set that this CPU can run."""

    def each():
        for isa in _native.Isa:
            if isa.value <= _native.best_isa().value:
                _native.set_isa(isa)
                yield isa

    yield each()
    _native.set_isa(_native.best_isa())
