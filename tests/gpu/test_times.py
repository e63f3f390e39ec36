"""Batches with relations and times are sampled on the CPU, and train on the GPU."""

import numpy as np
import pytest
import torch

from distgnn.cluster.local import local_workers
from distgnn.errors import ConfigError
from distgnn.gpu.engine import GpuEngine
from distgnn.gpu.upload import PinnedArrays
from distgnn.training.gpu_device import _arrays_of
from tests.gpu.runs import LOCAL, spec_of
from tests.sampling.timed import Edges, sampler_for, store_of
from tests.support import arrays_of

pytestmark = pytest.mark.cuda

EDGES = Edges.random(0)


@pytest.mark.parametrize("degrees", [True, False])
def test_every_array_of_a_timed_batch_is_uploaded(runtime, degrees):
    batch = sampler_for(EDGES.graph(), prob="prob", degrees=degrees).sample([3, 3, 7], times=[9, 30, 30])
    tensors = iter(PinnedArrays(runtime, _arrays_of(batch)).upload())
    runtime.mark().synchronize()
    uploaded = [block._map(lambda _: next(tensors)) for block in batch.blocks]
    assert all(isinstance(getattr(uploaded[0], name), torch.Tensor) for name in ("src_times", "ages", "counts"))
    assert [vars(block._map(torch.Tensor.tolist)) for block in uploaded] == arrays_of(batch)[0]


def test_a_timed_run_has_the_cpus_losses(runtime, tmp_path):
    store, losses = store_of(EDGES, tmp_path), []
    for device in ("cuda", "cpu"):
        with local_workers(LOCAL, spec_of(store, device)) as workers:
            workers.load()
            losses.append(workers.train(1, 2)[0].losses)
    np.testing.assert_allclose(*losses, rtol=0, atol=1e-9)


@pytest.mark.parametrize("shape", [{"timed": False}, {"typed": False}])
def test_the_gpu_refuses_to_sample_them(device, shape):
    with pytest.raises(ConfigError, match="relations or times"):
        GpuEngine(sampler_for(EDGES.graph(**shape)), device, pin=None)
