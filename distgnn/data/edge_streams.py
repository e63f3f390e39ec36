"""Edges on their way from a reader to the store, some at a time."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from distgnn.graph.arrays import slices

# Names in `Edges.data` that no column can have.
EDGE_ID = "\0id"  # the edge's place in the input; needed only where that is not its place in the stream
PERIOD = "\0period"  # int8: the position in SPLITS of the first split that may see the edge, or NEVER
TIME = "\0time"  # int64 ticks
RELATION = "\0relation"  # int32
ENCODED = "\0encoded"  # `[n, width]` float32, for models
MIRRORED = "\0mirrored"  # bool: whether it is a reverse that an undirected graph's input lacked
NEVER = 3
EDGE_BYTES_AT_ONCE = 32 << 20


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


def with_data(stream: Iterable[Edges], arrays: Mapping[str, np.ndarray], notes: list[str]) -> Iterator[Edges]:
    """Add EDGE_ID and `arrays`, which have a row for each edge of the stream. Leave out edges of relation -1."""
    start = unknown = 0
    for src, dst, data in stream:
        part = slice(start, start + len(src))
        added = {name: array[part] for name, array in arrays.items()}
        edges = Edges(src, dst, {EDGE_ID: np.arange(part.start, part.stop), **data, **added})
        if RELATION in added and (added[RELATION] < 0).any():
            edges = edges.where(added[RELATION] >= 0)
        start, unknown = part.stop, unknown + len(src) - len(edges.src)
        yield edges
    if unknown:
        notes.append(f"warning: {unknown:,} edges are of relations that the run does not know, and are left out")
