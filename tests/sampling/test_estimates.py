"""A sampled layer estimates, without bias, what the layer computes over all neighbours.

One small generated graph is copied many times, so that a single batch holds that many independent samples of it. Each
node's features are its one-hot row, so an output shows what every edge counted for.
"""

from functools import cache, partial

import numpy as np
import pytest
import torch

from distgnn import Graph, nn
from distgnn.sampling import LaborSampler, NeighborSampler
from distgnn.sampling.exclusion import Exclusion

NODES, SEEDS, COPIES, FANOUT = 10, 5, 1500, 3
# Node 0 has a self-loop; 1 has weights so uneven that the index hands over to a scan; 2 has one edge more than the
# fanout; 3 has no more than the fanout; 4 has none.
SOURCES = {0: [0, 1, 3, 5, 6, 7, 8, 9], 1: [2, 4, 5, 6, 7, 8, 9], 2: [5, 6, 7, 9], 3: [1, 6, 8]}
SRC = np.concatenate(list(SOURCES.values()))
DST = np.repeat(list(SOURCES), [len(sources) for sources in SOURCES.values()])
PROB = np.array([2, 1, 4, 8, 1, 3, 2, 5, 200, 3, 2, 100, 4, 3, 2, 1, 2, 3, 4, 5, 1, 2], float)
EDGE = np.arange(len(SRC))
DATA = {
    "all": PROB,
    "most": PROB * (EDGE % 8 != 4),
    "half": PROB * np.isin(EDGE, [0, 2, 3, 5, 7, 8, 9, 11, 12, 13, 19]),
    "keep": EDGE % 5 != 1,
    "value": 1.0 + EDGE % 3,
}
# Half of node 0's edges, so that it may lose every pick, and edges of 1 and 3. (0, 3) is there in one direction only.
EXCLUDED = np.array([[0, 0], [0, 3], [5, 0], [9, 0], [6, 1], [8, 3]])

SAMPLERS = {
    "index": NeighborSampler,
    "quickselect": partial(NeighborSampler, pick="quickselect"),
    "rejection": partial(NeighborSampler, pick="rejection"),
    "replace": partial(NeighborSampler, replace=True),
    "replace-quickselect": partial(NeighborSampler, replace=True, pick="quickselect"),
    "labor": LaborSampler,
    "labor-options": partial(LaborSampler, importance_iterations=2, kappa=4, layer_dependency=True),
    "labor-fixed": partial(LaborSampler, fixed_fanout=True),
}
# The arguments, and the weight that they give each edge. The three probs take the three forms of the index.
WEIGHTS = {
    "none": ({}, np.ones(len(SRC))),
    "mask": ({"mask": "keep"}, 1.0 * DATA["keep"]),
    "prob": ({"prob": "all"}, PROB),
    "prob-some-zero": ({"prob": "most"}, DATA["most"]),
    "prob-half-zero": ({"prob": "half"}, DATA["half"]),
    "changed": ({"mask": "keep"}, PROB[::-1] * DATA["keep"]),
}


def copied(ids):
    return np.concatenate([ids + NODES * copy for copy in range(COPIES)]).astype(np.int32)


@cache
def copies():
    data = {name: np.tile(array, COPIES) for name, array in DATA.items()}
    return Graph.from_edges(copied(SRC), copied(DST), NODES * COPIES, data), copied(np.arange(SEEDS))


@cache
def exclusion():
    return Exclusion(copied(EXCLUDED), undirected=False)


def sample(kind, weights, *, exclude=False, fanout=FANOUT, **options):
    graph, seeds = copies()
    sampler = SAMPLERS[kind](graph, [fanout], threads=1, **WEIGHTS[weights][0], **options)
    if weights == "changed":
        sampler.set_weights(np.tile(PROB[::-1], COPIES), step=1)
    return sampler._sample(seeds, 1, excluded=exclusion() if exclude else None).blocks[0].to("cpu")


def by_layers(block):
    """Each layer's outputs, as `[COPIES, SEEDS, NODES]`."""
    x = torch.eye(NODES, dtype=torch.float64)[block.src_nodes % NODES]
    gcn, gat = nn.GCNConv(NODES, NODES).double(), nn.GATConv(NODES, NODES).double()
    sage = nn.SAGEConv(NODES, 3 * NODES, "mean,sum,var").double()
    with torch.no_grad():
        for layer in (sage, gcn, gat):
            torch.nn.init.eye_(layer.weight)
            layer.bias.zero_()
        gat.attention_dst.zero_()
        gat.attention_src.copy_(torch.arange(NODES) / NODES)
        outputs = dict(zip(["mean", "sum", "var"], sage(block, x).chunk(3, dim=1), strict=True))
        outputs |= {"gcn": gcn(block, x), "gat": gat(block, x)}
    return {name: output.view(COPIES, SEEDS, NODES).numpy() for name, output in outputs.items()}


def by_formula(weights, *, exclude=False, values=False):
    """The exact layers as dense matrices, `[SEEDS, NODES]`."""
    prob, value, eye = np.zeros((NODES, NODES)), np.ones((NODES, NODES)), np.eye(NODES)
    prob[DST, SRC] = WEIGHTS[weights][1]
    if exclude:
        prob[EXCLUDED[:, 0], EXCLUDED[:, 1]] = prob[EXCLUDED[:, 1], EXCLUDED[:, 0]] = 0
    if values:
        value[DST, SRC] = np.where(prob[DST, SRC] > 0, DATA["value"], 1)
    mean = prob / np.maximum(prob.sum(1, keepdims=True), 1e-300)
    total = mean * (prob > 0).sum(1, keepdims=True)
    with_loops = np.where(eye, 1, total)
    norm = (np.where(eye, 1, prob > 0) * value).sum(1) ** -0.5
    attention = with_loops * np.exp(np.arange(NODES) / NODES)
    layers = {
        "mean": mean,
        "sum": total,
        "var": mean - mean**2,
        "gcn": norm[:, None] * with_loops * value * norm,
        "gat": attention / attention.sum(1, keepdims=True),
    }
    return {name: matrix[:SEEDS] for name, matrix in layers.items()}


def is_unbiased(samples, exact):
    """Within five standard errors, for each edge and for each node's edges together.

    The slack is for an edge that is so nearly certain that no copy lacks it.
    """
    samples, exact = (np.concatenate([array, array.sum(-1, keepdims=True)], axis=-1) for array in (samples, exact))
    error = samples.std(0) / np.sqrt(COPIES)
    return bool((abs(samples.mean(0) - exact) <= 5 * error + abs(exact) / COPIES + 1e-9).all())


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("kind", SAMPLERS)
def test_sampled_layers_average_to_the_exact_ones(kind, weights):
    for exclude in (False, True):
        values = exclude == (weights in ("none", "prob"))  # in turn, to halve the grid
        block = sample(kind, weights, exclude=exclude, values="value" if values else None)
        sampled, exact = by_layers(block), by_formula(weights, exclude=exclude, values=values)
        names = ["mean", "sum", "gcn"]
        if block.scheme == "independent" or (block.edge_weights is None and not exclude):
            names.append("var")
        assert [name for name in names if not is_unbiased(sampled[name], exact[name])] == []
        assert block.edge_weights is None or block.edge_weights.min() > 0
        if block.scheme != "repeated":
            for name, matrix in exact.items():
                np.testing.assert_allclose(sampled[name][:, 3:] - matrix[3:], 0, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("kind", ["index", "replace", "labor", "labor-fixed"])
@pytest.mark.parametrize(("weights", "exclude"), [("none", True), ("prob-some-zero", False), ("changed", True)])
def test_all_neighbours_give_the_exact_layers(kind, weights, exclude):
    outputs = by_layers(sample(kind, weights, exclude=exclude, fanout=-1, values="value"))
    for name, matrix in by_formula(weights, exclude=exclude, values=True).items():
        np.testing.assert_allclose(outputs[name][0], matrix, atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("kind", "weights", "exclude", "layer"),
    [
        ("index", "none", False, "sum"),
        ("index", "none", False, "var"),
        ("index", "prob", False, "mean"),
        ("quickselect", "prob", False, "gcn"),
        ("rejection", "prob", False, "mean"),
        ("labor-fixed", "prob", False, "mean"),
        ("labor", "prob", True, "mean"),
        ("replace", "none", True, "mean"),
    ],
)
def test_the_same_check_fails_on_the_same_picks_taken_as_they_are(kind, weights, exclude, layer):
    plain, weighed = (sample(kind, weights, exclude=exclude, unbiased=unbiased) for unbiased in (False, True))
    assert torch.equal(plain.src_nodes[plain.indices], weighed.src_nodes[weighed.indices])
    assert not is_unbiased(by_layers(plain)[layer], by_formula(weights, exclude=exclude)[layer])


@pytest.mark.parametrize("layer", ["gat", "var"])
def test_estimates_with_a_bias_lose_it_as_the_fanout_grows(layer):
    exact = by_formula("prob")[layer][0]
    biases = [abs(by_layers(sample("index", "prob", fanout=k))[layer][:, 0].mean(0) - exact).sum() for k in (1, 6, 8)]
    assert biases[0] > 3 * biases[1] > 1e-4 > biases[2]


@pytest.mark.parametrize("pick", ["index", "rejection", "quickselect"])
@pytest.mark.parametrize("fanout", [1, 5, 40])
def test_weights_add_up_to_one_and_beat_draws_with_replacement(pick, fanout):
    prob, x = np.random.default_rng(0).random((2, 48)) ** 4
    src, dst = np.tile(np.arange(48), 1000), np.repeat(np.arange(1000), 48)
    graph = Graph.from_edges(src, dst, edge_data={"w": prob[src], "even": np.full(len(src), 7)})
    block = NeighborSampler(graph, [fanout], prob="w", pick=pick).sample(range(1000)).blocks[0]
    weights = block.edge_weights.reshape(1000, fanout)
    np.testing.assert_allclose(weights.sum(1), 1, atol=1e-6)

    means = (weights * x[block.src_nodes[block.indices]].reshape(1000, fanout)).sum(1)
    exact = np.average(x, weights=prob)
    assert abs(means.mean() - exact) < 4 * means.std() / np.sqrt(1000)
    assert fanout == 1 or means.var() < np.average((x - exact) ** 2, weights=prob) / fanout

    even = NeighborSampler(graph, [fanout], prob="even", pick=pick).sample(range(10)).blocks[0]
    np.testing.assert_allclose(even.edge_weights, 1 / fanout, rtol=1e-6)


def test_own_layers_get_the_same_estimates():
    for weights in ("none", "prob"):
        block = sample("index", weights)
        x, expected = torch.eye(NODES)[block.src_nodes % NODES], by_layers(block)
        (src, dst), _ = nn.pyg.from_block(block)
        for reduce in ("mean", "sum"):
            messages = nn.neighbor_weights(block, reduce)[:, None] * x[src]
            by_hand = torch.zeros(block.num_dst, NODES).index_add(0, dst, messages)
            for output in (by_hand, nn.aggregate_neighbors(block, x, reduce)):
                np.testing.assert_allclose(output.view(COPIES, SEEDS, NODES), expected[reduce], atol=1e-5)
