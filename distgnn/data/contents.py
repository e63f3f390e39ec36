"""What a reader is asked for, and what every reader hands to the writer."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from distgnn.data.config import DataConfig
from distgnn.data.draws import Purpose, draw, id_hashes
from distgnn.data.edge_streams import Edges, EdgeSpool
from distgnn.data.labels import Labels
from distgnn.data.schema import Schema
from distgnn.graph.clock import END_OF_TIME, Clock


@dataclass(frozen=True)
class Request:
    config: DataConfig
    task: str = "node"
    need_labels: bool = True
    like: dict[str, Any] | None = None  # a run's encoding, which is applied rather than fitted
    scoring: bool = False  # no label is read, and nothing is held out
    ids: pa.Array | None = None  # a run's ids, which keep their rows
    masks: tuple[str, ...] = ()  # edge data that hides an edge from the sampler where it is 0

    @property
    def reads_labels(self) -> bool:
        return self.task == "node" and not self.scoring

    @property
    def uses_times(self) -> bool:
        """Whether to take the times of a graph in memory."""
        return self.config.time != "none" and (self.like is None or "time" in self.like)


@dataclass
class Timeline:
    """Times are ticks, with END_OF_TIME for none.

    Attributes:
        first_times: When each node appeared. In a database, ALWAYS for the rows of a table without times.
        node_times: When each node is asked, unless there are questions. Without a time, after the last edge.
        train_until: Training sees nothing from this time on.
        horizon: No example sees anything from this time on.
        nodes_have_times: Whether a node table gave `first_times`, rather than the edges alone.
        first_edges: When each node got its first edge, where `first_times` does not tell of all nodes.
    """

    clock: Clock
    first_times: np.ndarray
    node_times: np.ndarray
    train_until: int = END_OF_TIME
    horizon: int = END_OF_TIME
    nodes_have_times: bool = False
    first_edges: np.ndarray | None = None


class Answers(NamedTuple):
    """By question: its encoded label, and whether it has one. Each is known `delay` ticks after its question."""

    features: np.ndarray
    is_known: np.ndarray
    delay: int


class Unasked(NamedTuple):
    """The target's rows that lack a link or a time, and so are no questions.

    Attributes:
        rows: Their places in the table.
        keys: The text of each of their keys, which may be empty.
        times: Ticks, or END_OF_TIME for none.
        is_test: Whether the split would have tested on them.
    """

    rows: np.ndarray
    keys: list[pa.Array]
    times: np.ndarray
    is_test: np.ndarray


@dataclass
class Questions:
    """The rows of a database's target, in its order. `settle_questions` fills in what a reader leaves open.

    Attributes:
        nodes: `[n, k]`, the node or the two nodes that each row is about.
        times: Ticks.
        periods: Each row's place in SPLITS, or NEVER. A reader sets them where the table has a split.
        features: `[n, width]` float32, the own columns of a row that is about two nodes.
        in_graph: Whether the rows are also nodes or edges of the graph.
        asked_at: Each row sees what is before this time, which `data.test_until` may make earlier than its own.
        answers: Under `data.label_delay`.
    """

    nodes: np.ndarray
    times: np.ndarray | None = None
    labels: Labels | None = None
    periods: np.ndarray | None = None
    features: np.ndarray | None = None
    in_graph: bool = False
    asked_at: np.ndarray | None = None
    answers: Answers | None = None
    unasked: Unasked | None = None


class Links(NamedTuple):
    """As the `Store` attributes of these names."""

    splits: Mapping[str, np.ndarray]
    negatives: Mapping[str, np.ndarray]
    negative_pairs: Mapping[str, np.ndarray]


@dataclass
class Contents:
    """Already checked: rows are in range, and features are finite. Edge data may have NaN for a missing value."""

    name: str
    num_nodes: int
    num_edges: int  # in the input, with any that the stream leaves out
    edges: Iterable[Edges]  # a spool, or else read only once
    undirected: bool
    edge_data: list[str] = field(default_factory=list)
    edge_features: list[str] = field(default_factory=list)  # edge data to sum up, unless the config names others
    features: Callable[[], Iterator[np.ndarray]] | None = None  # `[n, width]` float32 rows, in order
    mean_of: str | None = None  # edge data whose mean over a node's in-edges stands in for features
    generated: bool = False
    has_own_recipes: bool = False  # as a benchmark's data has, so that a run chooses no keys for it
    ids: pa.Array | None = None  # without them, a node's id is its row
    labels: Labels | None = None  # by node, by question, or for the edge task by edge id
    questions: Questions | None = None
    target_links: np.ndarray | None = None  # `[rows, links]` nodes or -1, which name the rows of a target without ids
    unlabelled_test: np.ndarray | None = None  # the questions, or else the nodes, that a given split has as such
    splits: Mapping[str, np.ndarray] | None = None  # of nodes, as `split_nodes` sets them
    links: Links | None = None  # where the data set comes with them
    schema: Schema = field(default_factory=Schema)
    timeline: Timeline | None = None  # with it, the edges have TIME
    inferred: dict[str, Any] = field(default_factory=dict)  # values for keys that the config leaves open
    encoding: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    meta: dict[str, Any] = field(default_factory=dict)  # for the manifest, and no part of the fingerprint

    def spooled_edges(self, scratch: Path) -> EdgeSpool:
        """For a caller that reads them before the writer does."""
        if not isinstance(self.edges, EdgeSpool):
            self.edges = EdgeSpool(scratch / "edges", self.edges)
        return self.edges

    def all_ids(self) -> pa.Array:
        return pa.array(np.arange(self.num_nodes)) if self.ids is None else self.ids

    def id_hashes(self) -> np.ndarray:
        """A counter for each node, which depends on its type and its id alone."""
        hashes, type_of = id_hashes(self.all_ids()), self.schema.type_of
        return hashes if type_of is None else hashes + type_of.astype(np.uint64)

    def node_hashes(self) -> np.ndarray:
        """Bits that may be added up for a pair. With `id_hashes`, 12 and 34 would add up as 14 and 32 do."""
        return draw(0, Purpose.ID, self.id_hashes())

    def nodes_of_type(self, number: int) -> np.ndarray:
        type_of = self.schema.type_of
        return np.arange(self.num_nodes) if type_of is None else np.flatnonzero(type_of == number)

    def is_plain(self, task: str) -> bool:
        """Whether the store needs no schema, and models take no features of edges."""
        return not self.schema.is_typed and self.timeline is None and task != "edge" and self.questions is None
