"""Dates the rows that belong to another table's by a key of several columns, such as a patient and a visit's number."""

from collections.abc import Mapping

import numpy as np

from distgnn.data.database.folder import Source
from distgnn.data.database.ids import may_be_keys, row_hashes
from distgnn.data.database.row_times import UNKNOWN, reachable
from distgnn.data.schema import QUESTIONS, TableSchema

LEAST_MATCHING = 0.9  # the share of rows


def find_owner(name: str, sources: Mapping[str, Source], schemas: Mapping[str, TableSchema]) -> None:
    """Set an undated table's `owner`: a dated one with some of its links, which one more column may make unique."""
    source, schema = sources[name], schemas[name]
    for other in sorted(schemas.keys() - reachable(schemas, name)):
        if schemas[other].time is None or schemas[other].role == QUESTIONS:
            continue
        links = [column for column, to in schema.links.items() if schemas[other].links.get(column) == to]
        if not links:
            continue
        shared = set(source.table.names) & set(sources[other].table.names) - {schema.id, schemas[other].id, *links}
        keys = [[*links, column] for column in sorted(shared)]
        if len(links) > 1:
            keys.append(links)
        for key in keys:
            if all(may_be_keys(each.table.head[column]) for each in (source, sources[other]) for column in key):
                ids = row_hashes(sources[other], key)
                is_unique = len(np.unique(ids)) == len(ids)
                rows = row_hashes(source, key)
                if is_unique and np.count_nonzero(np.isin(rows, ids)) > LEAST_MATCHING * len(rows):
                    schema.owner, schema.owner_key = other, key
                    return


def owners_times(source: Source, owner: Source, key: list[str], times: np.ndarray) -> np.ndarray:
    """For each row, the latest of the owner's `times` that have its key, or UNKNOWN."""
    ids, rows = row_hashes(owner, key), row_hashes(source, key)
    order = np.lexsort((times, ids))
    places = np.searchsorted(ids[order], rows, side="right") - 1
    return np.append(times[order], UNKNOWN)[np.where(np.isin(rows, ids), places, -1)]
