"""A run on Ray: a running cluster of any size, or a private one on this host."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from distgnn._console import say
from distgnn.cluster.config import ClusterConfig
from distgnn.cluster.connection import connected
from distgnn.cluster.devices import device_here, do_without_gpus
from distgnn.cluster.hosts import Hosts
from distgnn.cluster.own_code import make_sendable
from distgnn.cluster.placement import place
from distgnn.cluster.ray_workers import RayWorkers
from distgnn.cluster.stores import StoreSpec
from distgnn.cluster.supply import Supply
from distgnn.errors import WorkerLost
from distgnn.graph import Outline, Store
from distgnn.graph.store import whole
from distgnn.partition.shipments import StoreCopy
from distgnn.training.worker_group import Workers
from distgnn.training.workers import TrainerSpec


class RayCluster:
    """A `Cluster` that was running before this run began."""

    def __init__(self, config: ClusterConfig, hosts: Hosts) -> None:
        self._config = config
        self._hosts = hosts
        self._supply = Supply(config, hosts)

    def device(self, wanted: str) -> str:
        self._await_hosts(with_gpus=wanted == "cuda")
        if wanted == "cpu":
            return "cpu"
        if wanted == "auto" and self._is_alone():
            return device_here(wanted, self._config.trainers or 1)
        problems = self._hosts.rule_out_useless_gpus()
        if any(host.gpus for host in self._hosts.alive()):
            for problem in problems:
                say(f"warning: a host is left out, because {problem}.")
            return "cuda"
        if problems:
            return do_without_gpus(wanted, problems[0])
        return "cuda" if wanted == "cuda" else "cpu"

    def prepare(self, store_spec: StoreSpec) -> Outline:
        if store_spec.own is None and not self._is_alone():
            return self._retrying(partial(self._supply.prepare, store_spec))
        store = store_spec.obtain()
        self._supply.adopt(store, store_spec)
        return store

    def whole_store(self) -> Store:
        return whole(self._retrying(partial(self._supply.copy, StoreCopy(edges=True, features=True))))

    @contextmanager
    def workers(self, spec: TrainerSpec) -> Iterator[Workers]:
        make_sendable(spec.own)
        with closing(RayWorkers(self._config, spec, self._hosts, self._supply)) as workers:
            yield workers

    def _await_hosts(self, with_gpus: bool) -> None:
        any_shape = ClusterConfig(min_hosts=self._config.min_hosts)
        self._hosts.await_placement(partial(place, any_shape, cuda=with_gpus))

    def _is_alone(self) -> bool:
        """Whether the run starts on the driver's host and no other."""
        usable = [host.id for host in self._hosts.alive() if host.cpus > 0]
        return self._hosts.here in usable and (len(usable) == 1 or self._config.hosts == 1)

    def _retrying(self, action: Callable[[], Outline]) -> Outline:
        for _ in range(self._config.max_retries):
            try:
                return action()
            except WorkerLost as loss:
                say(f"lost: {loss}")
                self._hosts.probe()
                self._await_hosts(with_gpus=False)
        return action()


@contextmanager
def joined_cluster(config: ClusterConfig) -> Iterator[RayCluster]:
    with connected(config), closing(Hosts(config, private=False)) as hosts:
        yield RayCluster(config, hosts)


def workers_here(config: ClusterConfig, spec: TrainerSpec, private: bool) -> RayWorkers:
    """On this host alone, of the Ray that this process is connected to."""
    hosts = Hosts(config, private)
    supply = Supply(config, hosts)
    supply.adopt(spec.data.store)
    return RayWorkers(replace(config, hosts=1), spec, hosts, supply)
