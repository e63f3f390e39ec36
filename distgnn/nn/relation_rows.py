"""Two other views of a block with relations. Neither reads anything back from the device."""

from dataclasses import replace

import torch
from torch import Tensor

from distgnn.errors import require
from distgnn.graph.batch import Block
from distgnn.ops.arguments import pattern_of

_MORE_THAN_ANY_RELATION = 2**31


def split_relations(block: Block, num_relations: int) -> Block:
    """The same entries, with row `i * num_relations + r` for those of dst node i and relation r.

    It is for `aggregate_neighbors`, `neighbor_weights` and the ops. Its rows are no nodes, so a layer cannot take it.
    """
    require(num_relations >= 1, "num_relations", num_relations, "at least 1")
    rows = _group_numbers(block, num_relations)
    num_rows = block.num_dst * num_relations
    counts = block.degrees.index_select(0, rows // num_relations) if block.counts is None else block.counts
    return replace(
        block,
        indptr=torch.searchsorted(rows, torch.arange(num_rows + 1, device=rows.device)),
        degrees=counts.new_zeros(num_rows).scatter_(0, rows, counts),
        relations=None,
    )


def merge_relations(block: Block) -> Block:
    """The block as if all its edges were of one kind.

    Each relation was sampled apart, so a rare one has more than its share of the entries. Weights make up for that.
    """
    if block.relations is None:
        return block
    if block.scheme is None and block.edge_weights is None:  # the entries count as they are
        return replace(block, relations=None)
    if block.degrees is None or block.counts is None:
        raise ValueError("Taking all relations alike needs block.degrees. Build the sampler with degrees=True.")
    groups = _group_numbers(block, _MORE_THAN_ANY_RELATION)
    weights = block.counts.double() / block.degrees.index_select(0, groups // _MORE_THAN_ANY_RELATION)
    if block.edge_weights is None:
        weights /= torch.searchsorted(groups, groups, right=True) - torch.searchsorted(groups, groups)
    else:
        weights *= block.edge_weights
    return replace(block, relations=None, edge_weights=weights, scheme=None if block.scheme is None else "independent")


def _group_numbers(block: Block, num_relations: int) -> Tensor:
    """`[E]` int64, rising."""
    firsts = pattern_of(block).entry_rows().long() * num_relations
    return firsts if block.relations is None else firsts + block.relations
