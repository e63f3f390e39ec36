"""A set of examples, such as a split or the seeds of a batch."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from distgnn.graph.arrays import distinct


class SharedNegatives(NamedTuple):
    """`[groups, m]` nodes, and how many of their type each stands for.

    A pair has the group whose number is that of the end that it keeps, modulo `groups`.
    """

    nodes: np.ndarray
    weights: np.ndarray


class Seeds:
    """n examples, each about k nodes: one node, a pair, or in a training batch a pair and its negatives.

    Args:
        nodes: `[n, k]` ids.
        labels: `[n, ...]`, where the examples have labels.
        times: `[n]` int64, where each example is asked at a time of its own.
        edges: `[m, 2]` edges that would give the answers away, and that no block may hold. A part of the seeds keeps
            all of them, so that a step sees the same graph however it is shared out.
        label_rows: Each example's row, where `labels` is a larger table. Only the rows that are asked for are read.
        edge_ids: `[n]`, where each example is a row of the edge table or of a database's target: that row's number.
        features: `[n, w]` float32, such a row's own encoded columns. Only `train.task=edge` has them.
        relations: `[n]`, such a row's relation, where the graph has several.
        shared: Negatives that replace the dst of every pair, and perhaps then those that replace its src. A part of
            the seeds keeps all of them.
    """

    def __init__(
        self,
        nodes: np.ndarray,
        labels: np.ndarray | None = None,
        times: np.ndarray | None = None,
        edges: np.ndarray | None = None,
        *,
        label_rows: np.ndarray | None = None,
        edge_ids: np.ndarray | None = None,
        features: np.ndarray | None = None,
        relations: np.ndarray | None = None,
        shared: tuple[SharedNegatives, ...] = (),
    ) -> None:
        self.nodes, self.times, self.edges = nodes, times, edges
        self._labels, self._label_rows = labels, label_rows
        self.edge_ids, self.features, self.relations = edge_ids, features, relations
        self.shared = shared

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, rows: np.ndarray | slice) -> Seeds:
        """Some of the examples, with their own labels only."""

        def some(array: np.ndarray | None) -> np.ndarray | None:
            return None if array is None else array[rows]

        return Seeds(
            self.nodes[rows],
            None if self._labels is None else self.labels_of(rows),
            some(self.times),
            self.edges,
            edge_ids=some(self.edge_ids),
            features=some(self.features),
            relations=some(self.relations),
            shared=self.shared,
        )

    @cached_property
    def all_nodes(self) -> np.ndarray:
        """Those whose outputs a loss gets: each seed's in turn or, with shared negatives, each once, sorted."""
        if not self.shared or len(self) == 0:
            return self.nodes.ravel()
        return distinct(np.concatenate([self.nodes, *(negatives.nodes for negatives in self.shared)], axis=None))

    @property
    def all_times(self) -> np.ndarray | None:
        """Where seeds have times, one for each of `all_nodes`."""
        return None if self.times is None else np.repeat(self.times, self.nodes.shape[1])

    @property
    def labels(self) -> np.ndarray:
        return self.labels_of(slice(None))

    def labels_of(self, rows: np.ndarray | slice, columns: slice | None = None) -> np.ndarray:
        """The labels of some examples, and of several labels per example only those in `columns`."""
        assert self._labels is not None, "these seeds have no labels"
        table = self._labels if columns is None else self._labels[:, columns]
        return table[rows if self._label_rows is None else self._label_rows[rows]]
