"""How trainers and partitions call on partitions, wherever those run."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from distgnn.graph.derived import Arrays
from distgnn.partition.peers import Pending, Requests
from distgnn.partition.scratch import FileAddress
from distgnn.partition.server import Partition, Sampled
from distgnn.sampling.batches import Picked
from distgnn.sampling.exclusion import Exclusion
from distgnn.sampling.pairs import PairQuery
from distgnn.sampling.request import HopRequest

T = TypeVar("T")


class Partitions(ABC):
    """Each method starts the `Partition` method of its name. A subclass only carries the calls.

    A call may be pickled, so its lambda must not refer to `self`.
    """

    @abstractmethod
    def start_nearby(self, turn: int, call: Callable[[Partition], T]) -> Pending[T]:
        """Start a call on this host, if it has partitions. Consecutive turns go to different ones."""

    @abstractmethod
    def start_on(self, host: int, call: Callable[[Partition], T]) -> Pending[T]:
        """Start a call on another host. It must not wait for a third."""

    @abstractmethod
    def start_at(self, index: int, call: Callable[[Partition], T]) -> Pending[T]:
        """Start a call on the partition of this number, on any host. It must not wait for another."""

    def batch(self, step: int, rank: int, num_ranks: int) -> Pending[Sampled]:
        return self.start_nearby(step * num_ranks + rank, lambda partition: partition.batch(step, rank, num_ranks))

    def evaluation_batch(
        self,
        turn: int,
        nodes: np.ndarray,
        fanouts: tuple[int, ...],
        hops: range,
        step: int,
        times: np.ndarray | None = None,
    ) -> Pending[Sampled]:
        return self.start_nearby(turn, lambda partition: partition.evaluation_batch(nodes, fanouts, hops, step, times))

    def pair_history(self, turn: int, query: PairQuery) -> Pending[np.ndarray]:
        return self.start_nearby(turn, lambda partition: partition.pair_history(query))

    def features(self, host: int, requests: Requests) -> Pending[dict[int, np.ndarray]]:
        return self.start_on(host, lambda partition: partition.features(requests))

    def pick(self, host: int, requests: Requests, hop: HopRequest, times: Requests) -> Pending[dict[int, Picked]]:
        return self.start_on(host, lambda partition: partition.pick(requests, hop, times))

    def totals(
        self, host: int, requests: Requests, step: int, excluded: Exclusion | None, times: Requests
    ) -> Pending[dict[int, Arrays]]:
        return self.start_on(host, lambda partition: partition.totals(requests, step, excluded, times))

    def history(
        self, host: int, requests: Requests, sources: Requests, times: Requests, relations: tuple[int, ...] | None
    ) -> Pending[dict[int, np.ndarray]]:
        return self.start_on(host, lambda partition: partition.history(requests, sources, times, relations))

    # A layer's outputs are with one partition, and not with any of its host.

    def create_outputs(self, index: int, layer: int) -> Pending[FileAddress]:
        return self.start_at(index, lambda partition: partition.outputs.create(layer))

    def write_outputs(self, index: int, layer: int, first: int, rows: np.ndarray) -> Pending[None]:
        return self.start_at(index, lambda partition: partition.outputs.write(layer, first, rows))

    def read_outputs(self, index: int, layer: int, rows: np.ndarray, no_rows: np.ndarray) -> Pending[np.ndarray]:
        return self.start_at(index, lambda partition: partition.outputs.read(layer, rows, no_rows))

    def drop_outputs(self, index: int, layer: int) -> Pending[None]:
        return self.start_at(index, lambda partition: partition.outputs.drop(layer))
