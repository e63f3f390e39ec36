"""Chooses the columns and the rows that the encoder of a database's table is fitted to."""

from dataclasses import replace

import numpy as np

from distgnn._text import shortened
from distgnn.data.database.folder import Source
from distgnn.data.database.hindsight import filled_with
from distgnn.data.database.row_times import future_columns
from distgnn.data.encoder.edge_columns import without_restating
from distgnn.data.encoder.fitting import TrainingRows, thinned
from distgnn.data.encoder.tables import Choice, note_on
from distgnn.data.labels import Labels
from distgnn.data.schema import EDGES, TableSchema
from distgnn.data.tables.names import TIMES, is_like_label
from distgnn.data.tables.roles import identifiers
from distgnn.data.tables.splits import split_like
from distgnn.errors import ConfigError

FITTED_ROWS = 1 << 20
MOST_VALUES, LEAST_ROOM = 1 << 30, 64  # every node has room for the widest table's features
MOST_CODES = 256  # a key that points to no table is a category if it has no more values


def taken_columns(
    source: Source, schema: TableSchema, label_columns: list[str], like_labels: list[str], notes: list[str]
) -> dict[str, str]:
    """The roles of those that are no features. So are, unless features are listed, any named like `like_labels`."""
    table = source.table
    taken = dict.fromkeys(split_like(table), "split") | dict.fromkeys(schema.links, "link")
    taken |= {name: role for name, role in ((schema.id, "id"), (schema.time, "time")) if name is not None}
    taken |= dict.fromkeys(label_columns, "label")
    for name in _listed(source):
        if name in taken:
            raise ConfigError(f"{name} is the {taken[name]} column, so it cannot be in {source.key('features')}.")
    free = [name for name in table.names if name not in taken and source.keys.features is None]
    unsafe = {"named like the label": [name for name in free if like_labels and is_like_label(name, like_labels)]}
    if source.config.time != "none":
        later = future_columns(source, schema, free)
        others = [name for name in free if name not in later]
        unsafe["later than their row"] = later + filled_with(source, others, later)
    elif schema.role == EDGES:
        unsafe["times"] = [name for name in free if name in TIMES]
    for reason, names in unsafe.items():
        leave_out(source, names, reason, taken, notes)
    return taken


def leave_out(source: Source, names: list[str], reason: str, taken: dict[str, str], notes: list[str]) -> None:
    if names := [name for name in dict.fromkeys(names) if name not in taken]:
        notes.append(note_on(source.name, f"left out, as {reason}: {shortened(names)}"))
        taken |= dict.fromkeys(names, "left out")


def choice_for_nodes(
    source: Source, taken: dict[str, str], known: np.ndarray, labels: Labels | None, num_nodes: int
) -> Choice:
    """`known` masks the rows that training knows. `labels` are by row, where a column might restate them."""
    table, listed = source.table, _listed(source)
    free = listed or [name for name in table.names if name not in taken]
    codes = [name for name in free if table.is_among(name, source.config.listed("categorical"))]
    codes += [name for name in free if name in identifiers(table) and _is_code(source, name, known)]
    keys, room = replace(source.config, features=listed, categorical=codes), max(LEAST_ROOM, MOST_VALUES // num_nodes)
    return Choice(keys, taken, _training_rows(known, labels, num_nodes), room)


def choice_for_edges(
    source: Source, taken: dict[str, str], known: np.ndarray, labels: Labels | None, notes: list[str]
) -> Choice:
    values, listed, rows = source.values, _listed(source), _training_rows(known, labels, len(known))
    if labels is not None:
        free = listed or [name for name in source.table.names if name not in taken]
        kinds = {name: kind for name in free if (kind := values.kind(name)) in ("number", "boolean", "vector", "text")}
        safe = without_restating(values, kinds, rows, labels, listed, notes)
        taken = taken | {name: "left out" for name in kinds if name not in safe}
    return Choice(replace(source.config, edge_features=listed), taken, rows)


def _listed(source: Source) -> list[str]:
    return [source.table.column(name, source.key("features")) for name in source.keys.features or ()]


def _training_rows(known: np.ndarray, labels: Labels | None, count: int) -> TrainingRows:
    """`count` rows, since a column's width is bounded by all the rows that have room for it."""
    train = np.zeros(count, bool)
    train[: len(known)] = thinned(known if known.any() else ~known, FITTED_ROWS)
    return TrainingRows(train, ~train, list, None if labels is None or not known.any() else labels.values)


def _is_code(source: Source, name: str, known: np.ndarray) -> bool:
    if source.values.kind(name) not in ("number", "text"):
        return False
    cells = source.values.spool.column(name).filter(thinned(known, FITTED_ROWS))
    return len(cells.unique()) <= min(MOST_CODES, len(cells) // 5)
