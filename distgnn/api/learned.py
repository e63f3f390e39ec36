"""Which kinds of node a new run learns vectors for, and how wide those are."""

import numpy as np

from distgnn._console import say
from distgnn.api.saved import Saved
from distgnn.config import Config
from distgnn.errors import ConfigError, DataError, require, suggest
from distgnn.graph import Outline
from distgnn.nn.config import KINDS
from distgnn.training.embeddings.optimizer import RowOptimizer
from distgnn.training.tasks.task import Task

USUAL_WIDTH = 64
# A third of the steps then have no vectors at all.
USUAL_DROPOUT = 0.75
# A kind of node with fewer edges than this per node and relation is one of events, each of which is seen too rarely.
FEWEST_EDGES = 3
# So many vectors take 3.8 GB with Adam's state, in memory and in each checkpoint. More must be asked for.
MOST_UNASKED = 5_000_000


def settle_embeddings(config: Config, store: Outline, task: Task, earlier: Saved | None) -> None:
    """Give `model.embeddings`, `embedded` and `embedding_dropout` their values, which the run then keeps."""
    model, names = config.model, [kind.name for kind in store.node_types]
    for name in model.embedded:
        if name not in names:
            known = ", ".join(names)
            raise ConfigError(f"model.embedded has {name!r}, but the node types are {known}.{suggest(name, names)}")
    if earlier is not None:
        _follow(config, earlier)
    has_nothing_else = task.reads != "node" and _is_shallow(config)
    if not model.embedded:
        is_asked = model.embeddings is not None or (has_nothing_else and model.kind in KINDS)
        model.embedded = [names[i] for i in (_recurring(store) if is_asked else _without_features(config, store))]
    if model.embeddings is None:
        width = task.out_dim if has_nothing_else else USUAL_WIDTH
        model.embeddings = width if model.embedded else 0
    if model.embeddings == 0:
        model.embedded = []
        return
    if model.embedding_dropout is None:
        # A model of links rests on who its nodes are, and loses more by hidden vectors than new graphs gain.
        can_do_without = model.kind in KINDS and not _is_shallow(config) and task.reads != "link"
        model.embedding_dropout = USUAL_DROPOUT if can_do_without else 0.0
    RowOptimizer.of(config.optim)  # which refuses what it cannot follow
    count = sum(kind.num_nodes for kind in store.node_types if kind.name in model.embedded)
    kinds = f" ({', '.join(model.embedded)})" if len(names) > 1 else ""
    say(f"embeddings: {model.embeddings} wide, for {count:,} nodes{kinds}")


def require_more_than_vectors(config: Config, store: Outline, embedded: list[str]) -> None:
    """For a graph in which no node has a learned vector. `embedded` are the types that had them."""
    if config.model.kind not in KINDS or not _is_shallow(config) or store.own_widths is None:
        return
    if not any(store.own_widths) and all(kind.name in embedded for kind in store.node_types):
        raise DataError(
            "This graph has none of the run's ids, and its model knows nodes by their ids alone, so all scores "
            "would be equal. Check how the ids are spelled, or train with model.embeddings=0 for such graphs."
        )


def _is_shallow(config: Config) -> bool:
    """Whether no layer with weights reads a node's neighbours."""
    return config.model.kind == "lightgcn" or not config.sampler.fanouts


def _follow(config: Config, earlier: Saved) -> None:
    """A warm start has the earlier run's table, or none if that had none."""
    model, rows = config.model, earlier.rows
    if model.embeddings is None:
        model.embeddings = 0 if rows is None else rows.width
    if rows is not None:
        rule = f"{rows.width}, as in the run that train.init_from names"
        require(model.embeddings == rows.width, "model.embeddings", model.embeddings, rule)
        model.embedded = model.embedded or list(rows.types)


def _recurring(store: Outline) -> list[int]:
    """The types of the seeds, and all others but those of events."""
    enough = _edges_per_relation(store) >= FEWEST_EDGES
    return [number for number in range(len(store.node_types)) if number in store.seed_types or enough[number]]


def _without_features(config: Config, store: Outline) -> list[int]:
    """The types that get vectors unasked.

    An own model would be handed columns that it does not expect. With times, a vector carries a node's later labels
    into its earlier training examples, which pays only for the lasting tastes of users among items. OGB's node data
    has features of its own making.
    """
    is_open = "bins" in store.encoding or store.task == "link"
    if store.timed:
        is_open = store.task == "link" and store.seed_types[0] != store.seed_types[1]
    if config.model.kind not in KINDS or store.own_widths is None or not is_open:
        return []
    edges, sizes = _edges_per_relation(store), [kind.num_nodes for kind in store.node_types]
    bare = [number for number in _recurring(store) if store.own_widths[number] == 0 and edges[number] > 1]
    bare.sort(key=sizes.__getitem__)
    fitting = int(np.searchsorted(np.cumsum([sizes[number] for number in bare]), MOST_UNASKED, side="right"))
    for number in bare[fitting:]:
        name = store.node_types[number].name
        say(f"the {sizes[number]:,} nodes of type {name} have no features; model.embeddings=64 would learn some")
    return sorted(bare[:fitting])


def _edges_per_relation(store: Outline) -> np.ndarray:
    """For each node type, a node's mean number of in-edges in a relation that ends there. An event has one."""
    relations = np.bincount([dst for _, dst in store.relation_types], minlength=len(store.node_types))
    edges = [sum(store.indptr[stop] - store.indptr[start] for start, stop in kind.ranges) for kind in store.node_types]
    return np.array(edges) / np.maximum(relations * [kind.num_nodes for kind in store.node_types], 1)
