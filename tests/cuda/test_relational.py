"""The relational model on the CUDA kernels, against the CPU."""

import pytest
import torch

from tests.cuda.routing import cuda_ops
from tests.nn.test_relational import GRAPH, gradients, net
from tests.nn.typed_graphs import SEEDS

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(("kind", "bases"), [("sage", 8), ("gcn", 2), ("gat", 2)])
@pytest.mark.parametrize("seeds", [SEEDS, SEEDS[3:4]], ids=["edges", "no edges"])
def test_outputs_and_gradients_equal_the_cpus(device, kind, bases, seeds):
    model, (blocks, x) = net(kind, bases=bases, dropout=0.3), GRAPH.inputs(seeds)
    outputs = model(blocks, x)
    expected = outputs, gradients(model, outputs)
    with cuda_ops(device):
        outputs = model.to(device)([block.to(device) for block in blocks], x.to(device))
        actual = outputs, gradients(model, outputs)
    torch.testing.assert_close(actual, expected, check_device=False)
