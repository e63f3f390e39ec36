"""Test accuracy on Cora over seeds 0 to 4: cora_gcn through Ray, and neighbor against LABOR sampling."""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import harness
from distgnn import train

SAMPLED = {"cluster.mode": "local", "sampler.fanouts": [3, 3]}
RUNS: dict[str, dict[str, Any]] = {
    "`cora_gcn`, 2 partitions and 2 trainers": {"cluster.partitions": 2, "cluster.trainers": 2},
    "with neighbor sampling, fanouts 3, 3": SAMPLED,
    "with LABOR-0, fanouts 3, 3": SAMPLED | {"sampler.kind": "labor"},
}


def accuracy(settings: dict[str, Any]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return 100 * train("cora_gcn", settings | {"run.dir": folder}).test["accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cora", type=Path, help="Cora in OGB's raw layout")
    cora, rows = parser.parse_args().cora, []
    for name, settings in RUNS.items():
        scores = [accuracy(settings | {"data.path": cora, "seed": seed}) for seed in range(5)]
        rows.append([name, f"{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}"])
    harness.print_table(["Run", "Test accuracy, %"], rows)


if __name__ == "__main__":
    main()
