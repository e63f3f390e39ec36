"""Runs epochs, evaluation and checkpoints. It hands out spans of steps, and so is not on a step's path."""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from distgnn._console import progress, say
from distgnn.errors import RunError
from distgnn.partition import PartitionSpec
from distgnn.sampling.history import Change
from distgnn.training.checkpoint import Best, Checkpoint
from distgnn.training.config import EvalConfig, RunConfig
from distgnn.training.run_folder import RunFolder
from distgnn.training.workers import Workers

# A span of steps takes about this long, which keeps the display and metrics.jsonl current.
SPAN_SECONDS = 1.0


@dataclass(frozen=True)
class Plan:
    """`config` is the whole resolved config, which checkpoints carry."""

    data: PartitionSpec
    trainers_sample: bool
    epochs: int
    eval: EvalConfig
    run: RunConfig
    config: dict[str, Any]


class Coordinator:
    def __init__(self, plan: Plan, workers: Workers, folder: RunFolder, checkpoint: Checkpoint | None) -> None:
        self._plan, self._workers, self._folder = plan, workers, folder
        self._schedule = plan.data.schedule()
        self.last_step = plan.epochs * self._schedule.steps_per_epoch
        self.step, self._span = 0, 1
        self._best: Best | None = None
        self._saved_step: int | None = None
        self._epoch_losses: list[float] = []
        self._epoch_started = time.monotonic()
        workers.partitions("load")
        for note in workers.trainers("load"):
            say(f"gpu: {note}")
        if checkpoint is not None:
            self.step, self._best = checkpoint.step, checkpoint.best
            workers.trainers("load_state", checkpoint.model, checkpoint.optimizer)
        self.change_weights(checkpoint.weight_changes if checkpoint else [])

    def train(self, until: int) -> None:
        """Run the steps up to `until`."""
        epoch_steps, every = self._schedule.steps_per_epoch, self._plan.run.checkpoint_every
        periods = [epoch_steps, every] if every else [epoch_steps]
        with progress("training", self.last_step, keep=until == self.last_step) as bar:
            while self.step < until:
                next_stops = ((self.step // period + 1) * period for period in periods)
                loss = self._run_span(min(until, self.step + self._span, *next_stops))
                bar(self.step, f"step {self.step:,}, loss {loss:.4f}")
                improved = self.step % epoch_steps == 0 and self._end_epoch()
                if any(self.step % period == 0 for period in periods):
                    self.save(improved)

    def _run_span(self, last: int) -> float:
        started = time.monotonic()
        losses = self._workers.trainers("train", self.step + 1, last)
        pace = len(losses) / max(time.monotonic() - started, 1e-6)
        self._span = max(1, min(4 * self._span, round(SPAN_SECONDS * pace)))
        good = next((i for i, loss in enumerate(losses) if not math.isfinite(loss)), len(losses))
        epoch = self._schedule.epoch_of(last)
        self._folder.record({"step": s, "epoch": epoch, "loss": x} for s, x in enumerate(losses[:good], self.step + 1))
        if good < len(losses):
            raise self._diverged(f"The loss is {losses[good]} at step {self.step + good + 1}")
        self.step = last
        self._epoch_losses += losses
        return losses[-1]

    def _end_epoch(self) -> bool:
        """Validate if that is due, and say whether the model is the best so far."""
        epoch, plan, improved = self._schedule.epoch_of(self.step), self._plan, False
        seconds = time.monotonic() - self._epoch_started
        line = f"epoch {epoch}/{plan.epochs}: loss {np.mean(self._epoch_losses):.4f}, {seconds:.2f} s"
        if epoch % plan.eval.every == 0 or epoch == plan.epochs:
            scores = self._evaluate(["valid"], plan.eval.fanouts)["valid"]
            for metric, score in scores.items():
                line += f", valid {metric} {score:.4f}"
                self._folder.record([{"step": self.step, "epoch": epoch, "valid": scores}])
                if improved := self._best is None or score > self._best.score:
                    self._best = Best(epoch, score, self._workers.trainers("state")[0])
        say(line)
        self._epoch_losses, self._epoch_started = [], time.monotonic()
        return improved

    def _evaluate(self, splits: list[str], fanouts: list[int] | None) -> dict[str, dict[str, float]]:
        fanouts = fanouts or [-1] * len(self._plan.data.sampler.fanouts)
        self._workers.trainers("start_evaluation", splits, tuple(fanouts), self.step, self._folder.path)
        if isinstance(reply := self._workers.trainers("continue_evaluation"), str):
            with progress("evaluating", None) as bar:
                while isinstance(reply := self._workers.trainers("continue_evaluation"), str):
                    bar(0, reply)
        return reply

    def change_weights(self, changes: list[Change]) -> None:
        """Tell everyone who samples, and write a checkpoint."""
        self._workers.partitions("change_weights", changes, self.step)
        self._workers.trainers("change_weights", changes if self._plan.trainers_sample else [], self.step)
        self._saved_step = None
        self.save()

    def save(self, is_best: bool = False) -> None:
        """Write a checkpoint, unless this state has one."""
        if self._saved_step == self.step:
            return
        model, optimizer = self._workers.trainers("state")
        if not all(np.isfinite(array).all() for array in (*model.values(), *optimizer.values())):
            raise self._diverged(f"The model's weights or gradients are not finite after step {self.step}")
        changes = self._workers.partitions("weight_changes", self.step)
        plan = self._plan
        checkpoint = Checkpoint(
            self.step, plan.config, plan.data.store.fingerprint, model, optimizer, self._best, changes
        )
        self._folder.write_checkpoint(checkpoint, is_best, plan.run.keep_checkpoints)
        self._saved_step = self.step

    def finish(self) -> dict[str, Any]:
        """Score the best model over all neighbours and write the result. The trainers cannot train after this."""
        if self._best is not None:
            self._workers.trainers("load_state", self._best.model, {})
        best_epoch = self._best.epoch if self._best else self._schedule.epoch_of(self.step)
        result = {**self._evaluate(["valid", "test"], None), "best_epoch": best_epoch, "step": self.step}
        self._folder.write_result(result)
        return result

    def _diverged(self, what: str) -> RunError:
        return RunError(
            f"{what}, so the run stops. Its last good checkpoint is in {self._folder.path / 'checkpoints'}.\n"
            "Start a new run with a lower optim.lr, or with scaled features."
        )
