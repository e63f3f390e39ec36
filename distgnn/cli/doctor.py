"""What `distgnn doctor` reports."""

import platform
from contextlib import closing
from importlib import metadata

import torch

from distgnn import _native
from distgnn._system import available_memory, usable_cores
from distgnn.errors import RunError
from distgnn.gpu.doctor import check_data_path
from distgnn.gpu.runtime import Runtime
from distgnn.ops.cuda.doctor import check_kernels


def examine() -> None:
    _show("python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    for package in ("distgnn", "torch", "ray", "cuda-bindings"):
        try:
            _show(package, metadata.version(package))
        except metadata.PackageNotFoundError:
            _show(package, "not installed")
    _show("CPU", f"{usable_cores()} cores, {_native.active_isa().name} kernels")
    _show("memory", f"{available_memory() / 1e9:.1f} GB available")
    _show("CUDA", torch.version.cuda or "this torch is built without it")
    if not torch.cuda.is_available():
        found = "present, but its driver does not run this CUDA" if torch.cuda.device_count() else "none"
        _show("GPU", f"{found}, so no kernel was checked")
        return

    failures = 0
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        _show("GPU", f"{index}: {gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 1e9:.0f} GB")
        with torch.cuda.device(index), closing(Runtime()) as runtime:
            for name, ok, detail in [*check_kernels(runtime.device), *check_data_path(runtime)]:
                _show("  ok" if ok else "  FAILED", f"{name}: {detail}" if detail else name)
                failures += not ok
    if failures:
        raise RunError(f"{failures} checks failed. Use train.device=cpu until they pass, and report this output.")


def _show(label: str, text: str) -> None:
    print(f"{label:<15}{text}", flush=True)
