import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from distgnn import nn
from distgnn.errors import ConfigError
from distgnn.nn.config import ModelConfig
from distgnn.nn.models import accepts_rows, build_model
from distgnn.ops.rows import Rows
from tests.nn.graphs import random_graph
from tests.ops.reference import randn

VARIANTS = {
    "sage": {},
    "sage-pool": {"aggregator": "pool", "norm": "layer"},
    "sage-multi": {"aggregator": "mean,max,std", "residual": True, "input_dropout": 0.2},
    "gcn": {"kind": "gcn"},
    "gcn-residual": {"kind": "gcn", "residual": True, "norm": "layer", "input_dropout": 0.3},
    "gat": {"kind": "gat", "heads": 2, "attention_dropout": 0.4, "args": {"output_heads": 2}},
}
GRAPH, X, SEEDS = random_graph(), randn(30, 6), [3, 29, 0, 11, 7]


def build(**keys):
    torch.manual_seed(0)
    return build_model(ModelConfig(**{"layers": 3, "hidden": 8, **keys}), 6, 4).double()


@pytest.fixture(params=VARIANTS)
def model(request):
    return build(**VARIANTS[request.param])


def run(model, seeds, key=0, features=lambda nodes: X[nodes]):
    blocks = GRAPH.blocks(seeds, 3, key)
    out = model(blocks, features(blocks[0].src_nodes))
    return out, torch.cat([g.flatten() for g in torch.autograd.grad(out.square().sum(), list(model.parameters()))])


def test_splitting_a_batch_changes_neither_outputs_nor_gradient_with_dropout_on(model):
    out, grad = run(model, SEEDS)
    outs, grads = zip(*[run(model, part) for part in (SEEDS[:1], [], SEEDS[1:])], strict=True)
    torch.testing.assert_close(torch.cat(outs), out, rtol=0, atol=1e-12)
    torch.testing.assert_close(sum(grads), grad, rtol=0, atol=1e-11)


def test_dropout_follows_the_key_and_not_torchs_generator(model):
    out, grad = run(model, SEEDS)
    torch.manual_seed(1)
    assert all(map(torch.equal, run(model, SEEDS), (out, grad)))
    assert not torch.allclose(run(model, SEEDS, key=1)[0], out)
    assert torch.equal(run(model.eval(), SEEDS, key=1)[0], run(model, SEEDS)[0])


def test_no_seeds_give_no_rows_and_a_zero_gradient(model):
    for features in (lambda nodes: X[nodes], lambda nodes: Rows(X, nodes)):
        out, grad = run(model, [], features=features)
        assert out.shape == (0, 4)
        assert not grad.any()


def test_ungathered_rows_give_the_same_result(model):
    assert accepts_rows(model)
    torch.testing.assert_close(run(model, SEEDS, features=lambda nodes: Rows(X, nodes)), run(model, SEEDS))


def test_blocks_layer_by_layer_and_the_whole_graph_agree(model):
    whole, h = model.eval()(GRAPH.adj(), X), X
    for i in range(3):
        chunks = [GRAPH.block(chunk.tolist()) for chunk in torch.arange(30).split(7)]
        h = torch.cat([model.forward_layer(i, block, Rows(h, block.src_nodes)) for block in chunks]).detach()
    torch.testing.assert_close(h, whole)
    torch.testing.assert_close(run(model, SEEDS)[0], whole[SEEDS])


def test_a_whole_graph_gets_new_masks_on_each_call_unless_it_has_a_key(model):
    block = nn.as_block(GRAPH.adj())
    for whole in (GRAPH.adj(), block, [block] * len(model.layers)):
        assert not torch.allclose(model(whole, X), model(whole, X))
    assert torch.equal(model(replace(block, key=0), X), model(replace(block, key=0), X))


def test_layers_that_share_a_block_have_different_masks():
    model, block = build(kind="gcn", layers=4), replace(nn.as_block(GRAPH.adj()), key=1)
    for layer in model.layers:
        torch.nn.init.constant_(layer.bias, 100.0)
    first, second = (model.forward_layer(i, block, randn(30, 8)) == 0 for i in (1, 2))
    assert 0.3 < (first != second).double().mean() < 0.7


def test_residual_and_norm_come_before_the_activation():
    model, block = build(residual=True, norm="layer").eval(), GRAPH.block(SEEDS)
    x = randn(block.num_src, 8)
    expected = torch.nn.functional.layer_norm(model.layers[1](block, x) + x[: len(SEEDS)], [8]).relu()
    torch.testing.assert_close(model.forward_layer(1, block, x), expected)


@pytest.mark.parametrize("autocast", [False, True])
def test_models_train_in_bfloat16(model, autocast):
    expected, _ = run(model, SEEDS)
    dtype = torch.float32 if autocast else torch.bfloat16
    blocks = GRAPH.blocks(SEEDS, 3)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        out = model.to(dtype)(blocks, X[blocks[0].src_nodes].to(dtype))
    out.sum().backward()
    torch.testing.assert_close(out.double(), expected, rtol=0.1, atol=0.1)
    assert all(p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize("training", [False, True])
def test_float32_agrees_with_float64(model, training):
    expected = run(model.train(training), SEEDS)
    for features in (lambda nodes: X.float()[nodes], lambda nodes: Rows(X.float(), nodes)):
        torch.testing.assert_close(
            run(model.float(), SEEDS, 0, features), expected, rtol=1e-3, atol=1e-4, check_dtype=False
        )


def test_a_hook_sees_a_layers_output_before_relu_and_dropout():
    model, seen = build().float(), []
    model.layers[0].register_forward_hook(lambda layer, inputs, out: seen.append(out.min().item()))
    run(model, SEEDS, features=lambda nodes: X.float()[nodes])
    assert seen[0] < 0


def test_a_step_reads_no_value_back_from_the_device(model):
    blocks = [block.to("meta") for block in GRAPH.blocks(SEEDS, 3)]  # meta tensors have no values to read
    blocks[0] = replace(blocks[0], edge_weights=torch.ones(blocks[0].num_edges, device="meta"))
    model.to("meta")(blocks, Rows(X.to("meta"), blocks[0].src_nodes)).sum().backward()
    assert all(p.grad.shape == p.shape for p in model.parameters())


def test_models_compile_into_one_graph(model):
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(run(compiled, SEEDS, key=2**60), run(model, SEEDS, key=2**60))


def test_a_float32_model_compiles_into_one_graph():
    torch.compiler.reset()
    model, features = build().float(), lambda nodes: X[nodes].float()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(run(compiled, SEEDS, 1, features), run(model, SEEDS, 1, features))


def test_a_users_class_is_built_with_its_args():
    model = build_model(ModelConfig(kind="torch.nn:Linear", args={"bias": False}), 6, 4)
    assert (model.weight.shape, model.bias, accepts_rows(model)) == ((4, 6), None, False)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kind": "sag"}, "model.kind is 'sag', but must be tabular, gcn, sage, gat, lightgcn or module:Class"),
        ({"kind": "no_such_module:Net"}, "cannot be imported: No module named"),
        ({"kind": "torch.nn:Nett"}, "cannot be imported"),
        ({"kind": "torch.nn:Linear", "args": {"depth": 2}}, "unexpected keyword argument 'depth'"),
        ({"kind": "operator:add"}, "must be a subclass of torch.nn.Module"),
        ({"hidden": 0}, "model.hidden is 0"),
        ({"layers": -1}, "model.layers is -1"),
        ({"dropout": 1.0}, "model.dropout is 1.0"),
        ({"input_dropout": float("nan")}, "model.input_dropout is nan"),
        ({"aggregator": "mean,median"}, "model.aggregator is 'mean,median'"),
        ({"norm": "batch"}, "model.norm is 'batch'"),
        ({"kind": "gat", "heads": 3}, "model.hidden is 8, but must be a multiple of model.heads"),
        ({"edge_weight": "w"}, "only gcn uses it"),
        ({"args": {"hidden": 3}}, "Set model.hidden"),
        ({"args": {"depth": 3}}, "model.args.depth is not an argument"),
    ],
)
def test_a_wrong_config_names_its_key(keys, message):
    with pytest.raises(ConfigError, match=message):
        build(**keys)


def test_the_wrong_number_of_blocks_is_explained():
    with pytest.raises(ValueError, match="3 layers, but got 2 blocks"):
        build()(GRAPH.blocks(SEEDS, 2), X)


def test_the_config_does_not_import_torch():
    code = "import sys; from distgnn.nn import ModelConfig; ModelConfig().check(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
