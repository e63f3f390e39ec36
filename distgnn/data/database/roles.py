"""Whether a table's rows are nodes, edges, or questions that are no part of the graph."""

from collections.abc import Mapping

import numpy as np

from distgnn.data.database.folder import Source
from distgnn.data.database.ids import row_hashes
from distgnn.data.database.target import free_columns, label_columns
from distgnn.data.schema import EDGES, NODES, QUESTIONS, TableSchema
from distgnn.data.tables.splits import worded_splits
from distgnn.data.tables.time_columns import read_times

ANSWERS = ("label", "labels", "target", "y", "prediction")
LEAST_PERIOD = 1.5  # days between the dates at which questions are asked; events happen daily
LEAST_SHARED = 0.7  # the share of each table's rows that the other has too, where two ask the same
Schemas = Mapping[str, TableSchema]


def is_pointed_to(name: str, schemas: Schemas) -> bool:
    return any(name in schema.links.values() for schema in schemas.values())


def asks_questions(target: Source, schemas: Schemas) -> bool:
    """Whether the target's rows only ask about others, rather than being things or events themselves."""
    name, schema = target.name, schemas[target.name]
    if len(schema.links) != (2 if schema.role == EDGES else 1) or target.keys.features:
        return False
    if is_pointed_to(name, schemas) or not _others_have_links(name, schemas):
        return False
    has_columns = not set(free_columns(target, schema)) <= set(label_columns(target, schema, is_needed=False))
    if schema.role == NODES and schema.id is None:
        return not has_columns or _is_periodic(target, schema)
    return not has_columns and _is_periodic(target, schema)


def holds_other_questions(source: Source, target: Source, schemas: Schemas) -> bool:
    """Such a table has the future under an earlier date.

    A label, a split and dates at intervals each suggest one, and so does asking when the target does.
    """
    schema = schemas[source.name]
    if source.keys.skip is False or not schema.links or is_pointed_to(source.name, schemas):
        return False
    free, has_one_key = free_columns(source, schema), len(schema.links) == 1
    has_answer, has_split = any(column in ANSWERS for column in free), bool(worded_splits(source.table))
    is_about_one = has_one_key and schema.id is None
    if has_split and (has_answer or is_about_one or (has_one_key and len(free) < 2)):
        return True
    if has_answer and is_about_one:
        return True
    has_other_history = _others_have_links(source.name, schemas)
    is_bare = is_about_one and len(free) == 1 and has_other_history
    if (has_split or has_answer or is_bare) and _is_periodic(source, schema):
        return True
    return 0 < len(free) <= 2 and has_other_history and _asks_the_same(source, target, schemas)


def _asks_the_same(source: Source, target: Source, schemas: Schemas) -> bool:
    """Whether the two have the same calendar, or much the same keys and times. One's times may all be moved alike."""
    own, asked = schemas[source.name], schemas[target.name]
    if asked.role != QUESTIONS or asked.time is None or own.time is None:
        return False
    calendar, asked_calendar = _calendar(source, own), _calendar(target, asked)
    if len(calendar) > 1 and np.array_equal(np.diff(calendar), np.diff(asked_calendar)):  # history would start earlier
        return True
    fewer, more = sorted(each.values.spool.count for each in (source, target))
    if sorted(own.links.values()) != sorted(asked.links.values()) or fewer <= LEAST_SHARED * more:
        return False
    keys, asked_keys = (row_hashes(each, _links_by_table(schemas[each.name])) for each in (source, target))
    times = np.nan_to_num(read_times(source.values, own.time, None).numbers).astype(np.int64)
    asked_times = np.nan_to_num(read_times(target.values, asked.time, None).numbers).astype(np.int64)
    questions = asked_keys + asked_times.view(np.uint64)
    return any(
        np.count_nonzero(np.isin(keys + (times + shift).view(np.uint64), questions)) > LEAST_SHARED * more
        for shift in (0, asked_times.min() - times.min())
    )


def _links_by_table(schema: TableSchema) -> list[str]:
    return sorted(schema.links, key=schema.links.__getitem__)


def is_stored_as_edges(source: Source, schemas: Schemas) -> bool:
    """That saves a hop. But each edge of a store has room for all edge features, so other links rule features out."""
    name, schema = source.name, schemas[source.name]
    if schema.id is not None or len(schema.links) != 2 or is_pointed_to(name, schemas):
        return False
    kinds = {source.head.kind(column) for column in free_columns(source, schema)}
    return not kinds or (not _others_have_links(name, schemas) and kinds <= {"number", "boolean", "empty"})


def _others_have_links(name: str, schemas: Schemas) -> bool:
    return any(schema.links for other, schema in schemas.items() if other != name and schema.role != QUESTIONS)


def _is_periodic(source: Source, schema: TableSchema) -> bool:
    return len(_calendar(source, schema)) > 0


def _calendar(source: Source, schema: TableSchema) -> np.ndarray:
    """The dates, if many rows share each and they are days apart, or else none. Plain numbers count as days."""
    none = distinct = np.empty(0)
    if schema.time is None or (kind := source.head.kind(schema.time)) not in ("time", "number"):
        return none
    per_second = read_times(source.head, schema.time, None).epoch_unit()
    least = LEAST_PERIOD * (1 if per_second is None else 86_400 * per_second)
    for times in source.values.stream(schema.time, kind):
        distinct = np.union1d(distinct, times[~np.isnan(times)])
        if np.any(np.diff(distinct) < least):
            return none
    return distinct if 5 * len(distinct) <= source.values.spool.count else none
