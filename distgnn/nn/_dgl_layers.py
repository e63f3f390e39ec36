"""DGL's commonest layers with fewer passes over their rows. They keep DGL's names, since only their speed differs."""

from typing import Any

import dgl
import dgl.nn
import torch
from torch import Tensor, nn

from distgnn.nn import _dgl_ops
from distgnn.nn._bridging import are_plain, convolve, is_bare
from distgnn.nn._dgl_edges import Edges, edges_of
from distgnn.ops.skipping_zeros import linear


class GraphConv(dgl.nn.GraphConv):
    def forward(self, graph: Any, feat: Any, weight: Tensor | None = None, edge_weight: Tensor | None = None) -> Tensor:
        """The normalisation becomes the edges' weights."""
        usual = weight is None and edge_weight is None
        edges = _edges_for(graph, feat, self.weight) if usual else None
        if edges is None or (len(edges.empty_rows) and not self._allow_zero_in_degree):
            return super().forward(graph, feat, weight, edge_weight)
        x = feat[0] if isinstance(feat, tuple) else feat
        if x.is_inference() and torch.is_grad_enabled():
            x = x.clone()  # autograd cannot save such a tensor, and DGL's layer saves only a product of it
        values = edges.norm_values(self._norm, x.dtype)
        out = convolve(edges.multiply, values, edges.pattern.num_rows, x, self.weight.T, self.bias)
        return out if self._activation is None else self._activation(out)


class SAGEConv(dgl.nn.SAGEConv):
    def forward(self, graph: Any, feat: Any, edge_weight: Tensor | None = None) -> Tensor:
        usual = edge_weight is None and self._aggre_type in ("mean", "pool") and self._has_bare_layers()
        edges = _edges_for(graph, feat, self.fc_neigh.weight) if usual else None
        if edges is None:
            return super().forward(graph, feat, edge_weight)
        num_dst = edges.pattern.num_rows
        if isinstance(feat, tuple):
            x, own = self.feat_drop(feat[0]), self.feat_drop(feat[1])
        else:
            x = self.feat_drop(feat)
            own = x[:num_dst] if graph.is_block else x

        if self._aggre_type == "pool":
            neighbors = linear(self._pooled(graph, edges, x), self.fc_neigh.weight, self.fc_neigh.bias)
        else:
            values = edges.norm_values("right", x.dtype)
            neighbors = convolve(edges.multiply, values, num_dst, x, self.fc_neigh.weight, self.fc_neigh.bias)
        out = linear(own, self.fc_self.weight, self.fc_self.bias).add_(neighbors)
        out = out if self.activation is None else self.activation(out)
        return out if self.norm is None else self.norm(out)

    def _has_bare_layers(self) -> bool:
        layers = [self.fc_self, self.fc_neigh, *([self.fc_pool] if self._aggre_type == "pool" else [])]
        return all(is_bare(layer, nn.Linear) for layer in layers)

    def _pooled(self, graph: Any, edges: Edges, x: Tensor) -> Tensor:
        messages = linear(x, self.fc_pool.weight, self.fc_pool.bias).relu_()
        largest = _dgl_ops.extreme(edges, "max", messages.unsqueeze(1))
        if largest is not None:
            return largest.squeeze(1)
        largest = dgl.ops.copy_u_max(graph, messages)
        return largest.masked_fill(largest.isinf(), 0)


REPLACEMENTS: dict[type, type[nn.Module]] = {dgl.nn.GraphConv: GraphConv, dgl.nn.SAGEConv: SAGEConv}


def _edges_for(graph: Any, feat: Any, weight: Tensor | None) -> Edges | None:
    """None unless `feat` is a plain matrix with a row for each src node, or a pair with one for the dst nodes too."""
    sides = feat if isinstance(feat, tuple) else (feat,)
    if not isinstance(graph, dgl.DGLGraph) or not are_plain(weight, *sides) or any(x.dim() != 2 for x in sides):
        return None
    edges = edges_of(graph._graph)
    if edges is None:
        return None
    sizes = edges.pattern.num_cols, edges.pattern.num_rows
    if isinstance(feat, Tensor) and (graph.is_block or sizes[0] == sizes[1]):
        return edges if len(feat) == sizes[0] else None
    return edges if tuple(len(x) for x in sides) == sizes else None
