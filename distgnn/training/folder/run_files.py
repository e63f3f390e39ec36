"""The names of a run folder's files, and how to find its checkpoints."""

import re
from pathlib import Path

from distgnn.training.folder.checkpoint import Checkpoint, DamagedCheckpoint

CONFIG, METRICS, RESULT, BEST = "config.yaml", "metrics.jsonl", "result.json", "best.safetensors"
LOGS, TIMINGS, DETAILS = "logs", "timings.jsonl", "details.json"
WORKERS_LOG = "workers.log"
NUMBERED = re.compile(r"step-(\d+)\.safetensors")


def checkpoints_in(folder: Path) -> list[Path]:
    """The run's numbered checkpoints, oldest first."""
    by_step = {}
    for path in (folder / "checkpoints").glob("step-*"):
        if match := NUMBERED.fullmatch(path.name):
            by_step[int(match[1])] = path
    return [by_step[step] for step in sorted(by_step)]


def read_latest(folder: Path) -> Checkpoint | None:
    paths = checkpoints_in(folder)
    try:
        return Checkpoint.read(paths[-1]) if paths else None
    except DamagedCheckpoint as error:
        remedy = f"Move it away to go on from {paths[-2].name}." if len(paths) > 1 else "The run has no earlier one."
        raise DamagedCheckpoint(f"{error}\n{remedy}") from None
