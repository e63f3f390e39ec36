"""Partitions and trainers as Ray actors, in one placement group per host."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from distgnn._console import say
from distgnn._system import ONE_ARENA
from distgnn.cluster import ray_internals
from distgnn.cluster.actors import Actor, HostSetup, PartitionActor, TrainerActor, TrainerSetup
from distgnn.cluster.config import ClusterConfig
from distgnn.cluster.hosts import Hosts
from distgnn.cluster.placement import Host, HostShare, Placement, Shortage, place
from distgnn.cluster.private_ray import check_daemons, latest_notices
from distgnn.cluster.room import NoRoom
from distgnn.cluster.supply import Delivery, Supply
from distgnn.cluster.watch import Watched
from distgnn.errors import WorkerLost
from distgnn.partition import Partition
from distgnn.training.worker_group import Workers
from distgnn.training.workers import State, TrainerSpec

if TYPE_CHECKING:  # the driver does not import torch
    from distgnn.training.trainer import Trainer

T = TypeVar("T")

# How long a host that lacked room is passed over.
CROWDED_SECONDS = 1800


@dataclass
class HostWorkers:
    """One host's reservation and actors. The reservation holds their CPUs, so that actors can come and go."""

    reservation: PlacementGroup
    cpus: float
    gpus: int
    trainers: list[Watched[TrainerActor]] = field(default_factory=list)
    partitions: list[Watched[PartitionActor]] = field(default_factory=list)

    @property
    def actors(self) -> list[Watched[Actor]]:
        return [*self.trainers, *self.partitions]


@dataclass(frozen=True)
class Crowding:
    """A host lacked room. It counts as having `cpus` until then, and for as long as it has workers of ours."""

    cpus: float
    until: float


class RayWorkers(Workers):
    def __init__(self, config: ClusterConfig, spec: TrainerSpec, hosts: Hosts, supply: Supply) -> None:
        self._config = config
        self._spec = spec
        self._hosts = hosts
        self._supply = supply
        self._watch = hosts.watch
        self._cuda = spec.train.device == "cuda"
        self._on_host: dict[str, HostWorkers] = {}
        self._crowded: dict[str, Crowding] = {}

        # The latest group of workers, including those that it has lost.
        self._generation = 0
        self._is_built = False
        self._placement: Placement | None = None
        self._trainers: list[Watched[TrainerActor]] = []
        self._partitions: list[Watched[PartitionActor]] = []

    def on_trainers(self, call: Callable[[Trainer], T], loading: bool = False) -> list[T]:
        return self.on_each_trainer(lambda rank, size: call, loading)

    def on_each_trainer(self, call_for: Callable[[int, int], Callable[[Trainer], T]], loading: bool = False) -> list[T]:
        check_daemons()
        calls = {
            actor: actor.remote.start(TrainerActor.call, call_for(rank, len(self._trainers)))
            for rank, actor in enumerate(self._trainers)
        }
        return self._results(calls, loading)

    def on_partitions(self, call: Callable[[Partition], T], loading: bool = False) -> list[T]:
        check_daemons()
        calls = {actor: actor.remote.start(PartitionActor.call, call) for actor in self._partitions}
        return self._results(calls, loading)

    def can_grow(self) -> bool:
        found = self._place(self._hosts.alive())
        if self._placement is None or isinstance(found, Shortage):
            return False
        new_hosts = [share.host for share in found.shares if share.host.id not in self._on_host]
        more_trainers = len(found.ranks) > len(self._placement.ranks)
        more_cpus = len(found.shares) > len(self._placement.shares) and not self._cuda
        return (more_trainers or more_cpus) and bool(new_hosts) and self._hosts.all_answer(new_hosts)

    def regroup(self) -> None:
        """A host that others keep busy, or that lacks room, gets less or nothing, as long as the rest will do."""
        while True:
            placement = self._hosts.await_placement(self._place)
            try:
                self._start_group(placement)
                return
            except NoRoom as lack:
                self._crowded[lack.host.id] = Crowding(lack.cpus, until=time.monotonic() + CROWDED_SECONDS)
                if isinstance(self._place(self._hosts.alive()), Shortage):
                    raise
                say(f"warning: {lack}")

    def rescue(self) -> State | None:
        actors = [actor for workers in self._on_host.values() for actor in workers.actors]
        halts = {actor: actor.remote.start(Actor.halt, self._generation) for actor in actors}
        self._watch.survivors(halts, self._config.start_timeout)
        self._hosts.probe()
        self._drop_lost()
        # A GPU applies a step before its reduction is known to have succeeded, so its state cannot be trusted.
        if self._cuda and len(self._trainers) > 1:
            return None
        state = self._furthest_state()
        self._drop_lost()
        return state

    def recent_output(self) -> str:
        actors: list[Watched[Actor]] = [*self._trainers, *self._partitions]
        texts = self._hosts.output_of(actors)
        sections = [f"--- {actor.name}\n{text}\n" for actor, text in zip(actors, texts, strict=True)]
        sections += [f"--- Ray\n{notice}\n" for notice in latest_notices()]
        return "".join(sections)

    def close(self) -> None:
        if not self._hosts.private:  # which ends as a whole
            for host_id in list(self._on_host):
                self._release(host_id)

    def _results(self, calls: dict[Watched[Any], Future[T]], loading: bool) -> list[T]:
        timeout = self._config.start_timeout if loading else self._config.timeout
        return self._watch.results(calls, timeout, slow=loading)

    # Starting a group

    def _place(self, hosts: list[Host]) -> Placement | Shortage:
        usable = []
        for host in hosts:
            crowding = self._crowded.get(host.id)
            if crowding is not None and (time.monotonic() < crowding.until or host.id in self._on_host):
                host = replace(host, cpus=crowding.cpus)
            usable.append(host)
        if self._config.hosts == 1:  # the driver's, if it will do, since that needs no copy of the store
            usable.sort(key=lambda host: host.id != self._hosts.here)
        return place(self._config, usable, self._cuda, self._placement)

    def _start_group(self, placement: Placement) -> None:
        self._generation += 1
        self._is_built = False
        say(f"cluster: {'a private Ray' if self._hosts.private else 'Ray'}; {placement}")
        for host_id in self._on_host.keys() - {share.host.id for share in placement.shares}:
            self._release(host_id)

        # The actors come first, so that their processes start while the data is shipped.
        trainers: list[Watched[TrainerActor]] = []
        partitions: dict[int, Watched[PartitionActor]] = {}
        for share in placement.shares:
            workers = self._start_actors(share)
            for trainer in workers.trainers:
                trainer.name = f"trainer {len(trainers)}{self._where(share.host)}"
                trainers.append(trainer)
            for index, partition in zip(share.partitions, workers.partitions, strict=True):
                partition.name = f"partition {index}{self._where(share.host)}"
                partitions[index] = partition
        self._trainers = trainers
        self._partitions = [partitions[index] for index in sorted(partitions)]

        deliveries = self._supply.provide(self._spec, placement)
        self._placement = placement
        self._build(placement, deliveries)
        self._is_built = True

    def _build(self, placement: Placement, deliveries: list[Delivery]) -> None:
        data = self._spec.data.packed()
        trainer_setup = TrainerSetup(
            spec=replace(self._spec, data=data.spec),
            hosts=placement.ranks,
            first=self._trainers[0].remote,
            prefetch=self._config.batches_ahead(len(placement.shares)),
            timeout=self._config.timeout,
        )
        if self._cuda:
            self._share_gpus()
        calls: dict[Watched[Actor], Future[None]] = {}
        for number, share in enumerate(placement.shares):
            setup = HostSetup(
                generation=self._generation,
                host=number,
                data=data,
                holdings=deliveries[number].holdings,
                copies=deliveries[number].copies,
                partitions=[actor.remote for actor in self._partitions],
                homes=placement.homes,
            )
            threads = share.shape.partitions.threads
            for index in share.partitions:
                partition = self._partitions[index]
                calls[partition] = partition.remote.start(PartitionActor.build, setup, index, threads)
            for trainer in self._on_host[share.host.id].trainers:
                calls[trainer] = trainer.remote.start(
                    TrainerActor.build,
                    setup,
                    trainer_setup,
                    rank=self._trainers.index(trainer),
                    threads=share.shape.trainers.threads,
                )
        self._results(calls, loading=True)

    def _share_gpus(self) -> None:
        calls = {trainer: trainer.remote.start(TrainerActor.gpu) for trainer in self._trainers}
        gpus: dict[str, list[str]] = {}
        for trainer, gpu in zip(self._trainers, self._results(calls, loading=True), strict=True):
            gpus.setdefault(trainer.host_id, []).append(gpu)
        shown = {
            trainer: trainer.remote.start(TrainerActor.see_gpus, gpus[trainer.host_id]) for trainer in self._trainers
        }
        self._results(shown, loading=True)

    def _start_actors(self, share: HostShare) -> HostWorkers:
        """Give the host as many actors as its share needs, keeping those that it has."""
        workers = self._on_host.get(share.host.id)
        if workers is not None and self._has_outgrown(workers, share):
            self._release(share.host.id)
            workers = None
        if workers is None:
            workers = self._reserve(share)

        # A process sets up pinned memory and NCCL only once, so GPU trainers are never used again.
        reusable_trainers = 0 if self._cuda else share.trainers
        while len(workers.trainers) > reusable_trainers:
            self._watch.kill(workers.trainers.pop())
        while len(workers.partitions) > len(share.partitions):
            self._watch.kill(workers.partitions.pop())

        name = f"a worker{self._where(share.host)}"
        strategy = PlacementGroupSchedulingStrategy(workers.reservation)
        options: dict[str, Any] = {"scheduling_strategy": strategy, "num_gpus": 1 if self._cuda else 0}
        # A private Ray has this variable in its own environment, and so can use the processes that it started ahead.
        if not self._hosts.private:
            options["runtime_env"] = {"env_vars": ONE_ARENA}
        while len(workers.trainers) < share.trainers:
            workers.trainers.append(self._hosts.start(TrainerActor, name, share.host, **options))
        while len(workers.partitions) < len(share.partitions):
            workers.partitions.append(self._hosts.start(PartitionActor, name, share.host, scheduling_strategy=strategy))
        return workers

    def _has_outgrown(self, workers: HostWorkers, share: HostShare) -> bool:
        user_set_cpus = self._config.trainer_cpus is not None or self._config.partition_cpus is not None
        return workers.gpus < share.shape.gpus or (user_set_cpus and workers.cpus < share.shape.cpus)

    def _reserve(self, share: HostShare) -> HostWorkers:
        host = share.host
        cpus = max(share.shape.cpus, 0.001)
        gpus = share.shape.gpus
        # A bundle takes a whole number, or a fraction of one.
        amounts = [("CPU", math.floor(cpus)), ("CPU", round(cpus % 1, 3)), ("GPU", gpus)]
        bundles = [{resource: float(amount)} for resource, amount in amounts if amount > 0]
        reservation = placement_group(bundles, bundle_label_selector=[{"ray.io/node-id": host.id} for _ in bundles])
        workers = HostWorkers(reservation, cpus, gpus)
        self._on_host[host.id] = workers
        if self._is_granted(reservation):
            return workers

        self._release(host.id)
        if not self._hosts.private and not self._hosts.all_answer([host]):
            raise WorkerLost(f"Host {host.address} does not answer.")
        free = math.floor(ray_internals.free_cpus(host.id))
        raise NoRoom(
            f"The run asks for {cpus:g} CPUs and {gpus} GPUs on {host.address}, and they did not come free within "
            "cluster.resource_timeout. Lower cluster.trainers, cluster.trainer_cpus or cluster.partition_cpus.",
            host,
            cpus=free if free < cpus else 0,
        )

    def _is_granted(self, reservation: PlacementGroup) -> bool:
        seconds = self._config.start_timeout if self._hosts.private else self._config.resource_timeout
        deadline = time.monotonic() + seconds
        while not reservation.wait(1):
            check_daemons()
            if time.monotonic() > deadline:
                return False
        return True

    def _where(self, host: Host) -> str:
        return "" if self._hosts.private else f" on {host.address}"

    # After a loss

    def _furthest_state(self) -> State | None:
        # A trainer that is still connecting has nothing to save, and may wait for the dead where no halt reaches it.
        timeout = self._config.timeout if self._is_built else self._config.heartbeat_timeout
        calls = {actor: actor.remote.start(TrainerActor.step) for actor in self._trainers if actor.loss is None}
        answers = self._watch.survivors(calls, timeout)
        steps = {actor: step for actor, step in answers.items() if step is not None}
        for actor in sorted(steps, key=lambda actor: steps[actor], reverse=True):
            states = self._watch.survivors({actor: actor.remote.start(TrainerActor.state)}, self._config.timeout)
            if actor in states:
                return states[actor]
        return None

    def _drop_lost(self) -> None:
        for workers in self._on_host.values():
            for actor in workers.actors:
                if actor.loss is not None:
                    say(f"dropping {actor.name}")
                    self._watch.kill(actor)
            workers.trainers = [actor for actor in workers.trainers if actor.loss is None]
            workers.partitions = [actor for actor in workers.partitions if actor.loss is None]

    def _release(self, host_id: str) -> None:
        workers = self._on_host.pop(host_id)
        for actor in workers.actors:
            self._watch.kill(actor)
        with contextlib.suppress(ray.exceptions.RayError):
            remove_placement_group(workers.reservation)
