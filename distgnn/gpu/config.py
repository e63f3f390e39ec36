"""The `gpu` section of a config. None of it changes what a run computes."""

import math
from dataclasses import dataclass

from distgnn.errors import require, require_choice


@dataclass
class GpuConfig:
    cache_gb: float | None = None
    """GPU memory for feature rows, per trainer. Default: half of what is free."""
    cache: str = "auto"
    """`static` keeps the likeliest rows, and `dynamic` the latest. `auto` is dynamic with `sampler.kappa` above 1."""
    features: str = "auto"
    """How other rows arrive: `uva` from pinned memory, `staged` through copies, or `auto` for UVA where it can."""
    sampling: str = "cpu"
    """Where training batches are sampled: `cpu`, or the GPU, from a `pinned` graph or one `resident` on the GPU."""

    def check(self) -> None:
        require(self.cache_gb is None or 0 <= self.cache_gb < math.inf, "gpu.cache_gb", self.cache_gb, "at least 0")
        require_choice("gpu.cache", self.cache, ["auto", "static", "dynamic"])
        require_choice("gpu.features", self.features, ["auto", "uva", "staged"])
        require_choice("gpu.sampling", self.sampling, ["cpu", "pinned", "resident"])
