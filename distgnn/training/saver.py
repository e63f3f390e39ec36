"""Moves a run's state between its workers and its checkpoints."""

import time
from dataclasses import replace

import numpy as np

from distgnn._console import say
from distgnn.errors import RunError
from distgnn.sampling.history import Change
from distgnn.training.embeddings.index import RowIndex
from distgnn.training.embeddings.transfer import NotFinite, load_rows, save_rows
from distgnn.training.folder.checkpoint import Best, Checkpoint
from distgnn.training.folder.run_folder import RunFolder
from distgnn.training.folder.shards import SavedRows, ShardFolder
from distgnn.training.plan import Plan
from distgnn.training.tasks.task import Task
from distgnn.training.worker_group import Workers
from distgnn.training.workers import State

# Where saving learned vectors takes longer than this, epochs that are not the best spend at most this share on it.
SLOW_SAVE_SECONDS, SAVING_SHARE = 1.0, 0.1


class Saver:
    """`latest` is the run's latest checkpoint, if it has one."""

    def __init__(self, plan: Plan, workers: Workers, folder: RunFolder, latest: Checkpoint | None) -> None:
        self._plan, self._workers, self._folder = plan, workers, folder
        self.latest = latest
        data = plan.spec.data
        self._row_index = RowIndex(data.store, data.embedded) if data.embeddings > 0 else None
        self._written_at = time.monotonic()
        self._seconds_to_save_rows = 0.0

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() - self._written_at >= self._plan.run.checkpoint_seconds

    def may_skip(self, step: int) -> bool:
        """Whether the epoch that ends at `step` can do without a checkpoint."""
        run, seconds = self._plan.run, self._seconds_to_save_rows
        is_asked = run.checkpoint_every is not None and step % run.checkpoint_every == 0
        if seconds < SLOW_SAVE_SECONDS or is_asked:
            return False
        return time.monotonic() - self._written_at < min(seconds / SAVING_SHARE, run.checkpoint_seconds)

    def state(self, step: int) -> State:
        """The trainers' state, with their learned vectors written to the folder."""
        state, latest = self._workers.state(), self.latest
        if self._row_index is None:
            return state
        if latest is not None and latest.step == step:
            return replace(state, rows=latest.rows)
        width, write = self._plan.spec.data.embeddings, self._folder.write_shard
        before = None if latest is None else latest.rows
        started = time.monotonic()
        try:
            rows = save_rows(self._workers, self._row_index, width, write, before, with_moments=step > 0)
        except NotFinite:
            raise self.diverged(f"The learned vectors are not finite after step {step}") from None
        self._seconds_to_save_rows = time.monotonic() - started
        return replace(state, rows=rows)

    def write(
        self, step: int, state: State, changes: list[Change], task: Task, best: Best | None, due: bool, is_best: bool
    ) -> None:
        if self.latest is not None and not _has_stayed_finite(state, self.latest):
            raise self.diverged(f"The model's weights or gradients are not finite after step {step}")
        store = self._plan.spec.data.store
        checkpoint = Checkpoint(
            step=step,
            config=self._plan.config,
            data=store.fingerprint,
            model=state.model,
            optimizer=state.optimizer,
            best=best,
            weight_changes=changes,
            due=due,
            encoding=store.encoding,
            target=task.describe(),
            ids=self._plan.ids,
            rows=state.rows,
            code=self._plan.code,
        )
        self._write(checkpoint, is_best)

    def describe_best(self, best: Best, task: Task) -> None:
        """A run that began in format 1 learns the task of its best model only once that is scored."""
        if self.latest is not None and best.target is None:
            self._write(replace(self.latest, best=replace(best, target=task.describe())), is_best=False)

    def _write(self, checkpoint: Checkpoint, is_best: bool) -> None:
        self._folder.write_checkpoint(checkpoint, is_best=is_best, keep=self._plan.run.keep_checkpoints)
        self.latest, self._written_at = checkpoint, time.monotonic()

    def load_latest(self, step: int) -> None:
        """Give new trainers the latest checkpoint's state, or else the run's first."""
        if self.latest is not None:
            self._workers.load_state(step, self.latest.model, self.latest.optimizer)
            self._load_rows(self.latest.rows, self._folder.shards)
            return
        self._workers.load_state(step, self._plan.initial)
        if self._plan.spec.own.model is not None:  # its initial weights may be unseeded, so all take the first's
            self._workers.load_state(step, self._workers.state().model)
        if self._plan.initial_rows is not None:
            say(f"embeddings: {self._load_rows(*self._plan.initial_rows):,} ids keep their vectors")

    def load_best(self, step: int, best: Best) -> None:
        self._workers.load_state(step, best.model)
        self._load_rows(best.rows, self._folder.shards)

    def _load_rows(self, rows: SavedRows | None, shards: ShardFolder) -> int:
        if rows is None or self._row_index is None:
            return 0
        return load_rows(self._workers, self._row_index, rows, shards)

    def diverged(self, what: str) -> RunError:
        return RunError(
            f"{what}, so the run stops. Its last good checkpoint is in {self._folder.location}/checkpoints.\n"
            "Start a new run with a lower optim.lr, or with scaled features."
        )


def _has_stayed_finite(state: State, before: Checkpoint) -> bool:
    """An own model may have had infinities from the start, as in a mask or a running maximum."""
    for name, array in state.model.items():
        was_finite = name not in before.model or np.isfinite(before.model[name]).all()
        if was_finite and not np.isfinite(array).all():
            return False
    return all(np.isfinite(array).all() for array in state.optimizer.values())
