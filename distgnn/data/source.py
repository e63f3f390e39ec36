"""What a reader offers to the code that writes a store."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol

import numpy as np

EDGE_ID = "\0id"  # in `Edges.data`: the edge's place in the input


class Edges(NamedTuple):
    """Some of the edges: `[n]` ids, and `[n, ...]` data by name."""

    src: np.ndarray
    dst: np.ndarray
    data: Mapping[str, np.ndarray]

    def where(self, keep: np.ndarray) -> "Edges":
        return Edges(self.src[keep], self.dst[keep], {name: values[keep] for name, values in self.data.items()})


class Source(Protocol):
    """Streams a data set, already checked: ids are in range, features are finite, and the counts agree."""

    name: str
    split_name: str
    generated: bool
    num_nodes: int
    num_edges: int  # a close estimate will do
    has_features: bool

    def labels(self) -> np.ndarray:
        """As `Store.labels`."""

    def split(self, name: str) -> np.ndarray:
        """The ids of "train", "valid" or "test"."""

    def features(self) -> Iterator[np.ndarray]:
        """`[n, width]` float32 rows, in order of id."""

    def edges(self) -> Iterator[Edges]: ...


def numbered(stream: Iterable[Edges]) -> Iterator[Edges]:
    count = 0
    for src, dst, data in stream:
        yield Edges(src, dst, {EDGE_ID: np.arange(count, count + len(src), dtype=np.int32), **data})
        count += len(src)
