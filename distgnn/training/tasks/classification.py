"""What the tasks with classes have in common: weights, balanced seeds, and scores that stay probabilities."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from distgnn._text import Rows, listing, short, with_share
from distgnn.errors import ConfigError, require
from distgnn.graph import Outline, Seeds
from distgnn.graph.arrays import slices
from distgnn.sampling.balanced import Balanced
from distgnn.sampling.schedule import Order
from distgnn.storage.manifest import damaged
from distgnn.training.tasks import metrics
from distgnn.training.tasks.metric_names import cutoff, family
from distgnn.training.tasks.nodes import LAYER_WIDTH, TABLE_NUMBERS, NodeTask
from distgnn.training.tasks.query import Columns
from distgnn.training.tasks.task import SCORED_SPLITS, Options, Scored

if TYPE_CHECKING:
    from torch import Tensor

# Below this share of positives, average precision says more than AUROC.
RARE = 0.2
# Of classes in `distgnn inspect`.
MOST_ROWS = 20


class Tally(NamedTuple):
    """For each class: the seeds that have it, and those that are known not to."""

    positives: np.ndarray
    negatives: np.ndarray

    @property
    def mixed(self) -> np.ndarray:
        """Which classes have something to rank."""
        return (self.positives > 0) & (self.negatives > 0)


@dataclass(frozen=True, kw_only=True)
class Classification(NodeTask):
    """Weights and balanced seeds raise the outputs of some classes, which is what makes predictions favour them.

    Scores are computed without that, and so stay probabilities.

    Attributes:
        label_type: The Arrow type of the labels as the user gave them.
        weights: Each class's in the loss.
        balanced: Whether an epoch draws all classes equally often.
        offsets: By how much those two raise each output.
    """

    metric_choices: ClassVar[tuple[str, ...]] = ("accuracy", "auroc", "average_precision", "f1", "precision@K")
    word: ClassVar[str] = "class"
    words: ClassVar[str] = "classes"
    explains_log_odds: ClassVar[bool] = True

    label_type: str = "int64"
    weights: list[float] | None = None
    balanced: bool = False
    offsets: list[float] | None = None

    @classmethod
    def fit(cls, store: Outline, options: Options) -> Self:
        label_type = store.encoding.get("label", {}).get("type", "int64")
        task = cls(metric="", names=store.class_names, label_type=label_type, balanced=options.train.balanced_seeds)
        for name, seeds in store.seeds.items():
            if len(seeds) > 0 and not task._are_valid(seeds):
                raise damaged(store.path, f"a {name} {cls.reads}'s label is out of range")
        task = replace(task, metric=options.metric or task.default_metric(store))
        train, given = store.seeds["train"], options.train.class_weights
        if given is None and not task.balanced:
            return task
        weights = task.balancing_weights(train) if given == "balanced" else task._checked_weights(given)
        boosts = weights * task.balancing_boosts(train) if task.balanced else weights
        return replace(task, weights=None if given is None else weights.tolist(), offsets=np.log(boosts).tolist())

    def _checked_weights(self, given: list[float] | None) -> np.ndarray:
        if given is None:
            return np.ones(self.num_outputs)
        key = "train.class_weights"
        rule = f"balanced, or {self.num_outputs} numbers, for the classes {listing(self.names)}"
        require(len(given) == self.num_outputs, key, given, rule)
        require(all(0 < weight < math.inf for weight in given), key, given, "numbers that are above 0 and finite")
        return np.array(given, np.float64)

    def split_figures(self, store: Outline) -> Rows:
        counts = np.stack([self.tally(seeds).positives for seeds in store.seeds.values()])
        sizes, shown = [len(seeds) for seeds in store.seeds.values()], np.arange(self.num_outputs)
        if self.num_outputs > MOST_ROWS:  # the most and the least frequent
            shown = np.delete(np.argsort(-counts.sum(0), kind="stable"), slice(MOST_ROWS // 2, -MOST_ROWS // 2))
        rows = [[f"{self.word} {short(self.names[c])}", *map(with_share, counts[:, c].tolist(), sizes)] for c in shown]
        if self.num_outputs > MOST_ROWS:
            rows.insert(MOST_ROWS // 2, [f"({self.num_outputs - MOST_ROWS:,} more)", "", "", ""])
        return rows

    def doubts(self, store: Outline) -> Iterator[str]:
        train, valid, test = (self.tally(seeds).positives for seeds in store.seeds.values())
        unseen = [self.names[c] for c in np.flatnonzero((train == 0) & (valid + test > 0))]
        if unseen and len(store.seeds["train"]) > 0:
            yield f"{self.words} that are scored but have no training {self.reads}: {listing(unseen)}"

    @abstractmethod
    def _are_valid(self, seeds: Seeds) -> bool:
        """Whether all labels are in range."""

    @abstractmethod
    def tally(self, seeds: Seeds) -> Tally: ...

    @abstractmethod
    def default_metric(self, store: Outline) -> str: ...

    @abstractmethod
    def balancing_weights(self, train: Seeds) -> np.ndarray:
        """What `train.class_weights=balanced` stands for."""

    @abstractmethod
    def groups(self, train: Seeds) -> list[np.ndarray]:
        """The rows of each group that balanced seeds draw equally often."""

    @abstractmethod
    def balancing_boosts(self, train: Seeds) -> np.ndarray:
        """The factor by which balanced seeds raise each class's odds."""

    def order(self, store: Outline, seed: int) -> Order:
        return Balanced(store.seeds["train"], seed, self.groups) if self.balanced else super().order(store, seed)

    def check(self, store: Outline) -> None:
        super().check(store)
        key, split = "eval.metric", self.split_without_ranking(store)
        if self.ranks and split is not None:
            raise ConfigError(
                f"{key} is {self.metric!r}, but must be accuracy, since the {split} {self.wording.seeds} all have the "
                "same label."
            )
        if family(self.metric) == "precision@K":
            for name in SCORED_SPLITS:
                size = len(store.seeds[name])
                fits = size == 0 or cutoff(self.metric) <= size
                require(fits, key, self.metric, f"given a K of at most {size}, the {name} {self.wording.seeds}")

    def split_without_ranking(self, store: Outline) -> str | None:
        """The name of a scored split in which no class has both positive and negative nodes."""
        for name in SCORED_SPLITS:
            if len(store.seeds[name]) > 0 and not self.tally(store.seeds[name]).mixed.any():
                return name
        return None

    @property
    def ranks(self) -> bool:
        """Whether `metric` judges the order of the scores, and not the predictions."""
        return self.metric not in ("accuracy", "f1")

    def ranking_metrics(self, every_metric: bool) -> list[str]:
        deciding = [self.metric] if self.ranks else []
        return list(dict.fromkeys([*deciding, "auroc", "average_precision"])) if every_metric else deciding

    def guessed_ranking(self, tally: Tally) -> float:
        """`metric` where all scores tie."""
        if self.metric == "auroc":
            return 0.5
        positives, negatives = tally.positives[tally.mixed], tally.negatives[tally.mixed]
        return float(np.mean(positives / (positives + negatives)))

    def column_parts(self, columns: int, num_nodes: int) -> list[slice]:
        """The columns of each pass of inference, so that no table grows with nodes × classes."""
        return list(slices(columns, max(LAYER_WIDTH, TABLE_NUMBERS // max(1, num_nodes))))

    def without_offsets(self, outputs: Tensor) -> Tensor:
        """In float64, in which the difference of two float32 outputs is exact."""
        outputs = outputs.double()
        return outputs if self.offsets is None else outputs - outputs.new_tensor(self._offsets)

    @cached_property
    def _offsets(self) -> np.ndarray:
        return np.zeros(self.num_outputs) if self.offsets is None else np.array(self.offsets)

    @cached_property
    def _weights(self) -> np.ndarray | None:
        return None if self.weights is None else np.array(self.weights)

    def record(
        self,
        scored: Scored,
        split: str,
        ranking: metrics.Ranking,
        others: dict[str, float],
        counts: metrics.Counts,
        every_metric: bool,
    ) -> None:
        """Enter a split's scores, with the deciding one first, and its results by class."""
        found = ranking.means() | others
        scored.scores[split] = {self.metric: found[self.metric]}
        if every_metric:
            scored.scores[split] |= found
            scored.details[split] = {"classes": counts.by_class(self.names)}
        if self.ranks and split == "valid":  # a model may rank perfectly long before its probabilities are any good
            scored.tie_break = ranking.log_loss

    def score_columns(self, probabilities: np.ndarray) -> Columns:
        by_class = np.ascontiguousarray(probabilities.T)
        return {f"score_{name}": column for name, column in zip(self.names, by_class, strict=True)}

    def as_given(self, classes: np.ndarray) -> Any:
        """The labels that `[n]` class numbers stand for, as an Arrow array."""
        import pyarrow as pa

        labels, kind = self._labels
        return pa.array(labels[classes], kind)

    @cached_property
    def _labels(self) -> tuple[np.ndarray, Any]:
        import pyarrow as pa

        labels = pa.array(self.names, pa.string()).cast(self.label_type)
        return labels.to_numpy(zero_copy_only=False), labels.type
