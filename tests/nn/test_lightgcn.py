import numpy as np
import pytest
import torch

from distgnn import Graph, train
from distgnn.graph.outline import NodeType
from distgnn.nn import LightGCN
from distgnn.sampling.neighbor import NeighborSampler
from distgnn.sampling.sampler import Sampler
from tests.support import SMALL

NODES = 12
SRC, DST = np.random.default_rng(0).integers(NODES - 1, size=(2, 70))  # the last node has no edge
X = torch.from_numpy(np.random.default_rng(1).normal(size=(NODES, 4)))


def dense_twin(x, layers):
    adjacency = torch.zeros(NODES, NODES, dtype=x.dtype)
    adjacency.index_put_((torch.tensor(DST), torch.tensor(SRC)), torch.tensor(1, dtype=x.dtype), accumulate=True)
    norms = adjacency.sum(1).clamp(min=1).rsqrt()
    step = norms[:, None] * adjacency * norms
    return sum(step.matrix_power(i) @ x for i in range(layers + 1)) / (layers + 1)


def outputs(model, fanouts, relations=None, step=0, x=X):
    graph = Graph.from_edges(SRC, DST, NODES, relations=relations)
    batch = NeighborSampler(graph, fanouts, threads=1).sample([3, 11, 0], step).to("cpu")
    rows = whole = x[batch.input_nodes]
    for i, block in enumerate(batch.blocks):
        rows = model.forward_layer(i, block, rows)
    torch.testing.assert_close(model(batch.blocks, whole), rows)
    return rows


@pytest.mark.parametrize("relations", [None, SRC % 3], ids=["plain", "relations"])
def test_all_neighbours_give_the_mean_of_the_normalised_powers(relations):
    found = outputs(LightGCN(4, 4, 3, embeddings=4), [-1] * 3, relations)
    torch.testing.assert_close(found, dense_twin(X, 3)[[3, 11, 0]])


@pytest.mark.parametrize("relations", [None, SRC % 3], ids=["plain", "relations"])
def test_samples_estimate_it_without_bias(relations):
    model = LightGCN(4, 4, 2, embeddings=4)
    found = torch.stack([outputs(model, [1, 1], relations, step, X + 2) for step in range(150)])
    errors = (found.mean(0) - dense_twin(X + 2, 2)[[3, 11, 0]]).abs()
    assert (errors <= 4 * found.std(0) / 150**0.5 + 1e-12).all()


def test_each_type_maps_its_own_features():
    types = [NodeType("user", [(0, 5)], 1), NodeType("item", [(5, NODES)], 2)]
    model = LightGCN(4, 2, 1, embeddings=2, node_types=types).double()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    first = X[:, 2:] + torch.cat([model.of_features["0"](X[:5, :1]), model.of_features["1"](X[5:, :2])])
    torch.testing.assert_close(outputs(model, [-1]), dense_twin(first, 1)[[3, 11, 0]])


@pytest.mark.usefixtures("in_tmp_path")
def test_a_run_without_fanouts_learns_from_features_and_reads_no_edge(monkeypatch):
    batches, sample = [], Sampler._sample
    monkeypatch.setattr(Sampler, "_sample", lambda *a, **k: batches.append(sample(*a, **k)) or batches[-1])
    result = train(None, SMALL | {"sampler.fanouts": [], "optim.lr": 0.1, "train.epochs": 3})
    assert {block.num_edges for batch in batches for block in batch.blocks} == {0}
    assert result.test["accuracy"] > 0.5
