import copy
import pickle

import pytest
import torch

from distgnn import Graph
from distgnn.nn import pyg as bridge
from distgnn.sampling import NeighborSampler
from tests.nn.bridged import uses_our_ops
from tests.nn.graphs import random_graph
from tests.ops.reference import randn

pyg = pytest.importorskip("torch_geometric.nn")
GRAPH = random_graph(weighted=True)


def assert_unchanged(model, *arguments, through_our_ops=True, **keywords):
    """The accelerated copy of a model gives the same output and gradients."""
    model, results = model.double(), []
    inputs = [t for t in (*arguments, *keywords.values()) if getattr(t, "requires_grad", False)]
    for candidate in (model, bridge.accelerate(copy.deepcopy(model))):
        out = candidate(*arguments, **keywords)
        assert uses_our_ops(out) == (through_our_ops and candidate is not model)
        results.append((out, torch.autograd.grad(out.square().sum(), [*inputs, *candidate.parameters()])))
    torch.testing.assert_close(*results)


def features():
    return randn(30, 5).requires_grad_()


@pytest.fixture(params=["edge_index", "EdgeIndex", "csr", "coo"])
def edges(request):
    from torch_geometric import EdgeIndex

    return {
        "edge_index": GRAPH.edge_index,
        "EdgeIndex": EdgeIndex(GRAPH.edge_index, sparse_size=(30, 30)).sort_by("col")[0],
        "csr": GRAPH.adj().to_sparse_csr(),
        "coo": GRAPH.adj().coalesce(),
    }[request.param]


@pytest.mark.parametrize("options", [{}, {"improved": True}, {"cached": True}, {"normalize": False, "aggr": "mean"}])
@pytest.mark.parametrize("width", [3, 7])
def test_gcn_is_unchanged(edges, options, width):
    conv = pyg.GCNConv(5, width, **options)
    torch.nn.init.normal_(conv.bias)
    assert_unchanged(conv, features(), edges)


def test_a_gcn_takes_sparse_features():
    assert_unchanged(pyg.GCNConv(5, 3), randn(30, 5).relu().to_sparse(), GRAPH.edge_index)


def test_a_cached_gcn_keeps_its_graph_until_it_is_reset():
    theirs, x = pyg.GCNConv(5, 3, cached=True).double(), features()
    ours, first, second = bridge.accelerate(copy.deepcopy(theirs)), GRAPH.edge_index, GRAPH.edge_index.flip(0)
    for edges, reset in ((first, False), (second, False), (second, True)):
        results = []
        for conv in (theirs, ours):
            if reset:
                torch.manual_seed(0)
                conv.reset_parameters()
            out = conv(x, edges)
            results.append((out, torch.autograd.grad(out.square().sum(), x)))
        torch.testing.assert_close(*results)


def test_a_hook_on_a_gcns_linear_layer_still_runs():
    conv = pyg.GCNConv(5, 7)
    conv.lin.register_forward_hook(lambda layer, inputs, out: out.tanh())
    assert_unchanged(conv, features(), GRAPH.edge_index)


@pytest.mark.parametrize("keep_memory", [False, True])
def test_the_allocator_is_tuned_unless_refused(keep_memory, monkeypatch):
    calls = []
    monkeypatch.setattr(bridge, "keep_freed_memory", lambda all_of_it: calls.append(all_of_it))
    bridge.accelerate(pyg.GCNConv(5, 3), keep_memory=keep_memory)
    assert calls == ([True] if keep_memory else [])


@pytest.mark.parametrize("options", [{}, {"aggr": "sum", "project": True}, {"root_weight": False, "normalize": True}])
def test_sage_is_unchanged(edges, options):
    assert_unchanged(pyg.SAGEConv(5, 3, **options), features(), edges)


@pytest.mark.parametrize("improved", [False, True])
def test_edge_weights_get_the_same_gradient(improved):
    weights = GRAPH.weights.clone().requires_grad_()
    assert_unchanged(pyg.GCNConv(5, 3, improved=improved), features(), GRAPH.edge_index, weights)


@pytest.mark.parametrize("make", [pyg.GCN, pyg.GraphSAGE])
def test_whole_models_are_unchanged_and_can_still_be_saved(make):
    model = make(5, 8, 3, 2)
    assert_unchanged(model, features(), GRAPH.edge_index)
    state = model.state_dict()
    restored = pickle.loads(pickle.dumps(bridge.accelerate(bridge.accelerate(model))))
    torch.testing.assert_close(restored.state_dict(), state)
    assert uses_our_ops(restored(features(), GRAPH.edge_index))


@pytest.mark.parametrize("options", [{"aggr": "max"}, {"aggr": ["mean", "std"]}, {"flow": "target_to_source"}])
def test_what_our_ops_would_do_differently_is_left_to_pyg(options):
    assert_unchanged(pyg.SAGEConv(5, 3, **options), features(), GRAPH.edge_index, through_our_ops=False)


def test_hooks_and_subclasses_keep_their_own_messages():
    class Doubled(pyg.SAGEConv):
        def message(self, x_j):
            return 2 * x_j

    hooked = pyg.SAGEConv(5, 3)
    hooked.register_message_forward_hook(lambda layer, inputs, out: 2 * out)
    assert_unchanged(hooked, features(), GRAPH.edge_index, through_our_ops=False)
    with pytest.raises(ValueError, match="Doubled has no PyG GCNConv or SAGEConv"):
        bridge.accelerate(Doubled(5, 3))


@pytest.mark.parametrize("accelerated", [False, True])
def test_pyg_layers_on_a_converted_batch_equal_the_whole_graph(accelerated):
    graph, seeds = Graph.from_edges(GRAPH.src, GRAPH.dst, num_nodes=30), [3, 29, 11, 3]
    batch = NeighborSampler(graph, fanouts=[-1, -1]).sample(seeds, step=0)
    convs, x = torch.nn.ModuleList([pyg.SAGEConv(5, 4), pyg.GATConv(4, 2)]).double(), features()
    expected = convs[1](convs[0](x, GRAPH.edge_index), GRAPH.edge_index)[seeds]
    h = x[batch.input_nodes.tolist()]
    for conv, (edge_index, size) in zip(
        bridge.accelerate(convs) if accelerated else convs, bridge.from_batch(batch), strict=True
    ):
        h = conv((h, h[: size[1]]), edge_index, size=size)
    torch.testing.assert_close(h[batch.seed_index.tolist()], expected)


def test_the_bridge_outlasts_an_explanation_and_leaves_torch_func_to_pyg():
    conv, x, edges = pyg.GCNConv(4, 3), torch.randn(3, 4), torch.tensor([[0, 1], [1, 2]])
    expected = torch.func.jvp(lambda x: conv(x, edges), (x,), (x,))
    bridge.accelerate(conv)
    torch.testing.assert_close(torch.func.jvp(lambda x: conv(x, edges), (x,), (x,)), expected)
    conv.explain = True
    conv.explain = False
    assert uses_our_ops(conv(x, edges))
    assert uses_our_ops(conv.propagate(edges, x=x.requires_grad_(), edge_weight=None))
