"""Where the partitions and trainers run: as Ray actors, or in this process."""

from contextlib import AbstractContextManager

from distgnn.cluster.config import ClusterConfig
from distgnn.training.workers import TrainerSpec, Workers


def start_workers(config: ClusterConfig, spec: TrainerSpec) -> AbstractContextManager[Workers]:
    # Imported late: local mode needs no Ray, and a Ray driver needs no torch.
    if config.mode == "local":
        from distgnn.cluster.local import local_workers

        return local_workers(config, spec)
    from distgnn.cluster.ray_workers import ray_workers

    return ray_workers(config, spec)
