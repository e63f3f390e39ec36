"""What hosts get of a store. Each kind is cut from the store piece by piece, and kept as a folder of arrays."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from distgnn._system import usable_cores
from distgnn.graph import Graph, Store
from distgnn.graph.arrays import divide_up, entries_of, slices, take
from distgnn.graph.derived import Arrays
from distgnn.graph.folder import open_folder, read_manifest, write_folder
from distgnn.graph.half import to_half
from distgnn.graph.partitioner import owners_of
from distgnn.graph.store import is_per_edge
from distgnn.sampling.config import SamplerConfig
from distgnn.sampling.likelihood import read_chances

PIECE_BYTES = 16 << 20

# Counts in every shipment's name. Raise it when one gains an array, so that hosts do not reuse what they have.
VERSION = 2


class Shipment:
    """A frozen dataclass whose fields, with the store, decide its contents."""

    @property
    def name(self) -> str:
        digest = hashlib.sha256(repr((VERSION, self)).encode()).hexdigest()
        return f"{type(self).__name__.lower()}-{digest[:16]}"

    def describe(self, store: Store) -> tuple[dict[str, Any], int]:
        """Do any slow work that `pieces` needs. Return the start of the folder's manifest, and its size in bytes."""
        raise NotImplementedError

    def pieces(self, store: Store) -> Iterator[Arrays]:
        """Rows to append to the folder's arrays."""
        raise NotImplementedError


def receive(path: Path, meta: dict[str, Any], pieces: Iterable[Arrays]) -> None:
    with write_folder(path) as folder:
        folder.meta |= meta
        for piece in pieces:
            for name, rows in piece.items():
                folder.add(name, rows)


@dataclass(frozen=True)
class StoreCopy(Shipment):
    """The store's outline, with or without its two large parts."""

    edges: bool = False
    features: bool = False

    def describe(self, store: Store) -> tuple[dict[str, Any], int]:
        manifest, arrays = read_manifest(store.path), self._arrays(store)
        absent = {name: entry | {"absent": True} for name, entry in manifest["arrays"].items()}
        return manifest | {"arrays": absent}, sum(array.nbytes for array in arrays.values())

    def pieces(self, store: Store) -> Iterator[Arrays]:
        for name, array in self._arrays(store).items():
            yield {name: array[:0]}
            yield from ({name: array[part]} for part in _parts(len(array), array.nbytes))

    def _arrays(self, store: Store) -> Arrays:
        def wanted(name: str) -> bool:
            if is_per_edge(name):
                return self.edges
            return self.features or name != "features"

        return {name: array for name, array in open_folder(store.path).items() if wanted(name)}


@dataclass(frozen=True)
class Layout(Shipment):
    """`owners` and `rows` of all nodes. `digest` tells apart what a partitioner made on different hosts."""

    count: int
    method: str
    digest: str = ""

    def settled(self, store: Store) -> "Layout":
        return replace(self, digest=hashlib.sha256(self.owners(store).data).hexdigest()[:16])

    def owners(self, store: Store) -> np.ndarray:
        return owners_of(store, self.count, self.method, usable_cores())

    def describe(self, store: Store) -> tuple[dict[str, Any], int]:
        return {}, store.graph.num_nodes * (2 + store.graph.indices.itemsize)

    def pieces(self, store: Store) -> Iterator[Arrays]:
        owners, sizes = self.owners(store), np.zeros(self.count, np.int64)
        for part in slices(len(owners), 1 << 20):
            counts = np.bincount(owners[part], minlength=self.count)
            rows = np.empty(len(owners[part]), store.graph.indices.dtype)
            rows[np.argsort(owners[part], kind="stable")] = entries_of(sizes, counts)
            sizes += counts
            yield {"owners": owners[part], "rows": rows}


@dataclass(frozen=True)
class Part(Shipment):
    """One partition: its `nodes`, their `features` and, with `edges`, their rows of the graph."""

    layout: Layout
    index: int
    edges: bool
    half: bool
    random_edge_seed: int | None

    def describe(self, store: Store) -> tuple[dict[str, Any], int]:
        graph, mine = store.graph, self.layout.owners(store) == self.index
        nodes = int(mine.sum())
        size = nodes * (graph.indices.itemsize + _row_bytes(store, self.half))
        if self.edges:
            edge_bytes = sum(array[:1].nbytes for array in _per_edge(graph).values())
            size += nodes * graph.indptr.itemsize + int(np.diff(graph.indptr)[mine].sum()) * edge_bytes
        return {}, size

    def pieces(self, store: Store) -> Iterator[Arrays]:
        graph, owners, offset = store.graph, self.layout.owners(store), 0
        if self.edges:
            yield {"indptr": np.zeros(1, np.int64)}
        for part in _parts(graph.num_nodes, self.describe(store)[1]):
            nodes = (part.start + np.flatnonzero(owners[part] == self.index)).astype(graph.indices.dtype)
            piece = {"nodes": nodes, "features": _features(store, nodes, self.half)}
            if self.edges:
                degrees = graph.indptr[1:][nodes] - graph.indptr[nodes]
                positions = entries_of(graph.indptr[nodes], degrees)
                piece |= {name: take(array, positions) for name, array in _per_edge(graph).items()}
                piece["indptr"] = offset + np.cumsum(degrees)
                offset += len(positions)
            yield piece


@dataclass(frozen=True)
class Cache(Shipment):
    """Copies of other hosts' `features` for a host with the partitions `local`, and each node's place in `slots`.

    `ranked` has all nodes, those that the host should keep nearest first, for the caches of its GPUs.
    `size` is in bytes; None stands for a third as many rows as the partitions have.
    """

    layout: Layout
    local: tuple[int, ...]
    size: int | None
    by: str
    half: bool
    sampler: SamplerConfig
    batch_size: int
    random_edge_seed: int | None

    def describe(self, store: Store) -> tuple[dict[str, Any], int]:
        choice, row_bytes = self._choice(store), _row_bytes(store, self.half)
        return {}, 4 * store.graph.num_nodes + choice["ranked"].nbytes + len(choice["nodes"]) * row_bytes

    def pieces(self, store: Store) -> Iterator[Arrays]:
        choice = self._choice(store)
        nodes = choice["nodes"]
        for part in slices(store.graph.num_nodes):
            first, last = np.searchsorted(nodes, [part.start, part.stop])
            slots = np.full(part.stop - part.start, -1, np.int32)
            slots[nodes[first:last] - part.start] = np.arange(first, last)
            yield {"slots": slots, "ranked": choice["ranked"][part], "features": _features(store, nodes[:0], self.half)}
        for part in _parts(len(nodes), len(nodes) * store.features[:1].nbytes):
            yield {"features": _features(store, nodes[part], self.half)}

    def _choice(self, store: Store) -> Arrays:
        def build() -> Arrays:
            is_local = np.isin(self.layout.owners(store), self.local)
            count = min(self._row_count(store, int(is_local.sum())), 2**31 - 1)
            worth = np.diff(store.graph.indptr) if self.by == "degree" else self._chances(store, is_local)
            ranked = np.argsort(-worth, kind="stable").astype(store.graph.indices.dtype)
            return {"ranked": ranked, "nodes": np.sort(ranked[~is_local[ranked]][:count])}

        return store.graph._derived.get(("cached-v2", self.name), build)

    def _row_count(self, store: Store, own_rows: int) -> int:
        if self.size is not None:
            return self.size // max(1, _row_bytes(store, self.half))
        if own_rows == 0:  # a host with only trainers counts as one with one partition
            own_rows = store.num_nodes // self.layout.count
        return own_rows // 3

    def _chances(self, store: Store, is_local: np.ndarray) -> np.ndarray:
        train = store.seeds["train"].nodes.ravel()
        seeds = train[is_local[train]] if is_local[train].any() else train
        given = self.sampler
        sampler = SamplerConfig("neighbor", given.fanouts, given.prob, given.mask, pick="quickselect")
        share = divide_up(self.batch_size * len(seeds), max(1, len(store.seeds["train"])))
        return read_chances(sampler.build(store.graph), seeds, share)


def _per_edge(graph: Graph) -> Arrays:
    arrays = {"indices": graph.indices} | {f"edge/{name}": array for name, array in graph.edge_data.items()}
    optional = {"edge_ids": graph.edge_ids, "relations": graph.relations, "times": graph.times}
    return arrays | {name: array for name, array in optional.items() if array is not None}


def _row_bytes(store: Store, half: bool) -> int:
    return store.num_features * (2 if half else 4)


def _features(store: Store, nodes: np.ndarray, half: bool) -> np.ndarray:
    rows = take(store.features, nodes)
    return to_half(rows, store) if half else rows


def _parts(rows: int, total_bytes: int) -> Iterator[slice]:
    return slices(rows, max(1, rows * PIECE_BYTES // max(1, total_bytes)))
