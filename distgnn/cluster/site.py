"""A run on this host alone. `RaySite` does the same on a running cluster."""

from contextlib import AbstractContextManager
from pathlib import Path

from distgnn._console import say
from distgnn.cluster.config import ClusterConfig
from distgnn.cluster.stores import StoreSpec
from distgnn.errors import ConfigError
from distgnn.graph import Store
from distgnn.training.worker_group import Workers
from distgnn.training.workers import TrainerSpec

GPU_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")  # the second under WSL


class Site:
    """Call `device`, `prepare` and `workers` in that order. A private Ray starts only with the last."""

    def __init__(self, config: ClusterConfig) -> None:
        self._config = config

    def device(self, wanted: str) -> str:
        """Return "cpu" or "cuda" for `train.device`."""
        # Without a driver's device file there is no GPU, and this process is spared importing torch.
        if wanted == "cpu" or (wanted == "auto" and not any(Path(file).exists() for file in GPU_DRIVER_FILES)):
            return "cpu"
        import torch

        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0  # the count alone ignores an old driver
        trainers = 1 if self._config.mode == "local" else self._config.trainers or 1
        if gpus >= trainers:
            return "cuda"
        if torch.version.cuda is None:
            problem = f"torch {torch.__version__} is built without CUDA. Install a CUDA build of torch"
        elif gpus == 0:
            problem = (
                f"torch finds no GPU. Check CUDA_VISIBLE_DEVICES and that the driver runs CUDA {torch.version.cuda}"
            )
        else:
            problem = f"{trainers} trainers need a GPU each, and this host has {gpus}. Lower cluster.trainers"
        if wanted == "cuda":
            raise ConfigError(f"train.device is cuda, but {problem}, or set train.device=cpu.")
        say(f"training on the CPU, because {problem} to use a GPU.")
        return "cpu"

    def prepare(self, store_spec: StoreSpec) -> Store:
        """Return the store, or its outline if another host holds it."""
        self._store = store_spec.obtain()
        return self._store

    def whole_store(self) -> Store:
        """The store that `prepare` made, brought to this host if need be."""
        return self._store

    def workers(self, spec: TrainerSpec) -> AbstractContextManager[Workers]:
        """They start with their first `regroup`."""
        if self._config.mode == "local":
            from distgnn.cluster.local import local_workers

            return local_workers(self._config, spec)
        from distgnn.cluster.ray_site import private_workers

        return private_workers(self._config, spec)
