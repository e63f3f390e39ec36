"""The splits, and the labels in each."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from distgnn.api.inspection.text import Rows, listing, short, with_share
from distgnn.data.link_split import among, pair_keys
from distgnn.graph import Store
from distgnn.graph.arrays import slices
from distgnn.graph.folder import damaged
from distgnn.graph.store import SPLITS
from distgnn.training.tasks.classification import RARE

MOST_ROWS = 20


def balance(store: Store) -> tuple[Rows, list[str]]:
    """A table with a column per split, and what looks wrong in it."""
    sizes = [f"{len(store.splits[name]):,}" for name in SPLITS]
    rows = [["split", *SPLITS], ["edges" if store.task == "link" else "nodes", *sizes]]
    if store.task == "link":
        return [*rows, ["negatives", *(_negatives(store, name) for name in SPLITS)]], []
    more, doubts = _values(store) if store.regression else _classes(store)
    return rows + more, doubts


def split_doubts(store: Store) -> Iterator[str]:
    if store.task == "node" and store.num_classes == 0:
        yield "there are no labels; set data.label, or train.task=link"
        return
    for name in SPLITS:
        if len(store.splits[name]) == 0:
            yield f"the {name} split has no {'edge' if store.task == 'link' else 'labelled node'}"
    for one, other in combinations(SPLITS, 2):
        small, large = sorted((store.splits[one], store.splits[other]), key=len)
        known = np.sort(_keys(store, small))
        if shared := sum(np.count_nonzero(among(_keys(store, large[part]), known)) for part in slices(len(large))):
            unit = "edges" if store.task == "link" else "nodes"
            yield f"the {one} and {other} splits overlap in {shared:,} {unit}, which inflates scores"


def _keys(store: Store, examples: np.ndarray) -> np.ndarray:
    if store.task != "link":
        return store.rows_of_nodes(examples)
    return pair_keys(examples[:, 0], examples[:, 1], store.graph.num_nodes)


def _negatives(store: Store, name: str) -> str:
    if name in store.negatives:
        return f"{store.negatives[name].shape[1]:,} per edge"
    return f"{len(store.negative_pairs[name]):,}" if name in store.negative_pairs else "-"


def _labels_in(store: Store, name: str) -> Iterator[np.ndarray]:
    nodes = store.splits[name]
    return (store.labels[nodes[part]] for part in slices(len(nodes), max(1, (1 << 22) // store.labels[:1].size)))


def _values(store: Store) -> tuple[Rows, list[str]]:
    rows, doubts = [["mean"], ["deviation"], ["min"], ["max"]], []
    for name in SPLITS:
        values = store.labels[store.splits[name]].astype(np.float64)
        for row, statistic in zip(rows, (values.mean, values.std, values.min, values.max), strict=True):
            row.append(f"{statistic():.4g}" if len(values) else "-")
        if len(values) and values.min() == values.max():
            doubts.append(f"all {name} nodes have the same label")
    return rows, doubts


def _classes(store: Store) -> tuple[Rows, list[str]]:
    """With several labels per node, a class stands for one label's positives."""
    counts = np.zeros((len(SPLITS), store.num_classes), np.int64)
    for found, name in zip(counts, SPLITS, strict=True):
        for labels in _labels_in(store, name):
            if not -store.multilabel <= labels.min() <= labels.max() < max(2, store.num_classes):
                raise damaged(store.path, f"a {name} node's label is out of range")
            found += (labels == 1).sum(axis=0) if store.multilabel else np.bincount(labels, minlength=len(found))
    sizes, totals, names = [len(store.splits[name]) for name in SPLITS], counts.sum(axis=0), store.class_names
    word, plural = ("label", "labels") if store.multilabel else ("class", "classes")

    order = np.arange(store.num_classes)
    if len(order) > MOST_ROWS:  # the most and the least frequent
        order = np.delete(np.argsort(-totals, kind="stable"), slice(MOST_ROWS // 2, -MOST_ROWS // 2))
    rows = [[f"{word} {short(names[c])}", *map(with_share, counts[:, c].tolist(), sizes)] for c in order]
    if hidden := store.num_classes - len(order):
        rows.insert(MOST_ROWS // 2, [f"({hidden:,} more)", "", "", ""])

    doubts = []
    if sizes[0] and len(unseen := np.flatnonzero((counts[0] == 0) & (totals > 0))):
        doubts.append(f"{plural} that are scored but have no training node: {listing([names[c] for c in unseen])}")
    for name, found in () if store.multilabel else zip(SPLITS, counts, strict=True):
        if np.count_nonzero(found) == 1:
            doubts.append(f"all {name} nodes have the same label")
    if store.num_classes == 2 and not store.multilabel and 0 < counts[0, 1] < RARE * sizes[0]:
        doubts.append(
            f"the positive class, {short(names[1])}, has only {with_share(counts[0, 1], sizes[0])} of the training "
            "nodes; judge by average precision rather than accuracy, and try train.class_weights=balanced"
        )
    return rows, doubts
