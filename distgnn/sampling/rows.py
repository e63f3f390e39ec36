"""The rows of a graph that this process has, read under one step's weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from distgnn.graph.batch import Array
from distgnn.sampling.batches import Picked
from distgnn.sampling.engine import Engine
from distgnn.sampling.exclusion import Exclusion
from distgnn.sampling.picker import DeviceEngine, Picker
from distgnn.sampling.request import HopRequest
from distgnn.sampling.segments import SegmentRows
from distgnn.sampling.weights import Weights


@dataclass(frozen=True)
class PlainRows:
    """A picker's plain graph as `GraphRows`."""

    picker: Picker
    weights: Weights
    device: DeviceEngine | None

    @property
    def engine(self) -> Engine:
        return self.picker.host if self.device is None else self.device

    @property
    def unbiased(self) -> bool:
        return self.picker.unbiased

    def pick(self, nodes: Array, request: HopRequest, times: np.ndarray | None = None) -> Picked:
        if self.device is None:
            hop = self.picker.pick(self.weights, nodes, request)
        else:
            hop = self.device.pick(self.picker, self.weights, nodes, request)
        scheme = self.picker.scheme(self.weights, request.fanout) if self.unbiased else None
        entries = self.picker.entries(self.engine, self.weights, hop.positions, hop.edge_weights)
        return Picked(hop.indptr, hop.sources, entries, scheme)

    def totals(
        self, nodes: Array, excluded: Exclusion | None = None, times: np.ndarray | None = None
    ) -> dict[str, Array]:
        return self.weights.totals_of(self.engine, nodes, excluded, self.picker.threads)


@contextmanager
def rows_at(picker: Picker, step: int, device: DeviceEngine | None = None) -> Iterator[PlainRows | SegmentRows]:
    """No other thread changes the weights meanwhile."""
    with picker.history.at(step) as weights:
        yield PlainRows(picker, weights, device) if picker.graph.plain else SegmentRows(picker, weights)


def stored_rows(picker: Picker) -> SegmentRows:
    """The rows under the weights that no step has changed, which a pair's history goes by."""
    return SegmentRows(picker, picker.history.stored)
