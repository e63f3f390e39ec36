"""GraphSAGE (Hamilton, Ying and Leskovec 2017)."""

import torch
from torch import Tensor, nn

from distgnn.nn.aggregate import Features, check_features, dst_rows, gathered, project_first
from distgnn.nn.config import split_aggregator
from distgnn.nn.estimates import estimate_reductions, neighbor_mean
from distgnn.nn.own_entries import aggregate_with_own
from distgnn.nn.relation_rows import merge_relations
from distgnn.nn.whole_graph import as_block
from distgnn.ops.arguments import Adjacency
from distgnn.ops.rectified import Rectifier, linear


class SAGEConv(nn.Module):
    """`out[v] = W [aggregate(x[u] for u → v), x[v]] + b`, from `[num_src, in_dim]` to `[num_dst, out_dim]`.

    Args:
        aggregator: One or more of "mean", "sum", "max", "min", "std" and "var", joined by commas, whose results are
            concatenated; or "pool", which is `max(relu(W_pool x[u] + b_pool))`. On a sampled block, each is an
            estimate for the whole neighbourhood, as from `aggregate_neighbors`.
    """

    def __init__(self, in_dim: int, out_dim: int, aggregator: str = "mean") -> None:
        super().__init__()
        self.in_dim, self.out_dim, self.aggregator = in_dim, out_dim, aggregator
        self.reductions = split_aggregator("aggregator", aggregator)
        self.pool = nn.Linear(in_dim, in_dim) if aggregator == "pool" else None
        # Each part of W starts as a linear layer of its own would.
        neighbours, own = nn.Linear(len(self.reductions) * in_dim, out_dim), nn.Linear(in_dim, out_dim, bias=False)
        self.weight = nn.Parameter(torch.cat([neighbours.weight, own.weight], dim=1).detach())
        self.bias = neighbours.bias

    def forward(self, adj: Adjacency, x: Features, *, _then: Rectifier | None = None) -> Tensor:
        block = merge_relations(as_block(adj))
        check_features(block, x, self.in_dim)
        if self.reductions != ("mean",):
            neighbours = x if self.pool is None else self.pool(gathered(x)).relu()
            both = torch.cat([*estimate_reductions(block, neighbours, self.reductions), dst_rows(block, x)], dim=1)
        elif project_first(block, x, self.in_dim, self.out_dim):
            x = gathered(x)
            of_neighbours, of_own = self.weight.chunk(2, dim=1)
            out = neighbor_mean(block, linear(x, of_neighbours)) + linear(dst_rows(block, x), of_own, self.bias)
            return out if _then is None else _then(out)
        else:
            # One product writes both halves, so nothing is concatenated and x gets one gradient, not two.
            both = aggregate_with_own(block, x, "mean").view(block.num_dst, 2 * self.in_dim)
        return linear(both, self.weight, self.bias, _then)

    def extra_repr(self) -> str:
        return f"{self.in_dim}, {self.out_dim}, aggregator={self.aggregator!r}"
