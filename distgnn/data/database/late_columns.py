"""Reads what `data.label_delay` makes an input: the target's label, and the columns that alone give it away."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn._text import shortened
from distgnn.data.contents import Answers
from distgnn.data.database.folder import Source
from distgnn.data.encoder.edge_columns import encode_edges, restating_columns
from distgnn.data.encoder.encoding import check_later_rows
from distgnn.data.encoder.fitting import TrainingRows, fit_columns
from distgnn.data.labels import Labels
from distgnn.data.schema import TableSchema
from distgnn.data.tables.names import MISSING
from distgnn.data.tables.splits import split_like
from distgnn.data.tables.values import Values, flags, is_list, words
from distgnn.errors import DataError

COMPARED_KINDS = ("number", "boolean", "time", "vector", "text")


def fit_answers(
    source: Source, schema: TableSchema, labels: Labels, columns: list[str], train: np.ndarray, notes: list[str]
) -> dict[str, Any]:
    """What `read_answers` needs, as JSON. `columns` are the labels', and `train` masks the training rows."""
    values, rows = source.values, TrainingRows(train, ~train, list, labels.values)
    used = [feature["column"] for feature in schema.features]
    taken = {schema.id, schema.time, *schema.links, *columns, *used, *split_like(source.table)}
    others = [name for name in source.table.names if name not in taken]
    kinds = {name: kind for name in others if (kind := values.kind(name)) in COMPARED_KINDS}
    # The encoder would take a date as a point in time, so later ones would lie beyond all that training saw.
    late = columns + [name for name in restating_columns(values, kinds, rows, labels) if kinds[name] != "time"]
    keys = replace(source.config, features=late, categorical=columns if labels.kind == "class" else [])
    notes.append(f"known after data.label_delay: {shortened(late)}")
    return {
        "features": fit_columns(values, keys, {}, replace(rows, labels=None), []),
        "labels": columns,
        "unlabelled": [word.lower() for word in keys.listed("unlabelled")],
    }


def read_answers(name: str, source: Source | None, fitted: dict[str, Any], kept: np.ndarray) -> Answers:
    """For the rows `kept` of the target, which is called `name`."""
    if source is None or not set(fitted["labels"]) <= set(source.table.names):
        raise DataError(
            f"The run takes earlier labels as inputs, so it needs the table {name} with its column "
            f"{fitted['labels'][0]}. Add that, with the labels that are known so far."
        )
    values = source.values
    check_later_rows(fitted["features"], values, {}, [])
    is_known = have_labels(values, fitted)
    scratch = source.scratch / "answers"
    scratch.mkdir(exist_ok=True)
    return Answers(encode_edges(fitted["features"], values, scratch)[kept], is_known[kept], fitted["delay"])


def have_labels(values: Values, fitted: dict[str, Any]) -> np.ndarray:
    missing = (*MISSING, *fitted["unlabelled"], *(f"{word}.0" for word in fitted["unlabelled"]))
    is_known = np.zeros(values.spool.count, bool)
    for column in fitted["labels"]:
        cells: pa.ChunkedArray = values.spool.column(column)
        is_known |= flags((cells if is_list(cells.type) else words(cells, missing)).is_valid())
    return is_known
