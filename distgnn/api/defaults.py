"""The keys that a new run chooses for itself where the user has left them out.

Tables and data in memory get a recipe that needs no tuning. OGB's data and generated graphs keep the configs' plain
defaults. The choices are saved with the run, so a later release changes none of them.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from distgnn.config import Config
from distgnn.graph import Outline
from distgnn.sampling.schedule import steps_for
from distgnn.training.tasks.task import Task

STOPPING = {"train.epochs": 1000, "train.patience": 10, "train.tolerance": 0.0005}
# Whoever gives one of these has set the run's length, in passes over the training seeds.
LENGTH_KEYS = ("train.epochs", "optim.schedule")
EPOCHS_WITHOUT_VALIDATION = 20
FEWEST_EPOCH_STEPS, MOST_EPOCH_STEPS = 10, 200

MOST_VALIDATED = 20_000
FEWEST_OF_A_CLASS = 500  # in a sample of the validation seeds
MOST_EDGES_VALIDATED_EXACTLY = 20_000_000


def wants_reverses(config: Config, given: Mapping[str, Any]) -> bool:
    """Only the default model gets them unasked. Any other was chosen for the edges as they are."""
    is_default_model = given.get("model.kind", "tabular") == "tabular"
    return is_default_model and config.gpu.sampling == "cpu" and not config.data.undirected


def default_keys(config: Config, store: Outline, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
    """The general recipe, then the task's own keys, without those in `given`, which `config` already has."""
    of_task = deepcopy(task.default_keys(store, given))
    if not store.encoding.get("bins"):
        keys = {key: value for key, value in of_task.items() if key not in (*STOPPING, "train.epoch_steps")}
        return {key: value for key, value in keys.items() if key not in given}
    keys = of_task
    batch_size = config.train.batch_size if "train.batch_size" in given else keys.get("train.batch_size")
    keys = _length(store, batch_size or config.train.batch_size) | keys
    if any(key in given for key in LENGTH_KEYS):
        keys = {key: value for key, value in keys.items() if key not in (*STOPPING, "train.epoch_steps")}
    elif task.reads != "link":
        fanouts = config.sampler.fanouts if "sampler.fanouts" in given else keys.get("sampler.fanouts")
        keys = _bounded_validation(store, config.sampler.fanouts if fanouts is None else fanouts) | keys
    return {key: value for key, value in keys.items() if key not in given}


def _length(store: Outline, batch_size: int) -> dict[str, Any]:
    steps = steps_for(len(store.seeds["train"]), batch_size)
    keys = {"train.epoch_steps": min(max(steps, FEWEST_EPOCH_STEPS), MOST_EPOCH_STEPS)}
    if len(store.seeds["valid"]) > 0:
        return keys | STOPPING
    return {"train.epoch_steps": max(steps, FEWEST_EPOCH_STEPS), "train.epochs": EPOCHS_WITHOUT_VALIDATION}


def _bounded_validation(store: Outline, fanouts: list[int]) -> dict[str, Any]:
    """Keeps a validation about as cheap as an epoch. The final scores are exact, and of all seeds."""
    keys: dict[str, Any] = {}
    valid, size = store.seeds["valid"], MOST_VALIDATED
    if len(valid) > size and (store.multilabel or store.num_classes == 2):
        positive_share = float(np.mean(valid.labels == 1))
        size = max(size, round(FEWEST_OF_A_CLASS / max(min(positive_share, 1 - positive_share), 1e-9)))
    if len(valid) > size:
        keys["eval.sample"] = size
    if store.num_edges > MOST_EDGES_VALIDATED_EXACTLY and fanouts:
        keys["eval.fanouts"] = list(fanouts)
    return keys
