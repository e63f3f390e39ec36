"""Means over a node's latest edges in which each counts less than the one after it."""

import torch
from torch import Tensor, nn

from distgnn.nn.aggregate import Features, reduce_rows, table_of
from distgnn.nn.arrangement import ArrangedBlock
from distgnn.nn.relational import RelationalLayer, join_types, uniform
from distgnn.ops.pattern import Pattern
from distgnn.ops.primitives import accumulator

DECAYS = (0.8, 0.4)
MOST_EDGES = 16


class RecentMeans(nn.Module):
    """`out[v] = Σ_r Σ_d W_rd mean(h[u] for u → v in r, weighted by d^k)`, where k later times have such an edge.

    Unlike an age, k says the same of a node that is busy and of one that is not, and after a pause in the data.
    """

    def __init__(self, num_slots: int, in_dim: int, dim: int) -> None:
        super().__init__()
        self.weight = uniform((num_slots, len(DECAYS) * in_dim, dim), fan_in=len(DECAYS) * in_dim)

    def forward(self, layer: RelationalLayer, block: ArrangedBlock, h: Features) -> Tensor:
        """`[num_dst, dim]`, in the slots of `layer`."""
        order, weights = block.dst_order, self.weight.split(layer.slots.per_type)
        slots = layer.fill_slots(block, recent_means(block, h))
        return join_types([rows @ weights[t].flatten(0, 1) for t, rows in zip(order.types, slots, strict=True)], order)


def recent_means(block: ArrangedBlock, h: Features) -> Tensor:
    """`[groups, decays * width]`. A group's entries are in order of time."""
    assert block.ages is not None
    table, indptr = table_of(h), block.groups.indptr
    dtype, device = accumulator(table.dtype), table.device
    most = MOST_EDGES if block.fanout < 0 else max(1, min(MOST_EDGES, block.fanout))
    starts = indptr[:-1, None]
    entries = indptr[1:, None] - torch.arange(1, most + 1, device=device)  # the latest first
    shares = (entries >= starts).to(dtype)
    entries = torch.maximum(entries, starts)
    if block.edge_weights is not None:
        shares = shares * block.edge_weights[entries].to(dtype)

    ages = block.ages[entries]
    later_times = (ages.diff(dim=1, prepend=ages[:, :1]) != 0).cumsum(1).to(dtype)
    shares = torch.stack([shares * decay**later_times for decay in DECAYS], dim=1)
    shares = shares / shares.sum(2, keepdim=True)

    num_rows = len(entries) * len(DECAYS)
    sources = block.indices[entries].unsqueeze(1).expand_as(shares).flatten()
    pattern = Pattern(torch.arange(0, num_rows * most + 1, most, device=device), sources, True, num_rows, block.num_src)
    return reduce_rows(pattern, h, ("sum",), shares.flatten()).view(len(entries), len(DECAYS) * table.shape[1])
