from dataclasses import replace
from itertools import combinations, product

import pytest
import torch

from distgnn import nn
from tests.nn.graphs import SmallGraph, random_graph
from tests.ops.reference import randn

SEEDS = [3, 29, 0, 11, 7]
# Narrow outputs are projected before they are aggregated, and wide ones after.
DIMS = pytest.mark.parametrize(("in_dim", "out_dim"), [(40, 3), (5, 12)])


@pytest.fixture
def pyg():
    return pytest.importorskip("torch_geometric.nn")


@pytest.fixture(params=["coo", "csr", "csc", "block"])
def form(request):
    return request.param


def assert_same_layer(ours, theirs, parts, graph, form):
    """`parts` maps each of our parameters to theirs, side by side. Compares outputs and all gradients."""
    ours, theirs = ours.double(), theirs.double()
    assert set(parts) == {name for name, _ in ours.named_parameters()}

    def joined(name, of):
        return torch.cat([of(theirs.get_parameter(part)) for part in parts[name]], dim=-1).squeeze(0)

    with torch.no_grad():
        for seed, parameter in enumerate(theirs.parameters()):
            parameter.copy_(randn(*parameter.shape, seed=seed) / 2)
        for name, parameter in ours.named_parameters():
            parameter.copy_(joined(name, lambda p: p))

    x = randn(graph.n, ours.in_dim, seed=9).requires_grad_()
    expected = theirs(x, graph.edge_index, *([] if graph.weights is None else [graph.weights]))
    if form == "block":
        block = graph.block(SEEDS)
        out, expected = ours(block, x[block.src_nodes]), expected[SEEDS]
    else:
        out = ours(graph.adj() if form == "coo" else graph.adj().to_sparse(layout=getattr(torch, f"sparse_{form}")), x)
    torch.testing.assert_close(out, expected)

    grad = randn(*out.shape, seed=10)
    out.backward(grad)
    our_grad, x.grad = x.grad, None
    expected.backward(grad)
    torch.testing.assert_close(our_grad, x.grad)
    for name, parameter in ours.named_parameters():
        torch.testing.assert_close(parameter.grad, joined(name, lambda p: p.grad).view_as(parameter))


@DIMS
@pytest.mark.parametrize("aggregator", ["mean", "sum", "max", "pool", "mean,max,min,std", "var,sum"])
def test_sage_matches_pyg(pyg, form, in_dim, out_dim, aggregator):
    parts = {"weight": ["lin_l.weight", "lin_r.weight"], "bias": ["lin_l.bias"]}
    if aggregator == "pool":
        theirs = pyg.SAGEConv(in_dim, out_dim, "max", project=True)
        parts |= {"pool.weight": ["lin.weight"], "pool.bias": ["lin.bias"]}
    else:
        theirs = pyg.SAGEConv(in_dim, out_dim, aggregator.split(",") if "," in aggregator else aggregator)
    assert_same_layer(nn.SAGEConv(in_dim, out_dim, aggregator), theirs, parts, random_graph(), form)


@DIMS
@pytest.mark.parametrize("weighted", [False, True])
def test_gcn_matches_pyg(pyg, form, in_dim, out_dim, weighted):
    parts, graph = {"weight": ["lin.weight"], "bias": ["bias"]}, random_graph(weighted=weighted)
    assert_same_layer(nn.GCNConv(in_dim, out_dim), pyg.GCNConv(in_dim, out_dim), parts, graph, form)


@pytest.mark.parametrize(("heads", "concat"), [(1, True), (3, True), (3, False)])
def test_gat_matches_pyg(pyg, form, heads, concat):
    parts = {"weight": ["lin.weight"], "attention_src": ["att_src"], "attention_dst": ["att_dst"], "bias": ["bias"]}
    ours, theirs = nn.GATConv(6, 5, heads, concat=concat), pyg.GATConv(6, 5, heads, concat=concat)
    assert_same_layer(ours, theirs, parts, random_graph(), form)


def test_gcn_passes_pygs_gradient_to_edge_weights(pyg):
    graph, x = random_graph(weighted=True), randn(30, 4)
    adj = graph.adj().coalesce().requires_grad_()
    ours, theirs = nn.GCNConv(4, 3).double(), pyg.GCNConv(4, 3).double()
    theirs.lin.weight = ours.weight
    weights = adj.detach().values().clone().requires_grad_()
    ours(adj, x).square().sum().backward()
    theirs(x, adj.indices().flip(0), weights).square().sum().backward()
    torch.testing.assert_close(adj.grad.coalesce().values(), weights.grad)


def plain_gcn():
    layer = nn.GCNConv(1, 1).double()
    torch.nn.init.ones_(layer.weight)
    return layer


def run(layer, block, x):
    return layer(block, x[block.src_nodes])


@pytest.mark.parametrize("loops", [[], [1], [0, 1, 2], [0, 0]])
def test_gcn_normalises_by_the_whole_graph_with_exactly_one_loop_per_node(loops):
    path = SmallGraph(torch.tensor([0, 1, 1, 2, *loops]), torch.tensor([1, 0, 2, 1, *loops]), 3)
    x = torch.ones(3, 1, dtype=torch.float64)
    assert run(plain_gcn(), path.block([0]), x).item() == pytest.approx(0.908, abs=5e-4)
    whole = run(plain_gcn(), path.block([0, 1, 2]), x)
    assert whole.flatten().tolist() == pytest.approx([0.908, 1.150, 0.908], abs=5e-4)
    torch.testing.assert_close(plain_gcn()(path.adj(), x), whole)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("seed", [3, 5])  # with a self-loop and without
@pytest.mark.parametrize("make", [plain_gcn, lambda: nn.SAGEConv(1, 1, "sum,var").double()])
def test_a_layer_averaged_over_all_samples_is_the_exact_layer(weighted, seed, make):
    torch.manual_seed(0)
    graph, x, layer = random_graph(weighted=weighted), randn(30, 1), make()
    degree = int((graph.dst == seed).sum())
    assert degree > 2
    samples = [graph.block([seed], pick=lambda edges, p=p: edges[list(p)]) for p in combinations(range(degree), 2)]
    outs = torch.stack([run(layer, block, x) for block in samples])
    assert outs.std() > 0.01
    torch.testing.assert_close(outs.mean(0), run(layer, graph.block([seed]), x))


@DIMS
@pytest.mark.parametrize("make", [nn.GCNConv, nn.SAGEConv])
def test_labor_weights_make_linear_layers_unbiased(make, in_dim, out_dim):
    graph = SmallGraph(torch.tensor([1, 0, 2, 3, 2]), torch.tensor([0, 0, 0, 0, 1]), 4)
    x, layer, chance = randn(4, in_dim), make(in_dim, out_dim).double(), torch.tensor([0.5, 0.25, 0.125, 1.0])
    mean = 0
    for kept in map(torch.tensor, product([False, True], repeat=4)):
        block = graph.block([0], pick=lambda edges, kept=kept: edges[kept])
        block = replace(block, edge_weights=1 / (4 * chance[kept]))
        mean = mean + torch.where(kept, chance, 1 - chance).prod() * run(layer, block, x)
    torch.testing.assert_close(mean, run(layer, graph.block([0]), x))


@pytest.mark.parametrize("make", [lambda: nn.GATConv(4, 3, 2), lambda: nn.SAGEConv(4, 3, "max,mean,sum,var,std")])
def test_a_sampled_edge_counts_as_the_edges_that_it_stands_for(make):
    graph = SmallGraph(torch.tensor([1, 1, 1, 2]), torch.tensor([0, 0, 0, 0]), 3)
    x, layer = randn(3, 4), make().double()
    sampled = graph.block([0], pick=lambda edges: edges[2:])
    sampled = replace(sampled, edge_weights=torch.tensor([0.75, 0.25]), scheme="independent")
    torch.testing.assert_close(run(layer, sampled, x), run(layer, graph.block([0]), x))


@pytest.mark.parametrize("make", [nn.GCNConv, nn.SAGEConv, nn.GATConv])
def test_wrong_inputs_are_explained(make):
    block = random_graph().block(SEEDS)
    with pytest.raises(ValueError, match=rf"x has shape \[30, 4\], but this layer takes \[{block.num_src}, 4\]"):
        make(4, 2)(block, torch.ones(30, 4))
    with pytest.raises(ValueError, match="must be square"):
        make(4, 2)(torch.ones(2, 3).to_sparse(), torch.ones(3, 4))
    with pytest.raises(TypeError, match="sparse_coo_tensor"):
        make(4, 2)(random_graph().edge_index, torch.ones(30, 4))
