"""Where a run's data is prepared and its partitions and trainers run: in this process, on this host, or on many."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Protocol

# The functions below import late, since local mode needs no Ray, an actor no readers, and the supervisor no NumPy.
if TYPE_CHECKING:
    from distgnn.cluster.config import ClusterConfig
    from distgnn.cluster.stores import StoreSpec
    from distgnn.graph import Outline, Store
    from distgnn.training.worker_group import Workers
    from distgnn.training.workers import TrainerSpec


class Cluster(Protocol):
    """The hosts that a run may use. Call `device`, `prepare` and `workers` in that order."""

    def device(self, wanted: str) -> str:
        """Return "cpu" or "cuda" for `train.device`."""

    def prepare(self, store_spec: StoreSpec) -> Outline:
        """Return the store, or its outline if another host holds it."""

    def whole_store(self) -> Store:
        """The store that `prepare` made, brought to this host if need be."""

    def workers(self, spec: TrainerSpec) -> AbstractContextManager[Workers]:
        """They start with their first `regroup`."""


@contextmanager
def open_ray() -> Iterator[None]:
    """Connect to Ray for a block, as a run does, so that several runs or Ray's own libraries can share it.

    That is the Ray of this job or of an earlier `ray.init()`. Otherwise it is a private one, which uses loopback alone,
    contacts no other host, and ends with the block.
    """
    from distgnn.cluster.config import ClusterConfig
    from distgnn.cluster.connection import connected

    with connected(ClusterConfig()):
        yield


@contextmanager
def open_cluster(config: ClusterConfig, only_if_faster: bool = False) -> Iterator[Cluster]:
    """With `only_if_faster`, a private Ray is started only for work that repays it. A running Ray is used as ever."""
    from distgnn.cluster.connection import has_running_ray

    if config.mode == "ray" and has_running_ray(config):
        from distgnn.cluster.ray_cluster import joined_cluster

        with joined_cluster(config) as cluster:
            yield cluster
    else:
        from distgnn.cluster.this_host import ThisHost

        yield ThisHost(config, only_if_faster)
