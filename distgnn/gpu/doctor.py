"""Checks the gather and the sampling kernels on the user's GPU against the CPU."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

from distgnn.errors import DistGNNError
from distgnn.gpu.engine import GpuEngine
from distgnn.gpu.gather import gather_rows
from distgnn.gpu.pinning import pin_shared
from distgnn.gpu.runtime import PinRefused, Runtime
from distgnn.graph import Batch, Graph
from distgnn.sampling import LaborSampler, NeighborSampler
from distgnn.sampling.sampler import Sampler

# Together these launch every sampling kernel.
SAMPLERS: dict[str, Callable[..., Sampler]] = {
    "uniform sampling": NeighborSampler,
    "weighted sampling, by index": partial(NeighborSampler, prob="w"),
    "weighted sampling, by rejection": partial(NeighborSampler, prob="w", pick="rejection"),
    "weighted sampling, by scan": partial(NeighborSampler, prob="w", pick="quickselect"),
    "LABOR": partial(LaborSampler, prob="w", kappa=2, importance_iterations=1),
    "LABOR, fixed fanout": partial(LaborSampler, fixed_fanout=True),
}


class _Alone:
    rank = 0
    hosts: tuple[int, ...] = (0,)

    def max(self, tensor: torch.Tensor) -> None:
        """Already the maximum."""


def check_data_path(runtime: Runtime) -> Iterator[tuple[str, bool, str]]:
    """Yield each check's name, whether it passed, and if not, why. All read pinned memory."""
    rng = np.random.default_rng(0)
    pin = partial(pin_shared, runtime=runtime, trainers=_Alone())
    src, dst = rng.integers(0, 40, (2, 1600))
    graph = Graph.from_edges(src, dst, 40, {"w": rng.random(1600) ** 8})

    def gathers() -> bool:
        table = rng.random((40, 100), np.float32)
        nodes = src[:50]
        gathered = gather_rows(pin(table), torch.tensor(nodes, device=runtime.device))
        return np.array_equal(gathered.cpu(), table[nodes])

    def samples(kind: Callable[..., Sampler]) -> bool:
        sampler = kind(graph, [4, 3])
        engine = GpuEngine(sampler, runtime.device, pin)
        return _listed(engine.sample([3, 1], step=1)) == _listed(sampler.sample([3, 1], step=1))

    checks = {"gather through UVA": gathers} | {name: partial(samples, kind) for name, kind in SAMPLERS.items()}
    for name, check in checks.items():
        try:
            ok, detail = check(), "differs from the CPU"
        except (DistGNNError, PinRefused) as error:
            ok, detail = False, str(error)
        yield name, ok, "" if ok else detail


def _listed(batch: Batch) -> list[dict[str, object]]:
    return [vars(block._map(lambda array: array.tolist())) for block in batch.blocks]
