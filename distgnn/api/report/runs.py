"""What a report shows of a run folder. Any file but the config may be missing, or still be growing."""

from __future__ import annotations

import json
import math
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from distgnn.api.paths import absolute
from distgnn.config import Config, parse_overrides
from distgnn.errors import ConfigError, DataError
from distgnn.training.folder.run_copy import reading
from distgnn.training.folder.run_files import CONFIG, DETAILS, METRICS, RESULT, TIMINGS
from distgnn.training.folder.stages import STAGES
from distgnn.training.tasks.metric_names import lower_is_better

# Keys that say only where a run lies.
PLACES = ("run.dir", "resume")


@dataclass
class RunRecord:
    """`validations` has each metric's score by epoch, and `timings` each epoch's record in timings.jsonl."""

    name: str
    location: str
    config: dict[str, Any]
    result: dict[str, Any]
    details: dict[str, Any]
    epoch: int = 0
    steps: array[float] = field(default_factory=lambda: array("d"))
    losses: array[float] = field(default_factory=lambda: array("d"))
    validations: dict[str, dict[int, float]] = field(default_factory=dict)
    timings: dict[int, dict[str, Any]] = field(default_factory=dict)

    @property
    def metric(self) -> str | None:
        """The one that decides."""
        return next(iter([*numbers_in(self.result.get("valid")), *self.validations, *self.scores("test")]), None)

    @property
    def lower_is_better(self) -> bool:
        return bool(self.result.get("lower_is_better", lower_is_better(self.metric or "")))

    @property
    def best_epoch(self) -> int | None:
        if is_number(self.result.get("best_epoch")):
            return self.result["best_epoch"]
        by_epoch = self.validations.get(self.metric or "", {})
        return (min if self.lower_is_better else max)(by_epoch, key=by_epoch.__getitem__, default=None)

    def scores(self, split: str) -> dict[str, float]:
        """By metric. An unfinished run has its best validation so far."""
        if split != "valid" or split in self.result:
            return numbers_in(self.result.get(split))
        best = self.best_epoch
        return {metric: by_epoch[best] for metric, by_epoch in self.validations.items() if best in by_epoch}

    def setting(self, key: str) -> str:
        value = self.config.get(key)
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)

    def stage_seconds(self) -> dict[str, float]:
        """Per step, as the median of the epochs, which leaves out the first one's warming up."""
        epochs = [timing["stages"] for timing in self.timings.values()]
        return {stage: float(np.median([epoch.get(stage, 0) for epoch in epochs])) for stage in STAGES if epochs}

    def median(self, key: str) -> float | None:
        values = [timing[key] for timing in self.timings.values() if is_number(timing.get(key))]
        return float(np.median(values)) if values else None


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def read_runs(locations: Sequence[str]) -> list[RunRecord]:
    """Best first. Each run is named by as little of its path's end as tells them apart."""
    full = list(dict.fromkeys(x.rstrip("/") if "://" in x else absolute(x) for x in locations))
    for depth in count(1):
        names = ["/".join(location.split("/")[-depth:]) for location in full]
        if len(set(names)) == len(full):
            break
    return _best_first([_read(name, location) for name, location in zip(names, full, strict=True)])


def _best_first(runs: list[RunRecord]) -> list[RunRecord]:
    """By validation score, among the runs that share a deciding metric. Those without one come last."""
    metrics = [run.metric for run in runs]

    def rank(run: RunRecord) -> tuple[int, float]:
        score = run.scores("valid").get(run.metric or "")
        if score is None:
            return len(runs), 0
        return metrics.index(run.metric), score if run.lower_is_better else -score

    return sorted(runs, key=rank)


def differing_keys(runs: list[RunRecord]) -> list[str]:
    """Those that cannot change a score come last."""
    keys = {key for run in runs for key in run.config} - set(PLACES)
    differing = [key for key in keys if len({run.setting(key) for run in runs}) > 1]
    return sorted(differing, key=lambda key: (key.startswith(("cluster.", "gpu.", "run.")), key))


def _read(name: str, location: str) -> RunRecord:
    with reading(location) as folder:
        if not (folder / CONFIG).is_file():
            problem = f"has no {CONFIG}" if folder.exists() else "does not exist"
            raise ConfigError(f"{location} {problem}. Name a run folder, such as runs/NAME.")
        result, details = (_object_in(folder / file) for file in (RESULT, DETAILS))
        # Details outlive the result when a finished run is extended.
        run = RunRecord(name, location, _config(folder, location), result, details if result else {})
        for record in _records(folder / METRICS):
            run.epoch = max(run.epoch, record["epoch"])
            if is_number(record.get("loss")):
                run.steps.append(record["step"])
                run.losses.append(record["loss"])
            for metric, score in numbers_in(record.get("valid")).items():
                run.validations.setdefault(metric, {})[record["epoch"]] = score
        for record in _records(folder / TIMINGS):
            run.timings[record["epoch"]] = record | {"stages": numbers_in(record.get("stages"))}
    return run


def numbers_in(values: object) -> dict[str, float]:
    return {key: value for key, value in values.items() if is_number(value)} if isinstance(values, dict) else {}


def object_at(parent: dict[str, Any], key: str) -> dict[str, Any]:
    return parent[key] if isinstance(parent.get(key), dict) else {}


def _config(folder: Path, location: str) -> dict[str, Any]:
    """Dotted keys. Those that the run predates have their defaults, and nothing in the file is interpolated."""
    try:
        saved = yaml.safe_load((folder / CONFIG).read_bytes())
    except yaml.YAMLError:
        saved = None
    if not isinstance(saved, dict):
        raise DataError(f"{location}/{CONFIG} is damaged. Copy it again, or leave that run out.")
    config = parse_overrides(asdict(Config())) | parse_overrides(saved)
    return {key: _as_typed(value) if isinstance(value, str) else value for key, value in config.items()}


def _as_typed(text: str) -> str:
    """Undo `to_yaml`'s escapes, and hide a password in an address, since reports are passed around."""
    return re.sub(r"(?<=://)[^/\s]+@", "...@", re.sub(r"(\\*)\1\\\$\{", r"\1${", text))


def _object_in(path: Path) -> dict[str, Any]:
    try:
        saved = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return saved if isinstance(saved, dict) else {}


def _records(path: Path) -> Iterator[dict[str, Any]]:
    if not path.is_file():
        return
    with path.open("rb") as lines:
        for line in lines:
            try:
                record = json.loads(line)
            except ValueError:  # being written, or cut off by a kill
                continue
            if isinstance(record, dict) and is_number(record.get("step")) and is_number(record.get("epoch")):
                yield record
