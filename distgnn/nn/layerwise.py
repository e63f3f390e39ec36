"""A shortcut for inference that goes over a whole graph one layer at a time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from distgnn.graph.batch import Block
from distgnn.nn.aggregate import Features, dst_rows, table_of
from distgnn.nn.estimates import neighbor_mean
from distgnn.nn.gcn import GCNConv
from distgnn.nn.models import accepts_rows
from distgnn.nn.own_entries import aggregate_with_own
from distgnn.nn.relation_rows import merge_relations
from distgnn.nn.sage import SAGEConv
from distgnn.ops.rows import Rows

ForwardLayer = Callable[[int, Block, Features], Tensor]


def narrowed(model: Any) -> ForwardLayer:
    """`model.forward_layer`, except that the last layer's weights may be applied a layer early.

    That layer is linear and has few outputs, so each node is projected once, and its edges read short rows.
    """
    if not accepts_rows(model) or len(model.layers) < 2 or not _can_narrow(model.layers[-1]):
        return model.forward_layer
    last = model.layers[-1]
    weight = last.weight if isinstance(last, GCNConv) else torch.cat(last.weight.detach().chunk(2, dim=1))

    def forward_layer(i: int, block: Block, x: Features) -> Tensor:
        if i == len(model.layers) - 1:
            return _aggregate(last, merge_relations(block), x) + last.bias
        h = model.forward_layer(i, block, x)
        return functional.linear(h, weight) if i == len(model.layers) - 2 else h

    return forward_layer


def _can_narrow(layer: nn.Module) -> bool:
    if isinstance(layer, GCNConv) or (isinstance(layer, SAGEConv) and layer.reductions == ("mean",)):
        return layer.out_dim < layer.in_dim
    return False


def _aggregate(layer: SAGEConv | GCNConv, block: Block, x: Features) -> Tensor:
    if isinstance(layer, GCNConv):
        return aggregate_with_own(block, x, "normalised")
    halves = table_of(x).chunk(2, dim=1)
    as_source, as_own = (Rows(half, x.index) if isinstance(x, Rows) else half for half in halves)
    return neighbor_mean(block, as_source) + dst_rows(block, as_own)
