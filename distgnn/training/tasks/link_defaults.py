"""Recipes for graphs that have ids and little else: users and items, their ratings, and triples."""

from collections.abc import Mapping
from typing import Any

from distgnn.graph import Outline
from distgnn.sampling.schedule import steps_for

# Up to this many edges, one pass over the whole graph for each large batch is cheaper than sampling.
MOST_EDGES_WHOLE = 10_000_000
STEPS_PER_PASS, LARGEST_WHOLE_BATCH, SAMPLED_BATCH = 10, 1 << 17, 8192
SMALLEST_BATCH, NEGATIVES = 64, 1024
FEWEST_RATINGS_PER_NODE = 2
# Whoever asks for fewer negatives than this means so many for each edge.
FEWEST_SHARED = 64
# Keys of the `model` section that do not ask for layers with weights.
KEYS_OF_ANY_MODEL = ("model.embeddings", "model.embedded", "model.layers")


def has_users_and_items(store: Outline) -> bool:
    return not store.timed and len(store.node_types) == 2 and store.seed_types[0] != store.seed_types[1]


def has_ratings(store: Outline) -> bool:
    """Whether labelled edges have little to go by but their ends, which come often enough to learn each one."""
    train = store.seeds["train"]
    is_bare = train.features is None or train.features.shape[1] == 0
    return has_users_and_items(store) and is_bare and len(train) >= FEWEST_RATINGS_PER_NODE * store.num_nodes


def takes_recipe(given: Mapping[str, Any], suits_data: bool) -> bool:
    """A recipe's rates and sizes are for LightGCN, so whoever describes another model gets none of them."""
    if "model.kind" in given:
        return given["model.kind"] == "lightgcn"
    return suits_data and all(key in KEYS_OF_ANY_MODEL for key in given if key.startswith("model."))


def for_lists(store: Outline, given: Mapping[str, Any], num_relations: int) -> dict[str, Any]:
    keys = _lightgcn(store, given, 64) | {
        "optim.lr": 0.03,
        "link.exclude": False,
        "train.patience": 6,
        "train.epochs": 60,
    }
    if _shares_negatives(given):
        keys |= _shared_softmax(NEGATIVES) | {
            "link.corrupt": "either" if num_relations > 1 or _is_mutual(store) else "dst"
        }
        if num_relations == 1 and "link.decoder" not in given:
            keys |= {"link.decoder": "cosine"}
    return keys


def for_triples(store: Outline, given: Mapping[str, Any]) -> dict[str, Any]:
    keys = _lightgcn(store, given, 256) | {"link.corrupt": "either", "optim.lr": 0.01, "link.penalty": 0.01}
    keys["train.batch_size"] = _batch_size(store, 2048)
    if "model.layers" not in given and "eval.fanouts" not in given:
        keys["sampler.fanouts"] = []
    return keys | (_shared_softmax(NEGATIVES) if _shares_negatives(given) else {})


def for_ratings(store: Outline, given: Mapping[str, Any]) -> dict[str, Any]:
    """The decay stands for a prior on each node's vector, so it weighs less beside more ratings."""
    decay = 3 / max(len(store.seeds["train"]), 1)
    return _lightgcn(store, given, 32) | {"link.decoder": "dot", "optim.lr": 0.01, "optim.weight_decay": decay}


def _lightgcn(store: Outline, given: Mapping[str, Any], dim: int) -> dict[str, Any]:
    dim = int(given.get("link.dim") or int(given.get("model.embeddings") or 0) or dim)
    keys: dict[str, Any] = {"model.kind": "lightgcn", "link.dim": dim, "model.embeddings": dim}
    if store.num_edges > MOST_EDGES_WHOLE:
        return keys | {"sampler.fanouts": [10, 5], "train.batch_size": _batch_size(store, SAMPLED_BATCH)}
    return keys | {"sampler.fanouts": [-1, -1], "train.batch_size": _batch_size(store, LARGEST_WHOLE_BATCH)}


def _batch_size(store: Outline, most: int) -> int:
    """The batches of a pass are about equal, since a few edges at its end would take a whole step of noise."""
    count = len(store.seeds["train"])
    steps = max(steps_for(count, most), min(STEPS_PER_PASS, count // SMALLEST_BATCH), 1)
    return max(steps_for(count, steps), 1)


def _is_mutual(store: Outline) -> bool:
    return store.undirected and store.seed_types[0] == store.seed_types[1]


def _shares_negatives(given: Mapping[str, Any]) -> bool:
    if "link.negative_kind" in given:
        return given["link.negative_kind"] == "shared"
    has_own_loss = given.get("link.loss", "softmax") != "softmax" or "train.loss" in given
    is_many = int(given.get("link.negatives", NEGATIVES)) >= FEWEST_SHARED
    return is_many and not has_own_loss and given.get("link.decoder") != "mlp"


def _shared_softmax(negatives: int) -> dict[str, Any]:
    return {"link.negative_kind": "shared", "link.loss": "softmax", "link.negatives": negatives}
