"""What a host may ask of the partitions on other hosts."""

from collections.abc import Callable, Mapping
from typing import Protocol, TypeVar

import numpy as np

from distgnn.graph.derived import Arrays
from distgnn.sampling.batches import Picked
from distgnn.sampling.exclusion import Exclusion
from distgnn.sampling.request import HopRequest

T = TypeVar("T")

# Waits for a call that has been started, and returns its result.
Pending = Callable[[], T]

Requests = Mapping[int, np.ndarray]  # rows by partition


class Peers(Protocol):
    """Each method starts the `Partition` method of its name on another host. `times` is empty in an untimed graph."""

    def features(self, host: int, requests: Requests) -> Pending[dict[int, np.ndarray]]: ...

    def pick(self, host: int, requests: Requests, hop: HopRequest, times: Requests) -> Pending[dict[int, Picked]]: ...

    def totals(
        self, host: int, requests: Requests, step: int, excluded: Exclusion | None, times: Requests
    ) -> Pending[dict[int, Arrays]]: ...

    def history(
        self, host: int, requests: Requests, sources: Requests, times: Requests, relations: tuple[int, ...] | None
    ) -> Pending[dict[int, np.ndarray]]: ...
