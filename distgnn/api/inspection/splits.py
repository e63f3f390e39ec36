"""The splits, and what is in each."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from distgnn._text import Rows
from distgnn.graph import Store
from distgnn.graph.arrays import slices
from distgnn.graph.store import SPLITS
from distgnn.training.tasks.task import Task


def summary(store: Store, task: Task) -> Rows:
    """A table with a column per split."""
    sizes = [f"{len(store.seeds[name]):,}" for name in SPLITS]
    return [["split", *SPLITS], [task.wording.seeds, *sizes], *task.split_figures(store)]


def doubts(store: Store, task: Task) -> Iterator[str]:
    if store.task != "link" and store.num_classes == 0:
        yield "there are no labels; set data.label, or train.task=link"
        return
    yield from task.doubts(store)
    for name in SPLITS:
        if len(store.seeds[name]) == 0:
            yield f"the {name} split has no {task.wording.seed}"
    if store.has_questions or store.task == "edge" or (store.task == "link" and store.timed):
        return  # each row is an example of its own
    for one, other in combinations(SPLITS, 2):
        shared = _overlap(store, store.seeds[one].nodes, store.seeds[other].nodes)
        if shared > 0:
            yield f"the {one} and {other} splits overlap in {shared:,} {task.wording.seeds}, which inflates scores"


def _overlap(store: Store, one: np.ndarray, other: np.ndarray) -> int:
    """Only the smaller split is held in memory."""
    small, large = sorted((one, other), key=len)
    if len(small) == 0:
        return 0
    known, shared = np.sort(_keys(store, small)), 0
    for part in slices(len(large)):
        keys = np.sort(_keys(store, large[part]))  # searching in order stays in the cache
        shared += int(np.count_nonzero(known.take(np.searchsorted(known, keys), mode="clip") == keys))
    return shared


def _keys(store: Store, nodes: np.ndarray) -> np.ndarray:
    """One number for each seed, which is the same for its nodes in any order."""
    rows = np.sort(store.rows_of_nodes(nodes), axis=1)
    return np.ravel_multi_index(tuple(rows.T), [store.num_rows] * rows.shape[1])
