"""Reads a PyG `HeteroData`, with its node types and edge types, and the reverses that it lacks."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn.data.contents import Contents, Request
from distgnn.data.draws import Purpose, draw
from distgnn.data.edge_arrays import EdgeArrays, add_edge_arrays, given_times, periods_of_splits
from distgnn.data.examples import NodeRows
from distgnn.data.in_memory import SPLIT_NAMES, checked_features, hash_of, node_rows, optional_per_node, per_node
from distgnn.data.link_split import among, pair_keys
from distgnn.data.padding import padded
from distgnn.data.reverses import ends_hash
from distgnn.data.schema import Relation, Schema
from distgnn.data.tables.names import EDGE_LABELS
from distgnn.data.times import ALWAYS, GivenTimes
from distgnn.errors import ConfigError, DataError
from distgnn.graph.arrays import as_ids, as_numpy, id_dtype

Attributes = dict[str, np.ndarray]
TIME_NAMES = ("edge_time", "time")


def is_hetero(own: Any) -> bool:
    return hasattr(own, "edge_types") and hasattr(own, "node_types")


class HeteroInput:
    """Types are in order of their names. A node's id is its number within its type, and edge ids run through all."""

    def __init__(self, data: Any) -> None:
        self._types = sorted(data.node_types)
        self._nodes = [_attributes(data[name], name) for name in self._types]
        self._counts = [data[name].num_nodes for name in self._types]
        for name, count in zip(self._types, self._counts, strict=True):
            if count is None:
                raise DataError(f"The node type {name} has no x. Set its num_nodes.")
        self._starts = np.cumsum([0, *self._counts])
        self._relations, self._edges = list[Relation](), list[Attributes]()
        for key in sorted(data.edge_types):
            name, attributes = "__".join(key), _attributes(data[key], "__".join(key))
            if "edge_label_index" in attributes:
                raise DataError(f"{name} has edge_label_index. Give it unsplit, or with train, val and test masks.")
            if attributes.get("edge_index", np.empty(0)).shape[:-1] != (2,) or not {key[0], key[2]} <= {*self._types}:
                raise DataError(f"{name} needs an edge_index of 2 x edges, between two of the node types.")
            self._relations.append(Relation(name, self._types.index(key[0]), self._types.index(key[2])))
            self._edges.append(attributes)
        if not self._edges:
            raise DataError("The HeteroData has no edge type. Give it one, with an edge_index.")
        self._sizes = [attributes["edge_index"].shape[1] for attributes in self._edges]

    def content_hash(self) -> str:
        names = [*self._types, *(relation.name for relation in self._relations)]
        arrays: list[tuple[str, np.ndarray | None]] = [(repr(names), self._starts)]
        for owner, attributes in zip(names, self._nodes + self._edges, strict=True):
            arrays += [(f"{owner}.{name}", array) for name, array in attributes.items()]
        return hash_of(arrays)

    def read(self, request: Request, scratch: Path) -> Contents:
        if not request.scoring:
            request.config.refuse(
                ["undirected"], "the reverses of a HeteroData are edge types, which data.reverse adds"
            )
        self._add_reverses(request)
        schema = Schema(self._types, id_types=["int64" for _ in self._types], is_complete=True)
        contents = Contents("the graph in memory", int(self._starts[-1]), sum(self._sizes), (), False, schema=schema)
        contents.ids = pa.array(np.concatenate([np.arange(count) for count in self._counts]))
        schema.type_of = np.repeat(np.arange(len(self._types), dtype=np.int32), self._counts)
        self._add_features(contents)
        numbers = schema.name_relations(self._relations, request.like)
        src, dst = (self._ends(end, id_dtype(contents.num_nodes)) for end in (0, 1))
        edges = EdgeArrays(src, dst, np.arange(len(src)), self._edge_data(), relations=np.repeat(numbers, self._sizes))

        if request.task == "node":
            target = self._target_type(request)
            schema.seed_types, nodes = (target,), self._node_rows(target, request)
        else:
            target = self._target_relation(request)
            schema.seed_types, schema.target, nodes = self._relations[target][1:], int(numbers[target]), NodeRows()
            self._add_examples(edges, target, request)
        if request.uses_times and any(name in each for each in self._nodes + self._edges for name in TIME_NAMES):
            edges.times = self._edge_times(None if request.task == "node" else target)
            if request.task == "node" and "time" in self._nodes[target]:
                nodes = replace(nodes, times=self._times_of_type(target), is_asked_then=True)
        add_edge_arrays(contents, edges, nodes, request, scratch)
        return contents

    def _add_reverses(self, request: Request) -> None:
        """As PyG's ToUndirected would name them. Each is held out with its edge, like one that the user has added."""
        saved = [name for name, _, _ in (request.like or {}).get("schema", {}).get("relations", [])]
        if not (saved if request.like is not None else request.config.reverse):
            return
        given = list(zip(self._relations, self._edges, strict=True))
        present = {(*relation[1:], ends_hash(*attributes["edge_index"])) for relation, attributes in given}
        for (name, src, dst), attributes in given:
            middle = name.removeprefix(f"{self._types[src]}__").removesuffix(f"__{self._types[dst]}")
            reverse = Relation(f"{self._types[dst]}__rev_{middle}__{self._types[src]}", dst, src)
            ends = attributes["edge_index"][::-1]
            is_lacking = (dst, src, ends_hash(*ends)) not in present and not middle.startswith("rev_")
            if reverse not in self._relations and (reverse.name in saved if saved else is_lacking):
                shared = ("edge_attr", "edge_weight", *TIME_NAMES)
                copied = {key: attributes[key] for key in shared if key in attributes}
                self._relations.append(reverse)
                self._edges.append(copied | {"edge_index": ends})
                self._sizes.append(ends.shape[1])

    def _ends(self, end: int, dtype: np.dtype) -> np.ndarray:
        parts = []
        for relation, attributes in zip(self._relations, self._edges, strict=True):
            number = relation.dst if end else relation.src
            ids = as_ids(attributes["edge_index"][end], f"edge_index[{end}] of {relation.name}", self._counts[number])
            parts.append((ids + self._starts[number]).astype(dtype))
        return np.concatenate(parts)

    def _add_features(self, contents: Contents) -> None:
        tables = [
            per_node(attributes.get("x", np.empty((count, 0))), f"x of {name}", count)
            for name, attributes, count in zip(self._types, self._nodes, self._counts, strict=True)
        ]
        widths = contents.schema.widths = [table.shape[1] for table in tables]

        def features() -> Iterator[np.ndarray]:
            for table in tables:
                yield from padded(checked_features(table), max(widths))

        contents.features = features if max(widths) else None

    def _edge_data(self) -> Attributes:
        """`edge_attr` and `edge_weight`. Where an edge type has fewer values, they are 0; a missing weight is 1."""
        data = {}
        for name, missing in (("edge_attr", 0), ("edge_weight", 1)):
            given = {number: self._per_edge(number, name) for number, each in enumerate(self._edges) if name in each}
            if given:
                columns = {number: values[:, None] if values.ndim == 1 else values for number, values in given.items()}
                width, starts = max(part.shape[1] for part in columns.values()), np.cumsum([0, *self._sizes])
                table = np.full((starts[-1], width), missing, np.float32)
                for number, part in columns.items():
                    table[starts[number] : starts[number + 1], : part.shape[1]] = part
                data[name] = table if name == "edge_attr" else table[:, 0]
        return data

    def _per_edge(self, number: int, name: str) -> np.ndarray:
        values, size = self._edges[number][name], self._sizes[number]
        if values.ndim not in (1, 2) or len(values) != size:
            raise DataError(f"{name} of {self._relations[number].name} has shape {values.shape}, for {size:,} edges.")
        return values

    def _target_type(self, request: Request) -> int:
        if request.scoring and request.like is not None and "schema" in request.like:
            return int(request.like["schema"]["seed_types"][0])
        labelled = [number for number, attributes in enumerate(self._nodes) if "y" in attributes]
        masked = [number for number in labelled if _masks(self._nodes[number])]
        return _chosen(self._types, masked or labelled or list(range(len(self._types))), request, "node type")

    def _target_relation(self, request: Request) -> int:
        names, saved = [relation.name for relation in self._relations], (request.like or {}).get("schema")
        if request.scoring and saved is not None:
            name = saved["relations"][saved["target"]][0]
            if name not in names:
                raise DataError(f"The graph lacks the edge type {name}, which the run predicts. Add it.")
            return names.index(name)
        forward = [number for number, name in enumerate(names) if "__rev_" not in name]
        marked = [n for n in forward if _masks(self._edges[n]) or set(EDGE_LABELS) & set(self._edges[n])]
        return _chosen(names, marked or forward, request, "edge type")

    def _node_rows(self, target: int, request: Request) -> NodeRows:
        attributes, count, start = self._nodes[target], self._counts[target], self._starts[target]
        masks = {} if request.config.split == "random" else _masks(attributes)
        rows = node_rows(optional_per_node(attributes.get("y"), "y", count), masks, count, request)
        if rows.labels is None:
            return rows
        splits = None if rows.splits is None else {name: start + nodes for name, nodes in rows.splits.items()}
        return NodeRows(rows.labels.placed(start + np.arange(count), int(self._starts[-1])), splits)

    def _add_examples(self, edges: EdgeArrays, target: int, request: Request) -> None:
        attributes = self._edges[target]
        edges.is_target = np.repeat(np.arange(len(self._sizes)) == target, self._sizes)
        periods = periods_of_splits({} if request.config.split == "random" else _masks(attributes), self._sizes[target])
        if periods is not None:
            edges.periods = np.zeros(len(edges.src), np.int8)
            edges.periods[edges.is_target] = periods
        edges.share_periods = partial(_share_with_reverses, edges, int(self._starts[-1]))
        labels = [name for name in EDGE_LABELS if name in attributes]
        if labels and request.task == "edge":
            edges.labels = self._per_edge(target, labels[0])
        elif labels and not request.scoring and (attributes[labels[0]] <= 0).any():
            raise DataError(
                f"{self._relations[target].name} has edges whose {labels[0]} is 0 or less, and so may not be links. "
                "Remove those or that attribute, or set train.task=edge."
            )

    def _own_times(self, number: int) -> np.ndarray:
        name = self._types[number]
        times = per_node(self._nodes[number]["time"], f"time of {name}", self._counts[number])
        return given_times(times.squeeze(1), f"time of {name}").numbers

    def _times_of_type(self, number: int) -> GivenTimes:
        own = self._own_times(number)
        times = np.full(self._starts[number + 1], ALWAYS, own.dtype)
        times[self._starts[number] :] = own
        return GivenTimes(f"time of {self._types[number]}", times)

    def _join_same_types(self, one: int, other: int) -> bool:
        return set(self._relations[one][1:]) == set(self._relations[other][1:])

    def _edge_times(self, target: int | None) -> GivenTimes:
        """An edge without a time is known once its src is; or where edges are predicted, once both ends are."""
        parts, has_own = [], [any(name in each for name in TIME_NAMES) for each in self._edges]
        for number, (relation, attributes) in enumerate(zip(self._relations, self._edges, strict=True)):
            names = [name for name in TIME_NAMES if name in attributes]
            ends = zip(relation[1:], attributes["edge_index"][: 1 if target is None else 2], strict=False)
            known = [self._own_times(kind)[ids] for kind, ids in ends if "time" in self._nodes[kind]]
            if names:
                known = [given_times(self._per_edge(number, names[0]), f"time of {relation.name}").numbers]
            elif target is not None and self._join_same_types(number, target) and (has_own[target] or not known):
                raise DataError(
                    f"{relation.name} has no time, so it could give the predicted edges away. Give it times, or "
                    "set data.time=none."
                )
            parts.append(np.max(known, axis=0) if known else np.full(self._sizes[number], ALWAYS))
        return GivenTimes("the edges' times", np.concatenate(parts))


def _share_with_reverses(edges: EdgeArrays, num_nodes: int, periods: np.ndarray, times: np.ndarray) -> None:
    """Hold an edge of another type out with the example that joins the same nodes at the same time."""
    assert edges.is_target is not None
    keys = draw(0, Purpose.ID, pair_keys(edges.src, edges.dst, num_nodes)) + times.astype(np.uint64)
    for period in np.unique(periods[edges.is_target]):
        held = np.sort(keys[edges.is_target & (periods == period)])
        periods[~edges.is_target & among(keys, held)] = period


def _attributes(storage: Any, owner: str) -> Attributes:
    wanted = {"x", "edge_index", "edge_label_index", "edge_attr", "edge_weight", *TIME_NAMES, *EDGE_LABELS}
    found = {}
    for name, values in sorted(storage.items()):
        if name in wanted or name.removesuffix("_mask") in SPLIT_NAMES:
            found[name] = as_numpy(values.to_dense() if hasattr(values, "to_dense") else values, f"{name} of {owner}")
    return found


def _masks(attributes: Mapping[str, np.ndarray]) -> Attributes:
    present = [name for name in SPLIT_NAMES if f"{name}_mask" in attributes]
    return {SPLIT_NAMES[name]: attributes[f"{name}_mask"].astype(bool) for name in present}


def _chosen(names: list[str], candidates: list[int], request: Request, what: str) -> int:
    asked = request.config.target
    if asked is None and len(candidates) == 1:
        return candidates[0]
    fitting = [number for number, name in enumerate(names) if asked == name or name.split("__")[1:2] == [asked]]
    if len(fitting) != 1:
        raise ConfigError(f"Set data.target to the {what} to predict, one of: {', '.join(names)}.")
    return fitting[0]
