"""A training step of a PyG or DGL model, which on distgnn's side is given to `accelerate` first.

The models are OGB's full-graph ones for ogbn-arxiv: 3 layers, BatchNorm, dropout 0.5 and Adam. They yield their calls
as the functions of workloads.py do.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Steps = Iterator[tuple[str, Callable[[], Tensor]]]
FEATURES, CLASSES = 128, 40
WARM_UP = 3  # steps, on every side: a heap that keeps its memory grows for that long, at up to a second a step


def _layers(make: Callable[[int, int], nn.Module], hidden: int) -> nn.ModuleList:
    torch.manual_seed(0)
    return nn.ModuleList(make(a, b) for a, b in pairwise([FEATURES, hidden, hidden, CLASSES]))


def _step(
    convs: nn.ModuleList, apply: Callable[[nn.Module, Tensor], Tensor], nodes: int, hidden: int
) -> Callable[[], Tensor]:
    x = torch.tensor(np.random.default_rng(0).random((nodes, FEATURES), np.float32))
    labels = torch.arange(nodes) % CLASSES
    norms = nn.ModuleList(nn.BatchNorm1d(hidden) for _ in range(2))
    optimizer = torch.optim.Adam([*convs.parameters(), *norms.parameters()], 0.01)

    def step() -> Tensor:
        optimizer.zero_grad()
        h = x
        for conv, norm in zip(convs, norms, strict=False):
            h = nn.functional.dropout(norm(apply(conv, h)).relu(), 0.5)
        logits = apply(convs[-1], h)
        nn.functional.cross_entropy(logits, labels).backward()
        optimizer.step()
        return logits.detach()

    def timed_step() -> Tensor:
        step()
        return first_logits  # the sides are compared on these, since training magnifies their rounding

    first_logits = step()
    for _ in range(WARM_UP - 1):
        step()
    return timed_step


def _ends(adj: Any) -> tuple[Tensor, Tensor]:
    entries = adj.tocoo()
    return torch.tensor(entries.col).long(), torch.tensor(entries.row).long()


def gcn_step(side: str, adj: Any, hidden: int, form: str) -> Steps:
    """PyG's GCN, with cached normalisation."""
    from torch_geometric.nn import GCNConv

    convs = _layers(lambda a, b: GCNConv(a, b, cached=True), hidden)
    edges = torch.stack(_ends(adj))
    if form == "sparse CSR":
        edges = torch.sparse_csr_tensor(torch.tensor(adj.indptr).long(), edges[0], torch.ones(adj.nnz), adj.shape)
    if side == "distgnn":
        from distgnn.nn import pyg

        pyg.accelerate(convs)
    name = {"distgnn": side, "torch": "PyG", "pyg": "PyG with pyg-lib"}[side]
    yield name, _step(convs, lambda conv, h: conv(h, edges), adj.shape[0], hidden)


def dgl_step(side: str, adj: Any, hidden: int, model: str) -> Steps:
    """DGL's "GCN" or "GraphSAGE-pool"."""
    import dgl
    from dgl.nn import GraphConv, SAGEConv

    graph = dgl.graph(_ends(adj), num_nodes=adj.shape[0])
    if model == "GCN":
        graph, convs = graph.remove_self_loop().add_self_loop(), _layers(GraphConv, hidden)
    else:
        convs = _layers(lambda a, b: SAGEConv(a, b, "pool"), hidden)
    graph.create_formats_()
    if side == "distgnn":
        from distgnn.nn.dgl import accelerate

        accelerate(convs)
    name = side if side == "distgnn" else f"DGL {dgl.__version__}"
    yield name, _step(convs, lambda conv, h: conv(graph, h), adj.shape[0], hidden)
