"""Chooses which of a node table's columns become features, and of what kind."""

from collections.abc import Mapping

import pyarrow as pa

from distgnn.data.config import DataConfig, is_array_file
from distgnn.data.encoder.vocabulary import FEW_TERMS, has_shared_words
from distgnn.data.tables.names import is_like_label
from distgnn.data.tables.roles import identifiers
from distgnn.data.tables.values import Values, is_list
from distgnn.errors import ConfigError


def listed_columns(values: Values, config: DataConfig, taken: Mapping[str, str]) -> dict[str, str]:
    """The kinds of the columns that the user names. `taken` has the roles of those that may not be features."""
    table, asked = values.table, [name for name in config.listed("features") if not is_array_file(name)]
    kinds = {}
    for key, names in (("features", [] if asked == ["none"] else asked), ("categorical", config.listed("categorical"))):
        for name in (table.column(name, f"data.{key}") for name in names):
            if name in taken:
                raise ConfigError(f"{name} is the {taken[name]} column, so it cannot be a feature. Leave it out.")
            kind = _kind(values, name)
            if kind == "other" or (kind == "vector" and key == "categorical"):
                raise ConfigError(f"{name} is {table.schema.field(name).type}, which cannot be such a feature.")
            if key == "categorical":
                kind = "category"
            kinds[name] = "number" if kind == "empty" else kind
    return kinds


def safe_columns(values: Values, names: list[str], left_out: dict[str, str]) -> dict[str, str]:
    """The kinds of those of `names` that are safe to use. The reasons against the others go to `left_out`."""
    kinds, ids = {}, identifiers(values.table)
    for name in names:
        kind = _kind(values, name)
        if kind == "other":
            left_out[name] = f"of type {values.table.schema.field(name).type}"
        elif kind == "empty":
            if not name.startswith("unnamed"):
                left_out[name] = "empty"
        elif name in ids:
            left_out[name] = "an id"
        elif is_like_label(name):
            left_out[name] = "named like a label"
        elif kind == "category" and _hardly_recur(values.sample(name), values.spool.count):
            left_out[name] = "mostly different texts"
        else:
            kinds[name] = kind
    return kinds


def _kind(values: Values, name: str) -> str:
    """As `Values.kind`, but text is "category" or "words"."""
    kind, declared = values.kind(name), values.table.schema.field(name).type
    if kind == "other" and is_list(declared) and declared.value_type in (pa.string(), pa.large_string()):
        return "words"
    if kind == "text":
        return "words" if has_shared_words(values.sample(name)) else "category"
    return kind


def _hardly_recur(sample: pa.Array, num_rows: int) -> bool:
    """The smaller the sample's share of the table, the fewer repeats it shows."""
    distinct = len(sample.unique())
    if distinct <= FEW_TERMS:
        return distinct == len(sample) > 2
    return len(sample) - distinct < 0.2 * len(sample) * len(sample) / num_rows
