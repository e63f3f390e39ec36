"""Runs epochs, evaluation, checkpoints and recovery. It hands out spans of steps, and so is not on a step's path."""

import json
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from distgnn._console import Advance, progress, say
from distgnn.errors import RunError, Unrecovered, WorkerLost
from distgnn.graph.derived import Arrays
from distgnn.sampling.history import Change
from distgnn.training.config import EvalConfig, RunConfig
from distgnn.training.folder.checkpoint import Best, Checkpoint
from distgnn.training.folder.journal import Journal
from distgnn.training.folder.run_files import DETAILS
from distgnn.training.folder.run_folder import RunFolder
from distgnn.training.recovery import Retries, Termination
from distgnn.training.tasks.choice import task_from
from distgnn.training.tasks.metric_names import lower_is_better
from distgnn.training.tasks.task import SCORED_SPLITS, Scored, Task
from distgnn.training.worker_group import Workers
from distgnn.training.workers import State, TrainerSpec

T = TypeVar("T")

# A span of steps takes about this long, which keeps the display and metrics.jsonl current.
SPAN_SECONDS = 1.0


@dataclass(frozen=True)
class Plan:
    """`config` is the whole resolved config, which checkpoints carry. `initial` replaces a new run's weights."""

    spec: TrainerSpec
    steps_per_epoch: int
    eval: EvalConfig
    run: RunConfig
    max_retries: int
    config: dict[str, Any]
    initial: Arrays | None = None

    @property
    def last_step(self) -> int:
        return self.spec.train.epochs * self.steps_per_epoch

    def stops_early(self, step: int, best: Best | None) -> bool:
        """Whether `train.patience` validations have passed since the best."""
        patience, (epoch, rest) = self.spec.train.patience, divmod(step, self.steps_per_epoch)
        if patience is None or best is None or rest or epoch % self.eval.every:
            return False
        return epoch // self.eval.every - best.epoch // self.eval.every >= patience


class Coordinator:
    """Workers can be lost at any call. Recovery is a resume: the furthest survivor's state becomes a checkpoint, and
    a new group starts from the latest checkpoint."""

    step: int
    _best: Best | None
    _due: bool  # the last step ended an epoch, which has not been validated and recorded yet

    def __init__(self, plan: Plan, workers: Workers, folder: RunFolder, checkpoint: Checkpoint | None) -> None:
        self._plan, self._workers, self._folder = plan, workers, folder
        self._journal, self._termination = Journal(folder, plan.spec.train.epochs), Termination()
        self._retries, self._span = Retries(plan.max_retries), 1
        self._saved, self._is_saved = checkpoint, False
        self._changes = checkpoint.weight_changes if checkpoint else []
        self._go_back()
        self._goal, self._grown_at, self._grouped = self.step, self.step, False
        self._bar: Advance = lambda completed, note="": None

    @property
    def ended(self) -> bool:
        return not self._due and (self.step >= self._plan.last_step or self._plan.stops_early(self.step, self._best))

    def start(self) -> None:
        """Start the workers and write a first checkpoint, but no record."""
        self._reliably(lambda: None, advance=False)

    def train(self, until: int) -> None:
        """Run the steps up to `until`, or to an early stop."""
        self._goal = until
        with progress("training", self._plan.last_step, keep=until == self._plan.last_step) as self._bar:
            self._reliably(lambda: None)
        self._bar = lambda completed, note="": None

    def change_weights(self, changes: list[Change]) -> None:
        """Tell everyone who samples, and write a checkpoint."""

        def change() -> None:
            self._send_changes(changes)
            self._write(*self._collect())

        self._reliably(change)

    def save(self) -> None:
        """Write a checkpoint, unless this state has one."""
        if not self._is_saved:
            self._reliably(self._save)

    def finish(self) -> dict[str, Any]:
        """Score the best model over all neighbours and write the result. The trainers cannot train after this."""

        def score() -> Scored:
            self._save()
            task = self._plan.spec.task
            if self._best is not None:
                self._workers.load_state(self.step, self._best.model)
                task = task if self._best.target is None else task_from(self._best.target)
            return self._evaluate(task, final=True)

        scored = self._reliably(score)
        if self._saved is not None and self._best is not None and self._best.target is None:  # begun in format 1
            self._saved = replace(self._saved, best=replace(self._best, target=scored.task.describe()))
            self._folder.write_checkpoint(self._saved, False, self._plan.run.keep_checkpoints)
        if scored.details:
            self._folder.write_file(DETAILS, json.dumps(scored.details, indent=1).encode())
        result: dict[str, Any] = {name: scored.scores.get(name, {}) for name in SCORED_SPLITS}
        result |= {"best_epoch": self._best.epoch if self._best else self._epoch, "step": self.step}
        self._folder.write_result(result)
        return result

    def close(self) -> None:
        self._journal.close()

    # The loop

    def _advance(self) -> None:
        periods = [period for period in (self._plan.steps_per_epoch, self._plan.run.checkpoint_every) if period]
        while self._due or (self.step < self._goal and not self.ended):
            if self._due:
                self._end_epoch()
            elif self.step % self._plan.steps_per_epoch == 0 and self._grown_at < self.step:
                self._grown_at = self.step
                if self._workers.can_grow():
                    self._regroup()
            else:
                next_stops = ((self.step // period + 1) * period for period in periods)
                self._run_span(min(self._goal, self.step + self._span, *next_stops))
                if not self._due and any(self.step % period == 0 for period in periods):
                    self._save()
            self._stop_if_asked()

    def _run_span(self, last: int) -> None:
        started = time.monotonic()
        spans = self._workers.train(self.step + 1, last)
        losses, totals = spans[0].losses, sum((Counter(span.costs) for span in spans), Counter())
        costs = {name: total if name == "bytes" else total / len(spans) for name, total in totals.items()}
        pace = len(losses) / max(time.monotonic() - started, 1e-6)
        self._span = max(1, min(4 * self._span, round(SPAN_SECONDS * pace)))
        self._account(losses, costs)
        self._bar(self.step, f"step {self.step:,}, loss {losses[-1]:.4f}; {self._journal.stages}")

    def _account(self, losses: list[float], costs: Mapping[str, float]) -> None:
        good = next((i for i, loss in enumerate(losses) if not math.isfinite(loss)), len(losses))
        self._journal.steps(self.step + 1, self.step // self._plan.steps_per_epoch + 1, losses[:good], costs)
        if good < len(losses):
            raise self._diverged(f"The loss is {losses[good]} at step {self.step + good + 1}")
        self.step += len(losses)
        self._due, self._is_saved = self.step % self._plan.steps_per_epoch == 0, False

    def _end_epoch(self) -> None:
        """Validate if that is due, and write a checkpoint. All calls to workers come before anything is recorded."""
        plan, epoch, seconds = self._plan, self._epoch, self._journal.epoch_seconds
        validates = epoch % plan.eval.every == 0 or epoch == plan.spec.train.epochs
        task = plan.spec.task
        scored = self._evaluate(task, final=False) if validates else Scored(task)
        scores = scored.scores.get("valid", {})
        state, changes = self._collect()
        self._journal.epoch(self.step, epoch, seconds, scores, repeated=self._is_saved)
        sign, score = -1 if lower_is_better(task.metric) else 1, scores.get(task.metric)
        improved = False
        if score is not None and (self._best is None or sign * score > sign * self._best.score):
            self._best, improved = Best(epoch, score, state.model, scored.task.describe()), True
        self._due = False
        self._write(state, changes, improved, scored.task)
        if self._best is not None and self.step < plan.last_step and self.ended:
            say(f"stopping early: no better validation since epoch {self._best.epoch} (train.patience)")

    def _evaluate(self, task: Task, final: bool) -> Scored:
        all_neighbours = [-1] * len(self._plan.spec.data.sampler.fanouts)
        fanouts = all_neighbours if final else self._plan.eval.fanouts or all_neighbours
        with progress("evaluating", None) as bar:

            def show(note: str) -> None:
                bar(0, note)
                self._stop_if_asked()

            return self._workers.score(task, final, tuple(fanouts), self.step, self._folder.path, show)

    @property
    def _epoch(self) -> int:
        return (self.step - 1) // self._plan.steps_per_epoch + 1

    # Checkpoints

    def _save(self) -> None:
        if not self._is_saved:
            self._write(*self._collect())

    def _collect(self) -> tuple[State, list[Change]]:
        return self._workers.state(), self._workers.weight_changes(self.step)

    def _write(self, state: State, changes: list[Change], is_best: bool = False, tuned: Task | None = None) -> None:
        """`tuned` is the task as a validation of these very weights has left it."""
        if not all(np.isfinite(array).all() for array in _must_be_finite(state, self._saved)):
            raise self._diverged(f"The model's weights or gradients are not finite after step {self.step}")
        plan, store = self._plan, self._plan.spec.data.store
        checkpoint = Checkpoint(
            step=self.step,
            config=plan.config,
            data=store.fingerprint,
            model=state.model,
            optimizer=state.optimizer,
            best=self._best,
            weight_changes=changes,
            due=self._due,
            encoding=store.encoding,
            target=(tuned or plan.spec.task).describe(),
        )
        self._folder.write_checkpoint(checkpoint, is_best, plan.run.keep_checkpoints)
        self._saved, self._is_saved, self._changes = checkpoint, True, changes

    def _stop_if_asked(self) -> None:
        if self._termination.requested:
            if self._grouped:
                self._save()
            self._termination.deliver()

    # Recovery

    def _reliably(self, action: Callable[[], T], advance: bool = True) -> T:
        """Run `action` once the run is at its goal, from the start again whenever workers are lost."""
        with self._termination.deferred(lambda: self._grouped):
            while True:
                try:
                    if not self._grouped:
                        self._regroup()
                    if advance:
                        self._advance()
                    result = action()
                    self._stop_if_asked()
                    return result
                except Unrecovered:
                    raise
                except WorkerLost as loss:
                    self._rescue(loss)

    def _rescue(self, loss: WorkerLost) -> None:
        say(f"lost: {loss}")
        state = self._workers.rescue()
        if state is not None and self._saved is not None and state.step >= self.step:
            if state.step > self.step:
                self._account(state.losses[self.step - state.step :], {})
            if not self._is_saved:
                self._write(state, self._changes)
        self._grouped = False
        if self._termination.requested:
            self._termination.deliver()
        if not self._retries.allow(self._saved.step if self._saved else -1):
            tries = f"{self._retries.limit} retries without a step in between (cluster.max_retries)"
            raise Unrecovered(f"{loss}\nThe run stops after {tries}.") from None
        if self._saved is not None and self._saved.step < self.step:
            self._go_back()
            self._journal.go_back(self.step)
        say(f"going on from step {self.step:,} (retry {self._retries.used} of {self._retries.limit})")

    def _go_back(self) -> None:
        saved = self._saved
        self.step, self._best, self._due = (saved.step, saved.best, saved.due) if saved else (0, None, False)

    def _regroup(self) -> None:
        self._stop_if_asked()
        self._grouped, saved = False, self._saved
        self._workers.start()
        state = (saved.model, saved.optimizer) if saved else (self._plan.initial,)
        self._workers.load_state(self.step, *state)
        self._send_changes(self._changes)
        self._grouped, self._span = True, 1
        self._save()
        if saved is None and self._saved is not None and self._plan.spec.own.model is not None:
            self._workers.load_state(self.step, self._saved.model)  # its initial weights may be unseeded
        self._journal.resume_clock()

    def _send_changes(self, changes: list[Change]) -> None:
        self._workers.change_weights(changes, self.step, trainers_sample=self._plan.spec.gpu.sampling != "cpu")

    def _diverged(self, what: str) -> RunError:
        return RunError(
            f"{what}, so the run stops. Its last good checkpoint is in {self._folder.location}/checkpoints.\n"
            "Start a new run with a lower optim.lr, or with scaled features."
        )


def _must_be_finite(state: State, before: Checkpoint | None) -> list[np.ndarray]:
    """An own model may start with infinities, as in a mask or a running maximum."""
    if before is None:
        return []
    known = (array for name, array in state.model.items() if np.isfinite(before.model.get(name, 0)).all())
    return [*known, *state.optimizer.values()]
