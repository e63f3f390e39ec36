"""From the command to the end of the first step of products_sage, with the yardstick graph's store prepared.

Each figure is the median of fresh processes, which take turns. A first round, which is left out, warms the disk cache
and leaves the bytecode that an installed package has.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.epoch import PLAIN, RAY, TWO_BY_TWO
from benchmarks.stores import recipe, train_command, yardstick_store

ROUNDS = 3


def import_torch() -> float:
    """Until the import returns, without the interpreter's exit."""
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import os, torch; os._exit(0)"], check=True)
    return time.perf_counter() - started


def first_step(store: Path, settings: dict[str, Any]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = train_command(recipe(store, folder) | settings | {"run.max_steps": 1})
        metrics, started = Path(folder, "metrics.jsonl"), time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and not (metrics.exists() and metrics.stat().st_size):
                time.sleep(0.02)
            seconds = time.perf_counter() - started
        if process.returncode:
            raise SystemExit(process.returncode)
    return seconds


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    store = yardstick_store(harness.yardstick(harness.parser(__doc__).parse_args().graph))
    rounds = [(import_torch(), first_step(store, {}), first_step(store, TWO_BY_TWO)) for _ in range(1 + ROUNDS)]
    torch, *ours = map(statistics.median, zip(*rounds[1:], strict=True))
    rows = [[name, f"{each:.1f} s", f"{each - torch:.1f} s"] for name, each in zip((PLAIN, RAY), ours, strict=True)]
    harness.print_machine()
    harness.print_table(["Run", "Time", "More than importing torch"], [["`import torch`", f"{torch:.1f} s", ""], *rows])


if __name__ == "__main__":
    main()
