"""Gives each table its encoder, and encodes the rows of all tables of nodes as one stream."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from distgnn._text import shortened
from distgnn.data.config import DataConfig
from distgnn.data.encoder.edge_columns import fit_edge_columns
from distgnn.data.encoder.encoding import check_later_rows, feature_rows, require_disk, width_of
from distgnn.data.encoder.fitting import Feature, TrainingRows, fit_array, fit_columns
from distgnn.data.padding import blank_rows, padded
from distgnn.data.tables.values import Values
from distgnn.errors import ConfigError, DataError

LEAST_TEXT_WIDTH = 16


@dataclass(frozen=True)
class Choice:
    """What a new encoder is fitted to.

    Attributes:
        keys: Its `features` or `edge_features` are the table's listed columns, if any.
        taken: The roles of the columns that may not be features.
        room: The width beyond which texts get fewer columns.
    """

    keys: DataConfig
    taken: Mapping[str, str]
    rows: TrainingRows
    room: int | None = None


@dataclass(frozen=True)
class TableToEncode:
    """`count` rows, of which any beyond `values` and `arrays` have only missing values.

    Attributes:
        encoder: A run's, or none at all, or else what to fit one to.
        name: In a database, by which messages name the table and its keys.
    """

    values: Values | None
    count: int
    is_edges: bool
    encoder: list[Feature] | Choice
    scratch: Path
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    name: str | None = None


def settle_encoder(table: TableToEncode, notes: list[str]) -> list[Feature]:
    """Fit it, or refuse a table that lacks what the run's needs."""
    encoder, said = table.encoder, list[str]()
    try:
        if isinstance(encoder, Choice):
            encoder = _fit(table, encoder, said)
        elif table.count and (encoder or table.arrays):
            check_later_rows(encoder, table.values, table.arrays, said)
    except (ConfigError, DataError) as error:
        raise type(error)(_with_keys_of(table.name, str(error))) from None
    if table.is_edges and encoder:
        said.append(f"edge features: {shortened([feature['column'] for feature in encoder])}")
    notes += [note_on(table.name, note) for note in said]
    return encoder


def note_on(name: str | None, note: str) -> str:
    warning = "warning: " if note.startswith("warning: ") else ""
    return note if name is None else f"{warning}{name}: {_with_keys_of(name, note.removeprefix(warning))}"


def _with_keys_of(name: str | None, text: str) -> str:
    key = f"data.schema.{name}.features"
    return text if name is None else text.replace("data.features", key).replace("data.edge_features", key)


def _fit(table: TableToEncode, choice: Choice, notes: list[str]) -> list[Feature]:
    values, keys, fitted = table.values, choice.keys, list[Feature]()
    if values is not None and table.count and table.is_edges:
        names = keys.listed("edge_features") or [name for name in values.table.names if name not in choice.taken]
        fitted = fit_edge_columns(values, names, choice.rows, keys, notes)
    elif values is not None and table.count:
        fitted = fit_columns(values, keys, choice.taken, choice.rows, notes)
    if values is not None and table.name is not None:  # so that listing the columns changes nothing
        fitted.sort(key=lambda feature: values.table.names.index(feature["column"]))
    if choice.room is not None:
        _narrow(fitted, choice.room)
    return fitted + [fit_array(array, name, choice.rows, keys.scale) for name, array in table.arrays.items()]


def _narrow(fitted: list[Feature], room: int) -> None:
    texts = sorted((feature for feature in fitted if "categories" in feature), key=width_of)
    room -= sum(width_of(feature) for feature in fitted if "categories" not in feature)
    for place, feature in enumerate(texts):
        share = max(LEAST_TEXT_WIDTH, room // (len(texts) - place) // 4 * 4)
        if width_of(feature) > share:
            feature["width"] = share
        room -= width_of(feature)


def node_features(
    tables: list[tuple[TableToEncode, list[Feature]]],
) -> tuple[Callable[[], Iterator[np.ndarray]] | None, list[int]]:
    """Their rows, padded to the widest, and each table's own width."""
    widths = [sum(map(width_of, fitted)) for _, fitted in tables]
    streams = [
        feature_rows(fitted, table.values, list(table.arrays.values()), table.count, table.scratch) if fitted else None
        for table, fitted in tables
    ]
    widest, width = tables[int(np.argmax(widths))][0], max(widths)
    if width == 0:
        return None, widths
    require_disk(width, sum(table.count for table, _ in tables), widest.name or "the nodes", widest.scratch)

    def features() -> Iterator[np.ndarray]:
        for (table, _), stream in zip(tables, streams, strict=True):
            yield from padded(blank_rows(table.count) if stream is None else stream(), width)

    return features, widths
