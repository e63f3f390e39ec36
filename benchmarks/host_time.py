"""The host's time for a GPU's training step, against a CUDA driver that does nothing. It needs no GPU.

    python -m benchmarks.host_time

A GPU can be no faster than its host queues work. Each model has three layers, fanouts of 15, 10 and 5, dropout and
Adam, and a step is the trainer's own: forward, loss, backward and update. distgnn's ops take the whole path to
`cuLaunchKernel`. torch's ops run on the CPU, on generated blocks so small that their arithmetic does not count; on a
GPU each would cost a launch instead.
"""

import contextlib
import ctypes
import gc
import os
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import harness

MODELS = {"sage": "GraphSAGE", "gcn": "GCN", "gat": "GAT"}
FANOUTS, NODES, SEEDS, WIDTH = [15, 10, 5], 48, 16, 16

IDLE_DRIVER = """
#include <cstring>
extern "C" {
long launches;
static int succeed() { return 0; }
static int launch() { ++launches; return 0; }
int cuGetProcAddress_v2(const char* name, void** function, int, unsigned long, void*) {
  *function = (void*)(std::strcmp(name, "cuLaunchKernel") ? succeed : launch);
  return 0;
}
}"""


def _use_idle_driver(library: str) -> ctypes.c_long:
    """Send the ops on CPU tensors through the CUDA code to `library`, and return its count of launches."""
    import torch

    launches = ctypes.c_long.in_dll(ctypes.CDLL(library), "launches")
    from distgnn.ops import direct, primitives
    from distgnn.ops.cuda import compiler, dispatch, driver

    compiler.target_for = lambda capability: "sm_80"
    compiler.cached = lambda variant, target: compiler.Binary(b"image", [b"symbol"])
    driver.current_stream = lambda index: 0
    driver._device_index = lambda variant, members: -1  # what a CPU tensor's get_device() gives
    direct.KERNELS["cpu"] = direct.KERNELS["cuda"]
    warnings.simplefilter("ignore")  # torch's, about replacing kernels
    for name in ("spmm", "sddmm", "edge_softmax", "expand_rows", "dropout"):
        primitives.LIBRARY.impl(name, dispatch.IMPLEMENTATIONS[name], "CPU", allow_override=True)
    known_rows: dict[tuple[int, int], torch.Tensor] = {}

    def filled_rows(indptr: torch.Tensor, entries: int, dtype: torch.dtype) -> torch.Tensor:
        """No kernel fills its results, but torch's ops may index by this one."""
        shape = indptr.shape[0], entries
        if shape not in known_rows:
            known_rows[shape] = torch.repeat_interleave(indptr.diff()).to(dtype)
        return known_rows[shape]

    primitives.empty_expand_rows = filled_rows
    torch.set_flush_denormal(True)
    return launches


def _step_of(kind: str) -> Callable[[], None]:
    import numpy as np
    import torch

    from distgnn import Graph, Run
    from distgnn.ops.rows import Rows
    from distgnn.sampling import NeighborSampler
    from distgnn.training.group import Group
    from distgnn.training.replica import Replica

    settings = {
        "data.generate": {"nodes": 1000, "edges": 8000, "features": WIDTH, "classes": WIDTH},
        "data.cache": "cache",
        "model.kind": kind,
        "model.hidden": WIDTH,
        "model.dropout": 0.5,
        "sampler.fanouts": FANOUTS,
        "train.device": "cpu",
        "cluster.mode": "local",
    }
    earlier = [each for each in gc.get_objects() if type(each) is Replica]
    with Run(None, settings) as run:
        run.train(until=1)
        (replica,) = (each for each in gc.get_objects() if type(each) is Replica and each not in earlier)
    replica.set_training(True)

    src, dst = np.random.default_rng(0).integers(NODES, size=(2, 25 * NODES))
    sampler = NeighborSampler(Graph.from_edges(src, dst, num_nodes=NODES), FANOUTS)
    blocks = list(sampler.sample(np.arange(SEEDS), step=0).to("cpu").blocks)
    x, labels, group = Rows(torch.randn(NODES, WIDTH), blocks[0].src_nodes), torch.arange(SEEDS), Group()

    def step() -> None:
        with replica.undoable():
            outputs = replica.forward(blocks, x)
            replica.backward(torch.nn.functional.cross_entropy(outputs, labels, reduction="sum"), SEEDS)
            replica.synchronise(group)
        replica.update(1.0)

    return step


def _torch_kernels(step: Callable[[], None]) -> int:
    """How many of torch's ops in a step compute something, as views and allocations do not."""
    import torch

    with torch.profiler.profile() as profile:
        step()
    idle = {"empty", "empty_like", "empty_strided", "new_empty", "as_strided", "view", "_unsafe_view", "detach"}
    idle |= {"resolve_conj", "resolve_neg", "resize_", "alias", "to", "result_type", "item", "_local_scalar_dense"}

    def computes(event: Any) -> bool:
        if any(computes(child) for child in event.cpu_children):
            return True
        name = event.name.removeprefix("aten::")
        if name == event.name or name in idle:
            return False
        packet = getattr(torch.ops.aten, name)
        return not any(getattr(packet, overload).is_view for overload in packet.overloads()) and name != "new_zeros"

    outermost = [
        event
        for event in profile.events()
        if event.name.startswith("aten::") and not (event.cpu_parent and event.cpu_parent.name.startswith("aten::"))
    ]
    return sum(map(computes, outermost))


class Cost(NamedTuple):
    milliseconds: float
    launches: int
    torch_kernels: int


def costs(repeats: int) -> dict[str, Cost]:
    """The cost of each model's median step. This leaves its process unable to run the ops."""
    import torch

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        library = Path(folder, "libcuda.so.1")
        build = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-x", "c++", "-"]
        subprocess.run([*build, "-o", library], input=IDLE_DRIVER, text=True, check=True)
        steps = {kind: _step_of(kind) for kind in MODELS}
        launches = _use_idle_driver(str(library))
    torch.set_num_threads(1)
    found = {}
    for kind, step in steps.items():
        step()
        launches.value, times = 0, []
        for _ in range(repeats):
            started = time.thread_time()
            step()
            times.append(1e3 * (time.thread_time() - started))
        found[kind] = Cost(statistics.median(times), launches.value // repeats, _torch_kernels(step))
    return found


def measure(repeats: int = 400) -> dict[str, Cost]:
    found = harness.measure(None, "benchmarks.host_time:costs", repeats, threads=1)
    return {kind: Cost(*cost) for kind, cost in found.items()}


def main() -> None:
    harness.parser(__doc__).parse_args()
    rows = [
        [MODELS[kind], f"{cost.milliseconds:.2f} ms", f"{cost.launches} + {cost.torch_kernels}"]
        for kind, cost in measure().items()
    ]
    harness.print_machine()
    harness.print_table(["Model", "Host time for a step", "Launches, ours + torch's ops"], rows)


if __name__ == "__main__":
    main()
