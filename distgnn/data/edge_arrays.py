"""Takes in edges in memory that have times, relations or labels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from distgnn.data.contents import Contents, Request
from distgnn.data.edge_streams import EDGE_ID, ENCODED, NEVER, PERIOD, RELATION, TIME, Edges, EdgeSpool, with_data
from distgnn.data.encoder.fitting import LEAK_ROWS
from distgnn.data.encoder.leaks import vectors_give_away
from distgnn.data.examples import EdgeRows, NodeRows, settle
from distgnn.data.labels import Labels, labels_of_array
from distgnn.data.times import GivenTimes
from distgnn.errors import DataError
from distgnn.graph.arrays import slices
from distgnn.graph.store import SPLITS

FEATURE_NAMES = ("features", "edge_attr")  # edge data that models get as it is


@dataclass
class EdgeArrays:
    """A row for each edge, in order of `ids`.

    Attributes:
        labels: For the edges of `is_target` alone, where that is given.
        share_periods: Completes the examples' periods for the other edges that would give them away.
    """

    src: np.ndarray
    dst: np.ndarray
    ids: np.ndarray
    data: dict[str, np.ndarray]
    times: GivenTimes | None = None
    relations: np.ndarray | None = None
    periods: np.ndarray | None = None
    labels: np.ndarray | None = None
    is_target: np.ndarray | None = None
    share_periods: Callable[[np.ndarray, np.ndarray], None] | None = None


def given_times(times: np.ndarray, name: str) -> GivenTimes:
    if times.ndim != 1 or times.dtype.kind not in "iuf" or not np.isfinite(times).all():
        wrong = f"row {np.argmin(np.isfinite(times))} has none" if times.ndim == 1 else f"their shape is {times.shape}"
        raise DataError(f"{name} must be one number for each row, but {wrong}. Fill them in, or set data.time=none.")
    return GivenTimes(name, times.astype(np.float64 if times.dtype.kind == "f" else np.int64))


def periods_of_splits(masks: Mapping[str, np.ndarray], num_edges: int) -> np.ndarray | None:
    """Without a training mask, all edges that are not held out are trained on."""
    if not masks:
        return None
    periods = np.full(num_edges, NEVER if "train" in masks else 0, np.int8)
    for period, name in enumerate(SPLITS):
        if name in masks:
            if masks[name].dtype != bool or masks[name].shape != (num_edges,):
                raise DataError(f"The {name} split must be a boolean mask of all {num_edges:,} edges.")
            periods[masks[name]] = period
    return periods


def add_edge_arrays(contents: Contents, edges: EdgeArrays, nodes: NodeRows, request: Request, scratch: Path) -> None:
    config, count = request.config, len(edges.src)
    rows = EdgeRows(lambda: [(edges.src, edges.dst)], count, is_target=edges.is_target)
    if not request.scoring:
        rows.periods = edges.periods
    if request.task == "edge" and not request.scoring:
        if edges.labels is None:
            raise DataError("train.task=edge needs a label for each edge, as Dataset.labels or as PyG's edge_label.")
        labelled = np.arange(count) if edges.is_target is None else np.flatnonzero(edges.is_target)
        rows.labels = labels_of_array(edges.labels, config, "labels").placed(labelled, count)
        contents.labels = rows.labels.placed(edges.ids, contents.num_edges)
    settle(contents, request, nodes, rows, edges.times)
    if edges.share_periods is not None and rows.periods is not None and rows.times is not None:
        edges.share_periods(rows.periods, rows.times)
    if rows.labels is not None and rows.periods is not None:
        _refuse_copies_of_labels(edges.data, rows.labels, rows.labels.known & (rows.periods == 0))

    per_edge = {EDGE_ID: edges.ids, TIME: rows.times, RELATION: edges.relations, PERIOD: rows.periods}
    if not contents.is_plain(request.task):
        per_edge[ENCODED] = _features(edges.data, contents, request)
    contents.edge_data = list(edges.data)
    arrays = edges.data | {name: array for name, array in per_edge.items() if array is not None}
    parts = (Edges(edges.src[part], edges.dst[part], {}) for part in slices(max(1, count)))
    contents.edges = EdgeSpool(scratch / "edges", with_data(parts, arrays, contents.notes))


def _features(data: Mapping[str, np.ndarray], contents: Contents, request: Request) -> np.ndarray | None:
    """The edge data that `data.edge_features` names, side by side."""
    asked = request.config.listed("edge_features")
    if request.like is not None:
        asked = request.like.get("keys", {}).get("edge_features", [])
    names = [name for name in asked if name != "none"] if asked else [n for n in FEATURE_NAMES if n in data][:1]
    for name in names:
        if name not in data:
            raise DataError(f"data.edge_features names {name!r}, but the edge data are: {', '.join(data) or 'none'}.")
        if not np.isfinite(data[name]).all():
            raise DataError(f"The edge data {name} has values that are not finite. Fill them in.")
    if not names:
        return None
    features = np.column_stack([data[name].astype(np.float32) for name in names])
    if features.ndim != 2:
        raise DataError(f"The edge data {names[0]} has shape {data[names[0]].shape}, but must be edges x width.")
    contents.schema.edge_width = features.shape[1]
    return features


def _refuse_copies_of_labels(data: Mapping[str, np.ndarray], labels: Labels, is_trained_on: np.ndarray) -> None:
    rows = np.flatnonzero(is_trained_on)
    if len(rows) == 0:
        return
    rows = rows[:: 1 + len(rows) // LEAK_ROWS]
    for name, values in data.items():
        if vectors_give_away(values[rows].reshape(len(rows), -1).astype(np.float64), labels.values[rows]):
            raise DataError(f"The edge data {name} alone gives the label away. Remove the label's columns from it.")
