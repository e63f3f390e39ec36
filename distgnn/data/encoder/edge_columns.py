"""Encodes an edge table's columns as the features that models get with each edge."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from distgnn.data.config import DataConfig
from distgnn.data.encoder.encoding import feature_rows, width_of
from distgnn.data.encoder.fitting import LEAK_ROWS, Feature, TrainingRows, fit_columns, restates_label, thinned
from distgnn.data.encoder.leaks import vectors_give_away
from distgnn.data.labels import Labels
from distgnn.data.tables.values import Values
from distgnn.errors import ConfigError, DataError
from distgnn.graph.arrays import with_slices

LEAK_CELLS = 1 << 22  # of a column of vectors, that are compared with the label
MOST_CATEGORIES = 64  # in a column that the user did not list: edges are many, and each category takes 4 bytes of each


def training_edges(seen: np.ndarray | None, labels: Labels | None, count: int) -> TrainingRows:
    train = np.ones(count, bool) if seen is None or not seen.any() else seen
    return TrainingRows(train, ~train, list, None if labels is None else labels.values)


def restating_columns(values: Values, kinds: Mapping[str, str], rows: TrainingRows, labels: Labels) -> list[str]:
    """Those of these columns that alone give the label away."""
    labelled, found = replace(rows, train=rows.train & labels.known), []
    as_classes = labelled
    if labels.kind == "number" and "text" in kinds.values():  # "3.5 stars" restates 3.5
        as_classes = replace(labelled, labels=np.unique(labels.values, return_inverse=True)[1])
    for name, kind in kinds.items():
        if kind == "vector":
            restates = _vector_restates(values, name, labelled.train, labels)
        elif kind == "text":
            restates = restates_label(values, name, None, as_classes, [])
        else:
            label_names = labels.names if labels.kind == "number" else []
            restates = restates_label(values, name, values.whole(name, kind), labelled, label_names)
        if restates:
            found.append(name)
    return found


def without_restating(
    values: Values, kinds: Mapping[str, str], rows: TrainingRows, labels: Labels, needed: list[str], notes: list[str]
) -> dict[str, str]:
    """The other columns' kinds. One of `needed` that gives the label away is an error."""
    restating = restating_columns(values, kinds, rows, labels)
    for name in restating:
        if name in needed:
            raise ConfigError(f"{name} alone gives the label away, so it cannot be a feature. Leave it out.")
        notes.append(f"warning: {name} alone gives the label away, and is left out")
    return {name: kind for name, kind in kinds.items() if name not in restating}


def _vector_restates(values: Values, name: str, is_trained_on: np.ndarray, labels: Labels) -> bool:
    width = max(1, values.width(name))
    mask = thinned(is_trained_on[: values.spool.count], min(LEAK_ROWS, 1 + LEAK_CELLS // width))
    parts = [some[mask[part]] for part, some in with_slices(values.stream(name, "vector", width))]
    return vectors_give_away(np.concatenate([np.empty((0, width)), *parts]), labels.values[: len(mask)][mask])


def fit_edge_columns(
    values: Values, names: list[str], rows: TrainingRows, config: DataConfig, notes: list[str]
) -> list[Feature]:
    """Fit those of `names` that are safe to use, or all of them if the user has listed them."""
    is_listed = bool(config.listed("edge_features"))
    taken = {name: "other" for name in values.table.names if name not in names}
    keys, said = replace(config, features=names if is_listed else [], categorical=[]), list[str]()
    try:
        fitted = fit_columns(values, keys, taken, replace(rows, labels=None), said)
    except DataError as error:  # its second line is a remedy for node columns
        problem = str(error).partition("\n")[0]
        raise DataError(f"{problem}\nOr set data.edge_features to none, or to the columns to use.") from None
    notes += [note for note in said if note.startswith("warning")]
    return [each for each in fitted if is_listed or "categories" not in each or width_of(each) <= MOST_CATEGORIES]


def encode_edges(fitted: list[Feature], values: Values, scratch: Path) -> np.ndarray:
    """`[edges, width]`, in a file."""
    count, width = values.spool.count, sum(map(width_of, fitted))
    if count == 0:
        return np.empty((0, width), np.float32)
    rows = feature_rows(fitted, values, [], count, scratch)
    table = np.memmap(scratch / "encoded-edges", np.float32, "w+", shape=(count, width))
    for part, some in with_slices(rows()):
        table[part] = some
    return table
