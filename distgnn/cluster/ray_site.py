"""A run on Ray: a running cluster of any size, or a private one on this host."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from distgnn._console import say
from distgnn.cluster.config import ClusterConfig
from distgnn.cluster.connection import connected
from distgnn.cluster.hosts import Hosts
from distgnn.cluster.own_code import make_sendable
from distgnn.cluster.placement import place
from distgnn.cluster.ray_workers import RayWorkers
from distgnn.cluster.site import Site
from distgnn.cluster.stores import StoreSpec
from distgnn.cluster.supply import Supply
from distgnn.errors import WorkerLost
from distgnn.graph import Store
from distgnn.partition.shipments import Outline
from distgnn.training.worker_group import Workers
from distgnn.training.workers import TrainerSpec


class RaySite(Site):
    def __init__(self, config: ClusterConfig, hosts: Hosts) -> None:
        super().__init__(config)
        self._hosts, self._supply = hosts, Supply(config, hosts)

    def device(self, wanted: str) -> str:
        any_hosts = ClusterConfig(min_hosts=self._config.min_hosts)
        self._hosts.await_placement(partial(place, any_hosts, cuda=wanted == "cuda"))
        if wanted != "auto":
            return wanted
        if self._is_alone():
            return super().device(wanted)
        return "cuda" if any(host.gpus for host in self._hosts.alive()) else "cpu"

    def prepare(self, store_spec: StoreSpec) -> Store:
        if store_spec.own is None and not self._is_alone():
            return self._retrying(partial(self._supply.prepare, store_spec))
        self._supply.adopt(store := store_spec.obtain(), store_spec)
        return store

    def whole_store(self) -> Store:
        return self._retrying(partial(self._supply.copy, Outline(edges=True, features=True)))

    @contextmanager
    def workers(self, spec: TrainerSpec) -> Iterator[Workers]:
        make_sendable(spec.own)
        with closing(RayWorkers(self._config, spec, self._hosts, self._supply)) as workers:
            yield workers

    def _is_alone(self) -> bool:
        """Whether the run starts on the driver's host and no other."""
        usable = [host.id for host in self._hosts.alive() if host.cpus > 0]
        return self._hosts.here in usable and (len(usable) == 1 or self._config.hosts == 1)

    def _retrying(self, action: Callable[[], Store]) -> Store:
        for _ in range(self._config.max_retries):
            try:
                return action()
            except WorkerLost as loss:
                say(f"lost: {loss}")
                self._hosts.probe()
                self.device("cpu")
        return action()


@contextmanager
def joined_site(config: ClusterConfig) -> Iterator[Site]:
    with connected(config), closing(Hosts(config, private=False)) as hosts:
        yield RaySite(config, hosts)


@contextmanager
def private_workers(config: ClusterConfig, spec: TrainerSpec) -> Iterator[Workers]:
    make_sendable(spec.own)
    with connected(config) as private:
        hosts = Hosts(config, private)
        supply = Supply(config, hosts)
        supply.adopt(spec.data.store)
        with closing(RayWorkers(replace(config, hosts=1), spec, hosts, supply)) as workers:
            yield workers
