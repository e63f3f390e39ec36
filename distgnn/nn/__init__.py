"""Layers and models. Exports are lazy, so that reading a config does not import torch."""

from typing import TYPE_CHECKING

from distgnn._lazy import lazy_exports

if TYPE_CHECKING:
    from distgnn.nn import dgl, pyg
    from distgnn.nn.config import ModelConfig
    from distgnn.nn.description import Description
    from distgnn.nn.edge_inputs import encode_ages
    from distgnn.nn.estimates import aggregate_neighbors, neighbor_weights
    from distgnn.nn.gat import GATConv
    from distgnn.nn.gcn import GCNConv
    from distgnn.nn.lightgcn import LightGCN
    from distgnn.nn.models import GAT, GCN, GraphSAGE
    from distgnn.nn.relation_rows import split_relations
    from distgnn.nn.relational_net import RelationalNet
    from distgnn.nn.sage import SAGEConv
    from distgnn.nn.tabular import TabularNet
    from distgnn.nn.whole_graph import as_block

__all__ = [
    "GAT",
    "GCN",
    "Description",
    "GATConv",
    "GCNConv",
    "GraphSAGE",
    "LightGCN",
    "ModelConfig",
    "RelationalNet",
    "SAGEConv",
    "TabularNet",
    "aggregate_neighbors",
    "as_block",
    "dgl",
    "encode_ages",
    "neighbor_weights",
    "pyg",
    "split_relations",
]

__getattr__ = lazy_exports(
    __name__,
    {
        **dict.fromkeys(["GAT", "GCN", "GraphSAGE"], "models"),
        "GATConv": "gat",
        "GCNConv": "gcn",
        "LightGCN": "lightgcn",
        "ModelConfig": "config",
        "SAGEConv": "sage",
        "Description": "description",
        "RelationalNet": "relational_net",
        "TabularNet": "tabular",
        "encode_ages": "edge_inputs",
        "split_relations": "relation_rows",
        "aggregate_neighbors": "estimates",
        "neighbor_weights": "estimates",
        "as_block": "whole_graph",
        "dgl": "dgl",
        "pyg": "pyg",
    },
)
