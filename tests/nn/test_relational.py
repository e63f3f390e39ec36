from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from distgnn import nn
from distgnn.graph.outline import NodeType
from distgnn.nn.description import Description, Relation
from distgnn.nn.relational_net import arranged
from distgnn.ops.rows import Rows
from tests.nn.typed_graphs import SEEDS, SHOP, bare_shop, shop, twin

GRAPH = shop()
NODE = (8, 9000)
KINDS = ["sage", "gcn", "gat"]


def net(kind="sage", description=SHOP, **options):
    torch.manual_seed(0)
    return nn.RelationalNet(3, 2, description, kind, **{"hidden": 4, "heads": 2, "dropout": 0} | options).double()


def gradients(model, outputs):
    return torch.autograd.grad(outputs.sin().sum(), list(model.parameters()), materialize_grads=True)


@pytest.mark.parametrize(
    ("kind", "graph", "options"),
    [
        *[(kind, GRAPH, {"bases": bases}) for kind in KINDS for bases in (8, 2)],
        *[(kind, bare_shop(), {"hidden": 2}) for kind in KINDS],
        ("sage", GRAPH, {"aggregator": "sum,mean", "residual": True, "norm": "layer"}),
        ("sage", GRAPH, {"aggregator": "max,min,std,var"}),
        ("sage", GRAPH, {"aggregator": "pool", "bases": 1}),
    ],
)
def test_outputs_and_gradients_are_those_of_a_loop_over_relations(kind, graph, options):
    model, (blocks, x) = net(kind, graph.description, **options), graph.inputs(SEEDS)
    ours, theirs = model(blocks, Rows(graph.x, blocks[0].src_nodes)), twin(model, kind, graph.description, blocks, x)
    assert_close(ours, theirs)
    assert_close(gradients(model, ours), gradients(model, theirs))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("bases", [8, 2])
def test_shares_of_a_batch_add_up_to_it_with_dropout_even_where_one_has_no_edges(kind, bases):
    model = net(kind, bases=bases, dropout=0.3, input_dropout=0.2, attention_dropout=0.2)
    whole, shares = model(*GRAPH.inputs(SEEDS)), [model(*GRAPH.inputs([seed])) for seed in SEEDS]
    assert GRAPH.block([SEEDS[3]]).num_edges == 0
    assert_close(torch.cat(shares), whole)
    assert_close(gradients(model, torch.cat(shares)), gradients(model, whole))
    assert not torch.allclose(model.eval()(*GRAPH.inputs(SEEDS)), whole)


def test_a_node_is_dropped_differently_at_each_time():
    model, block = net(hidden=64, dropout=0.5), GRAPH.block([(11, 5), (11, 6)])
    first, second = model.forward_layer(0, block, GRAPH.x[block.src_nodes])
    assert not torch.equal(first == 0, second == 0)


def single_picks(node):
    """Blocks with one entry for each relation, in which each edge comes equally often."""
    return [GRAPH.block([node], lambda edges, i=i: [edges[i % len(edges)]]) for i in range(12)]


def first_layer(model, block):
    return model.layers[0](arranged(block, model.slots), GRAPH.x[block.src_nodes], model.encoders)


@pytest.mark.parametrize(("kind", "options"), [("sage", {"aggregator": "mean,sum"}), ("gcn", {})])
def test_a_sampled_layer_is_unbiased(kind, options):
    model, whole = net(kind, **options), GRAPH.block([NODE])
    assert len(set(whole.counts.tolist())) > 1
    assert all(12 % count == 0 for count in whole.counts)
    assert_close(sum(first_layer(model, block) for block in single_picks(NODE)) / 12, first_layer(model, whole))


def test_counts_stay_unbiased_where_independent_picks_miss_a_relation():
    model, whole = net(), GRAPH.block([NODE])
    doubled = replace(whole, scheme="independent", edge_weights=2 / whole.counts.double())
    missed = replace(GRAPH.block([NODE], lambda edges: []), scheme="independent", edge_weights=torch.zeros(0))
    assert_close((first_layer(model, doubled) + first_layer(model, missed)) / 2, first_layer(model, whole))


@pytest.mark.parametrize("layer", [nn.SAGEConv(3, 2, "mean"), nn.SAGEConv(3, 2, "sum,mean"), nn.GCNConv(3, 2)])
def test_a_plain_layer_estimates_all_edges_alike_from_a_fanout_per_relation(layer):
    def apply(block):
        return layer.double()(block, GRAPH.x[block.src_nodes])

    assert_close(sum(map(apply, single_picks(NODE))) / 12, apply(replace(GRAPH.block([NODE]), relations=None)))


def test_split_relations_gives_each_relation_its_own_estimate():
    block = GRAPH.block(SEEDS, lambda edges: edges[:2])
    x = GRAPH.x[block.src_nodes]
    sums = nn.aggregate_neighbors(nn.split_relations(block, 6), x, "sum").view(len(SEEDS), 6, 3)
    for v, seed in enumerate(SEEDS):
        for r in range(6):
            sources = [GRAPH.edges[e][2] for e in GRAPH.in_edges(*seed) if GRAPH.edges[e][0] == r]
            assert_close(sums[v, r], GRAPH.x[sources[:2]].mean(0).nan_to_num() * len(sources))


def test_ages_from_a_second_to_a_century_differ_and_a_timeless_edge_is_finite():
    ages = torch.tensor([10**6 * 4**k for k in range(17)] + [2**63 - 1])
    encoded = nn.encode_ages(ages, 10**6)
    assert (-encoded[:-1].diff(dim=0).sum(1) > 0.79).all()
    assert (encoded[-1] == 0).all()


def test_the_arithmetic_does_not_grow_with_the_relations():
    def flops(num_relations):
        relations = tuple(Relation(str(r), 0, 0) for r in range(num_relations))
        description = Description((NodeType("node", [(0, 15)], 3),), relations)
        inputs = shop(description, 200 // num_relations).inputs([(node, 9000) for node in range(15)])
        with FlopCounterMode(display=False) as counter:
            net(description=description)(*inputs)
        return counter.get_total_flops()

    assert flops(200) == flops(10) > 0


@pytest.mark.parametrize("kind", KINDS)
def test_an_arranged_block_needs_no_value_from_its_device(kind):
    model, (blocks, x) = net(kind, bases=2, dropout=0.5, attention_dropout=0.5), GRAPH.inputs(SEEDS)
    blocks = [arranged(block, model.slots).to("meta") for block in blocks]
    model.to("meta")(blocks, x.to("meta")).sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize("kind", KINDS)
def test_bfloat16_is_close(kind):
    model, (blocks, x) = net(kind, bases=2).float(), GRAPH.inputs(SEEDS)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = model(blocks, x.float())
    assert_close(outputs.float(), model(blocks, x.float()), atol=0.05, rtol=0.05)
    assert all(gradient.isfinite().all() for gradient in gradients(model, outputs))


def test_a_graph_with_no_features_at_all_works():
    description = replace(SHOP, node_types=tuple(kind._replace(num_features=0) for kind in SHOP.node_types))
    model, (blocks, x) = nn.RelationalNet(0, 2, description, hidden=4, dropout=0).double(), GRAPH.inputs(SEEDS)
    assert_close(model(blocks, x[:, :0]), twin(model, "sage", description, blocks, x[:, :0]))


def test_a_block_of_another_graph_is_refused():
    blocks, x = GRAPH.inputs(SEEDS)
    with pytest.raises(ValueError, match="does not fit the model's description"):
        net()([replace(block, relations=block.relations + 1) for block in blocks], x)
