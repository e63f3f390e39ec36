"""A run as `predict` needs it: its weights, its task, and the keys that say how and where to compute."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from distgnn._console import say
from distgnn.api.paths import absolute
from distgnn.api.saved import open_saved
from distgnn.config import Config, compose, parse_overrides
from distgnn.errors import ConfigError, DataError
from distgnn.graph import Outline
from distgnn.graph.derived import Arrays
from distgnn.storage import is_url
from distgnn.training.folder.checkpoint import Checkpoint
from distgnn.training.folder.migration import format_1_outputs, format_1_target
from distgnn.training.folder.shards import SavedRows, ShardFolder
from distgnn.training.tasks.choice import task_from
from distgnn.training.tasks.task import Task

# The run's keys that bear on its outputs, and the keys that a user may give.
KEPT_TRAIN_KEYS = ("train.task", "train.init_from", "train.batch_size", "train.precision", "train.feature_precision")
KEPT = ("data.", "model.", "sampler.", "seed", *KEPT_TRAIN_KEYS)
ALLOWED = ("cluster.", "gpu.", "train.device", "data.", "train.precision")


@dataclass(frozen=True)
class Trained:
    """
    Attributes:
        folder: The run's own, if it is on a disk.
        rows, shards: The learned vectors that go with `weights`, and where they are.
        target: The description of the task, with what was tuned for `weights`. Checkpoint format 1 has none.
        recorded_outputs: In its place, what the final scoring of such a run wrote down.
        config: The run's keys that `KEPT` lists, with the user's on top.
        given_data: The `data` keys among the user's.
        has_cluster_keys: Whether the user has said where to compute.
    """

    location: str
    folder: str | None
    checkpoint: Checkpoint
    weights: Arrays
    rows: SavedRows | None
    shards: ShardFolder
    target: dict[str, Any] | None
    recorded_outputs: dict[str, Any] | None
    config: Config
    given_data: dict[str, Any]
    has_cluster_keys: bool

    @classmethod
    def open(cls, run: str, given: dict[str, Any]) -> Trained:
        location = absolute(run)
        with open_saved("run", location) as saved:
            recorded = None if saved.target is not None else format_1_outputs(saved.folder, saved.is_best)
        config = _config(saved.checkpoint.config, given)
        say(f"weights: {location}, at {saved.moment}")
        return cls(
            location=location,
            folder=None if saved.folder is None or is_url(location) else str(saved.folder),
            checkpoint=saved.checkpoint,
            weights=saved.weights,
            rows=saved.rows,
            shards=saved.shards,
            target=saved.target,
            recorded_outputs=recorded,
            config=config,
            given_data={key: value for key, value in given.items() if key.startswith("data.")},
            has_cluster_keys=_has_cluster_keys(given),
        )

    def task(self, own_store: Callable[[], Outline | None]) -> Task:
        """`own_store` is called only for a checkpoint of format 1 that cannot do without it."""
        saved = self.checkpoint
        target = self.target or format_1_target(saved.config, saved.encoding, self.recorded_outputs, own_store)
        if target is None:
            raise DataError(
                f"{self.location} is from a release that described its labels only when a run finished, and its data "
                "is gone or has changed. Put that data back, or train anew."
            )
        if target["metric"] == "f1" and target.get("threshold_logit", 0) is None:
            say("warning: no threshold for F1 was chosen for these weights, so predictions are the likeliest labels")
        return task_from(target)


def _has_cluster_keys(given: Mapping[str, Any]) -> bool:
    return any(key.startswith("cluster.") for key in given)


def _config(saved: Mapping[str, Any], given: dict[str, Any]) -> Config:
    """Where the run was trained says little about where it predicts, except that it needed no Ray."""
    kept = {key: value for key, value in parse_overrides(saved).items() if key.startswith(KEPT)}
    if not _has_cluster_keys(given):
        kept["cluster.mode"] = saved.get("cluster", {}).get("mode", "ray")
    config = compose(Config, kept, given)
    for key in given:
        if not key.startswith(ALLOWED):
            raise ConfigError(
                f"{key} is the run's own. predict takes only cluster.*, gpu.*, data.*, train.device, train.precision."
            )
    for section in (config.cluster, config.gpu, config.train):
        section.check()
    config.data = config.data.absolute()
    return config
