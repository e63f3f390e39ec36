"""A run's folder: its config, checkpoints, metrics and result."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from distgnn._system import write_atomically
from distgnn.errors import RunError
from distgnn.training.checkpoint import Checkpoint, DamagedCheckpoint

CONFIG, METRICS, RESULT, BEST = "config.yaml", "metrics.jsonl", "result.json", "best.safetensors"


def checkpoints_in(folder: Path) -> list[Path]:
    """The run's numbered checkpoints, oldest first."""
    matches = (re.fullmatch(r"step-(\d+)\.safetensors", path.name) for path in (folder / "checkpoints").glob("step-*"))
    return [folder / "checkpoints" / name for _, name in sorted((int(m[1]), m[0]) for m in matches if m)]


def read_latest(folder: Path) -> Checkpoint | None:
    paths = checkpoints_in(folder)
    try:
        return Checkpoint.read(paths[-1]) if paths else None
    except DamagedCheckpoint as error:
        remedy = f"Move it away to go on from {paths[-2].name}." if len(paths) > 1 else "The run has no earlier one."
        raise DamagedCheckpoint(f"{error}\n{remedy}") from None


def new_folder(parent: Path) -> Path:
    stem = time.strftime("%Y%m%d-%H%M%S")
    parent.mkdir(parents=True, exist_ok=True)
    for attempt in count(1):
        path = parent / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir()
        except FileExistsError:
            continue
        break
    return path


class RunFolder:
    """Holds the folder's lock, which the operating system frees however the process ends."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(path / ".lock", thread_local=False)
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=1)
        except Timeout:
            raise RunError(f"Another process is writing to {path}. Wait for it, or choose another run.dir.") from None
        except OSError as error:
            raise RunError(f"run.dir {path} cannot be written: {error.strerror}. Choose another.") from None

    def close(self) -> None:
        self._lock.release()

    def check_unused(self) -> None:
        for name in (CONFIG, METRICS, RESULT, f"checkpoints/{BEST}"):
            if (self.path / name).exists():
                raise RunError(f"{self.path} has a {name} but no checkpoint to go on from. Choose another run.dir.")

    def write_config(self, text: str) -> None:
        write_atomically(self.path / CONFIG, text.encode())

    def write_checkpoint(self, checkpoint: Checkpoint, is_best: bool, keep: int) -> None:
        folder, data = self.path / "checkpoints", checkpoint.to_bytes()
        folder.mkdir(exist_ok=True)
        if (self.path / METRICS).exists():
            with (self.path / METRICS).open("rb") as metrics:
                os.fsync(metrics.fileno())  # a resumed run relies on having every record up to its checkpoint
        if is_best:  # first, so that a stop in between repeats the epoch's end and writes it again
            write_atomically(folder / BEST, data)
        write_atomically(folder / f"step-{checkpoint.step:08}.safetensors", data)
        for old in checkpoints_in(self.path)[:-keep]:
            old.unlink()

    def record(self, records: Iterable[dict[str, Any]]) -> None:
        with (self.path / METRICS).open("a") as file:
            file.write("".join(json.dumps(record) + "\n" for record in records))

    def rewind(self, step: int, source: Path) -> None:
        """Take over the records and the best checkpoint in `source` up to `step`. Later steps will be run again."""
        kept = []
        for line in (source / METRICS).read_bytes().splitlines() if (source / METRICS).exists() else ():
            try:
                if json.loads(line)["step"] <= step:
                    kept.append(line + b"\n")
            except (ValueError, KeyError, TypeError):  # cut off by a kill
                continue
        write_atomically(self.path / METRICS, b"".join(kept))
        (self.path / RESULT).unlink(missing_ok=True)
        with suppress(DamagedCheckpoint):
            if source != self.path and (best := Checkpoint.read(source / "checkpoints" / BEST)).step <= step:
                write_atomically(self.path / "checkpoints" / BEST, best.to_bytes())

    def write_result(self, result: dict[str, Any]) -> None:
        write_atomically(self.path / RESULT, (json.dumps(result, indent=1) + "\n").encode())

    def read_result(self) -> dict[str, Any] | None:
        try:
            saved = json.loads((self.path / RESULT).read_bytes())
            return {key: saved[key] for key in ("valid", "test", "best_epoch", "step")}
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
