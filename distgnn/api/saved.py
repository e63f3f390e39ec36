"""The checkpoint that `resume`, `train.init_from` or `predict` is pointed at."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distgnn.errors import ConfigError
from distgnn.graph.derived import Arrays
from distgnn.training.folder.checkpoint import Best, Checkpoint
from distgnn.training.folder.run_copy import reading
from distgnn.training.folder.run_files import BEST, checkpoints_in, read_latest
from distgnn.training.folder.shards import SavedRows, ShardFolder


@dataclass(frozen=True)
class Saved:
    """A run folder stands for its latest checkpoint and its best model, and a checkpoint for itself.

    Attributes:
        path: What the user named, or its local copy.
        folder: The run folder there. A checkpoint that was copied out of its run has none.
        shards: Where its learned vectors are, which is never a copy.
    """

    checkpoint: Checkpoint
    path: Path
    is_file: bool
    folder: Path | None
    shards: ShardFolder

    @property
    def weights(self) -> Arrays:
        return self._best.model if self._best else self.checkpoint.model

    @property
    def rows(self) -> SavedRows | None:
        """The learned vectors that go with `weights`."""
        rows = self._best.rows if self._best else self.checkpoint.rows
        return None if rows is None else rows.without_moments()

    @property
    def target(self) -> dict[str, Any] | None:
        """The task's description, with what was tuned for `weights`. Checkpoint format 1 has none."""
        latest = self.checkpoint.target
        if self._best is None or latest is None:
            return latest
        # The best model may date from format 1, and then nothing was tuned for it.
        return self._best.target or {key: value for key, value in latest.items() if key != "threshold_logit"}

    @property
    def is_best(self) -> bool:
        return not self.is_file or self.path.name == BEST

    @property
    def moment(self) -> str:
        """When the run had `weights`."""
        return f"epoch {self._best.epoch}, its best" if self._best else f"step {self.checkpoint.step:,}"

    @property
    def _best(self) -> Best | None:
        return None if self.is_file else self.checkpoint.best


@contextmanager
def open_saved(key: str, location: str) -> Iterator[Saved]:
    """`location` is a run folder, its `checkpoints`, or one of those. The copy of one on S3 lasts for the block."""
    with reading(location) as path:
        if path.is_file():
            run = path.parents[1] if path.parent.name == "checkpoints" else None
            shards = ShardFolder.beside(location.rstrip("/").rpartition("/")[0] or ".")
            yield Saved(Checkpoint.read(path), path, True, run, shards)
            return
        folder = path.parent if path.name == "checkpoints" and not checkpoints_in(path) else path
        if (latest := read_latest(folder)) is None:
            problem = "has no checkpoint" if path.exists() else "does not exist"
            raise ConfigError(f"{key}: {location} {problem}. Name a run folder or a checkpoint.")
        shards = ShardFolder.beside(f"{location.rstrip('/')}/checkpoints" if folder == path else location)
        yield Saved(latest, path, False, folder, shards)


def read_saved(key: str, location: str) -> Saved:
    """For a caller that needs the checkpoint, and no other file of its run."""
    with open_saved(key, location) as saved:
        return saved
