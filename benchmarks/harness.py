"""Timing, and running each side of a comparison in a process of its own.

Peers run under their own Pythons, so this file needs nothing but NumPy.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

# Peers lose much time to page faults. These settings make glibc keep its memory, in huge pages.
TUNED_ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(16 << 30),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
ALLOCATORS = {"as installed": False, "tuned": True}
OURS = "distgnn, `cluster.mode=local`"


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--graph", type=Path, help="the yardstick graph's folder; generated there if it is missing")
    options.add_argument("--folder", type=Path, default=Path("dataset"), help="for other generated data; on a disk")
    options.add_argument("--data", type=Path, help="a folder with cora/ and tolokers/: see docs/data.md")
    options.add_argument("--dgl", metavar="PYTHON", help="the Python of an environment with DGL")
    options.add_argument("--pyg", metavar="PYTHON", help="the Python of an environment with PyG and pyg-lib")
    options.add_argument("--threads", type=int, default=2)
    return options


def yardstick(folder: Path | None) -> Path:
    """Return a folder with the yardstick graph, a generated one of ogbn-products' size."""
    folder = folder or Path("dataset/yardstick")
    if not (folder / "train.npy").exists():
        subprocess.run([sys.executable, "-m", "benchmarks.yardstick", folder], check=True)
    return folder.absolute()


def load(folder: Path, name: str) -> np.ndarray:
    """One of indptr, indices, features, labels, prob and train."""
    return np.load(folder / f"{name}.npy")


def median_ms(run: Callable[[int], object], repeats: int, warm_up: int = 1) -> float:
    """Time `run(0)`, `run(1)` and so on, leaving out the first `warm_up` calls."""
    times = []
    for i in range(warm_up + repeats):
        started = time.perf_counter()
        run(i)
        times.append(time.perf_counter() - started)
    return 1e3 * statistics.median(times[warm_up:])


def measure(python: str | None, function: str, *arguments: Any, threads: int, tuned: bool = False) -> Any:
    """Call "module:function" in a fresh process of `python` (None for this one's). JSON goes in and comes out."""
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "DGLBACKEND": "pytorch", "PYTHONWARNINGS": "ignore"}
    command = [python or sys.executable, "-m", "benchmarks.harness", function, json.dumps(arguments, default=str)]
    output = subprocess.run(
        command,
        env=environment | TUNED_ALLOCATOR if tuned else environment,
        cwd=Path(__file__).parent.parent,
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(output.stdout.splitlines()[-1])


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (header, ["---"] * len(header), *rows))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(table(header, rows), flush=True)


def print_machine(threads: int | None = None) -> None:
    print(f"*{machine()}{f', {threads} threads' if threads else ''}*\n", flush=True)


def machine() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    name = names[0].partition(": ")[2].replace("(R)", "").replace(" Processor", "") if names else platform.machine()
    vectors = " with AVX-512" if info.exists() and "avx512f" in info.read_text() else ""
    return f"{name}{vectors}, {os.cpu_count()} cores"


if __name__ == "__main__":
    from importlib import import_module

    module, _, name = sys.argv[1].partition(":")
    print(json.dumps(getattr(import_module(module), name)(*json.loads(sys.argv[2]))))
