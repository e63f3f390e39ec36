"""Where one host finds its data."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from distgnn.graph.folder import open_folder


@dataclass(frozen=True)
class Spread:
    """One host's view of a graph that is split over several. The paths are folders that `shipments` describes.

    Attributes:
        host: This host's number.
        hosts: Each partition's host.
        parts: This host's partitions.
        replicated: Whether the host's store has all edges, so that its parts need only features.
    """

    host: int
    hosts: tuple[int, ...]
    layout: Path
    parts: Mapping[int, Path]
    cache: Path | None
    replicated: bool

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return open_folder(self.layout)

    @property
    def owners(self) -> np.ndarray:
        """Each node's partition."""
        return self._arrays["owners"]

    @property
    def rows(self) -> np.ndarray:
        """Each node's row in its partition."""
        return self._arrays["rows"]

    @property
    def scratch(self) -> Path:
        """Where layers' outputs go: beside the shipments."""
        return self.layout.parent

    def by_partition(self, nodes: np.ndarray) -> np.ndarray:
        """The nodes in order of their host, and then of their partition."""
        turns = np.argsort(np.argsort(self.hosts, kind="stable")).astype(np.uint16)
        return nodes[np.argsort(turns[self.owners[nodes]], kind="stable")]

    def host_of(self, nodes: np.ndarray) -> np.ndarray:
        return np.array(self.hosts, np.uint16)[self.owners[nodes]]


@dataclass(frozen=True)
class Holdings:
    """What a host has on its disk: the whole store, or with `spread` its outline."""

    store: Path
    spread: Spread | None = None
    scratch: Path | None = None  # for layers' outputs; default: the run folder
