"""What a call asks about: ids, pairs, or a table of questions."""

from collections.abc import Iterable, Sized
from dataclasses import replace
from decimal import Decimal
from itertools import islice
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from distgnn.api.listed_ids import ListedIds, key_names, time_names
from distgnn.api.listed_relations import relation_column, relation_numbers, relations_of
from distgnn.api.scorer.loaded_run import LoadedRun
from distgnn.data.edge_streams import ENCODED, RELATION
from distgnn.data.tables.given_rows import GivenRows, count_rows, is_rows
from distgnn.errors import ConfigError, DataError
from distgnn.graph import Outline
from distgnn.training.tasks.query import Query

REMEDY = "give their rows with add="


def read_asked(run: LoadedRun, store: Outline, given: Any, at: int | None) -> tuple[np.ndarray, Query]:
    """The `[n, 1]` or `[n, 2]` nodes that the examples are about, and all else that is said of them."""
    size = len(store.seed_types)
    query = Query(has_nodes=size == 1, has_pairs=size == 2, at=at)
    rows = _rows(run, given) if is_rows(given) else None
    relations = relations_of(store.encoding) if size == 2 else []
    if rows is None or rows.count == 0:
        ids = _listed(given if rows is None else [], 3 if relations else size, run.limits.ids)
        if relations:
            query = replace(query, relations=relation_numbers(pa.array(ids.pop(1), pa.string()), relations, "the ids"))
        if len(ids[0]) == 0:  # no example lacks a column
            query = replace(query, features=np.empty((0, 0)), relations=np.empty(0, np.int32))
        return _nodes(store, [(some, "the ids") for some in ids]), query

    names, ends = key_names(store.encoding), []
    for role in ["id"] if store.task == "node" else ["src", "dst"]:
        column = names.get(role) or role
        column = role if column not in rows.names and role in rows.names else column
        ends.append((rows.ids(column), f"the questions, {column}"))
    time = next((name for name in time_names(store.encoding) if name in rows.names), None)
    if store.timed and at is None and time is not None:
        query = replace(query, times=run.added_tables.reading.ticks(rows, time, "question"))
    if relations and (of_relations := relation_column(store.encoding, rows.names)) is not None:
        query = replace(query, relations=relation_numbers(pa.array(rows.ids(of_relations)), relations, "the questions"))
    if store.task == "edge":
        own = run.added_tables.tables.examples(rows)
        query = replace(query, features=own.get(ENCODED), relations=own.get(RELATION))
    return _nodes(store, ends), query


def read_ends(run: LoadedRun, store: Outline, given: Any, end: int) -> np.ndarray:
    """Nodes of the type of a link's src, for `end` 0, or of its dst."""
    (ids,) = _listed(given, 1, run.limits.ids)
    return _found(store, ids, "the ids", store.seed_types[end])


def _rows(run: LoadedRun, given: Any) -> GivenRows:
    _require_few(count_rows(given), run.limits.ids)
    return run.added_tables.reading.rows(given, "the questions")


def _nodes(store: Outline, ends: list[tuple[np.ndarray, str]]) -> np.ndarray:
    return np.array([_found(store, *end, kind) for end, kind in zip(ends, store.seed_types, strict=True)]).T


def _found(store: Outline, ids: np.ndarray, source: str, node_type: int) -> np.ndarray:
    rows = store.rows_of(ids, node_type)
    if store.has_rows(rows).all():
        return rows
    return ListedIds(pa.array(ids, pa.large_string()), source, remedy=REMEDY).rows_in(store, [node_type])


def _listed(given: Any, size: int, most: int) -> list[np.ndarray]:
    """One id, or one pair, may stand for a list of it."""
    if _is_id(given):
        given = [given]
    if not isinstance(given, Iterable) or isinstance(given, bytes) or is_rows(given):
        raise DataError(f"{str(given)[:80]} is not an id or a list of ids.")
    _require_few(len(given) if isinstance(given, Sized) else 0, most)
    if hasattr(given, "to_pylist"):
        listed = given.to_pylist()
    elif hasattr(given, "tolist"):
        listed = given.tolist()
    else:
        listed = list(islice(given, most + 1))
        _require_few(len(listed), most)
    if size == 1:
        return [_as_text(listed if isinstance(listed, list) else [listed])]
    if isinstance(given, tuple) and len(listed) == size and all(map(_is_id, listed)):
        listed = [listed]
    if not all(isinstance(pair, list | tuple) and len(pair) == size for pair in listed):
        what, form = ("pairs", "src, dst") if size == 2 else ("triples", "src, relation, dst")
        raise DataError(f"This run answers about {what}. Give a list of ({form}) ids, or a table with those columns.")
    return [_as_text([pair[end] for pair in listed]) for end in range(size)]


def _is_id(given: Any) -> bool:
    return isinstance(given, str | int | float | np.number | UUID | Decimal) and not isinstance(given, bool)


def _as_text(ids: list[Any]) -> np.ndarray:
    """JSON and pandas turn 7 into 7.0."""
    for place, each in enumerate(ids, 1):
        if not _is_id(each):
            raise DataError(f"the ids, entry {place:,}: {str(each)[:80]} is not an id, which is a text or an integer.")
    texts = [str(int(x)) if isinstance(x, float) and x.is_integer() and abs(x) < 2**53 else str(x) for x in ids]
    try:
        "".join(texts).encode()
    except UnicodeError as error:
        raise DataError(f"An id is not valid text ({error}). Correct it.") from None
    return np.array(texts, object)


def _require_few(count: int, most: int) -> None:
    if count > most:
        raise ConfigError(f"A call may ask about {most:,} examples, and this has more. Split it, or raise most_ids.")
