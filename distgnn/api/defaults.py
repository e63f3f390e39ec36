"""The keys that a new run chooses for itself where the user has left them out.

Tables and data in memory get a recipe that needs no tuning. OGB's data and generated graphs keep the configs' plain
defaults. The choices are saved with the run, so a later release changes none of them.
"""

from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from distgnn.config import Config
from distgnn.graph import Outline, Store
from distgnn.graph.arrays import divide_up
from distgnn.nn.config import ModelConfig
from distgnn.training.tasks.metric_names import is_of_lists
from distgnn.training.tasks.task import Task

MODEL: dict[str, Any] = {
    "model.kind": "tabular",
    "model.hidden": 64,
    "model.dropout": 0.2,
    "model.aggregator": "mean,max",
    "model.residual": True,
    "model.norm": "layer",
}
MORE_FEATURES_THAN_SEEDS = {"model.dropout": 0.5, "model.input_dropout": 0.6}
MOST_UNMIXED_RELATIONS = 32  # into one node type
OPTIMIZER = {"optim.kind": "adamw", "optim.average": 0.13}
# AdamW forgets in 1 / (rate * decay) steps, which should be about this many passes over the seeds.
PASSES_REMEMBERED, MOST_WEIGHT_DECAY = 14, 0.3
# Means by recency take the place of the maximum.
TIMED = {"sampler.fanouts": [16, 4], "model.aggregator": "mean"}
# In a small graph, a batch reaches most nodes anyway, and more of their edges cost little.
SMALL_GRAPH_FANOUTS, LARGE_GRAPH_FANOUTS, MOST_NODES_IN_SMALL_GRAPH = [64, 32], [32, 8], 100_000
FEW_SEEDS = 50_000
BATCH_AND_RATE_OF_FEW, BATCH_AND_RATE_OF_MANY = (256, 0.01), (512, 0.005)

STOPPING = {"train.epochs": 1000, "train.patience": 10, "train.tolerance": 0.0005}
# Whoever gives one of these has set the run's length, in passes over the training seeds.
LENGTH_KEYS = ("train.epochs", "optim.schedule")
EPOCHS_WITHOUT_VALIDATION = 20
FEWEST_EPOCH_STEPS, MOST_EPOCH_STEPS = 10, 200

MOST_VALIDATED = 20_000
FEWEST_OF_A_CLASS = 500  # in a sample of the validation seeds
MOST_EDGES_VALIDATED_EXACTLY = 20_000_000


def choose_data_keys(config: Config, given: Mapping[str, Any], in_memory: Any = None) -> None:
    """Only the default model gets reversed edges unasked. Any other was chosen for the edges as they are."""
    data = config.data
    has_edge_table = data.edges is not None and data.path is None
    is_raw = has_edge_table if in_memory is None else not isinstance(in_memory, Store)
    is_open = data.reverse is None and not data.undirected and config.train.init_from is None
    # Links that are not ranked in lists keep GraphSAGE, which learns their direction better from the edges as given.
    is_for_sage = (
        config.store_kind == "link" and "model.kind" not in given and not is_of_lists(config.eval.metric or "")
    )
    if is_for_sage and not hasattr(in_memory, "edge_types"):
        return
    if is_raw and is_open and _has_default_model(given) and config.gpu.sampling == "cpu":
        data.reverse = True


def default_keys(config: Config, store: Outline, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
    """The general recipe, overruled by the task's own keys, without those in `given`, which `config` already has."""
    keys, is_raw = task.default_keys(store, given), "bins" in store.encoding
    may_choose_model = is_raw and task.reads != "link" and "model.kind" not in keys
    if given.get("model.kind", "tabular" if may_choose_model else None) == "tabular":
        keys = _tabular(store, given) | keys
    keys = {key: value for key, value in keys.items() if key not in given}
    if not is_raw or any(key in given for key in LENGTH_KEYS):
        return deepcopy({key: value for key, value in keys.items() if key not in (*STOPPING, "train.epoch_steps")})

    general = _length(store, keys.get("train.batch_size", config.train.batch_size))
    if task.reads != "link":
        general |= _bounded_validation(store, keys.get("sampler.fanouts", config.sampler.fanouts))
    return deepcopy({key: value for key, value in general.items() if key not in given} | keys)


def _has_default_model(given: Mapping[str, Any]) -> bool:
    return given.get("model.kind", "tabular") in ("tabular", "lightgcn")


def _tabular(store: Outline, given: Mapping[str, Any]) -> dict[str, Any]:
    is_small = store.num_nodes <= MOST_NODES_IN_SMALL_GRAPH
    keys = MODEL | {"sampler.fanouts": SMALL_GRAPH_FANOUTS if is_small else LARGE_GRAPH_FANOUTS}
    if store.timed:
        keys |= TIMED
    num_seeds = len(store.seeds["train"])
    batch_size, rate = BATCH_AND_RATE_OF_FEW if num_seeds <= FEW_SEEDS else BATCH_AND_RATE_OF_MANY
    keys["train.batch_size"] = batch_size
    if max(kind.num_features for kind in store.node_types) > num_seeds:
        keys |= MORE_FEATURES_THAN_SEEDS
    most_relations = max(Counter(dst for _, dst in store.relation_types).values(), default=0)
    if ModelConfig.bases < most_relations <= MOST_UNMIXED_RELATIONS:
        keys["model.bases"] = most_relations
    if "optim.kind" in given:
        return keys
    decay = 1 / (rate * PASSES_REMEMBERED * max(1, divide_up(num_seeds, batch_size)))
    return keys | OPTIMIZER | {"optim.lr": rate, "optim.weight_decay": min(float(f"{decay:.1g}"), MOST_WEIGHT_DECAY)}


def _length(store: Outline, batch_size: int) -> dict[str, Any]:
    steps = divide_up(len(store.seeds["train"]), batch_size)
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
