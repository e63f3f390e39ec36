"""The Ray actors: thin shells around `Partition` and `Trainer`."""

import os
from functools import partial
from typing import Any

import ray

from distgnn.partition import Partition, PartitionSpec
from distgnn.training.workers import Pending, TrainerSpec


class Actor:
    """Its worker is built by a later call, so that a failure to build it is reported like any other."""

    _worker: Any

    def __init__(self, home: str | None) -> None:
        if home is not None:  # a private Ray's daemons have a home of their own
            os.environ["HOME"] = home

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._worker, method)(*arguments)


class PartitionActor(Actor):
    def build(self, spec: PartitionSpec, index: int, count: int, threads: int) -> None:
        self._worker = Partition(spec, index, count, threads)


class TrainerActor(Actor):
    def build(
        self,
        spec: TrainerSpec,
        partitions: list[Any],
        place: tuple[int, int, str],
        threads: int,
        prefetch: int,
        timeout: float,
    ) -> None:
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")  # all trainers are on one host
        os.environ["OMP_NUM_THREADS"] = str(threads)  # Ray set it from the CPUs reserved
        import torch

        from distgnn.training.group import Group
        from distgnn.training.trainer import Trainer

        torch.set_num_threads(threads)
        # The coordinator's deadline comes first, as it can tell who is late.
        group = Group.join(*place, 2 * timeout, spec.train.device == "cuda")
        self._worker = Trainer(spec, RayPartitions(partitions), group, prefetch)


class RayPartitions:
    def __init__(self, actors: list[Any]) -> None:
        self._actors = actors

    def start(self, turn: int, method: str, *arguments: Any) -> Pending[Any]:
        return partial(ray.get, self._actors[turn % len(self._actors)].call.remote(method, *arguments))
