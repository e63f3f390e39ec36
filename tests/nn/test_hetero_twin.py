"""The model that benchmarks/shop.py times computes the function of the one that it times in PyG."""

import numpy as np
import pytest
import torch

from distgnn import Graph, nn
from distgnn.graph.outline import NodeType
from distgnn.nn.description import Description, Relation
from distgnn.ops.rows import Rows
from distgnn.sampling import NeighborSampler

pytest.importorskip("torch_geometric")

RANGES = {"customers": (0, 6), "products": (6, 9), "orders": (9, 39)}
COLUMNS = {"customers": 3, "products": 4, "orders": 2}
RELATIONS = [
    ("orders", "of", "customers"),
    ("orders", "of", "products"),
    ("customers", "has", "orders"),
    ("products", "has", "orders"),
]
KINDS, NOW, WIDTH = list(RANGES), 70, 8


def with_weights_of(theirs):
    """An encoder's bias reaches a node through each relation that has an edge. Ages and counts get no weight."""
    types = tuple(NodeType(kind, [RANGES[kind]], COLUMNS[kind]) for kind in KINDS)
    relations = tuple(Relation(name, KINDS.index(src), KINDS.index(dst)) for src, name, dst in RELATIONS)
    ours = nn.RelationalNet(4, 2, Description(types, relations, ticks_per_unit=1), hidden=WIDTH, dropout=0).double()
    for parameter in ours.requires_grad_(False).parameters():
        parameter.zero_()
    for t, kind in enumerate(KINDS):
        ours.encoders[t, : COLUMNS[kind]] = theirs.encoders[kind].weight.T
    for depth, (layer, hetero) in enumerate(zip(ours.layers, theirs.layers, strict=True)):
        for slot, key in zip(ours.slots.of_relations, RELATIONS, strict=True):
            sage, t = hetero.convs[key], KINDS.index(key[2])
            layer.src_weight[slot, 0] = sage.lin_l.weight.T
            layer.own_weight[t] += sage.lin_r.weight.T
            layer.bias[t] += sage.lin_l.bias
            if depth == 0:
                layer.edge_weight[slot, -2] = sage.lin_l.weight @ theirs.encoders[key[0]].bias
                layer.bias[t] += sage.lin_r(theirs.encoders[key[2]].bias)
    ours.output.load_state_dict(theirs.head.state_dict())
    return ours


@pytest.mark.parametrize("seed_kind", ["customers", "products"])
@torch.no_grad()
def test_the_same_weights_give_the_outputs_of_pygs_heteroconv_of_sageconv(seed_kind):
    from torch_geometric.data import HeteroData

    from benchmarks.shop_pyg import HeteroSAGE

    rng, x = np.random.default_rng(0), torch.zeros(39, 4, dtype=torch.float64)
    times, seen = rng.integers(100, size=30), HeteroData()
    rows = {"customers": rng.integers(5, size=30), "products": rng.integers(3, size=30), "orders": np.arange(30)}
    for kind, (start, stop) in RANGES.items():
        seen[kind].x = x[start:stop, : COLUMNS[kind]] = torch.from_numpy(rng.normal(size=(stop - start, COLUMNS[kind])))
        seen[kind].batch_size, seen[kind].num_sampled_nodes = stop - start, [stop - start, 0, 0]
    for src, name, dst in RELATIONS:
        seen[src, name, dst].edge_index = torch.from_numpy(np.stack([rows[src], rows[dst]])[:, times < NOW])
        seen[src, name, dst].num_sampled_edges = [int((times < NOW).sum()), 0]
    torch.manual_seed(0)
    theirs = HeteroSAGE(COLUMNS, RELATIONS, WIDTH).double()

    src, dst = (np.concatenate([RANGES[key[end]][0] + rows[key[end]] for key in RELATIONS]) for end in (0, 2))
    graph = Graph.from_edges(src, dst, num_nodes=39, times=np.tile(times, 4), relations=np.repeat(np.arange(4), 30))
    batch = NeighborSampler(graph, [128, 64]).sample(np.arange(*RANGES[seed_kind]), times=NOW).to("cpu")
    outputs = with_weights_of(theirs)(batch.blocks, Rows(x, batch.input_nodes))
    assert outputs.std(0).min() > 1e-3
    torch.testing.assert_close(outputs, theirs(seen, seed_kind), rtol=0, atol=1e-12)
