"""What a run tells of itself: its records, its TensorBoard logs, and the lines that the user watches."""

import json
import time
from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from distgnn._console import on_terminal, say
from distgnn.errors import DistGNNError
from distgnn.storage import StorageError
from distgnn.training.folder.checkpoint import Best
from distgnn.training.folder.event_log import EventLog, import_ahead
from distgnn.training.folder.run_files import LOGS, METRICS, TIMINGS, WORKERS_LOG
from distgnn.training.folder.run_folder import RunFolder
from distgnn.training.folder.stages import STAGES, describe

# workers.log has the workers' output at this many of the latest failures.
FAILURES_KEPT = 8


class Journal:
    """Only metrics.jsonl is needed to resume, so a failure to write the other logs never stops a run."""

    def __init__(self, folder: RunFolder, epochs: int) -> None:
        self._folder = folder
        self._epochs = epochs
        self._events: EventLog | None = None
        self._failures: deque[str] = deque(maxlen=FAILURES_KEPT)
        import_ahead()
        self._start_epoch()

    def go_back(self, step: int) -> None:
        """Forget what is recorded after `step`."""
        self._folder.truncate(step)
        self.close()
        self._start_epoch()

    def steps(self, first: int, epoch: int, losses: list[float], costs: Mapping[str, float]) -> None:
        self._folder.record({"step": step, "epoch": epoch, "loss": loss} for step, loss in enumerate(losses, first))
        self._log(first - 1, {step: {"train/loss": loss} for step, loss in enumerate(losses, first)})
        self._losses += losses
        self._costs.update(costs)
        if costs:  # steps that were rescued from a lost group have none
            self._timed_steps += len(losses)

    def epoch(self, step: int, epoch: int, seconds: float, valid: Mapping[str, float], repeated: bool) -> None:
        """`repeated` says that an earlier process may have recorded this epoch's end before it was killed."""
        record = {"step": step, "epoch": epoch, "valid": valid}
        if valid and not (repeated and self._ends_with_validation(step)):
            self._folder.record([record])
        scores = {f"valid/{metric}": score for metric, score in valid.items()}
        self._log(step, {step: scores | {f"seconds/{stage}": x for stage, x in self._per_step().items()}})
        parts = [f"loss {np.mean(self._losses):.4f}, {seconds:.2f} s"] if self._losses else []
        parts += [f"valid {metric} {score:.4f}" for metric, score in valid.items()]
        stages = f" ({self.stages})" if self._timed_steps and not on_terminal() else ""  # there, the bar has them
        say(f"epoch {epoch}/{self._epochs}: {', '.join(parts)}{stages}")
        if self._timed_steps:
            moved = self._costs["bytes"] / self._timed_steps
            timings = {"step": step, "epoch": epoch, "seconds": seconds, "stages": self._per_step(), "bytes": moved}
            with suppress(OSError), (self._folder.path / TIMINGS).open("a") as file:
                file.write(json.dumps(timings) + "\n")
        self._start_epoch()

    def early_stop(self, best: Best) -> None:
        if best.gain_epoch == best.epoch:
            reason = "no better validation"
        else:
            reason = f"epoch {best.epoch} is the best, but validation has gained no more than train.tolerance"
        say(f"stopping early: {reason} since epoch {best.gain_epoch} (train.patience)")

    def failure(self, step: int, error: DistGNNError, output: str | None) -> str | None:
        """Keep what the workers printed before an error, and return a line that names the file."""
        if not output or isinstance(error, StorageError):  # S3 would only keep us waiting once more
            return None
        self._failures.append(f"=== {time.strftime('%Y-%m-%d %H:%M:%S')}, after step {step}: {error}\n{output}")
        try:
            self._folder.write_file(WORKERS_LOG, "\n".join(self._failures).encode(errors="backslashreplace"))
        except DistGNNError:
            return None
        return f"The end of the workers' output is in {self._folder.location}/{WORKERS_LOG}"

    def resume_clock(self) -> None:
        """Starting workers is no part of an epoch that has not begun."""
        if not self._losses:
            self._started = time.monotonic()

    @property
    def stages(self) -> str:
        return describe(self._per_step())

    @property
    def epoch_seconds(self) -> float:
        return time.monotonic() - self._started

    def close(self) -> None:
        if self._events is not None:
            with suppress(OSError):
                self._events.close()
        self._events = None

    def _per_step(self) -> dict[str, float]:
        return {stage: self._costs[stage] / max(1, self._timed_steps) for stage in STAGES}

    def _start_epoch(self) -> None:
        self._losses: list[float] = []
        self._costs: Counter[str] = Counter()
        self._timed_steps = 0
        self._started = time.monotonic()

    def _log(self, kept_step: int, values: Mapping[int, Mapping[str, float]]) -> None:
        with suppress(OSError):
            if self._events is None:
                self._events = EventLog(self._folder.path / LOGS, kept_step)
            for step, scalars in values.items():
                self._events.scalars(step, scalars)
            self._events.flush()

    def _ends_with_validation(self, step: int) -> bool:
        lines = (self._folder.path / METRICS).read_bytes().splitlines()
        last = json.loads(lines[-1]) if lines else {}
        return "valid" in last and last["step"] == step
