"""Partitions and trainers as Ray actors, in one placement group per host."""

import contextlib
import math
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from distgnn._console import say
from distgnn._system import ONE_ARENA
from distgnn.cluster.actors import PartitionActor, TrainerActor, Wiring
from distgnn.cluster.config import ClusterConfig
from distgnn.cluster.hosts import Hosts
from distgnn.cluster.placement import Host, Placement, Seat, Shortage, place
from distgnn.cluster.room import NoRoom
from distgnn.cluster.supply import Supply
from distgnn.cluster.watch import Watched
from distgnn.errors import WorkerLost
from distgnn.training.worker_group import Workers
from distgnn.training.workers import State, TrainerSpec

# How long a host that lacked room is passed over.
SHORT_SECONDS = 1800


@dataclass
class Crew:
    """One host's reservation and actors. The group holds their CPUs, so that they can change without it."""

    group: PlacementGroup
    cpus: float
    gpus: int
    trainers: list[Watched] = field(default_factory=list)
    partitions: list[Watched] = field(default_factory=list)


class RayWorkers(Workers):
    def __init__(self, config: ClusterConfig, spec: TrainerSpec, hosts: Hosts, supply: Supply) -> None:
        self._config, self._spec, self._hosts, self._supply, self._watch = config, spec, hosts, supply, hosts.watch
        self._cuda = spec.train.device == "cuda"
        self._placement: Placement | None = None
        self._crews: dict[str, Crew] = {}
        self._trainers: list[Watched] = []
        self._partitions: list[Watched] = []
        self._generation, self._is_built = 0, False
        self._short: dict[str, tuple[float, float]] = {}  # per host that lacked room: its CPUs for us, and until when

    def on_trainers(self, call: Callable[[Any], Any], loading: bool = False) -> list[Any]:
        return self._call(self._trainers, call, loading)

    def on_partitions(self, call: Callable[[Any], Any], loading: bool = False) -> list[Any]:
        return self._call(self._partitions, call, loading)

    def can_grow(self) -> bool:
        found, now = self._place(self._hosts.alive()), self._placement
        if now is None or isinstance(found, Shortage):
            return False
        new = [seat.host for seat in found.seats if seat.host.id not in self._crews]
        gains = len(found.ranks) > len(now.ranks) or (len(found.seats) > len(now.seats) and not self._cuda)
        return gains and bool(new) and self._hosts.answers(new)

    def regroup(self) -> None:
        """A host that others keep busy, or that lacks room, gets less or nothing, as long as the rest will do."""
        while True:
            placement = self._hosts.await_placement(self._place)
            try:
                self._build(placement)
                return
            except NoRoom as lack:
                self._short[lack.host.id] = lack.cpus, time.monotonic() + SHORT_SECONDS
                if isinstance(self._place(self._hosts.alive()), Shortage):
                    raise
                say(f"warning: {lack}")

    def _build(self, placement: Placement) -> None:
        self._generation, self._is_built = self._generation + 1, False
        say(f"cluster: {'a private Ray' if self._hosts.private else 'Ray'}; {placement}")
        for name in self._crews.keys() - {seat.host.id for seat in placement.seats}:
            self._disband(name)
        crews = [self._staff(seat) for seat in placement.seats]  # first, so that they start while the data is shipped
        self._trainers = [actor for crew in crews for actor in crew.trainers]
        self._partitions = [actor for crew in crews for actor in crew.partitions]
        holdings = self._supply.provide(self._spec, placement)
        self._placement = placement

        handles = {number: [actor.handle for actor in crew.partitions] for number, crew in enumerate(crews)}
        data, calls = self._spec.data.packed(), {}
        spec, meeting = replace(self._spec, data=data.spec), (self._trainers[0].handle, uuid.uuid4().hex)
        options = placement.ranks, meeting, self._config.batches_ahead(len(crews)), self._config.start_timeout
        for number, (seat, crew) in enumerate(zip(placement.seats, crews, strict=True)):
            wiring = Wiring(self._generation, number, data, holdings[number], handles, seat.shape.partitions.threads)
            for index, actor in zip(seat.partitions, crew.partitions, strict=True):
                actor.name = f"partition {index}{self._on(seat.host)}"
                calls[actor] = actor.handle.build.remote(wiring, index, len(placement.homes))
            wiring = replace(wiring, threads=seat.shape.trainers.threads)
            for actor in crew.trainers:
                rank = self._trainers.index(actor)
                actor.name = f"trainer {rank}{self._on(seat.host)}"
                calls[actor] = actor.handle.build.remote(wiring, spec, rank, *options)
        self._watch.results(calls, self._config.start_timeout, busy=True)
        self._is_built = True

    def rescue(self) -> State | None:
        actors = [actor for crew in self._crews.values() for actor in (*crew.trainers, *crew.partitions)]
        self._watch.survivors(
            {actor: actor.handle.halt.remote(self._generation) for actor in actors}, self._config.start_timeout
        )
        self._hosts.probe()
        self._drop_lost()
        # A GPU applies a step before its reduction is known to have succeeded, so its state cannot be trusted.
        alive = [
            actor for actor in self._trainers if actor.loss is None and not (self._cuda and len(self._trainers) > 1)
        ]
        # One that is still connecting has nothing to save, and may be waiting for the dead where no halt reaches it.
        patience = self._config.timeout if self._is_built else self._config.heartbeat_timeout
        steps = self._watch.survivors({actor: actor.handle.progress.remote() for actor in alive}, patience)
        state = None
        for actor in sorted(
            (actor for actor in steps if steps[actor] is not None), key=steps.__getitem__, reverse=True
        ):
            call = actor.handle.call.remote(lambda trainer: trainer.state(None))
            if state := self._watch.survivors({actor: call}, self._config.timeout).get(actor):
                break
        self._drop_lost()
        return state

    def close(self) -> None:
        for name in list(self._crews) if not self._hosts.private else ():
            self._disband(name)

    def _call(self, actors: list[Watched], call: Callable[[Any], Any], loading: bool) -> list[Any]:
        calls = {actor: actor.handle.call.remote(call) for actor in actors}
        if loading:
            return self._watch.results(calls, self._config.start_timeout, busy=True)
        return self._watch.results(calls, self._config.timeout)

    def _place(self, hosts: list[Host]) -> Placement | Shortage:
        short = {
            name: cpus for name, (cpus, end) in self._short.items() if time.monotonic() < end or name in self._crews
        }
        hosts = [replace(host, cpus=short.get(host.id, host.cpus)) for host in hosts]
        if self._config.hosts == 1:  # the driver's, if it will do, since that needs no copy of the store
            hosts = sorted(hosts, key=lambda host: host.id != self._hosts.here)
        return place(self._config, hosts, self._cuda, self._placement)

    def _on(self, host: Host) -> str:
        return "" if self._hosts.private else f" on {host.address}"

    def _staff(self, seat: Seat) -> Crew:
        name, shape, config = seat.host.id, seat.shape, self._config
        crew, named = self._crews.get(name), config.trainer_cpus or config.partition_cpus
        if crew is not None and (crew.gpus < shape.gpus or (named and crew.cpus < shape.cpus)):
            self._disband(name)
        crew = self._crews.get(name) or self._reserve(seat)
        # Pinned memory and NCCL are set up once per process.
        for actors, count in (
            (crew.trainers, 0 if self._cuda else seat.trainers),
            (crew.partitions, len(seat.partitions)),
        ):
            while len(actors) > count:
                self._watch.kill(actors.pop())
        strategy = PlacementGroupSchedulingStrategy(crew.group)
        # A private Ray has this in its own environment, and so can use the workers that it started ahead.
        environment = {} if self._hosts.private else {"runtime_env": {"env_vars": ONE_ARENA}}
        for actors, count, kind, options in (
            (crew.trainers, seat.trainers, TrainerActor, {"num_gpus": int(self._cuda), **environment}),
            (crew.partitions, len(seat.partitions), PartitionActor, {}),
        ):
            while len(actors) < count:
                handle = self._hosts.start(kind, num_cpus=0, scheduling_strategy=strategy, **options)
                actors.append(self._watch.add(f"a worker{self._on(seat.host)}", handle))
        return crew

    def _reserve(self, seat: Seat) -> Crew:
        cpus, gpus, config = max(seat.shape.cpus, 0.001), seat.shape.gpus, self._config
        # Ray takes whole numbers or fractions of one.
        amounts = ("CPU", math.floor(cpus)), ("CPU", round(cpus % 1, 3)), ("GPU", gpus)
        bundles = [{resource: float(amount)} for resource, amount in amounts if amount > 0]
        group = placement_group(bundles, bundle_label_selector=[{"ray.io/node-id": seat.host.id}] * len(bundles))
        self._crews[seat.host.id] = crew = Crew(group, cpus, gpus)
        if group.wait(config.start_timeout if self._hosts.private else config.resource_timeout):
            return crew
        self._disband(seat.host.id)
        if not self._hosts.private and not self._hosts.answers([seat.host]):
            raise WorkerLost(f"Host {seat.host.address} does not answer.")
        free = math.floor(self._hosts.free_cpus(seat.host))
        raise NoRoom(
            f"The run asks for {cpus:g} CPUs and {gpus} GPUs on {seat.host.address}, and they did not come free within "
            "cluster.resource_timeout. Lower cluster.trainers, cluster.trainer_cpus or cluster.partition_cpus.",
            seat.host,
            free if free < cpus else 0,
        )

    def _drop_lost(self) -> None:
        for crew in self._crews.values():
            for actors in (crew.trainers, crew.partitions):
                for actor in [actor for actor in actors if actor.loss is not None]:
                    say(f"dropping {actor.name}")
                    actors.remove(actor)
                    self._watch.kill(actor)

    def _disband(self, name: str) -> None:
        crew = self._crews.pop(name)
        for actor in (*crew.trainers, *crew.partitions):
            self._watch.kill(actor)
        with contextlib.suppress(ray.exceptions.RayError):
            remove_placement_group(crew.group)
