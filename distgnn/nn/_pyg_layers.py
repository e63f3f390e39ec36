"""PyG's layers with `propagate` replaced. They keep PyG's names, since only their speed differs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch_geometric import nn as pyg
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from distgnn.ops.arguments import check_floats, check_index, pattern_of, stored_values
from distgnn.ops.pattern import Pattern
from distgnn.ops.primitives import accumulator

# PyG's max and min share a gradient among tied messages, and its std is clamped. Ours would not be the same.
_REDUCTIONS = {pyg.SumAggregation: "sum", pyg.MeanAggregation: "mean"}
_HOOKS = [
    f"_{stage}_forward{when}_hooks"
    for stage in ("propagate", "message", "aggregate", "message_and_aggregate")
    for when in ("", "_pre")
]


class GCNConv(pyg.GCNConv):
    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        """PyG picks out self-loops with a mask, for which the host waits for the GPU. Here they only weigh 0."""
        adds_loops = self.normalize and self.add_self_loops and not self.cached
        is_list = type(edge_index) is Tensor and edge_index.layout == torch.strided and isinstance(x, Tensor)
        if not (adds_loops and is_list and _reduction_of(self) == "sum"):
            return super().forward(x, edge_index, edge_weight)
        num_nodes = x.shape[self.node_dim]
        if edge_weight is None:  # PyG then ignores `improved`
            edge_index, edge_weight = _with_loops(edge_index, x.new_ones(edge_index.shape[1]), num_nodes, 1)
        else:
            edge_index, edge_weight = _with_loops(edge_index, edge_weight, num_nodes, 2 if self.improved else 1)
        edge_index, edge_weight = gcn_norm(edge_index, edge_weight, num_nodes, add_self_loops=False)
        out = self.propagate(edge_index, x=self.lin(x), edge_weight=edge_weight)
        return out if self.bias is None else out + self.bias

    def propagate(self, edge_index: Any, x: Tensor, edge_weight: Tensor | None, size: Any = None) -> Tensor:
        out = _propagate(self, edge_index, (x, x), edge_weight, size)
        return _pygs_own(self)(edge_index, x=x, edge_weight=edge_weight, size=size) if out is None else out

    _orig_propagate = _jinja_propagate = propagate  # PyG goes back to these when `explain` is switched


class SAGEConv(pyg.SAGEConv):
    def propagate(self, edge_index: Any, x: tuple[Tensor, Tensor | None], size: Any = None) -> Tensor:
        out = _propagate(self, edge_index, x, None, size)
        return _pygs_own(self)(edge_index, x=x, size=size) if out is None else out

    _orig_propagate = _jinja_propagate = propagate  # PyG goes back to these when `explain` is switched


REPLACEMENTS: dict[type, type[torch.nn.Module]] = {pyg.GCNConv: GCNConv, pyg.SAGEConv: SAGEConv}


def _pygs_own(layer: Any) -> Callable[..., Tensor]:
    return pyg.MessagePassing.propagate.__get__(layer)


def _with_loops(edge_index: Tensor, weights: Tensor, num_nodes: int, fill: float) -> tuple[Tensor, Tensor]:
    """Give each node a new self-loop, which weighs as much as its last one did, or else `fill`. The others weigh 0."""
    (src, dst), device = edge_index, edge_index.device
    is_loop = src == dst
    loop_numbers = torch.arange(1, len(src) + 1, device=device) * is_loop  # 0 stands for none
    last_loops = loop_numbers.new_zeros(num_nodes).scatter_reduce_(0, dst.long(), loop_numbers, "amax")
    loop_weights = torch.cat([weights.new_full((1,), fill), weights]).index_select(0, last_loops)
    loops = torch.arange(num_nodes, dtype=edge_index.dtype, device=device).expand(2, -1)
    return torch.cat([edge_index, loops], dim=1), torch.cat([weights.masked_fill(is_loop, 0), loop_weights])


def _reduction_of(layer: Any) -> str | None:
    """The layer's reduction, unless something about it is better left to PyG."""
    if layer.explain or any(getattr(layer, hooks, None) for hooks in _HOOKS) or layer.flow != "source_to_target":
        return None
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return None
    return _REDUCTIONS.get(type(layer.aggr_module))


def _propagate(
    layer: Any, edges: Any, x: tuple[Tensor, Tensor | None], weights: Tensor | None, size: Any
) -> Tensor | None:
    """Aggregate as PyG would, or return None to leave this call to it."""
    reduce, (src, dst) = _reduction_of(layer), x
    if reduce is None or not isinstance(edges, Tensor) or src.dim() != 2 or layer.node_dim == 1:
        return None

    if edges.layout == torch.strided:
        if edges.dim() != 2 or edges.shape[0] != 2:
            return None
        known = edges.sparse_size()[1] if hasattr(edges, "sparse_size") else None  # of an EdgeIndex
        cols, rows = (edges.as_tensor() if hasattr(edges, "as_tensor") else edges).unbind()
        check_index("edge_index", rows)
        sizes = (known, size and size[1], None if dst is None else dst.shape[0], src.shape[0])
        pattern = Pattern(rows, cols, False, next(n for n in sizes if n is not None), src.shape[0])
    elif edges.layout == torch.sparse_csr or (edges.layout == torch.sparse_coo and edges.is_coalesced()):
        pattern, weights = pattern_of(edges), stored_values(edges)
    else:
        return None

    check_floats("x", src, pattern.rows, pattern.num_cols, "source node")
    dtype = src.dtype
    if weights is not None:
        dtype = torch.promote_types(dtype, weights.dtype)
        weights = weights.reshape(-1, 1).to(accumulator(dtype))
    return pattern.reduce(src.to(dtype).unsqueeze(1), (reduce,), weights).flatten(1)
