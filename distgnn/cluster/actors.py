"""The Ray actors: thin shells around `Partition` and `Trainer`. Each can be built again in the same process."""

from __future__ import annotations

import gc
import os
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from threading import Event, Semaphore
from typing import TYPE_CHECKING, Any, TypeVar

import ray

from distgnn._progress import Report, latest_report
from distgnn.cluster.copies import hold
from distgnn.cluster.devices import INTERFACE_VARIABLES, choose_interface, share_gpus
from distgnn.cluster.output import own_output_files
from distgnn.cluster.remote import THREAD_POOLS, Remote, in_pool, result_of, sendable_errors
from distgnn.errors import WorkerLost
from distgnn.partition import Partition
from distgnn.partition.client import Partitions
from distgnn.partition.holdings import Holdings
from distgnn.partition.peers import Pending
from distgnn.partition.spec import Packed, PartitionSpec
from distgnn.training.workers import State, TrainerSpec

if TYPE_CHECKING:  # the driver and the partitions do not import torch
    from distgnn.training.trainer import Trainer

T = TypeVar("T")


@dataclass(frozen=True)
class DriverEnvironment:
    """What an actor takes over from the driver. `home` is for a private Ray, whose daemons have one of their own."""

    home: str | None
    path: list[str]


@dataclass(frozen=True)
class Status:
    """An actor's answer to a ping. `lines` are for the user."""

    progress: Report
    output_files: list[Path]
    lines: list[str]


@dataclass(frozen=True)
class HostSetup:
    """What the workers of one host are built from.

    Attributes:
        generation: Counts the groups of workers that the run has had.
        host: This host's number.
        copies: The shipped folders that must not be pruned.
        partitions: All partition actors, by index.
        homes: Each partition's host.
    """

    generation: int
    host: int
    data: Packed
    holdings: Holdings
    copies: list[Path]
    partitions: list[Remote[PartitionActor]]
    homes: tuple[int, ...]

    def open_data(self) -> PartitionSpec:
        for copy in self.copies:
            hold(copy)
        return self.data.at(self.holdings)


@dataclass(frozen=True)
class TrainerSetup:
    """What all trainers are built from.

    Attributes:
        hosts: Each trainer's host.
        first: The trainer with which the others leave their addresses.
        timeout: `cluster.timeout`.
    """

    spec: TrainerSpec
    hosts: tuple[int, ...]
    first: Remote[TrainerActor]
    prefetch: int
    timeout: float


class Actor:
    """Its work is set up by a later call, so that a failure in that is reported like any other."""

    def __init__(self, environment: DriverEnvironment) -> None:
        if environment.home is not None:
            os.environ["HOME"] = environment.home
        sys.path += [folder for folder in environment.path if folder not in sys.path]  # for users' modules
        self._output_files = own_output_files()
        self._halted = Event()
        self._halted_generation = 0

    def run(self, method: Callable[..., T], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> T:
        """Every call from a `Remote` comes in here."""
        with sendable_errors():
            return method(self, *args, **kwargs)

    @in_pool("control")
    def ping(self) -> Status:
        return Status(latest_report(), self._output_files, self._take_lines())

    @in_pool("control")
    def halt(self, generation: int = 0) -> None:
        """End all waiting for other workers of this generation, even if its build has yet to begin."""
        self._halted_generation = generation
        self._halted.set()

    def _take_lines(self) -> list[str]:
        return []

    def _begin_generation(self, generation: int) -> None:
        self._halted.set()  # for what is left of the previous one
        self._halted = Event()
        if generation <= self._halted_generation:
            self._halted.set()


class PartitionActor(Actor):
    _partition: Partition

    def build(self, setup: HostSetup, index: int, threads: int) -> None:
        self._begin_generation(setup.generation)
        with suppress(AttributeError):
            del self._partition  # to free its memory first
        spec = setup.open_data()
        self._partition = Partition(spec, index, len(setup.homes), threads, RayPartitions(setup, self._halted))
        # Batches that wait for other hosts overlap. Others would only compete for the same cores.
        has_all_edges = spec.spread is None or spec.spread.replicated
        self._turns = Semaphore(1 if has_all_edges else THREAD_POOLS["sample"])

    def call(self, call: Callable[[Partition], T]) -> T:
        return call(self._partition)

    @in_pool("sample")
    def sample(self, call: Callable[[Partition], T]) -> T:
        with self._turns:
            return call(self._partition)

    @in_pool("serve")
    def serve(self, call: Callable[[Partition], T]) -> T:
        return call(self._partition)


class TrainerActor(Actor):
    def __init__(self, environment: DriverEnvironment) -> None:
        super().__init__(environment)
        self._trainer: Trainer | None = None
        self._gpu_index: int | None = None
        self._addresses: dict[str, bytes] = {}
        self._users_interfaces = {name: os.environ.get(name, "") for name in INTERFACE_VARIABLES}

    def gpu(self) -> str:
        """The GPU that Ray gave this actor, as CUDA_VISIBLE_DEVICES names it."""
        return str(ray.get_gpu_ids()[0])

    def see_gpus(self, gpus: list[str]) -> None:
        """`gpus` are those of all trainers on this host.

        This cannot wait for `build`: unpickling its arguments imports the user's modules, which may start CUDA.
        """
        self._gpu_index = share_gpus(self.gpu(), gpus)

    def build(self, setup: HostSetup, trainers: TrainerSetup, rank: int, threads: int) -> None:
        if self._trainer is not None:
            self._trainer.close()
            self._trainer = None
        self._begin_generation(setup.generation)

        # Torch and NCCL read these variables once, so they are set before the import.
        on_one_host = len(set(trainers.hosts)) == 1
        choose_interface(None if on_one_host else ray.util.get_node_ip_address(), self._users_interfaces)
        os.environ["OMP_NUM_THREADS"] = str(threads)  # Ray set it from the CPUs reserved
        _import_for_good("torch")
        import torch

        from distgnn.training.group import Group, Meeting
        from distgnn.training.trainer import Trainer

        torch.set_num_threads(threads)
        on_gpu = self._gpu_index is not None
        if on_gpu:
            torch.cuda.set_device(self._gpu_index)
        group = Group(rank, trainers.hosts)
        addresses = SharedAddresses(trainers.first, setup.generation, self._halted)
        group.join(Meeting(addresses.put, addresses.wait_for), trainers.timeout, on_gpu, self._halted)
        spec = replace(trainers.spec, data=setup.open_data())
        partitions = RayPartitions(setup, self._halted)
        self._trainer = Trainer(spec, partitions, group, trainers.prefetch, setup.holdings.scratch)

    def call(self, call: Callable[[Trainer], T]) -> T:
        from distgnn.training.group import peer_errors_as_losses

        assert self._trainer is not None
        with peer_errors_as_losses():
            return call(self._trainer)

    def step(self) -> int | None:
        """The steps that this trainer's model has had, if it has a state."""
        return None if self._trainer is None else self._trainer.step

    def state(self) -> State | None:
        return self.call(lambda trainer: trainer.state(rank=None))

    @in_pool("serve")
    def put_address(self, key: str, value: bytes) -> None:
        self._addresses.setdefault(key, value)

    @in_pool("serve")
    def address(self, key: str) -> bytes | None:
        return self._addresses.get(key)


def _import_for_good(module: str) -> None:
    """Spare the garbage collector its objects, whose repeated scans would take an eighth of torch's import."""
    if module in sys.modules:
        return
    gc.disable()
    try:
        import_module(module)
        gc.freeze()
    finally:
        gc.enable()


class SharedAddresses:
    """What gloo and NCCL tell each other while one generation of trainers connects. The first trainer keeps it."""

    def __init__(self, first: Remote[TrainerActor], generation: int, halted: Event) -> None:
        self._first = first
        self._generation = generation
        self._halted = halted

    def put(self, key: str, value: bytes) -> None:
        call = self._first.start(TrainerActor.put_address, f"{self._generation}/{key}", value)
        result_of(call, "trainer 0", self._halted)

    def wait_for(self, key: str) -> bytes:
        while not self._halted.is_set():
            call = self._first.start(TrainerActor.address, f"{self._generation}/{key}")
            value = result_of(call, "trainer 0", self._halted)
            if value is not None:
                return value
            time.sleep(0.02)
        raise WorkerLost("The wait for the other trainers was given up.")


class RayPartitions(Partitions):
    def __init__(self, setup: HostSetup, halted: Event) -> None:
        self._actors = setup.partitions
        self._halted = halted
        self._by_host: dict[int, list[int]] = {}
        for index, host in enumerate(setup.homes):
            self._by_host.setdefault(host, []).append(index)
        self._nearby = self._by_host.get(setup.host) or range(len(setup.homes))
        self._turn = os.getpid()  # so that different callers start with different partitions

    def start_nearby(self, turn: int, call: Callable[[Partition], T]) -> Pending[T]:
        index = self._nearby[turn % len(self._nearby)]
        return self._pending(index, self._actors[index].start(PartitionActor.sample, call))

    def start_on(self, host: int, call: Callable[[Partition], T]) -> Pending[T]:
        self._turn += 1
        indices = self._by_host[host]
        return self.start_at(indices[self._turn % len(indices)], call)

    def start_at(self, index: int, call: Callable[[Partition], T]) -> Pending[T]:
        return self._pending(index, self._actors[index].start(PartitionActor.serve, call))

    def _pending(self, index: int, call: Future[Any]) -> Pending[Any]:
        return partial(result_of, call, f"partition {index}", self._halted)
