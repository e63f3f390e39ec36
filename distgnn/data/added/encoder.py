"""Applies a table's fitted features to a few rows, where each column's fixed costs are all that counts."""

from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn.data.encoder.encoding import encode
from distgnn.data.encoder.fitting import Feature
from distgnn.data.scaling import apply_scaling
from distgnn.data.tables.given_rows import GivenRows
from distgnn.data.tables.values import is_list
from distgnn.errors import DataError

ARRAY_COLUMNS = ("features", "x")  # either holds the features that training read from an array


class RowEncoder:
    """Gives what `encode` gives, but scales neighbouring columns of plain numbers in one go."""

    def __init__(self, fitted: list[Feature]) -> None:
        self._fitted = fitted
        self._array_widths = [len(feature["mean"]) for feature in fitted if feature["kind"] == "array"]
        runs = [(is_plain, list(run)) for is_plain, run in groupby(fitted, _is_plain_number)]
        self._runs = [(run, _as_one(run) if is_plain else None) for is_plain, run in runs]

    def __call__(self, rows: GivenRows) -> np.ndarray:
        """`[rows, width]` float32."""
        for column in (feature["column"] for feature in self._fitted if "column" in feature):
            kind = rows.cells(column).type
            if kind == pa.binary() or (kind.num_fields and (not is_list(kind) or kind.value_type.num_fields)):
                raise DataError(f"{rows.table.given}: {column} is {kind}. Give it as in training.")
        widths, blocks = self._array_widths, [np.empty((rows.count, 0), np.float32)]
        arrays = np.split(vectors(rows, ARRAY_COLUMNS, sum(widths)), np.cumsum(widths)[:-1], axis=1) if widths else []
        for run, scaling in self._runs:
            if scaling is None:
                blocks += encode(run, rows, arrays, rows.count, rows.count)
            else:
                blocks.append(apply_scaling(np.array([rows.numbers(each["column"]) for each in run]).T, scaling))
        return np.hstack(blocks)

    def blank(self) -> np.ndarray:
        """`[width]`: a row in which every value is missing."""
        arrays = [np.empty((0, width)) for width in self._array_widths]
        return next(encode(self._fitted, None, arrays, 1, 1))[0] if self._fitted else np.empty(0, np.float32)


def vectors(rows: GivenRows, names: tuple[str, ...], width: int) -> np.ndarray:
    """`[rows, width]` from the first of these columns that there is."""
    column = next((name for name in names if name in rows.names), names[0])
    cells = rows.cells(column)
    is_scalar = width == 1 and not cells.type.num_fields
    return rows.convert(cells, column, "number" if is_scalar else "vector", 0, width).reshape(rows.count, width)


def finite_vectors(rows: GivenRows, names: tuple[str, ...], width: int) -> np.ndarray:
    """For a graph that came as arrays, whose numbers a model gets as they are."""
    if width == 0:
        return np.empty((rows.count, 0), np.float32)
    numbers, column = vectors(rows, names, width), next(name for name in names if name in rows.names)
    rows.refuse(~(np.abs(numbers) < 1e38).all(1), rows.cells(column), column, 0, f"is not {width} finite numbers")
    return numbers.astype(np.float32)


def _is_plain_number(feature: Feature) -> bool:
    return feature["kind"] == "number" and "bound" in feature and not (feature["gaps"] or "unit" in feature)


def _as_one(run: list[Feature]) -> dict[str, Any]:
    return run[0] | {key: np.concatenate([each[key] for each in run]) for key in ("mean", "varies", "deviation")}
