"""Layers and models. Exports are lazy, so that reading a config does not import torch."""

from typing import TYPE_CHECKING

from distgnn._lazy import lazy_exports

if TYPE_CHECKING:
    from distgnn.nn import pyg
    from distgnn.nn.config import ModelConfig
    from distgnn.nn.estimates import aggregate_neighbors, neighbor_weights
    from distgnn.nn.gat import GATConv
    from distgnn.nn.gcn import GCNConv
    from distgnn.nn.models import GAT, GCN, GraphSAGE
    from distgnn.nn.sage import SAGEConv
    from distgnn.nn.whole_graph import as_block

__all__ = [
    "GAT",
    "GCN",
    "GATConv",
    "GCNConv",
    "GraphSAGE",
    "ModelConfig",
    "SAGEConv",
    "aggregate_neighbors",
    "as_block",
    "neighbor_weights",
    "pyg",
]

__getattr__ = lazy_exports(
    __name__,
    {
        **dict.fromkeys(["GAT", "GCN", "GraphSAGE"], "models"),
        "GATConv": "gat",
        "GCNConv": "gcn",
        "ModelConfig": "config",
        "SAGEConv": "sage",
        "aggregate_neighbors": "estimates",
        "neighbor_weights": "estimates",
        "as_block": "whole_graph",
        "pyg": "pyg",
    },
)
