"""The Ray actors: thin shells around `Partition` and `Trainer`. Each can be built again in the same process."""

import os
import socket
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from threading import Event, Semaphore
from typing import Any

import psutil
import ray

from distgnn.cluster.calls import result_of
from distgnn.errors import WorkerLost
from distgnn.partition import Partition
from distgnn.partition.client import Partitions
from distgnn.partition.spec import Holdings, Packed, Pending
from distgnn.training.workers import TrainerSpec

# Threads by purpose. Pings and other hosts' requests never queue behind work that waits for a third party.
LANES = {"control": 2, "serve": 4, "sample": 16}


@dataclass(frozen=True)
class Surroundings:
    """What an actor takes over from the driver. A private Ray's daemons have a home of their own."""

    home: str | None
    path: list[str]


@dataclass(frozen=True)
class Wiring:
    """One group of workers, as a host sees it: its number, its data, and each host's partition actors."""

    generation: int
    host: int
    data: Packed
    holdings: Holdings
    partitions: Mapping[int, list[Any]]
    threads: int


class Actor:
    """Its worker is built by a later call, so that a failure to build it is reported like any other."""

    def __init__(self, surroundings: Surroundings) -> None:
        if surroundings.home is not None:
            os.environ["HOME"] = surroundings.home
        sys.path += [folder for folder in surroundings.path if folder not in sys.path]  # for users' modules
        self._worker: Any = None
        self._halted, self._halted_generation = Event(), 0

    def call(self, call: Callable[[Any], Any]) -> Any:
        return call(self._worker)

    @ray.method(concurrency_group="control")
    def ping(self) -> list[str]:
        """Return any lines for the user."""
        return []

    @ray.method(concurrency_group="control")
    def halt(self, generation: int = 0) -> None:
        """End all waiting for other workers of this generation, even if its build has yet to begin."""
        self._halted_generation = generation
        self._halted.set()

    def _start_afresh(self, generation: int) -> None:
        self._halted.set()
        self._worker, self._halted = None, Event()
        if generation <= self._halted_generation:
            self._halted.set()


class PartitionActor(Actor):
    def build(self, wiring: Wiring, index: int, count: int) -> None:
        self._start_afresh(wiring.generation)
        spec = wiring.data.at(wiring.holdings)
        self._worker = Partition(spec, index, count, wiring.threads, RayPartitions(wiring, self._halted))
        # Batches that wait for other hosts overlap. Others would only compete for the same cores.
        self._turns = Semaphore(1 if spec.spread is None or spec.spread.replicated else LANES["sample"])

    @ray.method(concurrency_group="sample")
    def sample(self, call: Callable[[Partition], Any]) -> Any:
        with self._turns:
            return call(self._worker)

    @ray.method(concurrency_group="serve")
    def serve(self, call: Callable[[Partition], Any]) -> Any:
        return call(self._worker)


class TrainerActor(Actor):
    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        self._notes: dict[str, bytes] = {}
        self._interfaces = {name: os.environ.get(name) for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")}

    def build(
        self,
        wiring: Wiring,
        spec: TrainerSpec,
        rank: int,
        hosts: tuple[int, ...],
        meeting: tuple[Any, str],
        prefetch: int,
        timeout: float,
    ) -> None:
        """`meeting` is the actor at which the trainers leave their addresses, and this group's name there."""
        if self._worker is not None:
            self._worker.close()
        self._start_afresh(wiring.generation)
        _choose_interface(hosts[0] == hosts[-1], self._interfaces)
        os.environ["OMP_NUM_THREADS"] = str(wiring.threads)  # Ray set it from the CPUs reserved
        import torch

        from distgnn.training.group import Group, Meeting
        from distgnn.training.trainer import Trainer

        torch.set_num_threads(wiring.threads)
        group, place = Group(rank, hosts), Meeting(partial(self._leave, *meeting), partial(self._await, *meeting))
        # The coordinator's deadline comes first, as it can tell who is late.
        group.join(place, 2 * timeout, spec.train.device == "cuda", self._halted)
        spec, partitions = replace(spec, data=wiring.data.at(wiring.holdings)), RayPartitions(wiring, self._halted)
        self._worker = Trainer(spec, partitions, group, prefetch, wiring.holdings.scratch)

    def progress(self) -> int | None:
        """The steps that this trainer's model has had, if it has a state."""
        return None if self._worker is None else self._worker.step

    @ray.method(concurrency_group="serve")
    def note(self, key: str, value: bytes | None = None) -> bytes | None:
        return self._notes.get(key) if value is None else self._notes.setdefault(key, value)

    def _leave(self, actor: Any, name: str, key: str, value: bytes) -> None:
        result_of(actor.note.remote(f"{name}/{key}", value).future(), "trainer 0", self._halted)

    def _await(self, actor: Any, name: str, key: str) -> bytes:
        while (value := result_of(actor.note.remote(f"{name}/{key}").future(), "trainer 0", self._halted)) is None:
            if self._halted.is_set():
                raise WorkerLost("The wait for the other trainers was given up.")
            time.sleep(0.02)
        return value


class RayPartitions(Partitions):
    def __init__(self, wiring: Wiring, halted: Event) -> None:
        self._by_host, self._halted, self._asked = wiring.partitions, halted, os.getpid()
        self._near = self._by_host[wiring.host] or [actor for each in self._by_host.values() for actor in each]

    def start_nearby(self, turn: int, call: Callable[[Partition], Any]) -> Pending[Any]:
        return self._pending(self._near[turn % len(self._near)].sample.remote(call))

    def start_on(self, host: int, call: Callable[[Partition], Any]) -> Pending[Any]:
        self._asked += 1
        return self._pending(self._by_host[host][self._asked % len(self._by_host[host])].serve.remote(call))

    def _pending(self, call: Any) -> Pending[Any]:
        return partial(result_of, call.future(), "a partition", self._halted)


def _choose_interface(one_host: bool, given: Mapping[str, str | None]) -> None:
    """Trainers talk on loopback where they can, and otherwise on the user's interface or else Ray's."""
    address = ray.util.get_node_ip_address()
    interfaces = psutil.net_if_addrs().items()
    families = (socket.AF_INET, socket.AF_INET6)
    outward = [name for name, each in interfaces if any(a.family in families and a.address == address for a in each)]
    for variable, users in given.items():
        if name := "lo" if one_host else users or next(iter(outward), None):
            os.environ[variable] = name
        else:
            os.environ.pop(variable, None)
