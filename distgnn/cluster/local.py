"""One partition and one trainer in this process. Its run is the reference for every other shape."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

import torch

from distgnn._console import say
from distgnn.cluster.config import ClusterConfig
from distgnn.cluster.shape import Shape
from distgnn.partition import Partition
from distgnn.partition.client import Partitions
from distgnn.partition.peers import Pending
from distgnn.training.group import Group
from distgnn.training.trainer import Trainer
from distgnn.training.worker_group import Workers
from distgnn.training.workers import TrainerSpec

T = TypeVar("T")


class LocalPartitions(Partitions):
    """The partition works in `thread`, one call after another, or else in the trainer's when a result is needed."""

    def __init__(self, partition: Partition, thread: ThreadPoolExecutor | None) -> None:
        self._partition = partition
        self._thread = thread

    def start_nearby(self, turn: int, call: Callable[[Partition], T]) -> Pending[T]:
        if self._thread is None:
            return partial(call, self._partition)
        return self._thread.submit(call, self._partition).result

    def start_on(self, host: int, call: Callable[[Partition], T]) -> Pending[T]:
        return self.start_nearby(0, call)

    def start_at(self, index: int, call: Callable[[Partition], T]) -> Pending[T]:
        return self.start_nearby(0, call)


class LocalWorkers(Workers):
    def __init__(self, spec: TrainerSpec, shape: Shape, prefetch: int, thread: ThreadPoolExecutor | None) -> None:
        self._partitions = LocalPartitions(Partition(spec.data, 0, 1, shape.partitions.threads), thread)
        self._trainer = Trainer(spec, self._partitions, Group(), prefetch)

    def on_trainers(self, call: Callable[[Trainer], T], loading: bool = False) -> list[T]:
        return [call(self._trainer)]

    def on_partitions(self, call: Callable[[Partition], T], loading: bool = False) -> list[T]:
        return [self._partitions.start_nearby(0, call)()]

    def regroup(self) -> None:
        """These workers cannot be lost."""

    def rescue(self) -> None:
        return None

    def can_grow(self) -> bool:
        return False


@contextmanager
def local_workers(config: ClusterConfig, spec: TrainerSpec) -> Iterator[Workers]:
    usual_threads = torch.get_num_threads()
    thread = ThreadPoolExecutor(1)
    shape = Shape.of(config, partitions=1, trainers=1, host_cpus=usual_threads, cuda=spec.train.device == "cuda")
    # On shared cores, a sampler that works beside the trainer stalls its parallel ops, so they take turns.
    in_turn = spec.train.device == "cpu" and config.partition_cpus is None
    if in_turn:
        shape = replace(shape, partitions=replace(shape.partitions, threads=shape.trainers.threads))
    say(f"cluster: this process; {shape}")
    try:
        torch.set_num_threads(shape.trainers.threads)
        workers = LocalWorkers(spec, shape, config.batches_ahead(1), None if in_turn else thread)
        try:
            yield workers
        finally:
            workers.on_trainers(Trainer.close)
    finally:
        thread.shutdown(cancel_futures=True)
        torch.set_num_threads(usual_threads)
