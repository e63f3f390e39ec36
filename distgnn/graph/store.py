"""A prepared data set on disk. docs/formats.md describes the files."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from distgnn import _native
from distgnn.errors import DataError
from distgnn.graph.arrays import id_dtype, slices
from distgnn.graph.column_names import AnyCase
from distgnn.graph.derived import Derived
from distgnn.graph.folder import map_arrays, read_manifest, under
from distgnn.graph.graph import Graph
from distgnn.graph.seeds import Seeds
from distgnn.storage.manifest import MANIFEST, damaged

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT, VERSION = "distgnn-store", 3
SPLITS = ("train", "valid", "test")
MEANING = ("task", "undirected", "class_names", "encoding")  # what counts in a fingerprint besides the arrays


@dataclass(frozen=True, eq=False, repr=False)
class Store:
    """A graph with its features, labels and splits, memory-mapped and read-only.

    On a cluster, most hosts have only a store's outline, in which `graph.indices`, the edge data and `features` have
    no rows.

    A *row* is one of the user's nodes. It is also the graph's node of that number, except under time cuts: the graph
    is then several disjoint copies, in which row r is node r, r + num_rows and so on, and each split has its own copy.

    Attributes:
        name: Where the data came from.
        generated: Whether it is generated rather than real.
        features: `[num_nodes, width]` float32.
        labels: `[num_nodes]` int64 classes, or for several labels per node `[num_nodes, num_classes]` int8 of 0
            and 1. -1 is "unlabelled". For regression, `[num_nodes]` float32 with NaN for none, and one class. A link
            store has no classes, and all its labels are -1.
        splits: The sorted ids of the labelled nodes in "train", "valid" and "test". In a link store, `[n, 2]` edges
            as (src, dst), of which only the training ones are in `graph`.
        fingerprint: A hash of the contents.
        task: "node" or "link".
        undirected: Whether each edge's reverse was added.
        negatives: By split, `[n, k]` other targets for each of its edges, where the data set gives them.
        negative_pairs: By split, `[m, 2]` non-edges that all of its edges are ranked against.
        encoding: The columns that were read and all that was fitted, as JSON. `prepare_like` repeats it.
        notes: What was inferred while preparing, and lines that start with "warning: ".
    """

    path: Path
    name: str
    generated: bool
    graph: Graph
    features: np.ndarray
    labels: np.ndarray
    num_classes: int
    splits: Mapping[str, np.ndarray]
    fingerprint: str
    _random_edge_seed: int | None = None
    task: str = "node"
    undirected: bool = False
    negatives: Mapping[str, np.ndarray] = field(default_factory=dict)
    negative_pairs: Mapping[str, np.ndarray] = field(default_factory=dict)
    encoding: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _class_names: list[str] | None = None
    _arrays: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def open(cls, path: str | Path, random_edge_seed: int | None = None) -> Store:
        """Map the store at `path`. `random_edge_seed` adds generated edge data; see `data.random_edge_seed`."""
        path = Path(path).absolute()
        manifest = read_manifest(path)
        if manifest.get("format") != FORMAT:
            raise DataError(f"{path / MANIFEST} does not describe a distgnn store. Check the path.")
        if manifest.get("version") not in range(1, VERSION + 1):
            raise DataError(
                f"{path} has store format {manifest.get('version')}, and this release reads up to {VERSION}. "
                "Upgrade distgnn."
            )
        arrays = map_arrays(path, manifest)
        try:
            if manifest.get("task") == "link":
                arrays["labels"] = np.broadcast_to(np.int64(-1), len(arrays["indptr"][1:]))
            _check_shapes(path, arrays, manifest["arrays"])
            fingerprint = _fingerprint(manifest)
            derived = path / "derived" / fingerprint[:16]  # a process may still hold a store that was rebuilt here
            edge_data = AnyCase(under("edge/", arrays))
            graph = Graph(arrays["indptr"], arrays["indices"], edge_data, arrays.get("edge_ids"), Derived(derived))
            if random_edge_seed is not None and graph.num_edges == graph.indptr[-1]:
                graph = _with_random_edge_data(graph, random_edge_seed, derived / f"seed-{random_edge_seed}")
            splits = {name: arrays[f"split/{name}"] for name in SPLITS}
            name, generated, num_classes = manifest["name"], manifest["generated"], manifest["num_classes"]
            features, labels = arrays["features"], arrays["labels"]
        except KeyError as error:
            raise damaged(path, f"{MANIFEST} lacks {error}") from None
        return cls(
            *(path, name, generated, graph, features, labels, num_classes, splits, fingerprint, random_edge_seed),
            task=manifest.get("task", "node"),
            undirected=bool(manifest.get("undirected")),
            negatives=under("negatives/", arrays),
            negative_pairs=under("negative_pairs/", arrays),
            encoding=manifest.get("encoding", {}),
            notes=manifest.get("notes", []),
            _class_names=manifest.get("class_names"),
            _arrays=arrays,
        )

    @cached_property
    def seeds(self) -> Mapping[str, Seeds]:
        """The examples of each split."""
        if self.task == "link":
            return {name: Seeds(edges) for name, edges in self.splits.items()}
        return {name: Seeds(nodes[:, None], self.labels, label_rows=nodes) for name, nodes in self.splits.items()}

    @property
    def indptr(self) -> np.ndarray:
        return self.graph.indptr

    @property
    def num_nodes(self) -> int:
        return self.graph.num_nodes

    @property
    def input_rows(self) -> np.ndarray:
        """The rows that the input had, in its order. A store that is numbered like an earlier one may have others."""
        return self._arrays["input_rows"] if "input_rows" in self._arrays else np.arange(self.num_rows)

    @property
    def num_edges(self) -> int:
        return int(self.graph.indptr[-1])

    @property
    def multilabel(self) -> bool:
        return self.labels.ndim == 2

    @property
    def regression(self) -> bool:
        return self.labels.dtype.kind == "f"

    @cached_property
    def class_names(self) -> list[str]:
        """One name per class, or with several labels per node, one per label."""
        return self._class_names or [str(number) for number in range(self.num_classes)]

    @property
    def num_rows(self) -> int:
        return len(self._arrays["copy"]) if "copy" in self._arrays else self.graph.num_nodes

    def label_values(self, classes: np.ndarray) -> pa.Array:
        """The labels as the user gave them, for `[n]` class numbers. -1 gives null, and regression's values stay."""
        import pyarrow as pa

        if self.regression:
            return pa.array(classes, from_pandas=True)
        kind = self.encoding.get("label", {}).get("type", "int64")
        return pa.array(self.class_names, pa.string()).cast(kind).take(pa.array(classes, mask=classes < 0))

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
        return f"Store({str(self.path)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process maps the same files rather than receive a copy.
        return reopen, (self.path, self._random_edge_seed, self.fingerprint)


def reopen(path: Path, random_edge_seed: int | None, fingerprint: str) -> Store:
    store = Store.open(path, random_edge_seed)
    if store.fingerprint != fingerprint:
        raise DataError(f"{path} was rebuilt from changed input while it was in use. Start again.")
    return store


def _check_shapes(path: Path, arrays: dict[str, np.ndarray], entries: dict[str, Any]) -> None:
    indptr, indices = arrays["indptr"], arrays["indices"]
    nodes, edges = len(indptr) - 1, entries["indices"]["shape"][0]
    rows = {"features": nodes, "labels": nodes} | {name: edges for name in arrays if name.startswith("edge")}
    if nodes < 0 or indptr.dtype != np.int64 or indices.dtype != id_dtype(nodes) or indptr[-1] != edges:
        raise damaged(path, "indptr does not match indices")
    for name, expected in rows.items():
        if len(arrays[name]) != expected and not entries.get(name, {}).get("absent"):
            raise damaged(path, f"{name} has {len(arrays[name]):,} rows instead of {expected:,}")


def _fingerprint(manifest: dict[str, Any]) -> str:
    contents = {name: [entry["shape"], entry["sha256"]] for name, entry in manifest["arrays"].items()}
    if manifest["version"] > 1:
        contents[""] = [manifest.get(key) for key in MEANING]
    return hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()


def _with_random_edge_data(graph: Graph, seed: int, folder: Path) -> Graph:
    def build() -> dict[str, np.ndarray]:
        key, prob = _native.stream_key(seed, _native.Stream.edge_data), np.empty(graph.num_edges, np.float32)
        for part in slices(graph.num_edges):
            bits = _native.draw_each(key, np.arange(part.start, part.stop))
            prob[part] = ((bits >> 40) * (bits & 1)).astype(np.float32) * 2.0**-24
        return {"prob": prob, "mask": prob > 0.2}

    derived = Derived(folder)
    edge_data = AnyCase({**graph.edge_data, **derived.get(("random-v1",), build)})
    return replace(graph, edge_data=edge_data, _derived=derived)


def title_of(store: Store) -> str:
    return f"{store.name} (generated)" if store.generated and "generated" not in store.name else store.name
