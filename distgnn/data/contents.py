"""A data set as a reader has understood it, before its edges are split and sorted."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from distgnn.data.config import DataConfig
from distgnn.data.labels import Labels
from distgnn.data.source import Edges, numbered
from distgnn.graph.arrays import slices

# Edge data that is never stored: int8, the position in SPLITS of the first split that may see the edge, or NEVER.
PERIOD, NEVER = "\0period", 3
EDGE_BYTES_AT_ONCE = 32 << 20


@dataclass(frozen=True)
class Request:
    """What a reader is asked for."""

    config: DataConfig
    task: str
    like: dict[str, Any] | None = None  # a saved encoding: nothing is then fitted or held out
    need_labels: bool = True


class EdgeSpool:
    """A stream of edges kept in a file, to be read any number of times. It yields at least once."""

    def __init__(self, path: Path, stream: Iterable[Edges]) -> None:
        self._path, self.count = path, 0
        self.names: list[str] = []
        self._record = np.dtype([("src", np.int32), ("dst", np.int32)])
        with path.open("wb") as file:
            for edges in numbered(stream):
                columns = [edges.src, edges.dst, *edges.data.values()]
                if self.count == 0:
                    self.names = list(edges.data)
                    self._record = np.dtype([(f"{i}", array.dtype, array.shape[1:]) for i, array in enumerate(columns)])
                records = np.empty(len(edges.src), self._record)
                for i, array in enumerate(columns):
                    records[f"{i}"] = array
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
    """Already checked: ids are in range, and features are finite. Edge data may have NaN for a missing value."""

    name: str
    num_nodes: int
    edges: EdgeSpool
    undirected: bool
    features: Callable[[], Iterator[np.ndarray]] | None = None  # `[n, width]` float32 rows, in order
    generated: bool = False
    ids: pa.Array | None = None
    labels: Labels | None = None
    splits: Mapping[str, np.ndarray] | None = None  # nodes
    links: Links | None = None  # where the data set comes with them
    timed: bool = False  # whether PERIOD comes from time cuts, rather than from a column
    edge_features: list[str] = field(default_factory=list)  # edge data to sum up, unless the config names others
    encoding: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
