"""Kernels are compiled once, and again only when something that they depend on changes."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from distgnn.errors import RunError
from distgnn.ops.cuda import Kernel, compiler, sources

pytestmark = pytest.mark.cuda


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """Sources and a cache of the test's own, and a list that grows with each compilation."""
    (tmp_path / "cuda").mkdir()
    (tmp_path / "value.h").write_text("constexpr int kValue = 1;")
    text = '#include "value.h"\nnamespace distgnn { template <int N> __global__ void set(int* p) { *p = N * kValue; } }'
    (tmp_path / "cuda" / "set.cu").write_text(text)
    monkeypatch.setattr(sources, "root", lambda: tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("distgnn.ops.cuda.kernel.KERNELS", [])
    seen, build = [], compiler.build
    monkeypatch.setattr(compiler, "build", lambda *args: seen.append(args) or build(*args))
    return seen


def compiled(n=1, target="sm_90", options=()):
    binary = compiler.cached(Kernel("set.cu", "set", [[n]], options)[n], target)
    return binary.image, binary.symbols


def test_callers_at_the_same_time_compile_once(builds):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(compiled, [1] * 4))
    assert results == [compiled()] * 4
    assert len(builds) == 1


def test_any_change_compiles_again(builds, tmp_path):
    images = [compiled()[0], compiled(2)[0], compiled(target="sm_80")[0]]
    compiled(options=["--fmad=false"])
    (tmp_path / "value.h").write_text("constexpr int kValue = 3;")
    assert len({*images, compiled()[0]}) == 4
    assert len(builds) == 5


def test_a_damaged_file_is_replaced(builds):
    first = compiled()
    (path,) = (path for path in compiler.cache_folder().iterdir() if path.suffix != ".lock")
    path.write_bytes(path.read_bytes()[:-100])
    assert [compiled(), compiled()] == [first, first]
    assert len(builds) == 2


def test_a_cache_that_cannot_be_written_only_costs_time(builds, tmp_path):
    (tmp_path / "cache").write_text("a file in the way")
    assert compiled() == compiled()
    assert len(builds) == 2


def test_a_gpu_newer_than_nvrtc_gets_ptx_and_an_older_one_an_error(builds):
    assert compiler.target_for(90) == "sm_90"
    image, (symbol,) = compiled(target=compiler.target_for(990))
    assert b".entry " + symbol in image
    assert image.endswith(b"\0")
    with pytest.raises(RunError, match=r"compute capability 3\.5"):
        compiler.target_for(35)


def test_a_compiler_error_is_shown(builds, tmp_path):
    (tmp_path / "value.h").write_text("")
    with pytest.raises(RunError, match=r'(?s)set<1> for sm_90.*"kValue" is undefined'):
        compiled()


def test_missing_bindings_are_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(RunError, match="Install a CUDA build of torch"):
        compiler.version()
