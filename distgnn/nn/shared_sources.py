"""Where many dst nodes point to the same few rows, as along a foreign key, each of those is projected only once."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from distgnn.nn.arrangement import ArrangedBlock
from distgnn.ops.pattern import Pattern

# Adding a projected row takes as long as this many more columns in its dst node's product, and a relation's further
# calls as long as this many in all.
ROW_COST, CALL_COST = 24, 1 << 15


class SharedSources(NamedTuple):
    """
    Attributes:
        relations: Those whose sources are projected first.
        sizes: How many distinct sources each has.
        rows: Those sources' rows in the table, for each relation in turn.
        pattern: From these to the dst nodes, in their `TypeOrder`.
    """

    relations: tuple[int, ...]
    sizes: list[int]
    rows: Tensor
    pattern: Pattern


def shared_sources(
    block: ArrangedBlock, index: Tensor, table_rows: int, candidates: Mapping[int, tuple[int, int]]
) -> SharedSources | None:
    """`candidates` are relations with one entry in each group, with their sources' width and their dst type's nodes."""
    groups, places = block.groups, block.dst_order.places
    # In a small table, one row may stand for a node at many times. In a large one, only src nodes are told apart.
    is_small = table_rows <= block.num_src
    relations, rows, dst, cols, total = [], [], [], [], 0
    for relation, (width, nodes) in candidates.items():
        if nodes * width <= CALL_COST:
            continue
        chosen = np.flatnonzero(groups.relations.numpy() == relation)
        keys = block.indices.numpy().take(groups.indptr.numpy().take(chosen))
        keys = index.numpy().take(keys) if is_small else keys
        is_used = np.zeros(block.num_src, bool)
        is_used[keys] = True
        if (nodes - np.count_nonzero(is_used)) * width <= ROW_COST * len(chosen) + CALL_COST:
            continue
        distinct, numbers = np.flatnonzero(is_used), np.empty(block.num_src, np.int64)
        numbers[distinct] = np.arange(total, total + len(distinct))
        total += len(distinct)
        relations.append(relation)
        rows.append(distinct if is_small else index.numpy().take(distinct))
        dst.append(groups.dst.numpy().take(chosen))
        cols.append(numbers.take(keys))
    if not relations:
        return None
    all_rows, all_dst, all_cols = (torch.from_numpy(np.concatenate(parts)) for parts in (rows, dst, cols))
    all_dst = all_dst if places is None else places.index_select(0, all_dst)
    pattern = Pattern(all_dst, all_cols, False, block.num_dst, total)
    return SharedSources(tuple(relations), [len(part) for part in rows], all_rows, pattern)
