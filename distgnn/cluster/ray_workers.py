"""Partitions and trainers as Ray actors, on the driver's host."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from distgnn._console import say
from distgnn.cluster.actors import PartitionActor, TrainerActor
from distgnn.cluster.config import ClusterConfig
from distgnn.cluster.connection import connected
from distgnn.cluster.shape import Shape
from distgnn.errors import DistGNNError, RunError, WorkerLost
from distgnn.training.workers import TrainerSpec, Workers


class RayWorkers:
    def __init__(
        self, config: ClusterConfig, spec: TrainerSpec, shape: Shape, group: PlacementGroup, home: str | None
    ) -> None:
        self._timeout, bundles = config.start_timeout, iter(range(group.bundle_count))

        def start(actor: type, cpus: float, gpus: int = 0) -> Any:
            strategy = PlacementGroupSchedulingStrategy(group, next(bundles))
            return ray.remote(actor).options(num_cpus=cpus, num_gpus=gpus, scheduling_strategy=strategy).remote(home)

        partitions, trainers = shape.partitions, shape.trainers
        self._trainers = [start(TrainerActor, trainers.cpus, min(1, shape.gpus)) for _ in range(trainers.count)]
        self._partitions = [start(PartitionActor, partitions.cpus) for _ in range(partitions.count)]
        meeting = str(Path(ray.get_runtime_context().get_temp_dir(), f"distgnn-{group.id.hex()}"))
        options = trainers.threads, config.prefetch, config.start_timeout
        self._await(
            trainer=[
                actor.build.remote(spec, self._partitions, (rank, trainers.count, meeting), *options)
                for rank, actor in enumerate(self._trainers)
            ],
            partition=[
                actor.build.remote(spec.data, index, partitions.count, partitions.threads)
                for index, actor in enumerate(self._partitions)
            ],
        )
        self._timeout = config.timeout

    def trainers(self, method: str, *arguments: Any) -> Any:
        return self._await(trainer=[actor.call.remote(method, *arguments) for actor in self._trainers])

    def partitions(self, method: str, *arguments: Any) -> Any:
        return self._await(partition=[actor.call.remote(method, *arguments) for actor in self._partitions])

    def _await(self, **calls: list[Any]) -> Any:
        """Return the first call's result, or raise as soon as any call fails: the others may wait for it forever."""
        names = {call: f"{role} {i}" for role in calls for i, call in enumerate(calls[role])}
        pending, results, deadline = list(names), {}, time.monotonic() + self._timeout
        while pending:
            done, pending = ray.wait(pending, timeout=max(0, deadline - time.monotonic()))
            if not done:
                raise WorkerLost(
                    f"No answer from {', '.join(names[call] for call in pending)} within {self._timeout:g} s: a "
                    "worker is frozen, or cluster.timeout is too short."
                )
            try:
                results[done[0]] = ray.get(done[0])
            except RayError as error:
                raise self._explain(names[done[0]], error) from None
        return results[next(iter(names))]

    def _explain(self, name: str, error: BaseException) -> DistGNNError:
        while isinstance(error, RayTaskError) and isinstance(error.cause, RayTaskError):
            name, error = "a partition", error.cause
        if isinstance(error, RayTaskError) and isinstance(error.cause, DistGNNError):
            return error.cause
        # A death also breaks the calls of those who were talking to the dead, so look for it first.
        actors = {"trainer": self._trainers, "partition": self._partitions}
        probes = {
            actor.__ray_ready__.remote(): f"{role} {i}" for role in actors for i, actor in enumerate(actors[role])
        }
        for probe in ray.wait(list(probes), num_returns=len(probes), timeout=2)[0]:
            try:
                ray.get(probe)
            except RayActorError:
                return WorkerLost(f"The process of {probes[probe]} died: it was killed, or ran out of memory.")
            except RayError as other:
                error = other
        return RunError(f"{name} failed:\n{getattr(error, 'traceback_str', error)}")


@contextmanager
def ray_workers(config: ClusterConfig, spec: TrainerSpec) -> Iterator[Workers]:
    with connected(config) as private:
        here = ray.get_runtime_context().get_node_id()
        (host,) = (node for node in ray.nodes() if node["NodeID"] == here)
        cpus, gpus = host["Resources"].get("CPU", 0), int(host["Resources"].get("GPU", 0))
        shape = Shape.resolve(config, cpus, max(1, gpus) if spec.train.device == "cuda" else 0)
        asked = f"The run asks for {shape.cpus:g} CPUs and {shape.gpus} GPUs on this host"
        remedy = "Lower cluster.trainers, cluster.trainer_cpus or cluster.partition_cpus."
        if shape.cpus > cpus + 1e-6 or shape.gpus > gpus:
            raise RunError(f"{asked}, where Ray has {cpus:g} CPUs and {gpus} GPUs. {remedy}")
        say(f"cluster: {'a private Ray' if private else 'Ray'}; {shape}")
        bundles = [{"CPU": shape.trainers.cpus} | ({"GPU": 1} if shape.gpus else {})] * shape.trainers.count
        bundles += [{"CPU": shape.partitions.cpus}] * shape.partitions.count
        group = placement_group(bundles, bundle_label_selector=[{"ray.io/node-id": here}] * len(bundles))
        try:
            if not group.wait(config.start_timeout if private else config.resource_timeout):
                raise RunError(f"{asked}, and they did not come free within cluster.resource_timeout. {remedy}")
            yield RayWorkers(config, spec, shape, group, os.environ.get("HOME") if private else None)
        finally:
            if not private:
                remove_placement_group(group)  # which ends its actors
