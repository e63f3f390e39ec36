"""A trainer on the GPU against one on the CPU. Without a GPU, the data path's kernels run in the emulator."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from distgnn.cluster.local import local_workers
from distgnn.errors import RunError
from distgnn.gpu import runtime as runtime_module
from distgnn.nn import SAGEConv
from tests.gpu.host_runtime import HostRuntime
from tests.gpu.runs import A_THIRD, LABOR, LOCAL, run, spec_of

pytestmark = pytest.mark.cuda


@pytest.fixture
def spec(store, runtime):
    return partial(spec_of, store)


@pytest.mark.parametrize(
    ("run_options", "gpu", "note"),
    [
        ({}, {}, "all feature rows"),
        ({"kind": "gcn"}, {"cache_gb": A_THIRD, "features": "uva"}, "33% of the feature rows"),
        ({"kind": "gat", "half": True}, {"cache_gb": 0, "features": "uva", "sampling": "resident"}, "through UVA"),
        ({"sampler": LABOR}, {"cache_gb": A_THIRD, "features": "uva", "sampling": "pinned"}, "least recently used"),
        ({}, {"cache_gb": A_THIRD, "features": "staged", "sampling": "pinned"}, "staged copies"),
    ],
    ids=["resident", "static", "uncached", "dynamic", "staged"],
)
def test_every_data_path_gives_the_cpus_losses_and_predictions(spec, tmp_path, run_options, gpu, note):
    numbers, notes, _ = run(spec(**run_options, **gpu), tmp_path)
    assert note in notes
    assert "cannot be pinned" not in notes
    np.testing.assert_allclose(numbers, run(spec("cpu", **run_options), tmp_path)[0], rtol=0, atol=1e-9)


def test_a_step_waits_for_its_upload_however_late_that_ends(store, monkeypatch):
    monkeypatch.setattr(runtime_module, "Runtime", lambda: HostRuntime(lazy=True))
    results = []
    for device in ("cuda", "cpu"):
        with local_workers(LOCAL, spec_of(store, device, precision="float32")) as workers:
            workers.load()
            results.append(workers.train(1, 6)[0].losses)
    np.testing.assert_allclose(*results, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("tf32", 0.02), ("bfloat16", 0.1)])
@pytest.mark.parametrize("kind", ["sage", "gcn", "gat"])
def test_lower_precisions_stay_close(spec, tmp_path, kind, precision, tolerance):
    # Not Adam, whose first steps follow the sign of each gradient, however small.
    numbers = run(spec(kind=kind, precision=precision, sampler=LABOR, optim="sgd"), tmp_path)[0]
    np.testing.assert_allclose(numbers, run(spec("cpu", kind, LABOR, optim="sgd"), tmp_path)[0], rtol=0, atol=tolerance)


def test_state_moves_between_cpu_and_gpu(spec, tmp_path):
    state = run(spec("cpu"), tmp_path, steps=(1, 2))[2]
    state = run(spec(), tmp_path, state, (3, 4))[2]
    resumed, whole = run(spec("cpu"), tmp_path, state, (5, 6))[0], run(spec("cpu"), tmp_path)[0]
    np.testing.assert_allclose(resumed, whole[4:], rtol=0, atol=1e-9)


class Scribbler(torch.nn.Module):
    """Writes to a block's arrays after autograd has saved others, and reads torch's setting for TF32."""

    def __init__(self, in_dim, out_dim):
        super().__init__()
        self.layers = torch.nn.ModuleList([SAGEConv(in_dim, 8), SAGEConv(8, out_dim)])

    def forward(self, blocks, x):
        assert torch.get_float32_matmul_precision() in ("high", "highest")
        for layer, block in zip(self.layers, blocks, strict=True):
            x = layer(block, x)
            x = x + x.index_select(0, block.indices[:0]).sum()  # which saves a view of the indices
            x = x / block.degrees.add_(1)[: block.num_dst, None]
            block.src_nodes.zero_()
        return x


@pytest.mark.parametrize(("sampling", "precision", "tolerance"), [("cpu", "tf32", 0.02), ("resident", "float64", 1e-9)])
def test_an_own_model_may_write_to_its_blocks_as_on_the_cpu(spec, tmp_path, sampling, precision, tolerance):
    kind = f"{__name__}:Scribbler"
    numbers = run(spec(kind=kind, precision=precision, optim="sgd", sampling=sampling), tmp_path)[0]
    np.testing.assert_allclose(numbers, run(spec("cpu", kind, optim="sgd"), tmp_path)[0], rtol=0, atol=tolerance)


class ReadBacks(TorchDispatchMode):
    """Notes the ops that would make the host wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.index.Tensor:  # tagged for the sake of masks alone
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(op.tags)
        if waits:
            self.seen.add(str(op))
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("kind", ["sage", "gcn", "gat", f"{__name__}:Scribbler"])
def test_a_step_reads_nothing_back(spec, runtime, kind):
    with local_workers(LOCAL, spec(kind=kind, sampler=LABOR, cache_gb=A_THIRD, features="uva")) as workers:
        workers.load()
        workers.train(1, 2)
        (trainer,) = workers.on_trainers(lambda trainer: trainer)
        loaded = next(trainer._batches)
        if runtime.device.type == "cuda":
            torch.cuda.set_sync_debug_mode("error")
        try:
            with ReadBacks() as watch:
                loss = trainer._step(3, loaded)
                assert watch.seen == set()
                if runtime.device.type == "cpu":
                    assert loss.item() > 0
                    assert watch.seen
        finally:
            if runtime.device.type == "cuda":
                torch.cuda.set_sync_debug_mode("default")


def test_refused_pinning_falls_back_and_says_so(spec, monkeypatch, tmp_path, runtime):
    monkeypatch.setattr(runtime, "register", HostRuntime(refuse=True).register)
    monkeypatch.setattr(runtime, "free_bytes", lambda: 4000)
    numbers, notes, _ = run(spec(sampling="pinned"), tmp_path)
    assert "the partitions sample instead" in notes
    assert "staged copies, not UVA: refused for the test" in notes
    np.testing.assert_allclose(numbers, run(spec("cpu"), tmp_path)[0], rtol=0, atol=1e-9)
    with pytest.raises(RunError, match=r"cannot be pinned.*gpu\.features=auto"):
        run(spec(features="uva"), tmp_path)


class Greedy(torch.nn.Linear):
    def forward(self, blocks, x):
        if x.is_cuda:
            x.new_empty(1 << 40)
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 8 TiB. GPU 0 has less.")


def test_running_out_of_gpu_memory_says_what_to_change(spec, tmp_path):
    with pytest.raises(RunError, match=r"(?s)ran out of memory.*gpu\.cache_gb.*train\.batch_size"):
        run(spec(kind=f"{__name__}:Greedy"), tmp_path)
