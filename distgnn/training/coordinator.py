"""Runs epochs, evaluation, checkpoints and recovery. It hands out spans of steps, and so is not on a step's path."""

import json
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any, TypeVar

import numpy as np

from distgnn._console import Advance, progress, say
from distgnn.errors import DistGNNError, RunError, Unrecovered, WorkerLost
from distgnn.sampling.history import Change
from distgnn.training.embeddings.index import RowIndex
from distgnn.training.embeddings.transfer import NotFinite, load_rows, save_rows
from distgnn.training.folder.checkpoint import Best, Checkpoint
from distgnn.training.folder.journal import Journal
from distgnn.training.folder.run_files import DETAILS
from distgnn.training.folder.run_folder import RunFolder
from distgnn.training.folder.shards import SavedRows, ShardFolder
from distgnn.training.plan import Plan
from distgnn.training.recovery import Retries, Termination
from distgnn.training.tasks.choice import task_from
from distgnn.training.tasks.task import SCORED_SPLITS, Scored, Task
from distgnn.training.verdict import Baseline, verdict
from distgnn.training.worker_group import Workers
from distgnn.training.workers import Span, State

T = TypeVar("T")

# A span of steps takes about this long, which keeps the display and metrics.jsonl current.
SPAN_SECONDS = 1.0
# Where saving learned vectors takes longer than this, epochs that are not the best spend at most this share on it.
SLOW_SAVE_SECONDS, SAVING_SHARE = 1.0, 0.1


class Coordinator:
    """Workers can be lost at any call. Recovery is a resume: the furthest survivor's state becomes a checkpoint, a new
    group starts from the latest checkpoint, and the work that was interrupted begins again."""

    # Where the run stands. A checkpoint holds these three.
    step: int
    _best: Best | None
    _epoch_unrecorded: bool  # `step` ended an epoch, which has yet to be validated and recorded

    def __init__(self, plan: Plan, workers: Workers, folder: RunFolder, checkpoint: Checkpoint | None) -> None:
        self._plan = plan
        self._workers = workers
        self._folder = folder
        self._journal = Journal(folder, plan.spec.train.epochs)
        self._retries = Retries(plan.max_retries)
        self._termination = Termination()
        data = plan.spec.data
        self._row_index = RowIndex(data.store, data.embedded) if data.embeddings > 0 else None

        self._checkpoint = checkpoint  # the latest
        self._checkpoint_time = time.monotonic()
        self._seconds_to_save_rows = 0.0
        self._is_saved = False  # whether this process has written a checkpoint of `step`
        self._go_back_to_checkpoint()

        self._goal = self.step
        self._has_workers = False
        self._span_steps = 1
        self._looked_for_hosts_at = self.step

    @property
    def ended(self) -> bool:
        if self._epoch_unrecorded:
            return False
        return self.step >= self._plan.last_step or self._plan.stops_early(self.step, self._best)

    def start(self) -> None:
        """Start the workers and write a first checkpoint, but no record."""
        self._despite_losses(self._save)

    def train(self, until: int) -> None:
        """Run the steps up to `until`, or to an early stop."""
        self._goal = until
        with progress("training", self._plan.last_step, keep=until == self._plan.last_step) as bar:
            self._despite_losses(partial(self._reach_goal, bar))

    def change_weights(self, changes: list[Change]) -> None:
        """Tell everyone who samples, and write a checkpoint."""
        self._despite_losses(partial(self._change_weights, changes))

    def save(self) -> None:
        """Write a checkpoint, unless this state has one."""
        if not self._is_saved:
            self._despite_losses(self._save_at_goal)

    def finish(self) -> dict[str, Any]:
        """Score the best model over all neighbours and write the result. The trainers cannot train after this."""
        scored = self._despite_losses(self._score_best)
        best = self._best
        if self._checkpoint is not None and best is not None and best.target is None:  # begun in format 1
            self._checkpoint = replace(self._checkpoint, best=replace(best, target=scored.task.describe()))
            self._folder.write_checkpoint(self._checkpoint, is_best=False, keep=self._plan.run.keep_checkpoints)
        if scored.details:
            self._folder.write_file(DETAILS, json.dumps(scored.details, indent=1).encode())
        result: dict[str, Any] = {name: scored.scores.get(name, {}) for name in SCORED_SPLITS}
        result["best_epoch"] = best.epoch if best else self._plan.epoch_of(self.step)
        result["step"] = self.step
        baseline = (
            self._despite_losses(self._measure_baseline) if scored.scores else Baseline.missing("nothing is scored")
        )
        result |= verdict(self._plan, result, baseline, self._folder.validations(scored.task.metric))
        self._folder.write_result(result)
        return result

    def close(self) -> None:
        self._journal.close()

    # Training

    def _reach_goal(self, bar: Advance | None = None) -> None:
        """The training loop. All other work starts with it too, since a loss may have set the run back."""
        while self._epoch_unrecorded or (self.step < self._goal and not self.ended):
            if self._epoch_unrecorded:
                self._end_epoch()
            else:
                self._grow_between_epochs()
                self._run_span(bar)
            self._stop_if_asked()

    def _run_span(self, bar: Advance | None) -> None:
        next_checkpoint = self._plan.next_checkpoint(self.step)
        last = min(self.step + self._span_steps, next_checkpoint, self._goal)
        started = time.monotonic()
        spans = self._workers.train(self.step + 1, last)
        seconds = time.monotonic() - started

        losses = spans[0].losses
        self._record_steps(losses, _costs_of(spans))
        if bar is not None:
            bar(self.step, f"step {self.step:,}, loss {losses[-1]:.4f}; {self._journal.stages}")
        steps_per_second = len(losses) / max(seconds, 1e-6)
        self._span_steps = max(1, min(4 * self._span_steps, round(SPAN_SECONDS * steps_per_second)))

        is_overdue = time.monotonic() - self._checkpoint_time >= self._plan.run.checkpoint_seconds
        if (self.step == next_checkpoint or is_overdue) and not self._epoch_unrecorded:  # which saves by itself
            self._save()

    def _record_steps(self, losses: list[float], costs: Mapping[str, float]) -> None:
        finite = list(takewhile(math.isfinite, losses))
        first = self.step + 1
        self._journal.steps(first, self._plan.epoch_of(first), finite, costs)
        if len(finite) < len(losses):
            raise self._diverged(f"The loss is {losses[len(finite)]} at step {first + len(finite)}")
        self.step += len(losses)
        self._epoch_unrecorded = self._plan.ends_epoch(self.step)
        self._is_saved = False

    def _end_epoch(self) -> None:
        """Validate and write a checkpoint, each if it is due."""
        epoch = self._plan.epoch_of(self.step)
        seconds = self._journal.epoch_seconds
        task = self._plan.spec.task

        # All calls to workers come first, so that a loss leaves nothing half recorded.
        scored = self._evaluate(task, final=False) if self._plan.validates(epoch) else Scored(task)
        scores = scored.scores.get("valid", {})
        is_best = task.metric in scores and self._beats_best(scores[task.metric], scored.tie_break)
        state = self._state() if is_best or not self._may_skip_checkpoint() else None
        changes = self._workers.weight_changes(self.step)

        self._journal.epoch(self.step, epoch, seconds, scores, repeated=self._is_saved)
        if is_best and state is not None:
            gain = self._plan.last_gain(self._best, epoch, scores[task.metric])
            self._best = Best(epoch, scores[task.metric], state.model, scored.task.describe(), scored.tie_break, gain)
            if state.rows is not None:
                self._best = replace(self._best, rows=state.rows.without_moments())
        self._epoch_unrecorded = False
        if state is not None:
            self._write_checkpoint(state, changes, is_best=is_best, tuned=scored.task)
        if self._best is not None and self.ended and self.step < self._plan.last_step:
            say(_why_it_stops(self._best))

    def _may_skip_checkpoint(self) -> bool:
        """At an epoch's end. One that this step already has calls the epoch unrecorded, and must be replaced."""
        run, seconds = self._plan.run, self._seconds_to_save_rows
        is_asked = run.checkpoint_every is not None and self.step % run.checkpoint_every == 0
        if seconds < SLOW_SAVE_SECONDS or is_asked or self._is_saved:
            return False
        return time.monotonic() - self._checkpoint_time < min(seconds / SAVING_SHARE, run.checkpoint_seconds)

    def _beats_best(self, score: float, tie_break: float | None) -> bool:
        if self._best is None:
            return True
        if score == self._best.score and tie_break is not None and self._best.tie_break is not None:
            return tie_break < self._best.tie_break
        if self._plan.spec.task.lower_is_better:
            return score < self._best.score
        return score > self._best.score

    def _change_weights(self, changes: list[Change]) -> None:
        self._reach_goal()
        self._send_changes(changes)
        self._write_checkpoint(self._state(), self._workers.weight_changes(self.step))

    def _send_changes(self, changes: list[Change]) -> None:
        self._workers.change_weights(changes, self.step, trainers_sample=self._plan.spec.gpu.sampling != "cpu")

    # Scoring

    def _score_best(self) -> Scored:
        self._save_at_goal()
        task = self._plan.spec.task
        if self._best is not None:
            self._workers.load_state(self.step, self._best.model)
            self._load_rows(self._best.rows, self._folder.shards)
            if self._best.target is not None:
                task = task_from(self._best.target)
        return self._evaluate(task, final=True)

    def _evaluate(self, task: Task, final: bool) -> Scored:
        sampled = self._plan.eval.fanouts
        fanouts = None if final or not sampled else tuple(sampled)
        with self._evaluating() as show:
            return self._workers.score(task, final, fanouts, self.step, self._folder.path, show)

    def _measure_baseline(self) -> Baseline:
        with self._evaluating() as show:
            return self._workers.baseline(self._plan.spec.task, self.step, show)

    @contextmanager
    def _evaluating(self) -> Iterator[Callable[[str], None]]:
        with progress("evaluating", None) as bar:

            def after_each_piece(note: str) -> None:
                bar(0, note)
                self._stop_if_asked()

            yield after_each_piece

    # Checkpoints

    def _save_at_goal(self) -> None:
        self._reach_goal()
        self._save()

    def _save(self) -> None:
        if not self._is_saved:
            self._write_checkpoint(self._state(), self._workers.weight_changes(self.step))

    def _state(self) -> State:
        """The trainers' state, with their learned vectors written to the folder."""
        state, latest = self._workers.state(), self._checkpoint
        if self._row_index is None:
            return state
        if latest is not None and latest.step == self.step:
            return replace(state, rows=latest.rows)
        width, write = self._plan.spec.data.embeddings, self._folder.write_shard
        before, started = None if latest is None else latest.rows, time.monotonic()
        try:
            rows = save_rows(self._workers, self._row_index, width, write, before, self.step > 0)
        except NotFinite:
            raise self._diverged(f"The learned vectors are not finite after step {self.step}") from None
        self._seconds_to_save_rows = time.monotonic() - started
        return replace(state, rows=rows)

    def _load_rows(self, rows: SavedRows | None, shards: ShardFolder) -> int:
        if rows is None or self._row_index is None:
            return 0
        return load_rows(self._workers, self._row_index, rows, shards)

    def _write_checkpoint(
        self, state: State, changes: list[Change], is_best: bool = False, tuned: Task | None = None
    ) -> None:
        """`tuned` is the task as a validation of these very weights has left it."""
        if self._checkpoint is not None and not _has_stayed_finite(state, self._checkpoint):
            raise self._diverged(f"The model's weights or gradients are not finite after step {self.step}")
        spec = self._plan.spec
        checkpoint = Checkpoint(
            step=self.step,
            config=self._plan.config,
            data=spec.data.store.fingerprint,
            model=state.model,
            optimizer=state.optimizer,
            best=self._best,
            weight_changes=changes,
            due=self._epoch_unrecorded,
            encoding=spec.data.store.encoding,
            target=(tuned or spec.task).describe(),
            ids=self._plan.ids,
            rows=state.rows,
            code=self._plan.code,
        )
        self._folder.write_checkpoint(checkpoint, is_best=is_best, keep=self._plan.run.keep_checkpoints)
        self._checkpoint = checkpoint
        self._checkpoint_time = time.monotonic()
        self._is_saved = True

    def _go_back_to_checkpoint(self) -> None:
        checkpoint = self._checkpoint
        self.step = checkpoint.step if checkpoint else 0
        self._best = checkpoint.best if checkpoint else None
        self._epoch_unrecorded = checkpoint.due if checkpoint else False

    def _stop_if_asked(self) -> None:
        if self._termination.requested:
            if self._has_workers:
                self._save()
            self._termination.deliver()

    def _diverged(self, what: str) -> RunError:
        return RunError(
            f"{what}, so the run stops. Its last good checkpoint is in {self._folder.location}/checkpoints.\n"
            "Start a new run with a lower optim.lr, or with scaled features."
        )

    # Workers, and their loss

    def _despite_losses(self, work: Callable[[], T]) -> T:
        """Do `work` on a group of workers, and again on a new one whenever some are lost."""
        try:
            with self._termination.deferred(can_wait=lambda: self._has_workers):
                while True:
                    try:
                        if not self._has_workers:
                            self._start_workers()
                        result = work()
                        self._stop_if_asked()
                        return result
                    except Unrecovered:
                        raise
                    except WorkerLost as loss:
                        self._recover(loss)
        except DistGNNError as error:
            if note := self._journal.failure(self.step, error, self._workers.recent_output()):
                error.add_note(note)
            raise

    def _start_workers(self) -> None:
        self._stop_if_asked()
        self._has_workers = False
        self._workers.start()
        checkpoint = self._checkpoint
        if checkpoint is None:
            self._workers.load_state(self.step, self._plan.initial)
            if self._plan.spec.own.model is not None:  # its initial weights may be unseeded, so all take the first's
                self._workers.load_state(self.step, self._workers.state().model)
            if self._plan.initial_rows is not None:
                say(f"embeddings: {self._load_rows(*self._plan.initial_rows):,} ids keep their vectors")
        else:
            self._workers.load_state(self.step, checkpoint.model, checkpoint.optimizer)
            self._load_rows(checkpoint.rows, self._folder.shards)
        self._send_changes(checkpoint.weight_changes if checkpoint else [])
        self._has_workers = True
        self._span_steps = 1
        self._save()
        self._journal.resume_clock()

    def _grow_between_epochs(self) -> None:
        if self._plan.ends_epoch(self.step) and self._looked_for_hosts_at < self.step:
            self._looked_for_hosts_at = self.step
            if self._workers.can_grow():
                self._save()
                self._start_workers()

    def _recover(self, loss: WorkerLost) -> None:
        """Save what the survivors have, and go back to the latest checkpoint."""
        say(f"lost: {loss}")
        state = self._workers.rescue()
        if self._row_index is not None:  # a lost trainer's learned vectors are lost with it
            state = None
        if state is not None and self._checkpoint is not None and state.step >= self.step:
            unreported = state.step - self.step
            if unreported > 0:
                self._record_steps(state.losses[-unreported:], costs={})
            if not self._is_saved:
                self._write_checkpoint(state, self._checkpoint.weight_changes)
        self._has_workers = False
        self._stop_if_asked()

        saved_step = self._checkpoint.step if self._checkpoint else -1
        if not self._retries.allow(saved_step):
            tries = f"{self._retries.limit} retries without a step in between (cluster.max_retries)"
            raise Unrecovered(f"{loss}\nThe run stops after {tries}.") from None
        if note := self._journal.failure(self.step, loss, self._workers.recent_output()):
            say(note)
        if self._checkpoint is not None and saved_step < self.step:
            self._go_back_to_checkpoint()
            self._journal.go_back(self.step)
        say(f"going on from step {self.step:,} (retry {self._retries.used} of {self._retries.limit})")


def _why_it_stops(best: Best) -> str:
    if best.gain_epoch == best.epoch:
        return f"stopping early: no better validation since epoch {best.epoch} (train.patience)"
    return (
        f"stopping early: epoch {best.epoch} is the best, but validation has gained no more than train.tolerance "
        f"since epoch {best.gain_epoch} (train.patience)"
    )


def _costs_of(spans: list[Span]) -> dict[str, float]:
    """The trainers' bytes add up. Their seconds pass side by side, so those are averaged."""
    totals: Counter[str] = Counter()
    for span in spans:
        totals.update(span.costs)
    return {name: total if name == "bytes" else total / len(spans) for name, total in totals.items()}


def _has_stayed_finite(state: State, before: Checkpoint) -> bool:
    """An own model may have had infinities from the start, as in a mask or a running maximum."""
    for name, array in state.model.items():
        was_finite = name not in before.model or np.isfinite(before.model[name]).all()
        if was_finite and not np.isfinite(array).all():
            return False
    return all(np.isfinite(array).all() for array in state.optimizer.values())
