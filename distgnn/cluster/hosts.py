"""The hosts of a Ray cluster: which answer, an agent on each that is used, and waiting for more."""

import contextlib
import os
import sys
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distgnn._console import say
from distgnn.cluster.actors import Actor, DriverEnvironment
from distgnn.cluster.agent import HostAgent
from distgnn.cluster.config import ClusterConfig
from distgnn.cluster.output import tail_of
from distgnn.cluster.placement import Host, Placement, Shortage
from distgnn.cluster.remote import THREAD_POOLS, Remote
from distgnn.cluster.watch import Watch, Watched
from distgnn.errors import RunError, Unrecovered

A = TypeVar("A", bound=Actor)

# How long the hosts have to send their workers' output after a failure.
OUTPUT_SECONDS = 5


class Hosts:
    """A host whose agent fails is a suspect, since Ray takes up to a minute to notice that a host is gone.

    Attributes:
        here: The id of the driver's host.
        private: Whether the Ray is a private one.
    """

    def __init__(self, config: ClusterConfig, private: bool) -> None:
        self.watch = Watch(config)
        self.private = private
        self.here = ray.get_runtime_context().get_node_id()
        self._config = config
        self._environment = DriverEnvironment(os.environ.get("HOME") if private else None, sys.path)
        self._agents: dict[str, Watched[HostAgent]] = {}
        self._suspects: set[str] = set()
        self._with_useless_gpus: set[str] = set()

    def alive(self) -> list[Host]:
        """In a lasting order, with the driver's host last. A suspect is left out until a new agent there answers."""
        self.watch.poll()
        hosts = [self._host(node) for node in ray.nodes() if node["Alive"]]
        hosts.sort(key=lambda host: (host.id == self.here, host.address))
        ids = {host.id for host in hosts}
        for host_id, agent in list(self._agents.items()):
            if agent.loss is not None or host_id not in ids:
                self._suspects.add(host_id)
                self._dismiss(host_id)
        for host in hosts:
            if host.id in self._suspects and self.agent(host).has_answered:
                self._suspects.remove(host.id)
        return [host for host in hosts if host.id not in self._suspects]

    def agent(self, host: Host) -> Watched[HostAgent]:
        if host.id not in self._agents:
            strategy = NodeAffinitySchedulingStrategy(host.id, soft=False)
            agent = self.start(HostAgent, f"the agent on {host.address}", host, scheduling_strategy=strategy)
            agent.vital = False
            self._agents[host.id] = agent
        return self._agents[host.id]

    def start(self, kind: type[A], name: str, host: Host, **options: Any) -> Watched[A]:
        """`options` are Ray's, and must put the actor on `host`."""
        remote: Any = ray.remote  # whose annotations lack concurrency_groups
        actor_class = remote(concurrency_groups=THREAD_POOLS)(kind)
        handle = actor_class.options(num_cpus=0, **options).remote(self._environment)
        return self.watch.add(Watched(name, Remote(handle), host.id))

    def rule_out_useless_gpus(self) -> list[str]:
        """Take hosts whose torch cannot use their GPUs for hosts without any, and return what is wrong with each."""
        hosts = {self.agent(host): host for host in self.alive() if host.gpus > 0}
        calls = {}
        for agent in hosts:
            calls[agent] = agent.slow_call = agent.remote.start(HostAgent.gpu_problem)
        problems = []
        for agent, problem in self.watch.survivors(calls, self._config.start_timeout).items():
            self._dismiss(agent.host_id)  # it has imported torch, whose memory a fresh agent does without
            if problem is not None:
                self._with_useless_gpus.add(agent.host_id)
                problems.append(f"on {hosts[agent].address} {problem}")
        return problems

    def probe(self) -> None:
        """After a loss: stop the agents' transfers, and learn which hosts are gone."""
        agents = [agent for host_id, agent in self._agents.items() if host_id not in self._suspects]
        self.watch.survivors({agent: agent.remote.start(Actor.halt) for agent in agents}, self._config.start_timeout)

    def all_answer(self, hosts: list[Host]) -> bool:
        """Whether each of these has an agent that works. Those without become suspects."""
        agents = [self.agent(host) for host in hosts]
        calls = {agent: agent.remote.start(Actor.ping) for agent in agents}
        return len(self.watch.survivors(calls, self._config.start_timeout)) == len(calls)

    def await_suspects(self) -> bool:
        """Whether a suspect answers after all, as it does if only its agent had died."""
        before = len(self.alive())
        deadline = time.monotonic() + self._config.heartbeat_timeout
        while self._suspects & self._agents.keys() and time.monotonic() < deadline:
            time.sleep(0.1)
            if len(self.alive()) > before:
                return True
        return False

    def output_of(self, actors: list[Watched[Actor]]) -> list[str]:
        """The end of what each has printed, dead or alive."""
        calls = {}
        for actor in actors:
            agent = self._agents.get(actor.host_id)
            if actor.host_id != self.here and agent is not None and agent.loss is None:
                calls[actor] = agent.remote.start(HostAgent.output_of, actor.output_files)
        futures.wait(calls.values(), OUTPUT_SECONDS)
        texts = []
        for actor in actors:
            call = calls.get(actor)
            if actor.host_id == self.here:
                texts.append(tail_of(actor.output_files))
            elif call is not None and call.done() and call.exception() is None:
                texts.append(call.result())
            else:
                texts.append("(its host does not answer)")
        return texts

    def dismiss_all_but(self, host_ids: set[str]) -> None:
        """End the other hosts' agents. A suspect's stays, since its answer shows that the host is back."""
        for host_id in self._agents.keys() - host_ids - self._suspects:
            self._dismiss(host_id)

    def close(self) -> None:
        for host_id in list(self._agents):
            self._dismiss(host_id)

    def await_placement(self, place: Callable[[list[Host]], Placement | Shortage]) -> Placement:
        found = place(self.alive())
        if isinstance(found, Placement):
            return found
        if self.private:
            raise RunError(f"{found.problem}. {found.remedy}")
        if found.of_hosts:
            key, seconds = "cluster.host_timeout", self._config.host_timeout
        else:
            key, seconds = "cluster.resource_timeout", self._config.resource_timeout
        error = Unrecovered if found.of_hosts else RunError
        say(f"waiting for up to {seconds:g} s: {found.problem}")
        deadline = time.monotonic() + seconds
        # A pending placement group tells an autoscaler what is missing.
        request = placement_group(found.wanted, "STRICT_SPREAD" if found.of_hosts else "PACK")
        try:
            while isinstance(found, Shortage):
                if time.monotonic() > deadline:
                    raise error(f"{found.problem}, after a wait of {seconds:g} s ({key}). {found.remedy}")
                time.sleep(0.25)
                found = place(self.alive())
            return found
        finally:
            with contextlib.suppress(ray.exceptions.RayError):
                remove_placement_group(request)

    def _dismiss(self, host_id: str) -> None:
        self.watch.kill(self._agents.pop(host_id))

    def _host(self, node: dict[str, Any]) -> Host:
        resources = node["Resources"]
        return Host(
            id=node["NodeID"],
            address=node["NodeManagerAddress"],
            cpus=resources.get("CPU", 0),
            gpus=0 if node["NodeID"] in self._with_useless_gpus else int(resources.get("GPU", 0)),
            object_store=int(resources.get("object_store_memory", 0)),
        )
