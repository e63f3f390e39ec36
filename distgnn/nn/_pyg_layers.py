"""PyG's layers on our ops. They keep PyG's names, since only their speed differs."""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch_geometric import nn as pyg
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from distgnn.nn._bridging import KeptPattern, are_plain, convolve, is_bare, sort_by_row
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
# For a layer with `cached=True`: PyG's cache, and our pattern and values of it. Here they are not copied or pickled.
_KEPT: WeakKeyDictionary[torch.nn.Module, tuple[Any, Any, Any]] = WeakKeyDictionary()


class GCNConv(pyg.GCNConv):
    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        if not (isinstance(x, Tensor) and type(edge_index) is Tensor and _reduction_of(self) == "sum"):
            return super().forward(x, edge_index, edge_weight)
        if self.normalize:
            edge_index, edge_weight = self._cached_edge_index or self._normalised(x, edge_index, edge_weight)
        out = self._convolve(x, edge_index, edge_weight)
        if out is not None:
            return out
        out = self.propagate(edge_index, x=self.lin(x), edge_weight=edge_weight)
        return out if self.bias is None else out + self.bias

    def _normalised(self, x: Tensor, edges: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor | None]:
        num_nodes, adds_loops = x.shape[self.node_dim], self.add_self_loops
        if adds_loops and not self.cached and edges.layout == torch.strided:
            # PyG picks out self-loops with a mask, for which the host waits for the GPU. Here they only weigh 0.
            fill = 2 if self.improved and weights is not None else 1  # without weights, PyG ignores `improved`
            if weights is None:
                weights = edges.new_ones(edges.shape[1], dtype=x.dtype)  # not x's, which may be sparse
            edges, weights = _with_loops(edges, weights, num_nodes, fill)
            adds_loops = False
        normalised = gcn_norm(edges, weights, num_nodes, self.improved, adds_loops, self.flow, x.dtype)
        if self.cached:
            self._cached_edge_index = normalised
        return normalised

    def _convolve(self, x: Tensor, edges: Tensor, weights: Tensor | None) -> Tensor | None:
        """The whole layer in the cheaper order, or None if `lin` has to be called as PyG calls it."""
        lin = self.lin
        if not (are_plain(x) and is_bare(lin, pyg.Linear) and lin.bias is None and are_plain(x, lin.weight)):
            return None
        matrix = _matrix_of(self, edges, (x, x), weights, None)
        if matrix is None or not (matrix.values is None or are_plain(x, matrix.values)):
            return None
        pattern, values = matrix
        multiply = pattern.multiply
        if self.normalize and self._cached_edge_index is not None and values is not None and not values.requires_grad:
            kept, values = self._kept(pattern, values)
            multiply = kept.multiply
        return convolve(multiply, values, pattern.num_rows, x, lin.weight, self.bias)

    @torch.inference_mode(False)
    def _kept(self, pattern: Pattern, values: Tensor) -> tuple[KeptPattern, Tensor]:
        """The cached matrix as CSR."""
        cache, kept, kept_values = _KEPT.get(self, (None, None, None))
        if cache is not self._cached_edge_index or kept.pattern.num_cols != pattern.num_cols:
            if not pattern.compressed:
                pattern, order = sort_by_row(pattern)
                values = values.index_select(0, order)
            kept, kept_values = KeptPattern(pattern), values
            _KEPT[self] = self._cached_edge_index, kept, kept_values
        return kept, kept_values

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


class _Matrix(NamedTuple):
    pattern: Pattern
    values: Tensor | None  # [E, 1]


def _matrix_of(
    layer: Any, edges: Any, x: tuple[Tensor, Tensor | None], weights: Tensor | None, size: Any
) -> _Matrix | None:
    """What PyG would multiply by, or None if our ops cannot."""
    src, dst = x
    if not isinstance(edges, Tensor) or src.dim() != 2 or layer.node_dim == 1:
        return None

    if edges.layout == torch.strided:
        if edges.dim() != 2 or edges.shape[0] != 2:
            return None
        known = edges.sparse_size()[1] if hasattr(edges, "sparse_size") else None  # of an EdgeIndex
        cols, rows = (edges.as_tensor() if hasattr(edges, "as_tensor") else edges).unbind()
        check_index("edge_index", rows)
        sizes = (known, size and size[1], None if dst is None else dst.shape[0], src.shape[0])
        num_dst = next(n for n in sizes if n is not None)
        pattern = Pattern(rows, cols, False, num_dst, src.shape[0])
    elif edges.layout == torch.sparse_csr or (edges.layout == torch.sparse_coo and edges.is_coalesced()):
        pattern, weights = pattern_of(edges), stored_values(edges)
    else:
        return None

    check_floats("x", src, pattern.rows, pattern.num_cols, "source node")
    return _Matrix(pattern, None if weights is None else weights.reshape(-1, 1))


def _propagate(
    layer: Any, edges: Any, x: tuple[Tensor, Tensor | None], weights: Tensor | None, size: Any
) -> Tensor | None:
    """Aggregate as PyG would, or return None to leave this call to it."""
    reduce = _reduction_of(layer)
    if reduce is None or (matrix := _matrix_of(layer, edges, x, weights, size)) is None:
        return None
    (pattern, values), src = matrix, x[0]
    dtype = src.dtype
    if values is not None:
        dtype = torch.promote_types(dtype, values.dtype)
        values = values.to(accumulator(dtype))
    return pattern.reduce(src.to(dtype).unsqueeze(1), (reduce,), values).flatten(1)
