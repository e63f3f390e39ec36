"""Samples a graph whose edges are all on this host."""

from collections.abc import Sequence

import numpy as np

from distgnn._progress import report_progress
from distgnn.errors import DataError
from distgnn.graph import Batch
from distgnn.graph.arrays import as_ids, slices
from distgnn.graph.partitioner import split_by_range
from distgnn.partition.spec import PartitionSpec
from distgnn.sampling.exclusion import Exclusion
from distgnn.sampling.history import Change
from distgnn.sampling.pairs import PairQuery
from distgnn.sampling.request import HopRequest
from distgnn.storage.manifest import damaged


class WholeGraph:
    def __init__(self, spec: PartitionSpec, index: int, count: int, threads: int) -> None:
        self._spec, self._index, self._count = spec, index, count
        self._sampler = spec.build_sampler(threads)

    def check(self) -> None:
        """Bring this partition's range of the edges into the host's shared memory, in order, and check them."""
        graph = self._spec.graph
        try:
            nodes = split_by_range(graph, self._count)[self._index]
            offsets = graph.indptr[nodes.start : nodes.stop + 1]
            as_ids(np.diff(offsets), "its in-degrees", graph.num_edges + 1, np.int64)
            sources = graph.indices[offsets[0] : offsets[-1]]
            for part in slices(len(sources)):
                as_ids(sources[part], f"its edges' sources[{offsets[0] + part.start}:]", graph.num_nodes)
                report_progress(f"loading edges, {part.stop / len(sources):.0%}")
        except DataError as error:
            raise damaged(self._spec.store.path, str(error).rstrip(".")) from None

    def sample(
        self,
        seeds: np.ndarray,
        requests: Sequence[HopRequest],
        excluded: Exclusion | None,
        times: np.ndarray | None = None,
    ) -> tuple[Batch, int]:
        return self._sampler._sample(seeds, requests[0].step, times=times, requests=requests, excluded=excluded), 0

    def pair_history(self, query: PairQuery) -> np.ndarray:
        return self._sampler.pair_history(query.pairs[:, 0], query.pairs[:, 1], query.times, query.relations)

    def change_weights(self, changes: list[Change], consumed: int) -> None:
        self._sampler._picker.change_weights(changes, consumed)

    def weight_changes(self, step: int) -> list[Change]:
        return self._sampler._picker.history.since(step) if self._index == 0 else []
