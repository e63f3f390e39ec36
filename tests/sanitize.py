"""Build the native code with AddressSanitizer and UBSan, and run its tests on that build: python -m tests.sanitize"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

BUILD = Path("build/sanitize").absolute()
TESTS = [
    "tests/graph",
    "tests/sampling",
    "tests/data",
    "tests/ops",
    "tests/nn/test_binned.py",
    "tests/nn/test_slot_products.py",
    "-m",
    "not cluster and not heavy",
]


def build_and_restart():
    options = [f"-Cbuild-dir={BUILD / 'cmake'}", "-Ccmake.define.DISTGNN_SANITIZE=ON", "-Cinstall.strip=false"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade"]
    subprocess.run([*pip, "--target", BUILD / "site", *options, "."], check=True)
    compiler = os.environ.get("CXX", "c++")
    # Python is not built with the sanitizer, so its runtime must come first, and needs libstdc++ to catch exceptions.
    names = ("libasan.so", "libstdc++.so")
    preload = [subprocess.check_output([compiler, f"-print-file-name={name}"], text=True).strip() for name in names]
    environment = os.environ | {
        "LD_PRELOAD": " ".join(preload),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "DISTGNN_SANITIZED": "1",
    }
    os.execve(sys.executable, [sys.executable, "-m", "tests.sanitize", *sys.argv[1:]], environment)


def run_tests():
    (library,) = (BUILD / "site" / "distgnn").glob("_native*.so")
    spec = importlib.util.spec_from_file_location("distgnn._native", library)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])

    import pytest

    from distgnn import _native

    assert Path(_native.__file__) == library
    # Capturing at the level of file descriptors would swallow a sanitizer's report.
    return pytest.main(["--capture=sys", "-q", *(sys.argv[1:] or TESTS)])


if __name__ == "__main__":
    sys.exit(run_tests() if "DISTGNN_SANITIZED" in os.environ else build_and_restart())
