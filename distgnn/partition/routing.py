"""Sends nodes to the partitions that own them, with one call per host, and puts the answers back in order."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from distgnn import _native
from distgnn.graph.arrays import take
from distgnn.partition.holdings import Spread
from distgnn.partition.peers import Pending, Requests

T = TypeVar("T")


class Route:
    """Groups nodes by partition. With `slots`, those that have a slot go to a last, local group instead.

    `row_of_node` numbers the rows of partitions that keep only some of their nodes.

    Attributes:
        places: Each node's place once the groups are laid end to end.
        moved: Bytes sent to other hosts and received from them.
    """

    def __init__(
        self, spread: Spread, nodes: np.ndarray, row_of_node: np.ndarray | None = None, slots: np.ndarray | None = None
    ) -> None:
        groups = take(spread.owners, nodes).astype(np.int32)
        rows = take(spread.rows if row_of_node is None else row_of_node, nodes)
        if slots is not None:
            found = take(slots, nodes)
            groups[found >= 0] = len(spread.hosts)
            rows = np.where(found >= 0, found, rows)
        bounds, order = _native.group_by(groups, len(spread.hosts) + 1)
        self.places = np.empty(len(nodes), np.int64)
        self.places[order] = np.arange(len(nodes))
        self.moved = 0
        self._here = spread.host

        self._bounds, self._order = bounds, order
        rows = take(rows, order)
        hosts = (*spread.hosts, self._here)  # by group
        self._requests: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
        for group, (start, stop) in enumerate(pairwise(bounds)):
            if stop > start:
                self._requests[hosts[group]][group] = rows[start:stop]
        if len(nodes) == 0:  # an answer for no nodes still tells the types of its arrays
            group = min(spread.parts, default=0)
            self._requests[hosts[group]][group] = rows

    def beside(self, requests: Requests, values: np.ndarray | None) -> Requests:
        """Of one value for each node, such as its time, those that go with these requests. None gives none."""
        if values is None:
            return {}
        cut = {group: take(values, self._order[self._bounds[group] : self._bounds[group + 1]]) for group in requests}
        if requests is not self._requests.get(self._here):
            self.moved += _size(cut)
        return cut

    def gather(
        self, here: Callable[[Requests], Mapping[int, T]], away: Callable[[int, Requests], Pending[Mapping[int, T]]]
    ) -> list[T]:
        """Return each group's answer, in order. `away` starts another host's work, and `here` does ours meanwhile."""
        remote = {host: requests for host, requests in self._requests.items() if host != self._here}
        calls = [away(host, requests) for host, requests in remote.items()]
        answers = dict(here(self._requests.get(self._here, {})))
        replies = [call() for call in calls]
        self.moved += _size(remote) + _size(replies)
        for reply in replies:
            answers |= reply
        return [answers[group] for group in sorted(answers)]


def _size(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if value is None or isinstance(value, str):
        return 0
    return sum(map(_size, value.values() if isinstance(value, Mapping) else value))
