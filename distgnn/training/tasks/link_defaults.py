"""Defaults that go by the graph: recipes for users and items, their ratings and triples, and the decoder."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distgnn import _native
from distgnn.graph import Outline
from distgnn.graph.arrays import divide_up, slices

# Up to this many edges, one pass over the whole graph for each large batch is cheaper than sampling.
MOST_EDGES_WHOLE = 10_000_000
STEPS_PER_PASS, LARGEST_WHOLE_BATCH, SAMPLED_BATCH = 10, 1 << 17, 8192
SMALLEST_BATCH, TRIPLES_BATCH = 64, 2048
MOST_EDGES_SMALL, MOST_TARGETS_UNSAMPLED = 500_000, 2048
# Over all epochs, unless validation stalls before.
MOST_TRAINED_EDGES = 40_000_000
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
    if given.get("model.embeddings") in (0, "0"):
        return False
    return suits_data and all(key in KEYS_OF_ANY_MODEL for key in given if key.startswith("model."))


def for_lists(store: Outline, given: Mapping[str, Any], num_relations: int) -> dict[str, Any]:
    """A small graph affords wider vectors, shorter steps and more negatives."""
    is_small, targets = store.num_edges <= MOST_EDGES_SMALL, store.node_types[store.seed_types[1]].num_nodes
    keys = _lightgcn(store, given, 128 if is_small else 64) | {"optim.lr": 0.02 if is_small else 0.04}
    keys["train.patience"] = 6
    if store.num_edges <= MOST_EDGES_WHOLE:
        keys["train.epochs"] = min(max(MOST_TRAINED_EDGES // max(len(store.seeds["train"]), 1), 10), 200)
    if not _shares_negatives(given):
        return keys
    if is_small:
        keys |= _shared_softmax(targets if targets <= MOST_TARGETS_UNSAMPLED else 512)
    else:
        keys |= _shared_softmax(256)
    is_mutual = store.undirected and store.seed_types[0] == store.seed_types[1]
    keys["link.corrupt"] = "either" if num_relations > 1 or is_mutual else "dst"
    return keys | ({"link.decoder": "cosine"} if num_relations == 1 else {})


def for_triples(store: Outline, given: Mapping[str, Any]) -> dict[str, Any]:
    """The penalty rises with the number of nodes, and the vectors' rate with how rarely a step moves each."""
    penalty = min(max(0.005 * (store.num_nodes / 150) ** 0.75, 0.005), 0.06)
    keys = _lightgcn(store, given, 256) | {
        "link.corrupt": "either",
        "link.penalty": round(penalty, 3),
        "optim.lr": 0.01,
    }
    if "optim.lr" not in given:
        per_node = len(store.seeds["train"]) / store.num_nodes
        keys["optim.embedding_lr"] = round(0.3 / min(max(per_node, 7.5), 30), 3)
    keys["train.batch_size"] = batch_size = _batch_size(store, TRIPLES_BATCH)
    steps = divide_up(len(store.seeds["train"]), batch_size)
    if steps > STEPS_PER_PASS:  # a validation and a checkpoint cost tens of steps, and more with more nodes
        length = max(200, store.num_nodes // 1000)
        keys |= {"train.epoch_steps": length, "train.epochs": max(20, 10 * steps // length), "train.patience": 4}
    if "model.layers" not in given and "eval.fanouts" not in given:
        keys["sampler.fanouts"] = []
    return keys | (_shared_softmax(512) if _shares_negatives(given) else {})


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
    steps = max(divide_up(count, most), min(STEPS_PER_PASS, count // SMALLEST_BATCH), 1)
    return max(divide_up(count, steps), 1)


def _shares_negatives(given: Mapping[str, Any]) -> bool:
    if "link.negative_kind" in given:
        return given["link.negative_kind"] == "shared"
    has_own_loss = given.get("link.loss", "softmax") != "softmax" or "train.loss" in given
    is_many = int(given.get("link.negatives", FEWEST_SHARED)) >= FEWEST_SHARED
    return is_many and not has_own_loss and given.get("link.decoder") != "mlp"


def _shared_softmax(negatives: int) -> dict[str, Any]:
    return {"link.negative_kind": "shared", "link.loss": "softmax", "link.negatives": negatives}


def is_directed(store: Outline) -> bool:
    """Whether some training edge lacks its reverse. If none does, the edges and their reverses hash to the same sum.

    Between two types, a pair comes in only one order.
    """
    if store.undirected or store.seed_types[0] != store.seed_types[1]:
        return False
    edges, difference = store.seeds["train"].nodes, 0
    for part in slices(len(edges)):
        src, dst = edges[part].astype(np.int64).T
        forth = _native.draw_each(0, src * store.num_nodes + dst)
        back = _native.draw_each(0, dst * store.num_nodes + src)
        difference += int((forth - back).sum())
    return difference % 2**64 != 0
