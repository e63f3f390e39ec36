"""The CPU's fused relational layer, against the same layer in torch's ops."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from distgnn import _native
from distgnn.graph.outline import NodeType
from distgnn.nn import relational, relational_net, shared_sources
from distgnn.nn.arrangement import Slots
from distgnn.nn.description import Description, Relation
from distgnn.nn.relational import RelationalSAGE
from distgnn.ops.rows import Rows
from tests.nn.test_relational import GRAPH, net
from tests.nn.typed_graphs import SEEDS, SHOP, bare_shop, shop

AGES_ONLY = shop(replace(SHOP, num_edge_features=0))
GRAPHS = {
    "edge features": GRAPH,
    "ages": AGES_ONLY,
    "bare": bare_shop(),
    "one edge each": shop(AGES_ONLY.description, 1),
}
ALL_NODES = [(node, time) for time in (9000, 5000) for node in range(15)]


def arranged(graph, seeds=ALL_NODES, pick=lambda edges: edges):
    return relational_net.arranged(graph.block(seeds, pick), Slots(graph.description, 8))


def layer_of(graph, aggregator="mean,max,sum,min", dim=5, **options):
    torch.manual_seed(0)
    return RelationalSAGE(graph.description, Slots(graph.description, 8), dim, aggregator, **options).double()


def assert_fused_is_composed(monkeypatch, layer, call, inputs, order=1, **tolerance):
    def results():
        found = out = call()
        for _ in range(order):
            loss = sum(part.sin().sum() for part in found)
            wanted = [*inputs, *layer.parameters()]
            found = torch.autograd.grad(loss, wanted, create_graph=order > 1, materialize_grads=True)
        return out, found

    fused = results()
    assert "_Products" in fused[0].grad_fn.name()
    monkeypatch.setattr(relational, "has_kernel", lambda *_: False)
    assert_close(fused, results(), **tolerance)


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize(
    ("dim", "dtype"), [(1, torch.float64), (77, torch.float64), (3, torch.float32), (77, torch.float32)]
)
def test_hidden_rows_with_ties_give_the_same_outputs_and_gradients(monkeypatch, name, dim, dtype):
    layer, block = layer_of(GRAPHS[name], dim=dim).to(dtype), arranged(GRAPHS[name])
    x = torch.randn(block.num_src, dim, dtype=dtype).round().requires_grad_()
    tolerance = {"atol": 1e-3, "rtol": 1e-3} if dtype == torch.float32 else {}
    assert_fused_is_composed(monkeypatch, layer, lambda: layer(block, x), [x], **tolerance)


@pytest.mark.parametrize("scheme", ["distinct", None])
@pytest.mark.parametrize("pick", [lambda edges: edges[-1:], lambda edges: edges[:1] * 3], ids=["one", "repeated"])
@pytest.mark.parametrize("name", ["ages", "one edge each"])
def test_sampled_groups_give_the_same_estimates(monkeypatch, name, pick, scheme):
    layer, block = layer_of(GRAPHS[name]), replace(arranged(GRAPHS[name], pick=pick), scheme=scheme)
    x = torch.randn(block.num_src, 5, dtype=torch.float64, requires_grad=True)
    assert_fused_is_composed(monkeypatch, layer, lambda: layer(block, x), [x])


@pytest.mark.parametrize("ages", [[1], [2**63 - 1], [1, 2**63 - 1], [10 * 2**2, 10 * 2**7], [5000, 6000]])
def test_columns_for_ages_that_do_not_occur_change_nothing(monkeypatch, ages):
    layer, block = layer_of(AGES_ONLY), AGES_ONLY.block(ALL_NODES)
    block = relational_net.arranged(
        replace(block, ages=torch.tensor(ages).repeat(block.num_edges)[: block.num_edges]), Slots(SHOP, 8)
    )
    x = torch.randn(block.num_src, 5, dtype=torch.float64)
    assert_fused_is_composed(monkeypatch, layer, lambda: layer(block, x), [])


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("seeds", [ALL_NODES, SEEDS[3:4]], ids=["edges", "no edges"])
def test_padded_features_give_the_same_derivatives(monkeypatch, seeds, order):
    layer, block = layer_of(GRAPH, in_dim=3), arranged(GRAPH, seeds)
    scale = torch.ones(3, dtype=torch.float64, requires_grad=True)

    def call():
        return layer(block, Rows(GRAPH.x * scale, block.src_nodes))

    assert_fused_is_composed(monkeypatch, layer, call, [scale], order)


@pytest.mark.parametrize("table", ["of nodes", "of src nodes", "large"])
def test_sources_that_are_projected_first_give_the_same(monkeypatch, table):
    monkeypatch.setattr(shared_sources, "ROW_COST", 0)
    monkeypatch.setattr(shared_sources, "CALL_COST", 0)
    block = GRAPH.block(ALL_NODES, lambda edges: edges[:1])
    counts = torch.where(block.relations == 2, block.counts, 1)  # all relations but one are foreign keys
    layer, block = layer_of(GRAPH), relational_net.arranged(replace(block, counts=counts), Slots(SHOP, 8))
    rows = torch.randn({"of nodes": 15, "of src nodes": block.num_src, "large": 99}[table], 5).double().requires_grad_()
    x = rows if table == "of src nodes" else Rows(rows, block.src_nodes)
    assert layer(block, x).grad_fn.call.shared.relations == (0, 1, 3, 4)
    assert_fused_is_composed(monkeypatch, layer, lambda: layer(block, x), [rows])


def test_rows_wide_enough_to_be_split_among_threads_give_the_same(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    wide = replace(SHOP, node_types=tuple(kind._replace(num_features=1000) for kind in SHOP.node_types))
    layer, block = layer_of(replace(GRAPH, description=wide), dim=2, in_dim=1000), arranged(GRAPH)
    x = torch.randn(block.num_src, 1000, dtype=torch.float64, requires_grad=True)
    assert_fused_is_composed(monkeypatch, layer, lambda: layer(block, x), [x])


def test_padding_and_equal_columns_are_not_multiplied(monkeypatch):
    graph = GRAPHS["one edge each"]
    _, time, _, item = graph.edges[0]
    block = arranged(graph, [(item, time + 1)], lambda edges: edges if edges == [0] else [])
    widths = layer_of(graph, in_dim=3)(block, graph.x[block.src_nodes]).grad_fn.call.layout.widths
    assert widths == [(2 + 1) + (3 + 2 + 1)]  # the item's columns and its bias; the user's, two of age, and a 1


@pytest.mark.parametrize("bases", [8, 200])
def test_the_calls_into_torch_do_not_grow_with_the_relations(bases):
    class Counter(TorchDispatchMode):
        calls = 0

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            self.calls += 1
            return op(*args, **kwargs or {})

    def calls(num_relations):
        relations = tuple(Relation(str(r), 0, 0) for r in range(num_relations))
        description = Description((NodeType("node", [(0, 15)], 3),), relations)
        model, inputs = net(description=description, bases=bases), shop(description, 1).inputs(ALL_NODES[:15])
        with Counter() as counter:
            model(*inputs).sum().backward()
        return counter.calls

    assert calls(200) == calls(10)


def test_groups_and_types_are_those_of_a_loop():
    block = GRAPH.block(SEEDS)._map(lambda tensor: tensor.numpy())
    found = Slots(SHOP, 8).arrange(block)
    type_of = {node: t for t, kind in enumerate(SHOP.node_types) for node in kind.nodes()}
    types = [type_of[node] for node in block.src_nodes]
    assert found.src_order.order.tolist() == sorted(range(len(types)), key=types.__getitem__)
    assert found.src_order.sizes == np.bincount(types).tolist()
    pairs = list(zip(np.repeat(range(len(SEEDS)), np.diff(block.indptr)), block.relations, strict=True))
    groups = found.groups
    assert list(zip(groups.dst, groups.relations, strict=True)) == sorted(set(pairs))
    assert np.diff(groups.indptr).tolist() == groups.counts.tolist() == [pairs.count(p) for p in sorted(set(pairs))]
    ages = {r: block.ages[block.relations == r] for r in np.unique(block.relations)}
    assert groups.spans == [(r, block.counts[block.relations == r].max(), min(a), max(a)) for r, a in ages.items()]


def test_no_damaged_argument_gets_past_the_native_checks(monkeypatch):
    calls, fill = [], _native.slots.fill
    monkeypatch.setattr(_native.slots, "fill", lambda *arguments: calls.append(arguments) or fill(*arguments))
    block = arranged(AGES_ONLY)
    layer_of(AGES_ONLY)(block, torch.zeros(block.num_src, 5, dtype=torch.float64))
    ((arrays, layout, table, edges, matrices, threads),) = calls

    def assert_refused(arrays=arrays, layout=layout, table=table, matrices=matrices):
        with pytest.raises(ValueError, match=r"fit|need"):
            fill(arrays, layout, table, edges, matrices, threads)
        with pytest.raises(ValueError, match=r"fit|need"):
            _native.slots.add_gradients(arrays, layout, table, edges, matrices, matrices, table, None, threads)

    for place in (0, 1, 2, 4, 6, 7):  # any count and any age will do
        for damaged in (np.full_like(arrays[place], -1), np.full_like(arrays[place], 2**30), arrays[place][:-1]):
            assert_refused(arrays=(*arrays[:place], damaged, *arrays[place + 1 :]))
    for field in range(5):
        for value in (-2, 2**62):
            assert_refused(layout=([(*slot[:field], value, *slot[field + 1 :]) for slot in layout[0]], *layout[1:]))
    for cut in (lambda array: array[:-1], lambda array: array[:, :-1], lambda array: array[:, ::2]):
        assert_refused(table=cut(table))
        assert_refused(matrices=[cut(matrices[0]), *matrices[1:]])
    assert_refused(matrices=[matrix.astype(np.float32) for matrix in matrices])
