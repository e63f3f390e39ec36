"""A prepared data set on disk, in format 3.

It is a folder with `manifest.json` and one file of raw little-endian values in C order for each array. It is written
under another name, and renamed when complete. A release opens every earlier format. The manifest has:

    format, version     "distgnn-store", 3
    arrays              each array's `file`, `dtype`, `shape` and `sha256`
    checksum            that of the manifest itself
    task, undirected    "node", "link" or "edge"; whether edges run both ways
    class_names         the classes, or the labels where a node has several
    encoding            the columns that were read, and all that was fitted, with the features' `bins`. Unless the graph
                        is plain, `schema` (node types, relations) and `time` (the ticks' unit). For a database,
                        `tables` (the schema, with each encoder), `target`, `questions` and `target_columns`.
    has_delayed_edges   whether `times` has some held-out edges later than they were, so that no earlier split sees them
    own_widths          for each node type, how many of its first features are not made from edges
    spellings           the columns' names as the user wrote them, where those differ from the plain names
    name, generated, notes, num_given_edges
                        where the data came from, what was inferred, and the edges in the input
    input, keys, masks, rules
                        the files' sizes and times, the `data` keys, the masks that the features respect, and the
                        readers' revision

The arrays' checksums, `task`, `undirected`, `class_names` and `encoding` make the fingerprint, by which a run finds its
store. The same input and keys give the same fingerprint on any host. The arrays are:

    indptr              [nodes + 1] int64: each node's range of in-edges
    indices             [edges] sources, int32 or from 2^31 nodes on int64. A row has the input's order, then reverses.
    edge_ids            [edges] places in the input. A reverse has its original's, and a sum of repeats its first one's.
    relations, times    [edges] int32 and int64, by which each row is then sorted
    mirrored            [edges] bool, in an undirected graph: whether it is an added reverse
    edge/NAME           [edges, ...] edge data. `edge/features` has the encoded columns.
    features            [nodes, width] float32
    labels              [nodes] int64 or [nodes, labels] int8, with -1 for none; or [nodes] float64, with NaN. They go
                        by edge id in an edge store and by row for questions, and are absent where there are none.
    split/NAME          for train, valid and test: sorted labelled nodes, or [edges, 2] int32. Questions have their
                        nodes in their table's order. `split/rest` has the other edges or questions.
    split_times/NAME, split_ids/NAME, split_relations/NAME, split_features/NAME
                        when each example is asked, and for an edge or a question its row, relation and encoded columns
    question_times      [questions] int64, as given, which `data.test_until` does not change
    unlabelled_test     a database's test rows without a label, as questions' rows or as nodes
    unasked/            the target's rows that lack a link or a time: their `rows`, `times` and `is_test`, and under
                        `0/` and `1/` their keys, like `ids`
    target_links        [rows, links] for a target of nodes without ids: the nodes that its keys point to, or -1
    type_ranges         [n, 3] the type, start and stop of each run of nodes
    time_range          the first and the last edge's time
    node_times, first_times, arrivals
                        when each node is asked; when it appears; the possible dsts in that order
    row_times           [nodes] in a timed database without `first_times`: when each row appears
    negatives/NAME      [edges, k] other targets for each edge of the split
    negative_pairs/NAME [pairs, 2] non-edges for all edges of the split
    ids                 [rows] integers; or `ids/offsets` [rows + 1] into the UTF-8 of `ids/text`. Without either, a
                        row's id is its number.
    input_rows          in a graph that is numbered as a run's was: the rows that its input has, in that order

`derived/` holds degree tables, indexes, partitions and generated edge data. It may be deleted when no run uses it. What
is damaged there is computed again, and if it cannot be written, each process builds its own copy in memory.

Format 2 has no `edge_ids`, types or times, and float32 labels for regression. Under time cuts it holds a copy of the
graph for each split: row r is predicted as node r + copy[r] * rows. Format 1 also has no ids, links, copies or
encoding, and its checksums alone make its fingerprint.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from distgnn import _native
from distgnn.errors import DataError
from distgnn.graph.arrays import id_dtype, slices
from distgnn.graph.clock import Clock
from distgnn.graph.column_names import AnyCase
from distgnn.graph.derived import Arrays, Derived, derived_folder
from distgnn.graph.folder import map_arrays, read_manifest, under
from distgnn.graph.graph import Graph
from distgnn.graph.outline import EdgeColumn, NodeType, Outline
from distgnn.storage.manifest import MANIFEST, damaged

FORMAT, VERSION = "distgnn-store", 3
SPLITS = ("train", "valid", "test")
MEANING = ("task", "undirected", "class_names", "encoding")  # what counts in a fingerprint besides the arrays
RANDOM_EDGE_COLUMNS = {"prob": EdgeColumn((), np.dtype(np.float32)), "mask": EdgeColumn((), np.dtype(bool))}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Store(Outline):
    """A graph, its `[num_nodes, num_features]` float32 features and its seeds, memory-mapped and read-only."""

    graph: Graph
    features: np.ndarray

    @classmethod
    def open(cls, path: str | Path, random_edge_seed: int | None = None) -> Store:
        """Map the store at `path`. `random_edge_seed` adds generated edge data; see `data.random_edge_seed`."""
        return whole(open_outline(path, random_edge_seed))

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process maps the same files rather than receive a copy.
        return reopen, (self.path, self._random_edge_seed, self.fingerprint)


def whole(outline: Outline) -> Store:
    if not isinstance(outline, Store):
        raise DataError(f"{outline.path} is one host's outline of a store. Name the whole store.")
    return outline


def is_per_edge(array_name: str) -> bool:
    return array_name in ("indices", "edge_ids", "relations", "times", "mirrored") or array_name.startswith("edge/")


def has_earlier_rules(encoding: dict[str, Any]) -> bool:
    """Whether it was fitted for format 1 or 2. Any graph that is read in that encoding follows their rules."""
    return encoding.get("version", 2) < 3


def open_outline(path: str | Path, random_edge_seed: int | None = None) -> Outline:
    """Map as much of a store as the folder has. If that is all of it, the result is a `Store`."""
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
        return _outline_of(path, manifest, arrays, random_edge_seed)
    except KeyError as error:
        raise damaged(path, f"{MANIFEST} lacks {error}") from None


def _outline_of(path: Path, manifest: dict[str, Any], arrays: Arrays, random_edge_seed: int | None) -> Outline:
    entries = manifest["arrays"]
    num_edge_ids = manifest.get("num_given_edges", entries["indices"]["shape"][0])
    num_labels = manifest.get("num_questions", num_edge_ids if manifest.get("task") == "edge" else None)
    _check_shapes(path, arrays, entries, num_labels)
    fingerprint = fingerprint_of(manifest)
    types = _types_and_time(manifest, arrays)
    graph = None
    if "indices" in arrays:
        derived = derived_folder(path, fingerprint)
        graph = Graph(
            arrays["indptr"],
            arrays["indices"],
            edge_data=AnyCase(under("edge/", arrays)),
            edge_ids=arrays.get("edge_ids"),
            _derived=Derived(derived),
            _num_edge_ids=num_edge_ids,
        )
        if "relations" in arrays or "times" in arrays:
            graph = replace(
                graph,
                relations=arrays.get("relations"),
                times=arrays.get("times"),
                num_relations=len(types["relation_names"]),
            )
        if random_edge_seed is not None:
            graph = _with_random_edge_data(graph, manifest, random_edge_seed, derived / f"seed-{random_edge_seed}")
    edge_columns = {
        name.removeprefix("edge/"): EdgeColumn(tuple(entry["shape"][1:]), np.dtype(entry["dtype"]))
        for name, entry in entries.items()
        if name.startswith("edge/")
    }
    fields = {
        **types,
        "path": path,
        "name": manifest["name"],
        "generated": manifest["generated"],
        "fingerprint": fingerprint,
        "task": manifest.get("task", "node"),
        "undirected": bool(manifest.get("undirected")),
        "indptr": arrays["indptr"],
        "graph": graph,
        "num_edge_ids": num_edge_ids,
        "edge_columns": edge_columns if random_edge_seed is None else edge_columns | RANDOM_EDGE_COLUMNS,
        "num_features": entries["features"]["shape"][1],
        "own_widths": manifest.get("own_widths"),
        "labels": arrays["labels"] if manifest.get("num_classes") else None,
        "class_names": manifest.get("class_names") or [str(number) for number in range(manifest.get("num_classes", 0))],
        "splits": {name: arrays[f"split/{name}"] for name in SPLITS},
        "negatives": under("negatives/", arrays),
        "negative_pairs": under("negative_pairs/", arrays),
        "encoding": manifest.get("encoding", {}),
        "notes": manifest.get("notes", []),
        "_random_edge_seed": random_edge_seed,
        "_arrays": arrays,
    }
    if graph is not None and "features" in arrays:
        return Store(**fields, features=arrays["features"])
    return Outline(**fields)


def _types_and_time(manifest: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    """The fields of an outline that its encoding's "schema" and "time" give. A plain graph has neither."""
    encoding, task = manifest.get("encoding", {}), manifest.get("task", "node")
    schema, time = encoding.get("schema"), encoding.get("time")
    if schema is None:
        everything = [(0, len(arrays["indptr"]) - 1)]
        return {
            "node_types": [NodeType("node", everything, manifest["arrays"]["features"]["shape"][1])],
            "relation_names": ["edge"],
            "relation_types": [(0, 0)],
            "seed_types": (0,) if task == "node" else (0, 0),
            "num_edge_features": 0,
            "clock": None,
            "_id_types": [],
        }
    node_types = [NodeType(name, [], width) for name, width in zip(schema["types"], schema["widths"], strict=True)]
    for number, start, stop in arrays["type_ranges"].tolist():
        node_types[number].ranges.append((start, stop))
    return {
        "node_types": node_types,
        "relation_names": [name for name, _, _ in schema["relations"]],
        "relation_types": [(src, dst) for _, src, dst in schema["relations"]],
        "seed_types": tuple(schema["seed_types"]),
        "num_edge_features": schema["edge_width"],
        "clock": None if time is None else Clock(**time["clock"]),
        "_id_types": manifest["id_types"],
    }


def reopen(path: Path, random_edge_seed: int | None, fingerprint: str) -> Outline:
    outline = open_outline(path, random_edge_seed) if (path / MANIFEST).exists() else None
    if outline is None or outline.fingerprint != fingerprint:
        raise DataError(f"{path} was deleted, or replaced after its input changed, while it was in use. Start again.")
    return outline


def _check_shapes(path: Path, arrays: Arrays, entries: dict[str, Any], num_labels: int | None) -> None:
    """`num_labels` is None where labels go by node."""
    indptr, indices = arrays["indptr"], entries["indices"]
    nodes, edges = len(indptr) - 1, indices["shape"][0]
    if nodes < 0 or indptr.dtype != np.int64 or np.dtype(indices["dtype"]) != id_dtype(nodes) or indptr[-1] != edges:
        raise damaged(path, "indptr does not match indices")
    counts = {name: edges for name in arrays if is_per_edge(name)}
    counts |= dict.fromkeys(("features", "node_times", "first_times"), nodes)
    counts["labels"] = nodes if num_labels is None else num_labels
    for name, array in arrays.items():
        expected = counts.get(name, len(array))
        if len(array) != expected:
            raise damaged(path, f"{name} has {len(array):,} rows instead of {expected:,}")


def fingerprint_of(manifest: dict[str, Any]) -> str:
    contents = {name: [entry["shape"], entry["sha256"]] for name, entry in manifest["arrays"].items()}
    if manifest["version"] > 1:
        contents[""] = [manifest.get(key) for key in MEANING]
    return hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()


def _with_random_edge_data(graph: Graph, manifest: dict[str, Any], seed: int, folder: Path) -> Graph:
    """An edge's draw follows its ends. By the rules of formats 1 and 2, it follows its position."""
    by_position = has_earlier_rules(manifest.get("encoding", {}))
    key = _native.stream_key(seed, _native.Stream.edge_data)

    def counters(part: slice) -> np.ndarray:
        positions = np.arange(part.start, part.stop)
        if by_position:
            return positions
        src, dst = graph.indices[part].astype(np.int64), np.searchsorted(graph.indptr, positions, side="right") - 1
        if manifest["undirected"]:
            src, dst = np.minimum(src, dst), np.maximum(src, dst)
        return _native.draw_each(key, src).view(np.int64) + dst

    def build() -> dict[str, np.ndarray]:
        prob = np.empty(graph.num_edges, np.float32)
        for part in slices(graph.num_edges):
            bits = _native.draw_each(key, counters(part))
            prob[part] = ((bits >> 40) * (bits & 1)).astype(np.float32) * 2.0**-24
        return {"prob": prob, "mask": prob > 0.2}

    derived = Derived(folder)
    edge_data = AnyCase({**graph.edge_data, **derived.get(("random-v1",), build)})
    return replace(graph, edge_data=edge_data, _derived=derived)


def title_of(store: Outline) -> str:
    return f"{store.name} (generated)" if store.generated and "generated" not in store.name else store.name
