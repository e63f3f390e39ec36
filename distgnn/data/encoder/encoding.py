"""Applies fitted features to a node table and arrays, after checking that these are like the ones fitted on."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from distgnn.data.encoder.fitting import TEXT_KINDS, Feature, require_narrow, varies
from distgnn.data.encoder.vocabulary import apply_vocabulary, known_terms
from distgnn.data.scaling import apply_scaling, has_moved
from distgnn.data.tables.binary_files import array_rows
from distgnn.data.tables.values import Values
from distgnn.errors import ConfigError, DataError
from distgnn.graph.arrays import slices

VALUES_AT_ONCE = 1 << 22
LEAST_ROWS_AT_ONCE = 1024  # each column has a fixed cost per part, so parts must not shrink as a table widens
BY_CHANCE = 0.001  # a column is taken as lost if training's rows would lack it throughout less often than this


def check_later_rows(
    features: list[Feature], values: Values | None, arrays: Mapping[str, np.ndarray], notes: list[str]
) -> None:
    """Refuse a table that lacks what the features need, and name the columns whose scale has moved."""
    of_arrays = [feature for feature in features if feature["kind"] == "array"]
    widths = [len(feature["mean"]) for feature in of_arrays]
    if widths != [array.shape[1] for array in arrays.values()]:
        raise ConfigError(f"data.features must name the new graph's .npy files, of the widths {widths}.")
    samples = [(path, each, _spaced(array)) for each, (path, array) in zip(of_arrays, arrays.items(), strict=True)]
    for feature in (feature for feature in features if "column" in feature):
        if values is None:
            raise ConfigError(f"The run needs node columns, such as {feature['column']}. Set data.nodes.")
        name = values.table.column(feature["column"], "the run's encoding")
        declared = values.table.schema.field(name).type
        if pa.types.is_struct(declared) or pa.types.is_map(declared):
            raise DataError(f"{values.table.given}: {name} is now {declared}. Export it as before.")
        by_chance = feature.get("unknown", 0.5) ** values.spool.count
        if varies(feature) and by_chance < BY_CHANCE and not _has_known_value(values, feature):
            problem = "is empty" if values.kind(name) == "empty" else "has none of the values that training saw"
            raise DataError(f"{values.table.given}: {name} {problem}, but the model needs it. Export it as before.")
        if feature["kind"] in ("number", "vector"):
            parts = [_spaced(rows, values.spool.count) for rows in _numbers(values, feature)]
            samples.append((name, feature, np.concatenate(parts)))
    for name, feature, sample in samples:
        if has_moved(sample, feature):
            notes.append(f"warning: {name} is on another scale than in training. Check its unit")


def feature_rows(
    features: list[Feature], values: Values | None, arrays: list[np.ndarray], count: int, scratch: Path
) -> Callable[[], Iterator[np.ndarray]]:
    """A stream of `count` rows. Those beyond the table and the arrays have only missing values."""
    width, where = sum(map(width_of, features)), values.table.given if values else "data.features"
    require_narrow(width, where)
    require_disk(width, count, where, scratch)
    return partial(encode, features, values, arrays, count, max(LEAST_ROWS_AT_ONCE, VALUES_AT_ONCE // max(1, width)))


def require_disk(width: int, count: int, where: str, scratch: Path) -> None:
    needed, free = 4 * width * count, shutil.disk_usage(scratch).free
    if needed > free:
        raise DataError(
            f"The {width:,} features of {where} take {needed / 1e9:.1f} GB, but data.cache has {free / 1e9:.1f} GB "
            "free. Choose another folder, or fewer data.features."
        )


def encode(
    features: list[Feature], values: Values | None, arrays: list[np.ndarray], count: int, length: int
) -> Iterator[np.ndarray]:
    """The stream of `feature_rows`, `length` rows at a time."""
    names = [feature["column"] for feature in features if "column" in feature]
    terms = {each["column"]: pa.array(each["categories"], pa.string()) for each in features if "categories" in each}
    given = values.spool.batches(names) if values and names else iter(())
    rest = count - (values.spool.count if values and names else 0)
    blank = (pa.record_batch(dict.fromkeys([*names, ""], pa.nulls(p.stop - p.start))) for p in slices(rest))
    start = 0
    for batch in chain(given, blank):
        for part in slices(len(batch), length):
            size, files, blocks = part.stop - part.start, iter(arrays), []
            for feature in features:
                name, kind = feature.get("column", ""), feature["kind"]
                if kind in TEXT_KINDS:
                    blocks.append(apply_vocabulary(batch[name][part], kind, terms[name], width_of(feature)))
                    continue
                numbers = np.full((size, len(feature["mean"])), np.nan)
                if kind == "array":
                    for rows in array_rows(next(files)[start : start + size], size):
                        numbers[: len(rows)] = rows
                elif values is not None:
                    numbers = values.convert(batch[name][part], name, kind, start, numbers.shape[1]).reshape(size, -1)
                blocks.append(apply_scaling(numbers, feature))
            start += size
            yield np.hstack(blocks)


def width_of(feature: Feature) -> int:
    if "categories" in feature:
        return feature.get("width", len(feature["categories"]))
    return len(feature["mean"]) + feature["gaps"]


def _numbers(values: Values, feature: Feature) -> Iterator[np.ndarray]:
    width = len(feature["mean"])
    return (rows.reshape(-1, width) for rows in values.stream(feature["column"], feature["kind"], width))


def _spaced(rows: np.ndarray, total: int | None = None) -> np.ndarray:
    """These rows' part of an even sample of `total` rows."""
    return np.array(rows[:: 1 + (total or len(rows)) * max(64, rows.shape[1]) // VALUES_AT_ONCE], np.float64)


def _has_known_value(values: Values, feature: Feature) -> bool:
    name, kind = feature["column"], feature["kind"]
    if kind not in TEXT_KINDS:
        return any(np.isfinite(rows).any() for rows in _numbers(values, feature))
    known = pa.array([term for term in feature["categories"] if term], pa.string())
    return any(known_terms(batch[name], kind, known)[0].size for batch in values.spool.batches([name]))
