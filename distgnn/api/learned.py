"""Which kinds of node a new run learns vectors for, and how wide those are."""

import numpy as np

from distgnn._console import say
from distgnn.api.saved import Saved
from distgnn.config import Config
from distgnn.errors import ConfigError, require, suggest
from distgnn.graph import Outline
from distgnn.nn.config import KINDS
from distgnn.training.tasks.task import Task

USUAL_WIDTH = 64
# A kind of node with fewer edges than this per node and relation is one of events, each of which is seen too rarely.
FEWEST_EDGES = 3


def settle_embeddings(config: Config, store: Outline, task: Task, earlier: Saved | None) -> None:
    """Give `model.embeddings` and `model.embedded` their values, which the run then keeps."""
    model, names = config.model, [kind.name for kind in store.node_types]
    for name in set(model.embedded) - set(names):
        raise ConfigError(
            f"model.embedded has {name!r}, but the node types are {', '.join(names)}.{suggest(name, names)}"
        )
    if earlier is not None:
        _follow(config, earlier)
    has_nothing_else = task.reads != "node" and (model.kind == "lightgcn" or not config.sampler.fanouts)
    if not model.embedded:
        is_asked = model.embeddings is not None or (has_nothing_else and model.kind in KINDS)
        model.embedded = [names[i] for i in (_recurring(store) if is_asked else _unasked(config, store, task))]
    if model.embeddings is None:
        model.embeddings = 0 if not model.embedded else task.out_dim if has_nothing_else else USUAL_WIDTH
    if model.embeddings == 0:
        model.embedded = []
        return
    count = sum(kind.num_nodes for kind in store.node_types if kind.name in model.embedded)
    kinds = f" ({', '.join(model.embedded)})" if len(names) > 1 else ""
    say(f"embeddings: {model.embeddings} wide, for {count:,} nodes{kinds}")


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
    relations_to = np.bincount([dst for _, dst in store.relation_types], minlength=len(store.node_types))
    found = []
    for number, kind in enumerate(store.node_types):
        edges = sum(int(store.indptr[stop] - store.indptr[start]) for start, stop in kind.ranges)
        if number in store.seed_types or edges >= FEWEST_EDGES * kind.num_nodes * relations_to[number]:
            found.append(number)
    return found


def _unasked(config: Config, store: Outline, task: Task) -> list[int]:
    return []
