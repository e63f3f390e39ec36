"""Learned vectors stay in host memory, and the model that reads them trains on the GPU."""

from dataclasses import replace

import numpy as np
import pytest

from tests.gpu.runs import run, spec_of

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("sampling", ["cpu", "pinned"])
def test_a_run_with_learned_vectors_has_the_cpus_losses_and_outputs(runtime, store, tmp_path, sampling):
    def figures(device, **gpu):
        spec = spec_of(store, device, **gpu)
        data, optim = replace(spec.data, embeddings=4, embedded=("node",)), replace(spec.optim, clip=0.1)
        return run(replace(spec, data=data, optim=optim), tmp_path, steps=(1, 3))[0]

    np.testing.assert_allclose(figures("cuda", sampling=sampling), figures("cpu"), rtol=0, atol=1e-9)
