"""What a run is to do, as settled before it starts."""

from dataclasses import dataclass, field
from typing import Any

from distgnn.graph.derived import Arrays
from distgnn.training.config import EvalConfig, RunConfig
from distgnn.training.folder.checkpoint import Best
from distgnn.training.folder.shards import SavedRows, ShardFolder
from distgnn.training.workers import TrainerSpec


@dataclass(frozen=True)
class Plan:
    """`config` is the whole resolved config, which checkpoints carry.

    `initial` and `initial_rows` replace a new run's weights and learned vectors.
    """

    spec: TrainerSpec
    eval: EvalConfig
    run: RunConfig
    max_retries: int
    config: dict[str, Any]
    initial: Arrays | None = None
    initial_rows: tuple[SavedRows, ShardFolder] | None = None
    ids: Arrays = field(default_factory=dict)  # for the checkpoints
    code: dict[str, str] = field(default_factory=dict)  # likewise

    @property
    def steps_per_epoch(self) -> int:
        return self.spec.steps_per_epoch

    @property
    def last_step(self) -> int:
        return self.spec.train.epochs * self.steps_per_epoch

    def epoch_of(self, step: int) -> int:
        """Steps and epochs both count from 1."""
        return (step - 1) // self.steps_per_epoch + 1

    def ends_epoch(self, step: int) -> bool:
        return step % self.steps_per_epoch == 0

    def validates(self, epoch: int) -> bool:
        return epoch % self.eval.every == 0 or epoch == self.spec.train.epochs

    def next_checkpoint(self, step: int) -> int:
        """The first step after this one that ends an epoch or `run.checkpoint_every` steps."""
        periods = [self.steps_per_epoch]
        if self.run.checkpoint_every is not None:
            periods.append(self.run.checkpoint_every)
        return min((step // period + 1) * period for period in periods)

    def beats(self, best: Best | None, score: float, tie_break: float | None) -> bool:
        if best is None:
            return True
        if score == best.score and tie_break is not None and best.tie_break is not None:
            return tie_break < best.tie_break
        return score < best.score if self.spec.task.lower_is_better else score > best.score

    def stops_early(self, step: int, best: Best | None) -> bool:
        """Whether `train.patience` validations have passed since the last real gain."""
        patience = self.spec.train.patience
        epoch = self.epoch_of(step)
        if patience is None or best is None or not self.ends_epoch(step) or epoch % self.eval.every != 0:
            return False
        return epoch // self.eval.every - best.gain_epoch // self.eval.every >= patience

    def last_gain(self, before: Best | None, epoch: int, score: float) -> tuple[int, float] | None:
        """`Best.gain` for a new best score. Small gains add up, until together they exceed `train.tolerance`."""
        tolerance = self.spec.train.tolerance
        if before is None or tolerance == 0:
            return None
        gain_epoch, gain_score = before.gain or (before.epoch, before.score)
        return None if abs(score - gain_score) > tolerance * abs(gain_score) else (gain_epoch, gain_score)
