"""Fits each table's encoder on the rows that training knows, and encodes all rows with it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from distgnn.data.database.folder import Source
from distgnn.data.database.row_times import future_columns
from distgnn.data.encoder.edge_columns import fit_edge_columns, without_restating
from distgnn.data.encoder.encoding import check_later_rows, feature_rows, require_disk, width_of
from distgnn.data.encoder.fitting import Feature, TrainingRows, fit_columns, shortened, thinned
from distgnn.data.labels import Labels
from distgnn.data.schema import EDGES, TableSchema
from distgnn.data.tables.names import TIMES, is_like_label
from distgnn.data.tables.roles import identifiers
from distgnn.data.tables.splits import split_like
from distgnn.errors import ConfigError, DataError
from distgnn.graph.arrays import slices

FITTED_ROWS = 1 << 20
MOST_VALUES, LEAST_ROOM, LEAST_TEXT_WIDTH = 1 << 30, 64, 16
MOST_CODES = 256  # a key that points to no table is a category if it has no more values


def fit_table(
    source: Source,
    schema: TableSchema,
    known: np.ndarray,
    labels: Labels | None,
    label_columns: list[str],
    like_labels: list[str],
    num_nodes: int,
    notes: list[str],
) -> list[Feature]:
    """Fit on the rows of the mask `known`.

    Args:
        labels: By row, where a column might restate them.
        label_columns: The table's own.
        like_labels: Columns that are named like one of these are left out.
    """
    table, values, listed = source.table, source.values, source.keys.features
    if values.spool.count == 0 or listed == []:
        return []
    taken = dict.fromkeys(split_like(table), "split") | dict.fromkeys(schema.links, "link")
    taken |= {name: role for name, role in ((schema.id, "id"), (schema.time, "time")) if name is not None}
    taken |= dict.fromkeys(label_columns, "label")
    free, said = [name for name in table.names if name not in taken], list[str]()
    if listed is None:
        unsafe = {"named like the label": [name for name in free if like_labels and is_like_label(name, like_labels)]}
        if source.config.time != "none":
            unsafe["later than their row"] = future_columns(source, schema, free)
        elif schema.role == EDGES:
            unsafe["times"] = [name for name in free if name in TIMES]
        for reason, names in unsafe.items():
            said += [f"left out, as {reason}: {shortened(names)}"] if names else []
            taken |= dict.fromkeys(names, "left out")
    else:
        listed = [table.column(name, source.key("features")) for name in listed]
        for name in set(listed) & set(taken):
            raise ConfigError(f"{name} is the {taken[name]} column, so it cannot be in {source.key('features')}.")
    free = listed or [name for name in free if name not in taken]

    train = np.zeros(max(num_nodes, len(known)), bool)  # a column's width is bounded by the rows that have room for it
    train[: len(known)] = thinned(known if known.any() else ~known, FITTED_ROWS)
    rows = TrainingRows(train, ~train, list, None if labels is None or not known.any() else labels.values)
    try:
        if schema.role == EDGES:
            fitted = _fit_edges(source, free, replace(rows, train=train[: len(known)]), labels, said)
        else:
            codes = [name for name in free if table.is_among(name, [*source.config.listed("categorical")])]
            codes += [name for name in free if name in identifiers(table) and _is_code(source, name, known)]
            config = replace(source.config, features=listed or [], categorical=codes)
            fitted = fit_columns(values, config, taken, rows, said)
    except (ConfigError, DataError) as error:
        raise type(error)(_with_key(str(error), source)) from None
    notes += [_about(source.name, _with_key(note, source)) for note in said]
    fitted.sort(key=lambda feature: table.names.index(feature["column"]))
    return fitted if schema.role == EDGES else _narrowed(fitted, max(LEAST_ROOM, MOST_VALUES // num_nodes))


def _narrowed(fitted: list[Feature], room: int) -> list[Feature]:
    """Every node has room for the widest table's features, so in a large database, texts share fewer columns."""
    texts = sorted((feature for feature in fitted if "categories" in feature), key=width_of)
    room -= sum(width_of(feature) for feature in fitted if "categories" not in feature)
    for place, feature in enumerate(texts):
        share = max(LEAST_TEXT_WIDTH, room // (len(texts) - place) // 4 * 4)
        if width_of(feature) > share:
            feature["width"] = share
        room -= width_of(feature)
    return fitted


def check_table(source: Source, schema: TableSchema, notes: list[str]) -> None:
    """Refuse a newer table that lacks what the run's encoder needs."""
    said: list[str] = []
    if source.values.spool.count:
        check_later_rows(schema.features, source.values, {}, said)
    notes += [_about(source.name, note) for note in said]


def _about(name: str, note: str) -> str:
    warning = "warning: " * note.startswith("warning: ")
    return f"{warning}{name}: {note.removeprefix(warning)}"


def _with_key(text: str, source: Source) -> str:
    return text.replace("data.features", source.key("features")).replace("data.edge_features", source.key("features"))


def _is_code(source: Source, name: str, known: np.ndarray) -> bool:
    if source.values.kind(name) not in ("number", "text"):
        return False
    cells = source.values.spool.column(name).filter(thinned(known, FITTED_ROWS))
    return len(cells.unique()) <= min(MOST_CODES, len(cells) // 5)


def _fit_edges(
    source: Source, names: list[str], rows: TrainingRows, labels: Labels | None, notes: list[str]
) -> list[Feature]:
    values, is_listed = source.values, source.keys.features is not None
    if labels is not None:
        kinds = {name: kind for name in names if (kind := values.kind(name)) in ("number", "boolean", "vector", "text")}
        safe = without_restating(values, kinds, rows, labels, names * is_listed, notes)
        names = [name for name in names if name in safe or name not in kinds]
    fitted = fit_edge_columns(values, names, rows, replace(source.config, edge_features=names * is_listed), notes)
    notes += [f"edge features: {shortened([feature['column'] for feature in fitted])}"] if fitted else []
    return fitted


def node_features(
    sources: Mapping[str, Source], schemas: Mapping[str, TableSchema], counts: Mapping[str, int]
) -> tuple[Callable[[], Iterator[np.ndarray]] | None, list[int]]:
    """The rows of the tables in `counts`, padded to the widest, and each table's own width."""
    widths = [sum(map(width_of, schemas[name].features)) for name in counts]
    streams = {
        name: feature_rows(schemas[name].features, sources[name].values, [], count, sources[name].scratch)
        for name, count in counts.items()
        if schemas[name].features and count
    }

    if streams:
        require_disk(max(widths), sum(counts.values()), "the widest table", sources[next(iter(streams))].scratch)

    def padded() -> Iterator[np.ndarray]:
        for name, count in counts.items():
            blank = (np.empty((part.stop - part.start, 0), np.float32) for part in slices(count, 1 << 16))
            for rows in streams[name]() if name in streams else blank:
                for part in slices(len(rows), max(1, (1 << 22) // max(widths))):
                    yield np.pad(rows[part], [(0, 0), (0, max(widths) - rows.shape[1])])

    return padded if max(widths) else None, widths
