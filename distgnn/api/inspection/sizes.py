"""The memory and disk that training needs, on one host and by partition.

The store's sizes are exact, and the others are calculated from the config. A trainer's memory is a rough guide for the
built-in models on the CPU: 0.4 GB, and four copies of each layer's input and output in a batch that shares no node.
"""

import numpy as np

from distgnn._system import available_memory
from distgnn._text import Rows, size, table
from distgnn.api.inspection.structure import Degrees
from distgnn.config import Config
from distgnn.graph import Store
from distgnn.graph.partitioner import measure, owners_of
from distgnn.graph.store import is_per_edge
from distgnn.training.tasks.task import Task

MOST_ROWS = 16
PROCESS_BYTES = 400e6  # Python and torch
ROWS_KEPT = 4  # how often a step holds each layer's input and output, gradients included


def on_one_host(store: Store, task: Task, config: Config, degrees: Degrees) -> Rows:
    graph, sampler = store.graph, config.sampler
    mask_bytes = 4 if sampler.mask else 0
    weighted = 8 if sampler.prob else mask_bytes
    hidden_layers = min(2, len(sampler.hops) - 1)  # one is read while the next is written
    halves = {"features in float16": store.features.nbytes // 2} if config.train.feature_precision == "float16" else {}
    files = {
        "features": store.features.nbytes,
        **halves,
        "edges and edge data": graph.num_edges * _edge_bytes(store),
        "offsets, labels, splits, ids": _outline_bytes(store),
        "sampler's tables, at most": 4 * graph.num_nodes + weighted * graph.num_edges,
        "layer outputs while scoring, at most": hidden_layers * graph.num_nodes * config.model.hidden * 4,
    }
    total, trainer = sum(files.values()), _trainer_bytes(store, task, config, degrees)
    return [
        ["needs on one host", ""],
        *([f"  {name}", size(count)] for name, count in files.items()),
        ["disk", size(total)],
        ["memory of a trainer, about", size(trainer)],
        ["memory for full speed, with all files cached", size(total + trainer)],
        ["memory available here", size(available_memory())],
    ]


def by_partition(store: Store, task: Task, config: Config, count: int, threads: int) -> list[str]:
    graph, method = store.graph, config.cluster.partitioner
    quality = measure(graph, store.seeds["train"].nodes, owners_of(store, count, method, threads), count, threads)
    row_bytes = store.features.shape[1] * np.dtype(config.train.feature_precision).itemsize
    held = quality.nodes * (row_bytes + 8 + graph.indices.itemsize)  # with each node's offset and id
    shared = _outline_bytes(store) + graph.num_nodes * (2 + graph.indices.itemsize)  # with each node's owner and row
    if config.cluster.replicate_graph:
        shared += graph.num_edges * _edge_bytes(store)
    else:
        held += quality.edges * _edge_bytes(store)
    loads = np.stack([quality.nodes, quality.edges, quality.train], axis=1)

    def row(name: object, load: np.ndarray, total: int) -> list[str]:
        return [str(name), *(f"{number:,}" for number in load), size(total)]

    rows = [["partition", "nodes", "in-edges", f"training {task.wording.nodes}", "size"]]
    if count <= MOST_ROWS:
        rows += map(row, range(count), loads, held)
    else:
        rows += [row("least", loads.min(axis=0), held.min()), row("most", loads.max(axis=0), held.max())]
    rows.append(["imbalance", *(f"{share:.1%}" for share in quality.imbalance.values()), ""])
    return [
        f"{count} partitions by {method}: {quality.cut:.1%} of the edges are cut ({1 - 1 / count:.1%} by chance)",
        *table(rows),
        f"a host holds its partitions, its cache of others' features, and {size(shared)} that all hosts have",
    ]


def _edge_bytes(store: Store) -> int:
    graph = store.graph
    arrays = [graph.indices, graph.edge_ids, graph.times, graph.relations, store._arrays.get("mirrored")]
    return sum(array[:1].nbytes for array in (*arrays, *graph.edge_data.values()) if array is not None)


def _outline_bytes(store: Store) -> int:
    """All of the store but its features and edges."""
    return sum(array.nbytes for name, array in store._arrays.items() if name != "features" and not is_per_edge(name))


def _trainer_bytes(store: Store, task: Task, config: Config, degrees: Degrees) -> float:
    """One trainer with the whole batch, as if no two seeds shared a neighbour until the graph runs out of nodes."""
    sample = degrees.incoming[degrees.shown][:: 1 + store.num_rows // 100_000]
    nodes, numbers = config.train.batch_size * float(task.nodes_per_seed), 0.0
    for hop, fanout in enumerate(config.sampler.fanouts, 1):
        nodes = min(nodes, store.num_rows)
        width = store.features.shape[1] if hop == len(config.sampler.fanouts) else config.model.hidden
        numbers += nodes * (width + config.model.hidden)
        # A neighbour is met in proportion to its degree.
        picks = sample if fanout < 0 else np.minimum(sample, fanout)
        nodes *= 1 + np.dot(picks, sample.astype(float)) / max(1, sample.sum())
    return PROCESS_BYTES + ROWS_KEPT * 4 * numbers
