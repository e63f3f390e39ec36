"""Inference, shared among the trainers and limited to what the requested nodes need."""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from distgnn.errors import RunError
from distgnn.features.source import RowSource
from distgnn.graph import Batch, Graph
from distgnn.graph.arrays import id_dtype
from distgnn.training.device import Device
from distgnn.training.group import Group
from distgnn.training.shared_table import SharedTable
from distgnn.training.workers import Partitions, run_ahead

# A chunk has about this many edges, where a node counts as NODE_COST of them, or else this many seeds of all hops.
CHUNK_EDGES, NODE_COST, CHUNK_SEEDS = 1 << 20, 32, 1024
CHUNKS_PER_REPORT = 4

T = TypeVar("T")

# Work that yields a note on its progress, on all trainers at the same points, and returns its result.
Reporting = Generator[str, None, T]


class Inference:
    """A node's output at a layer depends on no other node of its chunk, so going layer by layer computes each once.

    Chunks do not depend on the number of trainers, who take them in turn.
    """

    def __init__(
        self,
        graph: Graph,
        partitions: Partitions,
        group: Group,
        device: Device,
        fanouts: tuple[int, ...],
        step: int,
        scratch: Path,
    ) -> None:
        self._graph, self._partitions, self._group, self._device = graph, partitions, group, device
        self._fanouts, self._step, self._scratch = fanouts, step, scratch

    def run(
        self, model: Any, source: RowSource, nodes: np.ndarray, finish: Callable[[torch.Tensor], torch.Tensor]
    ) -> Reporting[np.ndarray]:
        """Return `finish(output)` for `nodes`, which are sorted, distinct and at least one."""
        layers = len(self._fanouts)

        def forward(layer: int | None, source: RowSource, batch: Batch) -> torch.Tensor:
            blocks, x = self._device.inputs(batch, source, model)
            with torch.no_grad(), self._device.forward_pass():
                output = model(blocks, x) if layer is None else model.forward_layer(layer, blocks[0], x)
            output = output.to(self._device.dtype)
            if layer not in (None, layers - 1):
                return output
            if not output.isfinite().all():
                raise RunError(
                    f"The model's output is not finite after step {self._step}. Start a new run with a lower optim.lr."
                )
            return finish(output)

        if not hasattr(model, "forward_layer"):
            return (yield from self._table(nodes, range(layers), partial(forward, None, source), "batches"))

        needed = [nodes]
        for hop in range(layers - 1):
            needed.append((yield from self._with_sources(needed[-1], hop)))
        for layer, targets in enumerate(reversed(needed)):
            hop, note = layers - 1 - layer, f"layer {layer + 1} of {layers}"
            outputs = yield from self._table(targets, range(hop, hop + 1), partial(forward, layer, source), note)
            source.set_aside()
            if hop > 0:
                places = np.zeros(self._graph.num_nodes, id_dtype(self._graph.num_nodes))
                places[targets] = np.arange(len(targets))
                source = self._device.table_rows(outputs, places)
        return outputs

    def _table(
        self, nodes: np.ndarray, hops: range, compute: Callable[[Batch], torch.Tensor], note: str
    ) -> Reporting[np.ndarray]:
        with closing(SharedTable(self._scratch / f".outputs-{hops.start}", self._group)) as table:
            yield from self._each(nodes, hops, lambda first, b: table.write(first, compute(b).cpu().numpy()), note)
            return table.read()

    def _with_sources(self, nodes: np.ndarray, hop: int) -> Reporting[np.ndarray]:
        if len(nodes) == self._graph.num_nodes:
            return nodes
        marks, note = np.zeros(self._graph.num_nodes, np.uint8), f"hop {hop + 1}"
        yield from self._each(nodes, range(hop, hop + 1), lambda _, batch: marks.put(batch.input_nodes, 1), note)
        self._group.max(torch.from_numpy(marks))
        return np.flatnonzero(marks).astype(nodes.dtype)

    def _each(self, nodes: np.ndarray, hops: range, use: Callable[[int, Batch], None], note: str) -> Reporting[None]:
        """Call `use(place in nodes, batch)` for this trainer's chunks."""
        chunks, group = self._chunks(nodes, hops), self._group
        calls = (
            self._partitions.start(i, "evaluation_batch", nodes[slice(*chunks[i])], self._fanouts, hops, self._step)
            for i in range(group.rank, len(chunks), group.size)
        )
        batches = run_ahead(calls, 1)
        for i, (first, _) in enumerate(chunks):
            if i % group.size == group.rank:
                use(first, next(batches))
            if (i + 1) % (CHUNKS_PER_REPORT * group.size) == 0:
                yield f"{note}, {(i + 1) / len(chunks):.0%}"

    def _chunks(self, nodes: np.ndarray, hops: range) -> list[tuple[int, int]]:
        if len(hops) > 1:
            return list(pairwise([*range(0, len(nodes), CHUNK_SEEDS), len(nodes)]))
        degrees, fanout = self._graph.indptr[1:][nodes] - self._graph.indptr[nodes], self._fanouts[hops.start]
        cost = np.cumsum(NODE_COST + (degrees if fanout < 0 else np.minimum(degrees, fanout)))
        cuts = np.searchsorted(cost, np.arange(CHUNK_EDGES, cost[-1], CHUNK_EDGES))
        return list(pairwise(np.unique([0, *cuts, len(nodes)]).tolist()))
