"""Whether a table's rows are nodes, edges, or questions that are no part of the graph."""

from collections.abc import Mapping

import numpy as np

from distgnn.data.database.folder import Source
from distgnn.data.database.target import free_columns, label_columns
from distgnn.data.schema import EDGES, NODES, QUESTIONS, TableSchema
from distgnn.data.tables.splits import worded_splits

ANSWERS = ("label", "labels", "target", "y", "prediction")
LEAST_PERIOD = 6 * 86_400  # seconds between the dates at which questions are asked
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


def holds_other_questions(source: Source, schemas: Schemas) -> bool:
    """Such a table has the future under an earlier date. A label, a split and dates at intervals each suggest one."""
    schema = schemas[source.name]
    if source.keys.skip is False or not schema.links or is_pointed_to(source.name, schemas):
        return False
    free, has_one_key = free_columns(source, schema), len(schema.links) == 1
    has_answer, has_split = any(column in ANSWERS for column in free), bool(worded_splits(source.table))
    if has_split:
        return has_answer or (has_one_key and (schema.id is None or len(free) < 2)) or _is_periodic(source, schema)
    if has_answer:
        return (has_one_key and schema.id is None) or _is_periodic(source, schema)
    is_bare = has_one_key and schema.id is None and len(free) == 1
    return is_bare and _others_have_links(source.name, schemas) and _is_periodic(source, schema)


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
    """Whether many rows share each of a few dates, which are a week or more apart."""
    if schema.time is None or source.head.kind(schema.time) != "time":
        return False
    distinct = np.empty(0)
    for times in source.values.stream(schema.time, "time"):
        distinct = np.union1d(distinct, times[~np.isnan(times)])
        if np.any(np.diff(distinct) < LEAST_PERIOD):
            return False
    return 0 < 5 * len(distinct) <= source.values.spool.count
