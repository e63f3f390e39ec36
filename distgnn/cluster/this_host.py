"""A run on this host alone: in this process, or on a private Ray that starts only with its workers."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from importlib import import_module

from distgnn.cluster.config import ClusterConfig
from distgnn.cluster.connection import connected
from distgnn.cluster.devices import device_here
from distgnn.cluster.own_code import make_sendable
from distgnn.cluster.stores import StoreSpec
from distgnn.graph import Store
from distgnn.training.folder.event_log import WRITER_MODULE
from distgnn.training.worker_group import Workers
from distgnn.training.workers import TrainerSpec

# Starting Ray takes seconds, and all that it adds on one host is a trainer for each further GPU. Those can make up for
# that only on a large graph.
FEWEST_EDGES_FOR_RAY = 100_000_000


class ThisHost:
    """A `Cluster` of one host."""

    def __init__(self, config: ClusterConfig, only_if_faster: bool = False) -> None:
        self._config, self._only_if_faster = config, only_if_faster

    def device(self, wanted: str) -> str:
        if self._config.mode == "local":
            return device_here(wanted, trainers=1, only_first=True)
        return device_here(wanted, self._config.trainers or 1)

    def prepare(self, store_spec: StoreSpec) -> Store:
        self._store = store_spec.obtain()
        return self._store

    def whole_store(self) -> Store:
        return self._store

    def workers(self, spec: TrainerSpec) -> AbstractContextManager[Workers]:
        repays_ray = spec.train.device == "cuda" and spec.data.store.num_edges >= FEWEST_EDGES_FOR_RAY
        if self._config.mode == "local" or (self._only_if_faster and not repays_ray):
            from distgnn.cluster.local import local_workers  # late, since it needs torch

            return local_workers(self._config, spec)
        return private_workers(self._config, spec)


@contextmanager
def private_workers(config: ClusterConfig, spec: TrainerSpec) -> Iterator[Workers]:
    make_sendable(spec.own)
    with connected(config, meanwhile=_import_ahead) as private:
        from distgnn.cluster.ray_cluster import workers_here

        with closing(workers_here(config, spec, private)) as workers:
            yield workers


def _import_ahead() -> None:
    """What a driver needs before the first step, while a core is still idle. Ray's first call imports pydantic."""
    for module in ("distgnn.cluster.ray_cluster", "pydantic.main", WRITER_MODULE):
        import_module(module)
