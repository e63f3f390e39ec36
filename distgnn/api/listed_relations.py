"""The relations that a user names, for a run on triples."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.api.csv_text import restored
from distgnn.errors import DataError, suggest


def relations_of(encoding: dict[str, Any]) -> list[str]:
    """The names of a run's relations if its examples are triples, and else none."""
    schema = encoding.get("schema", {})
    count = schema.get("num_given_relations", 1)
    if encoding.get("task") != "link" or "time" in encoding or schema.get("target") is not None or count == 1:
        return []
    return [name for name, _, _ in schema["relations"][:count]]


def relation_column(encoding: dict[str, Any], names: list[str]) -> str | None:
    """The one of a list's columns that is named as in training, or as in a file of predictions."""
    return next((name for name in (encoding.get("columns", {}).get("relation"), "relation") if name in names), None)


def relation_numbers(given: pa.Array, known: list[str], source: str) -> np.ndarray:
    names = pa.array(known, given.type)
    numbers = pc.index_in(given, names)
    if numbers.null_count > 0:
        numbers = pc.coalesce(numbers, pc.index_in(restored(given), names))
    if numbers.null_count > 0:
        place = pc.index(numbers.is_null(), True).as_py()
        name, where = str(given[place].as_py()), f"{source}, entry {place + 1:,}" if len(given) > 1 else source
        hint = suggest(name, known) or f" It has {', '.join(known[:10])}{', ...' if len(known) > 10 else '.'}"
        raise DataError(f"{where}: {name!r} is not a relation of the run.{hint}")
    return numbers.to_numpy().astype(np.int64)
