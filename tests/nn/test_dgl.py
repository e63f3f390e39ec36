import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from distgnn.nn import dgl as bridge
from tests.nn.bridged import uses_our_ops

dgl = pytest.importorskip("dgl", reason="the bridge's tests need DGL: pip install --no-deps dgl==1.1.3")
layers, fn = pytest.importorskip("dgl.nn"), dgl.function


class Own(nn.Module):
    """A user's module."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


def numbers(*shape, dtype=torch.float64, seed=0):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed)).requires_grad_()


def edges(seed=0):
    """Unsorted, with repeats and self-loops. Of 12 nodes, the last two have no in-edges."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(12, (70,), generator=generator), torch.randint(10, (70,), generator=generator)


def whole():
    return dgl.graph(edges(), num_nodes=12)


GRAPHS = {
    "whole": whole,
    "int32": lambda: whole().int(),
    "block": lambda: dgl.create_block(edges(), num_src_nodes=12, num_dst_nodes=11),
    "from CSR": lambda: dgl.graph(("csr", whole().adj_tensors("csr")), num_nodes=12),
    "from CSC": lambda: dgl.graph(("csc", (*whole().adj_tensors("csc")[:2], [])), num_nodes=12),
}


@pytest.fixture(params=GRAPHS)
def graph(request):
    return GRAPHS[request.param]()


def results(model, *arguments):
    """The output, and the gradients of a loss that ignores infinities."""
    torch.manual_seed(0)
    out = model(*arguments)
    inputs = [t for t in (*arguments, *model.parameters()) if getattr(t, "requires_grad", False)]
    grad = numbers(*out.shape, dtype=out.dtype, seed=9).detach() * out.isfinite()
    return uses_our_ops(out), (out, torch.autograd.grad(out, inputs, grad, allow_unused=True))


def assert_unchanged(model, *arguments, through_our_ops=True, **tolerances):
    model = model if isinstance(model, nn.Module) else Own(model)
    uses_ours, found = results(bridge.accelerate(copy.deepcopy(model)), *arguments)
    also_uses_ours, expected = results(model, *arguments)
    assert (uses_ours, also_uses_ours) == (through_our_ops, False)
    torch.testing.assert_close(found, expected, equal_nan=True, **tolerances)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_products_are_unchanged(graph, reduce):
    for shape in [(), (5,), (2, 3)]:
        assert_unchanged(getattr(dgl.ops, f"copy_u_{reduce}"), graph, numbers(12, *shape))
    for shape, weights in [((), ()), ((5,), ()), ((2, 3), (1, 1)), ((2, 3), (2, 1)), ((2, 3, 4), (2, 3, 1))]:
        assert_unchanged(getattr(dgl.ops, f"u_mul_e_{reduce}"), graph, numbers(12, *shape), numbers(70, *weights))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("reduce", ["max", "min"])
def test_among_ties_the_same_message_gets_the_gradient(graph, reduce, dtype):
    for width in (1, 20):
        x = numbers(12, width, dtype=dtype).detach().sign().requires_grad_()
        assert_unchanged(getattr(dgl.ops, f"copy_u_{reduce}"), graph, x)
        weights = torch.ones(70, 1, dtype=dtype, requires_grad=True)
        if len(graph.adj_tensors("csc")[2]):  # DGL fails on weights without edge ids
            assert_unchanged(getattr(dgl.ops, f"u_mul_e_{reduce}"), graph, x, weights)


def test_dots_and_softmax_follow_the_edge_ids(graph):
    for shape in [(5,), (2, 3)]:
        src, dst = numbers(12, *shape), numbers(graph.num_dst_nodes(), *shape, seed=1)
        assert_unchanged(dgl.ops.u_dot_v, graph, src, dst)
        assert_unchanged(dgl.ops.v_dot_u, graph, dst, src)
    for shape in [(), (3,), (3, 1)]:
        assert_unchanged(dgl.nn.functional.edge_softmax, graph, numbers(70, *shape))


@pytest.mark.parametrize("reduce", [fn.sum, fn.mean, fn.max])
def test_a_users_own_message_passing_is_unchanged(graph, reduce):
    def attend(graph, x):
        with graph.local_scope():
            graph.srcdata["h"], graph.dstdata["q"] = x, x[: graph.num_dst_nodes()].cos()
            graph.apply_edges(fn.u_dot_v("h", "q", "score"))
            graph.edata["a"] = dgl.ops.edge_softmax(graph, graph.edata["score"].mul_(0.5))
            graph.update_all(fn.u_mul_e("h", "a", "m"), reduce("m", "out"))
            return graph.dstdata["out"].add_(1)

    assert_unchanged(attend, graph, numbers(12, 2, 3))


def with_biases(layer):
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.3)
    return layer.double()


@pytest.mark.parametrize("width", [3, 5, 7])
def test_layers_are_unchanged(graph, width):
    x = numbers(12, 5)
    for norm in ("none", "left", "right", "both"):
        conv = layers.GraphConv(5, width, norm, activation=torch.relu_, allow_zero_in_degree=True)
        assert_unchanged(with_biases(conv), graph, x)
    for aggregator in ("mean", "pool", "gcn"):
        conv = with_biases(layers.SAGEConv(5, width, aggregator, 0.5, norm=nn.LayerNorm(width), activation=torch.tanh))
        assert_unchanged(conv, graph, x)
        assert_unchanged(conv, graph, (x, numbers(graph.num_dst_nodes(), 5, seed=1)))


def test_attention_edge_weights_and_hooks_within_layers_are_unchanged():
    graph, x, weights = whole().add_self_loop(), numbers(12, 5), numbers(82)
    assert_unchanged(layers.GATConv(5, 3, 2).double(), graph, x)
    assert_unchanged(layers.GraphConv(5, 3).double(), graph, x, None, weights)
    assert_unchanged(layers.GraphConv(5, 3, weight=False).double(), graph, x, numbers(5, 3))
    conv = layers.SAGEConv(5, 3, "pool").double()
    assert_unchanged(conv, graph, x, weights)
    conv.fc_pool.register_forward_hook(lambda layer, inputs, out: -out)
    assert_unchanged(conv, graph, x)


def test_float32_layers_on_rows_with_zeros_and_a_hub_are_unchanged():
    src, dst = torch.randint(1100, (2, 4000), generator=torch.Generator().manual_seed(0))
    dst[:1500] = 0
    graph = dgl.graph((src, dst), num_nodes=1100).add_self_loop()
    x = numbers(1100, 40, dtype=torch.float32).detach().relu().requires_grad_()
    torch.manual_seed(0)
    for conv in (layers.GraphConv(40, 40), layers.SAGEConv(40, 8, "pool"), layers.SAGEConv(40, 8, "mean")):
        assert_unchanged(conv, graph, x, atol=5e-4, rtol=1e-4)


def test_each_relation_of_a_heterograph_is_unchanged():
    relations = {("a", "r", "a"): edges(1), ("b", "s", "a"): edges(2), ("a", "t", "b"): edges(3)}
    graph = dgl.heterograph(relations, {"a": 12, "b": 13})

    class Typed(nn.Module):
        def __init__(self):
            super().__init__()
            convs = {"r": layers.SAGEConv(5, 3, "pool"), "s": layers.SAGEConv(5, 3, "mean")}
            self.conv = layers.HeteroGraphConv(convs | {"t": layers.GraphConv(5, 3, allow_zero_in_degree=True)})

        def forward(self, a, b):
            with graph.local_scope():
                graph.ndata["h"] = self.conv(graph, {"a": a, "b": b})
                graph.multi_update_all(dict.fromkeys("rst", (fn.copy_u("h", "m"), fn.mean("m", "h"))), "sum")
                graph.update_all(fn.copy_u("h", "m"), fn.sum("m", "h"))
                return torch.cat(list(graph.ndata["h"].values()))

    assert_unchanged(Typed().double(), numbers(12, 5), numbers(13, 5, seed=1))


def test_a_graph_may_change_between_calls():
    graph, conv = whole(), layers.GraphConv(5, 3, allow_zero_in_degree=True).double()
    for change in (lambda: None, lambda: graph.add_edges([1], [11]), lambda: graph.remove_edges([0, 5])):
        change()
        assert_unchanged(conv, graph, numbers(12, 5))
    graph.add_nodes(2)
    assert_unchanged(conv, graph, numbers(14, 5))


def test_what_our_ops_would_do_differently_is_left_to_dgl():
    x, masked = numbers(12, 4), numbers(70).detach().masked_fill(edges()[1] == 3, -torch.inf).requires_grad_()
    calls = [
        (dgl.ops.u_add_e_sum, whole(), x, numbers(70, 4)),
        (dgl.ops.u_mul_e_sum, whole(), x, numbers(70, 4)),
        (dgl.ops.u_mul_e_sum, whole(), numbers(12, 1, 4), numbers(70, 2, 1)),
        (dgl.ops.u_mul_e_sum, whole(), numbers(12, 2, 4), numbers(70, 1, 4)),
        (dgl.ops.u_dot_e, whole(), x, numbers(70, 4)),
        (dgl.ops.copy_u_sum, whole().formats("coo"), x),
        (dgl.ops.copy_u_sum, dgl.graph(([], []), num_nodes=12), x),
        (dgl.ops.copy_u_max, whole(), x.detach().index_fill(0, torch.tensor(2), torch.nan).requires_grad_()),
        (dgl.ops.edge_softmax, whole(), masked),
        (dgl.ops.edge_softmax, whole(), numbers(70), dgl.ALL, "src"),
        (dgl.ops.edge_softmax, whole(), numbers(70), torch.arange(70).flip(0)),
    ]
    for call in calls:
        assert_unchanged(*call, through_our_ops=False)


def test_errors_stay_dgls():
    with pytest.raises(dgl.DGLError, match="0-in-degree"):
        bridge.accelerate(layers.GraphConv(5, 3))(whole(), torch.ones(12, 5))
    with pytest.raises(dgl.DGLError, match="first dimension"):
        bridge.accelerate(Own(dgl.ops.copy_u_sum))(whole(), torch.ones(11, 5))
    with pytest.raises(ValueError, match="Linear has only torch's own modules"):
        bridge.accelerate(nn.Linear(2, 2))


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_failed_call_leaves_other_models_to_dgl(error):
    def fail():
        raise error

    with pytest.raises(error):
        bridge.accelerate(Own(fail))()
    assert not uses_our_ops(dgl.ops.copy_u_sum(whole(), numbers(12, 2)))


def test_the_tensors_of_an_interrupted_call_are_freed_by_the_next():
    def interrupt(x):
        raise KeyboardInterrupt

    x = torch.ones(3)
    reference = weakref.ref(x)
    with pytest.raises(KeyboardInterrupt):
        bridge.accelerate(Own(interrupt))(x)
    del x
    bridge.accelerate(Own(dgl.ops.copy_u_sum))(whole(), numbers(12, 2))
    gc.collect()
    assert reference() is None


def test_a_model_can_still_be_copied_and_saved():
    model = nn.ModuleList([layers.SAGEConv(5, 3, "pool"), layers.GINConv(nn.Linear(5, 3))])
    state = copy.deepcopy(model.state_dict())
    bridge.accelerate(bridge.accelerate(model))
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        torch.testing.assert_close(other.state_dict(), state)
        for layer in other:
            assert uses_our_ops(layer(whole(), numbers(12, 5, dtype=torch.float32)))
            assert len(layer._forward_pre_hooks) == 1


def test_a_graph_first_met_in_inference_mode_can_be_trained_on():
    graph, x = whole().int(), numbers(12, 5, dtype=torch.float32)
    for conv in (layers.GraphConv(5, 3, allow_zero_in_degree=True), layers.SAGEConv(5, 3, "pool")):
        with torch.inference_mode():
            bridge.accelerate(copy.deepcopy(conv))(graph, x)
        assert_unchanged(conv, graph, x)


def test_a_gcn_can_be_trained_on_features_made_in_inference_mode():
    with torch.inference_mode():
        x = torch.linspace(-1, 1, 60).view(12, 5).clone()
    assert_unchanged(layers.GraphConv(5, 3, allow_zero_in_degree=True), whole(), x)


def test_checkpoints_around_a_module_and_within_it_are_repeated_alike():
    graph, x = whole(), numbers(12, 5)

    def largest(x):
        return dgl.ops.copy_u_max(graph, x)[:10]

    assert_unchanged(lambda x: checkpoint(largest, x, use_reentrant=False), x, through_our_ops=False)
    out = checkpoint(bridge.accelerate(Own(largest)), x, use_reentrant=False)
    assert uses_our_ops(out)
    torch.testing.assert_close(torch.autograd.grad(out.sum(), x), torch.autograd.grad(largest(x).sum(), x))
