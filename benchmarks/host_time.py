"""The host's time for a GPU's training step, against a CUDA driver that does nothing. It needs no GPU.

    python -m benchmarks.host_time [--against PYTHON]

A GPU can be no faster than its host queues work. Each model has three layers, fanouts of 15, 10 and 5, dropout and
Adam, and a step is the trainer's own: forward, loss, backward and update. distgnn's ops take the whole path to
`cuLaunchKernel`. torch's ops run on the CPU, on generated blocks so small that their arithmetic does not count; on a
GPU each would cost a launch instead. `--against` names the Python of another install, such as the last release.
"""

import ctypes
import gc
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

MODELS = {"sage": "GraphSAGE", "gcn": "GCN", "gat": "GAT"}
FANOUTS, NODES, SEEDS, WIDTH = [15, 10, 5], 48, 16, 16
ROUNDS, STEPS = 30, 15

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
    from distgnn import ops
    from distgnn.ops import cpu, primitives
    from distgnn.ops.cuda import compiler, dispatch, driver

    compiler.target_for = lambda capability: "sm_80"
    compiler.cached = lambda variant, target: compiler.Binary(b"image", [b"symbol"])
    driver.current_stream = lambda index: 0
    driver._device_index = lambda variant, members, device: -1  # what a CPU tensor's get_device() gives
    if hasattr(ops, "direct"):
        ops.direct.KERNELS["cpu"] = ops.direct.KERNELS["cuda"]
    else:  # an install in which CUDA tensors always go through torch's dispatcher
        cpu.are_plain = lambda *tensors: False  # type: ignore[attr-defined]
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


def serve(library: str) -> None:
    """For each model's name on standard input, take a few steps, and answer with what one cost."""
    import torch

    torch.set_num_threads(1)
    answers, sys.stdout = sys.stdout, sys.stderr
    steps = {kind: _step_of(kind) for kind in MODELS}
    launches = _use_idle_driver(library)
    for step in steps.values():
        step()
    torch_kernels = {kind: _torch_kernels(step) for kind, step in steps.items()}
    for line in sys.stdin:
        step = steps[line.strip()]
        step()  # the other install has had the caches
        launches.value, times = 0, []
        for _ in range(STEPS):
            started = time.thread_time()
            step()
            times.append(1e3 * (time.thread_time() - started))
        answer = statistics.median(times), launches.value // STEPS, torch_kernels[line.strip()]
        print(json.dumps(answer), file=answers, flush=True)


def measure(pythons: list[str], rounds: int = ROUNDS) -> list[dict[str, list[float]]]:
    """For each install and model: the median milliseconds, our launches and torch's. The installs take turns."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "libcuda.so.1")
        build = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-x", "c++", "-"]
        subprocess.run([*build, "-o", library], input=IDLE_DRIVER, text=True, check=True)
        # Run as a file, and from a folder of its own, this finds each Python's own distgnn.
        command = ["-P", str(Path(__file__).absolute()), str(library), "--serve"]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        servers = [
            subprocess.Popen([python, *command], cwd=tempfile.mkdtemp(dir=folder), **pipes) for python in pythons
        ]
        answers: list[dict[str, list[Any]]] = [{kind: [] for kind in MODELS} for _ in servers]
        try:
            for _ in range(rounds):
                for kind in MODELS:
                    for server, found in zip(servers, answers, strict=True):
                        assert server.stdout is not None
                        print(kind, file=server.stdin)
                        found[kind].append(json.loads(server.stdout.readline()))
        finally:
            for server in servers:
                server.communicate()
    return [{kind: sorted(each)[rounds // 2] for kind, each in found.items()} for found in answers]


def main() -> None:
    from benchmarks import harness

    parser = harness.parser(__doc__)
    parser.add_argument("--against", metavar="PYTHON", help="the Python of another install of distgnn")
    against = parser.parse_args().against
    ours, *others = measure([sys.executable, str(Path(against).absolute())] if against else [sys.executable])
    header = ["Model", "Host time for a step", "Launches, ours + torch's ops"]
    if against:
        header += ["The other install", "Its launches", "Share of its time"]
    rows = []
    for kind, name in MODELS.items():
        row = [name]
        for milliseconds, launches, torch_kernels in (install[kind] for install in (ours, *others)):
            row += [f"{milliseconds:.2f} ms", f"{launches} + {torch_kernels}"]
        rows.append(row + [f"{ours[kind][0] / other[kind][0]:.2f}" for other in others])
    harness.print_machine()
    harness.print_table(header, rows)


if __name__ == "__main__":
    if "--serve" in sys.argv:
        serve(sys.argv[1])
    else:
        main()
