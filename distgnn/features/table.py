"""Rows by node, wherever they lie: features or a layer's outputs, on this host or spread over several."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from distgnn.graph.arrays import take
from distgnn.graph.folder import open_folder
from distgnn.partition.holdings import Spread
from distgnn.partition.peers import Peers, Pending, Requests
from distgnn.partition.routing import Route

# Starts to read some rows of another host's partitions.
ReadRemote = Callable[[int, Requests], Pending[Mapping[int, np.ndarray]]]


class Found(NamedTuple):
    """Some nodes' rows, in the type that they are stored in.

    Attributes:
        pieces: At least one. They may be shared and read-only.
        places: Each node's row, once the pieces are laid end to end.
        moved: Bytes sent to other hosts and received from them.
    """

    pieces: list[np.ndarray]
    places: np.ndarray
    moved: int = 0

    def in_order(self) -> np.ndarray:
        if len(self.pieces) == 1:  # each piece keeps its nodes' order
            return self.pieces[0]
        return np.concatenate(self.pieces)[self.places]


class WholeTable:
    """All rows are on this host. `places` gives each node's row where that is not its id."""

    def __init__(self, array: np.ndarray, places: np.ndarray | None = None) -> None:
        self.array = array
        self.places = places
        self.held = [array]

    def held_places(self, nodes: np.ndarray) -> np.ndarray:
        return nodes if self.places is None else take(self.places, nodes)

    def read(self, nodes: np.ndarray) -> Found:
        return Found([take(self.array, self.held_places(nodes))], np.arange(len(nodes)))


class SpreadTable:
    """Each row is with its node's partition. This host's are read directly, and each other host is asked once.

    Args:
        no_rows: An empty array with the rows' type and width.
        parts: The rows of this host's partitions.
        rows: Each node's row in its partition.
        cache: This host's copies of other hosts' `features`, and each node's place there in `slots`.
    """

    def __init__(
        self,
        spread: Spread,
        no_rows: np.ndarray,
        parts: Mapping[int, np.ndarray],
        rows: np.ndarray,
        read_remote: ReadRemote,
        cache: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self._spread = spread
        self._no_rows = no_rows
        self._rows = rows
        self._read_remote = read_remote
        self._arrays = dict(parts)
        self._slots = None
        if cache is not None:
            self._arrays[len(spread.hosts)] = cache["features"]  # a route's last group
            self._slots = cache["slots"]
        self.held = [no_rows, *self._arrays.values()]

        # Per group of a route, where its rows start in `held`, or -1.
        self._starts = np.full(len(spread.hosts) + 1, -1, rows.dtype)
        start = 0
        for group, array in self._arrays.items():
            self._starts[group] = start
            start += len(array)

    @classmethod
    def of_features(cls, spread: Spread, no_rows: np.ndarray, peers: Peers) -> "SpreadTable":
        parts = {part: open_folder(path)["features"] for part, path in spread.parts.items()}
        cache = None if spread.cache is None else open_folder(spread.cache)
        return cls(spread, no_rows, parts, spread.rows, peers.features, cache)

    def held_places(self, nodes: np.ndarray) -> np.ndarray:
        """Each node's row once the arrays of `held` are laid end to end, or -1 if only another host has it."""
        starts = self._starts[take(self._spread.owners, nodes)]
        places = np.where(starts >= 0, starts + take(self._rows, nodes), -1)
        if self._slots is None:
            return places
        slots = take(self._slots, nodes)
        return np.where(slots >= 0, self._starts[-1] + slots, places)

    def read(self, nodes: np.ndarray) -> Found:
        if len(nodes) == 0:
            return Found([self._no_rows], np.empty(0, np.int64))
        route = Route(self._spread, nodes, self._rows, self._slots)
        pieces = route.gather(here=self._read_held, away=self._read_remote)
        return Found(pieces, route.places, route.moved)

    def _read_held(self, requests: Requests) -> dict[int, np.ndarray]:
        return {group: take(self._arrays[group], rows) for group, rows in requests.items()}


# `held` has this host's rows, in at least one array. Any thread may call the methods.
Table = WholeTable | SpreadTable
