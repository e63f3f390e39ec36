"""Training across hosts in namespaces of this machine. It needs root; see lab.py.

agree: Jobs on a head and three workers, each with its own disk, against the same runs in one process.
delay: products_sage on the yardstick graph with 5 ms added to each link: the wait for data, and the traffic.
"""

import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks import faults, harness
from benchmarks.fault_trials import SETTINGS, STEPS_PER_EPOCH, assert_same_records
from benchmarks.lab import Lab

WARM_UP, STEPS = 4, 16
SETUPS: dict[str, dict[str, Any]] = {
    "No cache": {"cluster.cache_gb": 0},
    "Cache by degree": {"cluster.cache_by": "degree"},
    "Cache by likelihood (the default)": {},
    "The same, float16, graph replicated": {"train.feature_precision": "float16", "cluster.replicate_graph": True},
}


def agree() -> None:
    from distgnn import train

    rows, submit = [], Path(__file__).parent.parent / "scripts" / "submit.py"
    with Lab() as lab, tempfile.TemporaryDirectory() as folder:
        lab.add(0, dashboard=True)
        for _ in range(3):
            lab.add(1)
        for name, sampler in zip(("uniform", "prob", "mask", "LABOR"), faults.SAMPLERS, strict=True):
            settings, log = SETTINGS | sampler | {"train.epochs": 1}, lab.folder / f"{name}.log"
            words = [f"{key}={value}" for key, value in (settings | {"run.dir": lab.private / name}).items()]
            job = lab.switch.start([sys.executable, submit, f"--address=http://{lab.head.address}:8265", *words], log)
            assert job.wait(900) == 0, log.read_text()
            assert "3 hosts, 3 partitions, 3 trainers" in log.read_text()
            local = {"cluster.mode": "local", "run.dir": f"{folder}/{name}", "data.cache": folder}
            error = assert_same_records(lab.head.path(lab.private / name), train(None, settings | local).run_dir)
            rows.append([name, STEPS_PER_EPOCH, f"{error:.0e}"])
    harness.print_table(["Sampler", "Steps", "Largest difference in the loss"], rows)


def time_steps(settings: dict[str, Any]) -> dict[str, float]:
    """On the head: each stage's seconds, the bytes of arrays between hosts, and the wall time, all per step."""
    from distgnn import Run

    with Run("products_sage", settings) as run:
        run.train(until=WARM_UP)
        journal = run._started()._journal
        before, started = Counter(journal._costs), time.monotonic()
        run.train(until=WARM_UP + STEPS)
        costs = {name: total - before[name] for name, total in journal._costs.items()}
        return {name: total / STEPS for name, total in (costs | {"step": time.monotonic() - started}).items()}


def delay(graph: Path, hosts: int) -> None:
    from benchmarks.stores import yardstick_store

    rows, store = [], yardstick_store(graph)
    with Lab(delay_ms=5, store_mb=1500) as lab:
        for _ in range(hosts):
            lab.add(1)
        for number, (name, setup) in enumerate(SETUPS.items()):
            settings = {"data.path": str(store), "data.name": None, "run.dir": str(lab.private / f"run{number}")}
            settings |= {"cluster.address": f"{lab.head.address}:6379", **setup}
            call = ["benchmarks.harness", "benchmarks.hosts:time_steps", json.dumps([settings])]
            log = lab.folder / f"run{number}.log"
            assert lab.head.start([sys.executable, "-m", *call], log).wait(1800) == 0, log.read_text()
            print(log.read_text(), file=sys.stderr)
            cost = json.loads([line for line in log.read_text().splitlines() if line.startswith("{")][-1])
            times = [f"{1000 * cost[stage]:,.0f} ms" for stage in ("step", "compute", "sync")]
            rows.append([name, f"{cost['bytes'] / 1e6:.1f} MB", *times, f"{cost['wait'] / cost['step']:.1%}"])
    harness.print_machine()
    harness.print_table(["Set-up", "Between hosts, per step", "Step", "Compute", "Sync", "Waiting for data"], rows)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("part", choices=["agree", "delay"])
    parser.add_argument("--hosts", type=int, default=2, help="for delay")
    options = parser.parse_args()
    if options.part == "agree":
        agree()
    else:
        delay(harness.yardstick(options.graph), options.hosts)


if __name__ == "__main__":
    main()
