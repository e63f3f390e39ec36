"""What every host knows of a store."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from distgnn.graph.graph import Graph
from distgnn.graph.seeds import Seeds
from distgnn.storage.manifest import damaged

if TYPE_CHECKING:
    import pyarrow as pa


class EdgeColumn(NamedTuple):
    """What one edge has of some edge data."""

    shape: tuple[int, ...]
    dtype: np.dtype


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Outline:
    """A store without its features and, as a rule, its edges: all that a host needs beside its partitions.

    A *row* is one of the user's nodes. It is also the graph's node of that number, except under time cuts: the graph
    is then several disjoint copies, in which row r is node r, r + num_rows and so on, and each split has its own copy.

    Attributes:
        name: Where the data came from.
        generated: Whether it is generated rather than real.
        fingerprint: A hash of the whole store's contents.
        task: "node" or "link".
        undirected: Whether each edge's reverse was added.
        indptr: The graph's, which gives every node's in-degree.
        graph: None, unless this host has all edges.
        num_edge_ids: The graph's.
        edge_columns: The graph's edge data, by name.
        labels: `[num_nodes]` int64 classes, or for several labels per node `[num_nodes, num_classes]` int8 of 0
            and 1. -1 is "unlabelled". For regression, `[num_nodes]` floats with NaN for none, and one class. None
            where nodes have no labels, as in a link store.
        class_names: One per class, or with several labels per node, one per label.
        splits: The sorted ids of the labelled nodes in "train", "valid" and "test". In a link store, `[n, 2]` edges
            as (src, dst), of which only the training ones are in the graph.
        negatives: By split, `[n, k]` other targets for each of its edges, where the data set gives them.
        negative_pairs: By split, `[m, 2]` non-edges that all of its edges are ranked against.
        encoding: The columns that were read and all that was fitted, as JSON. `prepare_like` repeats it.
        notes: What was inferred while preparing, and lines that start with "warning: ".
    """

    path: Path
    name: str
    generated: bool
    fingerprint: str
    task: str
    undirected: bool
    indptr: np.ndarray
    graph: Graph | None
    num_edge_ids: int
    edge_columns: Mapping[str, EdgeColumn]
    num_features: int
    labels: np.ndarray | None
    class_names: list[str]
    splits: Mapping[str, np.ndarray]
    negatives: Mapping[str, np.ndarray]
    negative_pairs: Mapping[str, np.ndarray]
    encoding: dict[str, Any]
    notes: list[str]
    _random_edge_seed: int | None
    _arrays: Mapping[str, np.ndarray]

    @cached_property
    def seeds(self) -> Mapping[str, Seeds]:
        """The examples of each split."""
        if self.task == "link":
            return {name: Seeds(edges) for name, edges in self.splits.items()}
        return {name: Seeds(nodes[:, None], self.labels, label_rows=nodes) for name, nodes in self.splits.items()}

    @property
    def num_nodes(self) -> int:
        return len(self.indptr) - 1

    @property
    def num_edges(self) -> int:
        return int(self.indptr[-1])

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def multilabel(self) -> bool:
        return self.labels is not None and self.labels.ndim == 2

    @property
    def regression(self) -> bool:
        return self.labels is not None and self.labels.dtype.kind == "f"

    @property
    def num_rows(self) -> int:
        return len(self._arrays["copy"]) if "copy" in self._arrays else self.num_nodes

    @property
    def input_rows(self) -> np.ndarray:
        """The rows that the input had, in its order. A store that is numbered like an earlier one may have others."""
        return self._arrays["input_rows"] if "input_rows" in self._arrays else np.arange(self.num_rows)

    def ids(self, rows: np.ndarray) -> pa.Array:
        """The ids of these rows exactly as given: integers or text, or the rows' numbers where there were no ids."""
        return self._ids.take(np.asarray(rows, np.int64))

    def rows_of(self, ids: pa.Array) -> np.ndarray:
        """The row of each id, or -1 if it is unknown. Integer ids may be given as text."""
        from distgnn.graph.node_ids import find

        return find(ids, self._ids).astype(np.int64)

    def nodes_of(self, rows: np.ndarray) -> np.ndarray:
        """The node that predicts for each row. Under time cuts, it lies in the copy of the row's split, or the last."""
        rows = np.asarray(rows, np.int64)
        if "copy" not in self._arrays:
            return rows
        return rows + self._copies[rows].astype(np.int64) * self.num_rows

    @cached_property
    def _copies(self) -> np.ndarray:
        copies = np.full(self.num_rows, self.num_nodes // self.num_rows - 1, np.int8)
        for nodes in self.splits.values():
            rows = self.rows_of_nodes(nodes)
            copies[rows] = self._arrays["copy"][rows]
        return copies

    def rows_of_nodes(self, nodes: np.ndarray) -> np.ndarray:
        return np.asarray(nodes, np.int64) % self.num_rows

    @cached_property
    def _ids(self) -> pa.Array:
        from distgnn.graph.node_ids import from_arrays

        try:
            return from_arrays(self._arrays, self.num_rows)
        except (ValueError, KeyError) as error:
            raise damaged(self.path, f"its ids cannot be read ({error})") from None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"
