"""What a reader is asked for, and what every reader hands to the writer."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from distgnn.data.config import DataConfig
from distgnn.data.labels import Labels
from distgnn.graph.arrays import slices

# Two names in `Edges.data` that no column can have.
EDGE_ID = "\0id"  # the edge's place in the input; needed only where that is not its place in the stream
PERIOD = "\0period"  # int8: the position in SPLITS of the first split that may see the edge, or NEVER
NEVER = 3
EDGE_BYTES_AT_ONCE = 32 << 20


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


class Edges(NamedTuple):
    """Some of the edges: `[n]` rows of nodes, and `[n, ...]` data by name."""

    src: np.ndarray
    dst: np.ndarray
    data: Mapping[str, np.ndarray]

    def where(self, keep: np.ndarray) -> "Edges":
        return Edges(self.src[keep], self.dst[keep], {name: values[keep] for name, values in self.data.items()})


class EdgeSpool:
    """Edges kept in a file, to be read any number of times. It yields at least once."""

    def __init__(self, path: Path, stream: Iterable[Edges] = ()) -> None:
        self._path, self.count = path, 0
        self.names: list[str] = []
        self._record = np.dtype([("src", np.int32), ("dst", np.int32)])
        path.write_bytes(b"")
        for edges in stream:
            self.add(edges)

    def add(self, edges: Edges) -> None:
        columns = [edges.src, edges.dst, *edges.data.values()]
        if self.count == 0:
            self.names = list(edges.data)
            self._record = np.dtype([(f"{i}", array.dtype, array.shape[1:]) for i, array in enumerate(columns)])
        records = np.empty(len(edges.src), self._record)
        for i, array in enumerate(columns):
            records[f"{i}"] = array
        with self._path.open("ab") as file:
            file.write(records.view(np.uint8).data)
        self.count += len(records)

    def __iter__(self) -> Iterator[Edges]:
        with self._path.open("rb") as file:
            for part in slices(max(1, self.count), max(1, EDGE_BYTES_AT_ONCE // self._record.itemsize)):
                records = np.fromfile(file, self._record, part.stop - part.start)
                src, dst, *data = (records[name] for name in self._record.names or ())
                yield Edges(src, dst, dict(zip(self.names, data, strict=True)))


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
    ids: pa.Array | None = None  # without them, a node's id is its row
    labels: Labels | None = None
    splits: Mapping[str, np.ndarray] | None = None  # of nodes, as `split_nodes` sets them
    links: Links | None = None  # where the data set comes with them
    timed: bool = False  # whether PERIOD comes from time cuts, rather than from a given split
    inferred: dict[str, Any] = field(default_factory=dict)  # values for keys that the config leaves open
    encoding: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def all_ids(self) -> pa.Array:
        return pa.array(np.arange(self.num_nodes)) if self.ids is None else self.ids
