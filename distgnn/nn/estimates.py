"""What a block's entries say about their nodes' whole neighbourhoods. On a block of all in-edges, it is exact."""

import torch
from torch import Tensor

from distgnn.errors import require_choice
from distgnn.graph.batch import Block
from distgnn.nn.aggregate import Features, edges_per_entry, gathered, reduce_rows, table_of
from distgnn.nn.config import AGGREGATORS
from distgnn.nn.relation_rows import merge_relations
from distgnn.ops.arguments import check_floats, pattern_of
from distgnn.ops.primitives import accumulator

# PyG counts a smaller standard deviation as 0, where its gradient would be mostly rounding error.
_LEAST_STD = 1e-5**0.5


def neighbor_weights(block: Block, reduce: str = "mean", dtype: torch.dtype = torch.float32) -> Tensor:
    """`[E]`. Adding up messages with these weights estimates their "mean" or "sum" over all in-edges, without bias.

    With `prob`, each in-edge counts by its weight over the mean weight of its node's in-edges.
    """
    require_choice("reduce", reduce, ("mean", "sum"))
    block = merge_relations(block)
    pattern = pattern_of(block)
    if reduce == "sum":
        return edges_per_entry(block, pattern.entry_rows(), dtype)
    if block.edge_weights is not None:
        return block.edge_weights.to(dtype)
    return pattern.counts(dtype).reciprocal().index_select(0, pattern.entry_rows())


def aggregate_neighbors(block: Block, x: Tensor, reduce: str = "mean") -> Tensor:
    """Estimate a reduction of x over all of each dst node's in-edges, from `[num_src, width]` to `[num_dst, width]`.

    `reduce` is one of `SAGEConv`'s aggregators. `ops.spmm`, by contrast, reduces the block's entries as they are.
    """
    require_choice("reduce", reduce, AGGREGATORS)
    check_floats("x", x, pattern_of(block).rows, block.num_src, "src node")
    if x.dim() != 2:
        raise ValueError(f"x has shape {list(x.shape)}, but must have two dimensions: [num_src, width].")
    return estimate_reductions(merge_relations(block), x, (reduce,))[0]


def neighbor_mean(block: Block, x: Features) -> Tensor:
    if block.edge_weights is None:
        return reduce_rows(pattern_of(block), x, ("mean",))
    return reduce_rows(pattern_of(block), x, ("sum",), block.edge_weights.to(accumulator(table_of(x).dtype)))


def estimate_reductions(block: Block, x: Features, reductions: tuple[str, ...]) -> list[Tensor]:
    """`[num_dst, width]` for each reduction."""
    weighted: tuple[str, ...] = ()
    if block.edge_weights is not None:
        weighted = ("mean",) if block.scheme is None else ("mean", "sum", "var", "std")
    parts = _unweighted(block, x, tuple(name for name in reductions if name not in weighted))
    parts |= _weighted(block, x, tuple(name for name in reductions if name in weighted))
    if "std" in parts:
        parts["std"] = parts["std"].masked_fill(parts["std"] <= _LEAST_STD, 0)
    return [parts[name] for name in reductions]


def _unweighted(block: Block, x: Features, reductions: tuple[str, ...]) -> dict[str, Tensor]:
    """One pass over the entries gives all of them."""
    if not reductions:
        return {}
    reduced = reduce_rows(pattern_of(block), x, reductions)
    parts = dict(zip(reductions, reduced.split(table_of(x).shape[1], dim=1), strict=True))
    if block.scheme is None:
        return parts
    dtype = accumulator(reduced.dtype)
    if "sum" in parts:
        parts["sum"] = _scaled(parts["sum"], _degrees(block, dtype) / block.indptr.diff().clamp(min=1))
    if "var" in parts:
        parts["var"] = _scaled(parts["var"], _bessel_factor(block, dtype))
    if "std" in parts:
        parts["std"] = _scaled(parts["std"], _bessel_factor(block, dtype).sqrt())
    return parts


def _weighted(block: Block, x: Features, reductions: tuple[str, ...]) -> dict[str, Tensor]:
    parts = {}
    if "mean" in reductions or "sum" in reductions:
        parts["mean"] = neighbor_mean(block, x)
    if "sum" in reductions:
        parts["sum"] = _scaled(parts["mean"], _degrees(block, accumulator(parts["mean"].dtype)))
    if "var" in reductions or "std" in reductions:
        rows = gathered(x)
        variance = _weighted_variance(block, rows.double())
        too_flat = variance <= _LEAST_STD**2  # the root has no gradient at 0
        parts["var"] = variance.to(rows.dtype)
        parts["std"] = variance.masked_fill(too_flat, 1).sqrt().masked_fill(too_flat, 0).to(rows.dtype)
    return parts


def _weighted_variance(block: Block, x: Tensor) -> Tensor:
    """Half the weighted sum of squared differences between entries. Its two terms nearly cancel, hence float64."""
    assert block.edge_weights is not None
    pattern, weights = pattern_of(block), block.edge_weights.double()
    total = pattern.segments().multiply(weights.view(-1, 1, 1)).view(-1, 1)
    first = reduce_rows(pattern, x, ("sum",), weights)
    second = reduce_rows(pattern, x.square(), ("sum",), weights)
    return _scaled((total * second - first.square()).clamp(min=0), _bessel_factor(block, torch.float64))


def _bessel_factor(block: Block, dtype: torch.dtype) -> Tensor:
    """`[num_dst]`. A sample spreads less about its own mean than about the true one, and this makes up for it."""
    counts, degrees = block.indptr.diff().to(dtype).clamp(min=2), _degrees(block, dtype).clamp(min=2)
    if block.scheme == "independent":
        return torch.ones_like(counts)
    if block.scheme == "repeated":
        return counts / (counts - 1)
    return counts * (degrees - 1) / ((counts - 1) * degrees)


def _degrees(block: Block, dtype: torch.dtype) -> Tensor:
    return block.degrees[: block.num_dst].to(dtype)


def _scaled(rows: Tensor, factors: Tensor) -> Tensor:
    return (rows * factors.unsqueeze(1)).to(rows.dtype)
