"""How far rounding takes the demo on two trainers from the same run in one process, in each precision."""

import json
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import harness
from distgnn import train

SHAPES: list[dict[str, Any]] = [{"cluster.mode": "local", "cluster.partitions": 1, "cluster.trainers": 1}, {}]


def losses_and_score(settings: dict[str, Any]) -> tuple[list[float], float]:
    with tempfile.TemporaryDirectory() as folder:
        result = train("demo", settings | {"run.dir": f"{folder}/run", "data.cache": folder})
        records = map(json.loads, Path(result.run_dir, "metrics.jsonl").read_text().splitlines())
        return [record["loss"] for record in records if "loss" in record], result.test["accuracy"]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    epochs, rows = parser.parse_args().epochs, []
    for precision in ("float64", "float32"):
        settings = {"train.precision": precision, "train.epochs": epochs}
        (alone, score), (shared, other_score) = (losses_and_score(settings | shape) for shape in SHAPES)
        errors = [abs(a - b) for a, b in zip(alone, shared, strict=True)]
        rows.append([precision, len(errors), f"{max(errors):.0e}", f"{score:.2%} and {other_score:.2%}"])
    harness.print_table(["Precision", "Steps", "Largest difference in the loss", "Test accuracies"], rows)


if __name__ == "__main__":
    main()
