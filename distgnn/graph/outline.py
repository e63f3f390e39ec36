"""What every host knows of a store."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from distgnn.graph.clock import Clock
from distgnn.graph.derived import Derived, derived_folder
from distgnn.graph.folder import under
from distgnn.graph.graph import Graph
from distgnn.graph.seeds import Seeds
from distgnn.storage.manifest import damaged

if TYPE_CHECKING:
    import pyarrow as pa

    from distgnn.graph.id_index import IdIndex


class EdgeColumn(NamedTuple):
    """What one edge has of some edge data."""

    shape: tuple[int, ...]
    dtype: np.dtype


class NodeType(NamedTuple):
    """A kind of node. Its features are the first `num_features` columns of the table, and the others are 0."""

    name: str
    ranges: list[tuple[int, int]]  # of nodes, as (start, stop); a second one follows where a run's numbers were kept
    num_features: int

    @property
    def num_nodes(self) -> int:
        return sum(stop - start for start, stop in self.ranges)

    def nodes(self) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int64), *(np.arange(start, stop) for start, stop in self.ranges)])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Outline:
    """A store without its features and, as a rule, its edges: all that a host needs beside its partitions.

    A *row* is one of the user's nodes. It is also the graph's node of that number, except in store 2 under time cuts:
    that graph is disjoint copies, in which row r is node r, r + num_rows and so on, and each split has its own copy.

    Attributes:
        name: Where the data came from.
        generated: Whether it is generated rather than real.
        fingerprint: A hash of the whole store's contents.
        task: "node", "link" or "edge".
        undirected: Whether each edge's reverse was added.
        indptr: The graph's, which gives every node's in-degree.
        graph: None, unless this host has all edges.
        num_edge_ids: The graph's.
        edge_columns: The graph's edge data, by name.
        node_types: One, called "node", in an untyped graph.
        own_widths: For each node type, how many of its first features are its own columns, and not made from edges.
            None before format 3.
        relation_names: By the number that `graph.relations` has. One, called "edge", in a graph without relations.
        relation_types: For each relation, its src's and its dst's place in `node_types`.
        seed_types: The same for the node of an example, or for the two nodes of a pair.
        num_edge_features: The width of the edge data "features" that models take, or 0.
        clock: None in a graph without times.
        labels: `[num_nodes]` int64 classes, or for several labels per node `[num_nodes, num_classes]` int8 of 0
            and 1. -1 is "unlabelled". For regression, `[num_nodes]` floats with NaN for none, and one class. None
            where nodes have no labels, as in a link store. An edge store has them by edge id, and a store of
            questions by row.
        class_names: One per class, or with several labels per node, one per label.
        splits: The sorted ids of the labelled nodes in "train", "valid" and "test". In a link store, `[n, 2]` edges
            as (src, dst), of which only the training ones are in the graph, unless it is timed. A timed link store
            and an edge store have rows of the edge table, in its order, and all of them are in the graph. Questions
            keep their table's order too.
        negatives: By split, `[n, k]` other targets for each of its edges, where the data set gives them.
        negative_pairs: By split, `[m, 2]` non-edges that all of its edges are ranked against. In a timed store,
            pair i belongs to example i: it has that src, and is asked at that time.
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
    node_types: list[NodeType]
    own_widths: list[int] | None
    relation_names: list[str]
    relation_types: list[tuple[int, int]]
    seed_types: tuple[int, ...]
    num_edge_features: int
    clock: Clock | None
    labels: np.ndarray | None
    class_names: list[str]
    splits: Mapping[str, np.ndarray]
    negatives: Mapping[str, np.ndarray]
    negative_pairs: Mapping[str, np.ndarray]
    encoding: dict[str, Any]
    notes: list[str]
    _id_types: list[str]  # Arrow's name for those of each node type
    _random_edge_seed: int | None
    _arrays: Mapping[str, np.ndarray]

    @cached_property
    def seeds(self) -> Mapping[str, Seeds]:
        """The examples of each split."""
        if self.task != "node" or self.has_questions:
            return {name: self._table_rows(name) for name in self.splits}
        return {
            name: Seeds(nodes[:, None], self.labels, self._arrays.get(f"split_times/{name}"), label_rows=nodes)
            for name, nodes in self.splits.items()
        }

    def with_fewer(self, split: str, most: int) -> Outline:
        """The same store, with at most so many of a split's examples, evenly spread."""
        count = len(self.splits[split])
        if count <= most:
            return self
        rows = np.arange(most) * count // most

        def thinned(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            of_split = (name for name in arrays if name.rpartition("/")[2] == split and len(arrays[name]) == count)
            return {**arrays, **{name: arrays[name][rows] for name in of_split if not name.startswith("edge/")}}

        return replace(
            self,
            splits=thinned(self.splits),
            negatives=thinned(self.negatives),
            negative_pairs=thinned(self.negative_pairs),
            _arrays=thinned(self._arrays),
        )

    @property
    def unsplit_seeds(self) -> Seeds:
        """Of edges or questions, the rows that no split has: those without a label, and all of a new graph."""
        return self._table_rows("rest")

    @property
    def has_questions(self) -> bool:
        """Whether the examples are the rows of a database's target, which may ask about a node many times."""
        return "questions" in self.encoding

    @property
    def unlabelled_test(self) -> np.ndarray:
        """A database's test rows that lack a label, and so are no seeds: the questions' rows, or else the nodes."""
        return self._arrays.get("unlabelled_test", np.empty(0, np.int64))

    @property
    def unasked(self) -> dict[str, np.ndarray]:
        """The arrays that describe the target's rows which are no questions. Empty where there are none."""
        return under("unasked/", self._arrays)

    @property
    def target_links(self) -> np.ndarray:
        """Of a target of nodes that has no ids, `[rows, links]`: the nodes that each row's keys point to, or -1."""
        return self._arrays["target_links"]

    def own_times(self, seeds: Seeds) -> np.ndarray | None:
        """The times that these seeds have in their table. `data.test_until` may have them asked earlier."""
        if not self.has_questions or seeds.edge_ids is None:
            return seeds.times
        return self._arrays["question_times"][seeds.edge_ids] if "question_times" in self._arrays else None

    def _table_rows(self, name: str) -> Seeds:
        nodes, edge_ids = self._arrays[f"split/{name}"], self._arrays.get(f"split_ids/{name}")
        return Seeds(
            nodes[:, None] if nodes.ndim == 1 else nodes,
            self.labels,
            self._arrays.get(f"split_times/{name}"),
            label_rows=edge_ids,
            edge_ids=edge_ids,
            features=self._arrays.get(f"split_features/{name}"),
            relations=self._arrays.get(f"split_relations/{name}"),
        )

    @property
    def timed(self) -> bool:
        return self.clock is not None

    @property
    def end_time(self) -> int:
        """Of a timed store, the first tick at which all edges are known."""
        return int(self._arrays["time_range"][1]) + 1

    @property
    def start_time(self) -> int:
        """Of a timed store, the time of its first edge."""
        return int(self._arrays["time_range"][0])

    @property
    def node_times(self) -> np.ndarray:
        """Of a timed node store, when each node is asked in its split: at its own time, or else at the split's cut."""
        return self._arrays["node_times"]

    @property
    def asks_nodes_at_own_times(self) -> bool:
        """Whether the examples are nodes whose `first_times` say when to ask, and not just when they appeared."""
        if self.task != "node" or "first_times" not in self._arrays:
            return False
        if self.has_questions:
            return bool(self.encoding["questions"]["in_graph"] and self.encoding["questions"]["timed"])
        is_from_arrays = "columns" not in self.encoding
        return is_from_arrays or self.encoding["time"].get("node_column") is not None

    @property
    def first_times(self) -> np.ndarray:
        """Of timed links, edges, questions or nodes: when each node first appears, or END_OF_TIME if it never does."""
        return self._arrays["first_times"]

    @property
    def row_times(self) -> np.ndarray:
        """Of a timed database, the times of its dated tables' rows, whether or not the target's rows have any."""
        return self._arrays["row_times" if "row_times" in self._arrays else "first_times"]

    def existing(self, node_type: int, at: int | None = None) -> np.ndarray:
        """The input's rows of this type, in its order. With `at`, without those that appear only after that time."""
        rows = self.input_rows
        rows = rows[self.types_of(rows) == node_type]
        return rows if at is None or "first_times" not in self._arrays else rows[self.first_times[rows] <= at]

    def arrivals(self) -> np.ndarray:
        """Of a timed link store, the nodes that can be a link's dst, by `first_times` and then by a hash of the id.

        So those that exist by some time are a prefix, which no later row changes.
        """
        return self._arrays["arrivals"]

    @property
    def num_relations(self) -> int:
        return len(self.relation_names)

    @property
    def has_reverses(self) -> bool:
        """Whether an edge may also be in the graph the other way round, in its own relation or in another."""
        return self.undirected or self.num_relations > 1

    def types_of(self, nodes: np.ndarray) -> np.ndarray:
        """Each node's place in `node_types`."""
        starts, numbers = self._type_starts
        return numbers[starts.searchsorted(nodes, side="right") - 1]

    @cached_property
    def _type_starts(self) -> np.ndarray:
        ranges = sorted((start, number) for number, kind in enumerate(self.node_types) for start, _ in kind.ranges)
        return np.array(ranges).T.copy()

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

    def has_rows(self, rows: np.ndarray) -> np.ndarray:
        """Which of these, which may be -1, are among `input_rows`."""
        return (rows >= 0) & self._is_input[rows] if "input_rows" in self._arrays else rows >= 0

    @cached_property
    def _is_input(self) -> np.ndarray:
        flags = np.zeros(self.num_rows, bool)
        flags[self.input_rows] = True
        return flags

    def ids(self, rows: np.ndarray) -> pa.Array:
        """The ids of these rows exactly as given: integers or text, or the rows' numbers where there were no ids."""
        import pyarrow as pa

        rows = np.asarray(rows, np.int64)
        if self._ids is None or "ids" in self._arrays:
            ids = pa.array(rows if self._ids is None else self._arrays["ids"][rows])
        else:
            ids = self._ids.take(rows)
        if len(self.node_types) > 1:  # the stored ids are text if those of any type are
            wanted = {self._id_types[number] for number in np.bincount(self.types_of(rows)).nonzero()[0]}
            if len(wanted) == 1 and wanted != {str(ids.type)}:
                return ids.cast(wanted.pop())
        return ids

    def rows_of(self, ids: pa.Array | np.ndarray, node_type: int | None = None) -> np.ndarray:
        """The row of each id, or -1 if it is unknown. Integer ids may be given as text, and text as Python strings.

        An id is unique within its type, which by default is that of an example's first node.
        """
        number = self.seed_types[0] if node_type is None else node_type
        if number not in self._id_indexes:
            from distgnn.graph.id_index import IdIndex

            ranges = self.node_types[number].ranges if len(self.node_types) > 1 else [(0, self.num_rows)]
            derived = Derived(derived_folder(self.path, self.fingerprint))
            self._id_indexes[number] = IdIndex(self._ids, ranges, partial(derived.get, ("ids-v1", number)))
        return self._id_indexes[number].find(ids)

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
    def _id_indexes(self) -> dict[int, IdIndex]:
        return {}

    @cached_property
    def _ids(self) -> pa.Array | None:
        """None where a row's id is its number."""
        from distgnn.graph.node_ids import from_arrays

        if "ids" not in self._arrays and "ids/text" not in self._arrays:
            return None
        try:
            return from_arrays(self._arrays, self.num_rows)
        except (ValueError, KeyError) as error:
            raise damaged(self.path, f"its ids cannot be read ({error})") from None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"
