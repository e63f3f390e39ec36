"""The public ops and the models, forward and backward, give with the CUDA kernels what they give on the CPU."""

from contextlib import nullcontext

import pytest
import torch

from distgnn import Graph, ops
from distgnn.nn import GAT, GCN, GraphSAGE
from distgnn.sampling import NeighborSampler
from tests.cuda.routing import cuda_custom_ops, cuda_ops
from tests.ops.reference import LAYOUTS, REDUCTIONS, randn, random_matrix

pytestmark = pytest.mark.cuda

SHAPE, ENTRIES = (13, 17), 400
# Gradients of half precision pass through several roundings.
TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}


def results(function, inputs, device, context):
    """The outputs, and the inputs' gradients."""
    inputs = [value.to(device) for value in inputs]
    dense = [
        i for i, v in enumerate(inputs) if torch.is_tensor(v) and v.is_floating_point() and v.layout == torch.strided
    ]
    for i in dense:
        inputs[i] = inputs[i].detach().requires_grad_()
    with context:
        outputs = function(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        seeds = [randn(*out.shape, dtype=out.dtype, seed=9).to(device) for out in outputs]
        grads = torch.autograd.grad(outputs, [inputs[i] for i in dense], seeds)
    return [tensor.detach().cpu() for tensor in (*outputs, *grads)]


@pytest.fixture
def assert_same(device, request):
    def check(function, *inputs, context=None):
        expected = results(function, inputs, "cpu", nullcontext())
        for got, wanted in zip(results(function, inputs, device, context or cuda_ops(device)), expected, strict=True):
            scale = float(wanted.abs().max())
            torch.testing.assert_close(got, wanted, rtol=0, atol=TOLERANCE[wanted.dtype] * scale)

    yield check
    if device.type == "cpu":
        assert request.getfixturevalue("emulator_process").launched


def adjacency(layout, dtype=torch.float64):
    return random_matrix(layout, SHAPE, ENTRIES, dtype).adj


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("reduce", [*REDUCTIONS, REDUCTIONS], ids=str)
def test_spmm(assert_same, layout, reduce):
    def product(adj, x, values):
        return ops.spmm(adj, x, reduce, values)

    assert_same(product, adjacency(layout), randn(SHAPE[1], 2, 18), randn(ENTRIES, 2, seed=1))


@pytest.mark.parametrize("layout", ["block", "coo"])
@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
def test_every_dtype(assert_same, layout, dtype):
    adj, a, b = adjacency(layout, dtype), randn(SHAPE[0], 36, dtype=dtype, seed=1), randn(SHAPE[1], 36, dtype=dtype)
    assert_same(ops.spmm, adj, b)
    assert_same(ops.spmm, adj, b[:, 0])
    assert_same(lambda adj, x: ops.spmm(adj, x, ("mean", "max")), adj, b)
    assert_same(ops.sddmm, adj, a, b)
    assert_same(ops.edge_softmax, adj, randn(ENTRIES, 3, dtype=dtype))
    assert_same(lambda x, nodes: ops.dropout(x, 0.4, nodes, 11, relu=True), a, torch.arange(SHAPE[0]))


@pytest.mark.parametrize("op", ["add", "sub", "mul", "div"])
def test_sampled_reduce(assert_same, op):
    a, b = randn(SHAPE[0], 5, seed=1), randn(SHAPE[1], 5)
    assert_same(lambda adj, a, b: ops.sampled_reduce(adj, a, b, op, REDUCTIONS), adjacency("csr"), a, b)


def test_sampled_addmm(assert_same):
    def values(adj, left, right):
        return ops.sampled_addmm(adj, left, right, alpha=2, beta=0.5).values()

    pattern = randn(*SHAPE).clamp(min=0).to_sparse_csr()
    assert_same(values, pattern, randn(2, SHAPE[0], 6, seed=1), randn(2, 6, SHAPE[1], seed=2))


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_segment_and_scatter_reductions(assert_same, reduce):
    x, index = randn(ENTRIES, 6), random_matrix("coo", SHAPE, ENTRIES).row
    assert_same(lambda x, index: ops.scatter_reduce(x, index, reduce, size=15), x, index)
    assert_same(lambda x, lengths: ops.segment_reduce(x, reduce, lengths=lengths), x, index.bincount(minlength=15))


def test_coo_to_csr(device):
    adj = adjacency("coo")
    with cuda_ops(device):
        actual = ops.coo_to_csr(adj.to(device))
    torch.testing.assert_close(actual.cpu(), adj.to_sparse_csr())


def sampled_blocks():
    matrix = random_matrix("coo", (60, 60), 900)
    graph = Graph.from_edges(matrix.col, matrix.row, num_nodes=60)
    return NeighborSampler(graph, fanouts=[6, 4], seed=0).sample(torch.arange(9), step=0).blocks


@pytest.mark.parametrize("kind", [GraphSAGE, GCN, GAT])
def test_models_with_dropout(assert_same, kind):
    torch.manual_seed(0)
    model, blocks = kind(10, 3, hidden=16, layers=2, dropout=0.5).double(), sampled_blocks()
    names, parameters = zip(*model.named_parameters(), strict=True)

    def forward(first, second, x, *parameters):
        return torch.func.functional_call(model, dict(zip(names, parameters, strict=True)), ([first, second], x))

    inputs = *blocks, randn(blocks[0].num_src, 10), *parameters
    assert_same(forward, *inputs)
    assert_same(forward, *inputs, context=cuda_custom_ops())


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [GraphSAGE, GCN, GAT])
def test_a_step_never_waits_for_the_gpu(kind):
    model, blocks = kind(10, 3, hidden=16, layers=2, dropout=0.5).cuda(), [b.to("cuda") for b in sampled_blocks()]
    x = torch.randn(blocks[0].num_src, 10, device="cuda")
    model(blocks, x).sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        model(blocks, x).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.gpu
def test_kernels_run_on_the_current_stream():
    adj, ones = adjacency("block").to("cuda"), torch.ones(SHAPE[1], 8, device="cuda")
    expected, x = ops.spmm(adj, ones), torch.zeros_like(ones)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # a kernel on any other stream would overtake the copy
        actual = ops.spmm(adj, x.copy_(ones))
    torch.cuda.synchronize()
    assert actual.equal(expected)


@pytest.mark.gpu
def test_a_cuda_graph_replays_the_kernels():
    adj, x = adjacency("block").to("cuda"), torch.ones(SHAPE[1], 8, device="cuda")
    expected, graph = 2 * ops.spmm(adj, x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = ops.spmm(adj, x)
    x.fill_(2)
    graph.replay()
    assert actual.equal(expected)


@pytest.mark.gpu
def test_a_gpu_that_is_not_the_current_one():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    adj, x = adjacency("block"), randn(SHAPE[1], 8)
    torch.testing.assert_close(ops.spmm(adj.to("cuda:1"), x.to("cuda:1")).cpu(), ops.spmm(adj.to("cpu"), x))
    assert torch.cuda.current_device() == 0


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["block", "coo"])
@pytest.mark.parametrize("width", [1, 128])
def test_a_matrix_that_fills_the_gpu(layout, width):
    """Its first row has a twentieth of the entries, and at width 128 its transpose is sorted, not scattered."""
    adj, x = random_matrix(layout, (200_000, 200_000), 5_000_000).adj, randn(200_000, width)

    def product(adj, x):
        return ops.spmm(adj, x, ("sum", "max", "var"))

    for function, inputs in ((product, (adj, x)), (ops.spmm, (adj, x)), (ops.sddmm, (adj, x, x))):
        actual, expected = (results(function, inputs, device, nullcontext()) for device in ("cuda", "cpu"))
        torch.testing.assert_close(actual, expected, rtol=1e-8, atol=1e-8)
