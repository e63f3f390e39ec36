"""Which of a model's inputs stand for which of the user's columns, and what values those usually have."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distgnn.data import edge_features
from distgnn.data.answers import ANSWERS
from distgnn.data.encoder.encoding import width_of
from distgnn.data.encoder.fitting import Feature
from distgnn.graph import Store
from distgnn.graph.folder import read_manifest

SAMPLE_ROWS, USUAL_VALUES = 256, 4


class Column(NamedTuple):
    name: str
    start: int
    stop: int


class Columns:
    """The columns of one table.

    Attributes:
        usual: `[USUAL_VALUES, width]`, as a model gets them: the middles of each column's quarters in the `sample` of
            rows, or its categories in proportion.
    """

    def __init__(self, table: str, columns: list[Column], sample: np.ndarray) -> None:
        self.table, self.columns = table, columns
        self.usual = np.zeros((USUAL_VALUES, sample.shape[1]), sample.dtype)
        middles = (2 * np.arange(USUAL_VALUES) + 1) * len(sample) // (2 * USUAL_VALUES)
        for _, start, stop in columns:
            cells = sample[:, start:stop]
            order = np.argsort(cells @ np.arange(1, stop - start + 1), kind="stable")
            # Or else a neighbour would get the lowest value in all of its columns at once.
            self.usual[:, start:stop] = np.roll(cells[order[middles]], start, axis=0)

    def unusual(self, rows: np.ndarray) -> list[Column]:
        """Those that have another value than some usual one in any of these rows, as few of a sparse table's have."""
        differs = (rows.max(0) != self.usual.min(0)) | (rows.min(0) != self.usual.max(0))
        return [column for column in self.columns if differs[column.start : column.stop].any()]


def evenly(count: int) -> np.ndarray:
    """The places of a sample."""
    size = min(count, SAMPLE_ROWS)
    return np.arange(size) * count // max(size, 1)


def type_name(store: Store, number: int) -> str:
    name = store.node_types[number].name
    return "nodes" if name == "node" and "tables" not in store.encoding else name


def relation_names(store: Store) -> list[str]:
    """A database's are TABLE.COLUMN, where the column is as the user spelled it."""
    spellings = _spellings(store) if "tables" in store.encoding else {}
    parts = (name.rpartition(".") for name in store.relation_names)
    return [table + dot + (spellings.get(column, column) if dot else column) for table, dot, column in parts]


def node_columns(store: Store, number: int) -> list[Column]:
    encoding, own = store.encoding, edge_features.own_widths(store)[number]
    fitted = encoding.get("tables", {}).get(store.node_types[number].name, encoding).get("features")
    if store.node_types[number].name == ANSWERS:
        fitted = encoding["questions"]["answers"]["features"]
    named = list(_fitted(store, fitted)) if fitted and own else [(f"features[{i}]", 1) for i in range(own)]
    if recipe := encoding.get("derived"):
        if edge_features.has_summaries(recipe):
            named += [(name, 1) for name in edge_features.summary_names(recipe, store.edge_columns)]
        if recipe["signatures"] and not own:
            named.append(("(id)", edge_features.SIGNATURE_WIDTH))
    return _placed(named)


def edge_columns(store: Store) -> Iterator[tuple[str, list[Column]]]:
    """For each table of edges, its name and its columns among the edges' features."""
    tables, start = store.encoding.get("tables"), 0
    if tables is None:
        fitted = store.encoding.get("edge_features")
        unnamed = [(f"features[{i}]", 1) for i in range(store.num_edge_features)]
        yield "edges", _placed(list(_fitted(store, fitted)) if fitted else unnamed)
    for name, schema in (tables or {}).items():
        if schema["role"] == "edges":
            yield name, _placed(list(_fitted(store, schema["features"])), start)
            start += sum(map(width_of, schema["features"]))


def _fitted(store: Store, fitted: list[Feature]) -> Iterator[tuple[str, int]]:
    """Each one's name and width. The columns of arrays go by their numbers."""
    spellings, count = _spellings(store), 0
    for feature in fitted:
        if "column" in feature:
            yield str(spellings.get(feature["column"], feature["column"])), width_of(feature)
            continue
        yield from ((f"features[{count + i}]", 1) for i in range(len(feature["mean"])))
        if feature["gaps"]:
            yield "features (missing)", 1
        count += len(feature["mean"])


def _spellings(store: Store) -> dict[str, str]:
    return dict(read_manifest(store.path).get("spellings", {}))


def _placed(named: list[tuple[str, int]], start: int = 0) -> list[Column]:
    stops = start + np.cumsum([width for _, width in named], dtype=int)
    return [Column(name, stop - width, stop) for (name, width), stop in zip(named, stops.tolist(), strict=True)]
