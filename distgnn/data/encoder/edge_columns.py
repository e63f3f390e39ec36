"""Encodes an edge table's columns as the features that models get with each edge."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from distgnn.data.config import DataConfig
from distgnn.data.encoder.encoding import feature_rows, width_of
from distgnn.data.encoder.fitting import Feature, TrainingRows, fit_columns, restates_label
from distgnn.data.labels import Labels
from distgnn.data.tables.values import Values

MOST_CATEGORIES = 64  # in a column that the user did not list: edges are many, and each category takes 4 bytes of each


def training_edges(seen: np.ndarray | None, labels: Labels | None, count: int) -> TrainingRows:
    train = np.ones(count, bool) if seen is None or not seen.any() else seen
    return TrainingRows(train, ~train, list, None if labels is None else labels.values)


def restating_columns(values: Values, kinds: Mapping[str, str], rows: TrainingRows, labels: Labels) -> list[str]:
    """Those of these columns that alone give the label away."""
    labelled, found = replace(rows, train=rows.train & labels.known), []
    for name, kind in kinds.items():
        if kind != "vector":
            numbers = None if kind == "text" else values.whole(name, kind)
            if restates_label(values, name, numbers, labelled, labels.names if labels.kind == "number" else []):
                found.append(name)
    return found


def fit_edge_columns(
    values: Values, names: list[str], rows: TrainingRows, config: DataConfig, notes: list[str]
) -> list[Feature]:
    """Fit those of `names` that are safe to use, or all of them if the user has listed them."""
    is_listed = bool(config.listed("edge_features"))
    taken = {name: "other" for name in values.table.names if name not in names}
    keys, said = replace(config, features=names if is_listed else [], categorical=[]), list[str]()
    fitted = fit_columns(values, keys, taken, replace(rows, labels=None), said)
    notes += [note for note in said if note.startswith("warning")]
    return [each for each in fitted if is_listed or "categories" not in each or width_of(each) <= MOST_CATEGORIES]


def encode_edges(fitted: list[Feature], values: Values, scratch: Path) -> np.ndarray:
    """`[edges, width]`, in a file."""
    count, width, start = values.spool.count, sum(map(width_of, fitted)), 0
    if count == 0:
        return np.empty((0, width), np.float32)
    rows = feature_rows(fitted, values, [], count, scratch)
    table = np.memmap(scratch / "encoded-edges", np.float32, "w+", shape=(count, width))
    for some in rows():
        table[start : start + len(some)] = some
        start += len(some)
    return table
