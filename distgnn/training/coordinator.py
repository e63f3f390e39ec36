"""Runs epochs, evaluation, checkpoints and recovery. It hands out spans of steps, and so is not on a step's path."""

import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from typing import Any, TypeVar

from distgnn._console import Advance, progress, say
from distgnn.errors import DistGNNError, Unrecovered, WorkerLost
from distgnn.sampling.history import Change
from distgnn.training.folder.checkpoint import Best, Checkpoint
from distgnn.training.folder.journal import Journal
from distgnn.training.folder.run_files import DETAILS
from distgnn.training.folder.run_folder import RunFolder
from distgnn.training.plan import Plan
from distgnn.training.recovery import Retries, Termination
from distgnn.training.saver import Saver
from distgnn.training.tasks.choice import task_from
from distgnn.training.tasks.task import SCORED_SPLITS, Scored, Task
from distgnn.training.verdict import Baseline, verdict
from distgnn.training.worker_group import Workers
from distgnn.training.workers import State, total_costs

T = TypeVar("T")

# A span of steps takes about this long, which keeps the display and metrics.jsonl current.
SPAN_SECONDS = 1.0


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

        self._saver = Saver(plan, workers, folder, checkpoint)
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
        if best is not None:
            self._saver.describe_best(best, scored.task)
        if scored.details:
            self._folder.write_file(DETAILS, json.dumps(scored.details, indent=1).encode())
        result: dict[str, Any] = {name: scored.scores.get(name, {}) for name in SCORED_SPLITS}
        result["best_epoch"] = best.epoch if best else self._plan.epoch_of(self.step)
        result["step"] = self.step
        if scored.scores:
            baseline = self._despite_losses(self._measure_baseline)
        else:
            baseline = Baseline.missing("nothing is scored")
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
        self._record_steps(losses, total_costs(spans))
        if bar is not None:
            bar(self.step, f"step {self.step:,}, loss {losses[-1]:.4f}; {self._journal.stages}")
        steps_per_second = len(losses) / max(seconds, 1e-6)
        self._span_steps = max(1, min(4 * self._span_steps, round(SPAN_SECONDS * steps_per_second)))

        is_due = self.step == next_checkpoint or self._saver.is_overdue
        if is_due and not self._epoch_unrecorded:  # an epoch's end saves by itself
            self._save()

    def _record_steps(self, losses: list[float], costs: Mapping[str, float]) -> None:
        finite = list(takewhile(math.isfinite, losses))
        first = self.step + 1
        self._journal.steps(first, self._plan.epoch_of(first), finite, costs)
        if len(finite) < len(losses):
            raise self._saver.diverged(f"The loss is {losses[len(finite)]} at step {first + len(finite)}")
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
        is_best = task.metric in scores and self._plan.beats(self._best, scores[task.metric], scored.tie_break)
        # A checkpoint that this step already has calls the epoch unrecorded, and must be replaced.
        saves = is_best or self._is_saved or not self._saver.may_skip(self.step)
        state = self._saver.state(self.step) if saves else None
        changes = self._workers.weight_changes(self.step)

        self._journal.epoch(self.step, epoch, seconds, scores, repeated=self._is_saved)
        if is_best and state is not None:
            score = scores[task.metric]
            gain = self._plan.last_gain(self._best, epoch, score)
            rows = None if state.rows is None else state.rows.without_moments()
            self._best = Best(epoch, score, state.model, scored.task.describe(), scored.tie_break, gain, rows)
        self._epoch_unrecorded = False
        if state is not None:
            self._write_checkpoint(state, changes, is_best=is_best, tuned=scored.task)
        if self._best is not None and self.ended and self.step < self._plan.last_step:
            self._journal.early_stop(self._best)

    def _change_weights(self, changes: list[Change]) -> None:
        self._reach_goal()
        self._send_changes(changes)
        self._write_checkpoint(self._saver.state(self.step), self._workers.weight_changes(self.step))

    def _send_changes(self, changes: list[Change]) -> None:
        self._workers.change_weights(changes, self.step, trainers_sample=self._plan.spec.gpu.sampling != "cpu")

    # Scoring

    def _score_best(self) -> Scored:
        self._save_at_goal()
        task = self._plan.spec.task
        if self._best is not None:
            self._saver.load_best(self.step, self._best)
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
            self._write_checkpoint(self._saver.state(self.step), self._workers.weight_changes(self.step))

    def _write_checkpoint(
        self, state: State, changes: list[Change], is_best: bool = False, tuned: Task | None = None
    ) -> None:
        """`tuned` is the task as a validation of these very weights has left it."""
        task = tuned or self._plan.spec.task
        self._saver.write(self.step, state, changes, task, self._best, due=self._epoch_unrecorded, is_best=is_best)
        self._is_saved = True

    def _go_back_to_checkpoint(self) -> None:
        checkpoint = self._saver.latest
        self.step = checkpoint.step if checkpoint else 0
        self._best = checkpoint.best if checkpoint else None
        self._epoch_unrecorded = checkpoint.due if checkpoint else False

    def _stop_if_asked(self) -> None:
        if self._termination.requested:
            if self._has_workers:
                self._save()
            self._termination.deliver()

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
        self._saver.load_latest(self.step)
        self._send_changes(self._saver.latest.weight_changes if self._saver.latest else [])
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
        if self._plan.spec.data.embeddings > 0:  # a lost trainer's learned vectors are lost with it
            state = None
        if state is not None and self._saver.latest is not None and state.step >= self.step:
            unreported = state.step - self.step
            if unreported > 0:
                self._record_steps(state.losses[-unreported:], costs={})
            if not self._is_saved:
                self._write_checkpoint(state, self._saver.latest.weight_changes)
        self._has_workers = False
        self._stop_if_asked()

        saved_step = self._saver.latest.step if self._saver.latest else -1
        if not self._retries.allow(saved_step):
            tries = f"{self._retries.limit} retries without a step in between (cluster.max_retries)"
            raise Unrecovered(f"{loss}\nThe run stops after {tries}.") from None
        if note := self._journal.failure(self.step, loss, self._workers.recent_output()):
            say(note)
        if self._saver.latest is not None and saved_step < self.step:
            self._go_back_to_checkpoint()
            self._journal.go_back(self.step)
        say(f"going on from step {self.step:,} (retry {self._retries.used} of {self._retries.limit})")
