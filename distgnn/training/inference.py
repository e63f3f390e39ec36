"""Inference, shared among the trainers and limited to what the requested nodes need."""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from distgnn.errors import ConfigError, RunError
from distgnn.graph.arrays import id_dtype
from distgnn.nn.layerwise import narrowed
from distgnn.partition.client import Partitions
from distgnn.partition.server import Sampled
from distgnn.partition.spec import PartitionSpec, Pending
from distgnn.training.device import Device, Loaded, Source
from distgnn.training.group import Group
from distgnn.training.shared_table import SharedTable
from distgnn.training.visiting_order import by_cluster
from distgnn.training.workers import run_ahead

# A chunk has about this many edges, where a node counts as NODE_COST of them, or else this many seeds of all hops.
CHUNK_EDGES, NODE_COST, CHUNK_SEEDS = 1 << 20, 32, 1024
CHUNKS_PER_REPORT = 4
# Beyond this share of the nodes, finding their sources takes longer than computing all other nodes too.
NEARLY_ALL = 0.9

T = TypeVar("T")

# Work that yields a note on its progress, on all trainers at the same points, and returns its result.
Reporting = Generator[str, None, T]


class Inference:
    """A node's output at a layer depends on no other node of its chunk, so going layer by layer computes each once.

    Nodes go in order of their host, and each trainer takes a run of the chunks, so that most of its nodes are at home.
    """

    def __init__(
        self,
        data: PartitionSpec,
        partitions: Partitions,
        group: Group,
        device: Device,
        fanouts: tuple[int, ...],
        step: int,
        scratch: Path,
    ) -> None:
        self._graph, self._spread = data.store.graph, data.spread
        self._partitions, self._group, self._device = partitions, group, device
        self._fanouts, self._step, self._scratch = fanouts, step, scratch

    def run(
        self,
        model: Any,
        source: Source,
        nodes: np.ndarray,
        finish: Callable[[torch.Tensor], torch.Tensor] = lambda output: output,
        hidden: bool = False,
    ) -> Reporting[tuple[np.ndarray, np.ndarray]]:
        """Return a table of `finish(output)`, and each node's row in it. `nodes` are distinct, and at least one.

        With `hidden`, the output is what the model's last layer would read.
        """
        layers, is_layered = len(self._fanouts), hasattr(model, "forward_layer")
        if hidden and not is_layered:
            raise ConfigError("output=embeddings needs a model with forward_layer(i, block, x). Add that method.")
        forward_layer = narrowed(model) if is_layered and not hidden else getattr(model, "forward_layer", model)

        def forward(layer: int | None, loaded: Loaded) -> torch.Tensor:
            blocks, x = self._device.inputs(loaded.batch, loaded.rows, model)
            with torch.no_grad(), self._device.forward_pass():
                output = model(blocks, x) if layer is None else forward_layer(layer, blocks[0], x)
            output = output.to(self._device.dtype)
            if layer not in (None, layers - 1 - hidden):
                return output
            if not output.isfinite().all():
                raise RunError(
                    f"The model's output is not finite after step {self._step}. Start a new run with a lower optim.lr."
                )
            return finish(output)

        if not is_layered:
            return (yield from self._table(nodes, range(layers), source, partial(forward, None), "batches"))

        needed = [nodes]
        for hop in range(hidden, layers - 1):
            needed.append((yield from self._with_sources(needed[-1], hop)))
        for layer, targets in enumerate(reversed(needed)):
            hop, note = layers - 1 - layer, f"layer {layer + 1} of {len(needed)}"
            outputs = yield from self._table(targets, range(hop, hop + 1), source, partial(forward, layer), note)
            source.set_aside()
            if hop > hidden:
                source = self._device.table_rows(*outputs)
        return outputs

    def _table(
        self, nodes: np.ndarray, hops: range, source: Source, compute: Callable[[Loaded], torch.Tensor], note: str
    ) -> Reporting[tuple[np.ndarray, np.ndarray]]:
        nodes, places = self._ordered(nodes, hops), np.zeros(self._graph.num_nodes, id_dtype(self._graph.num_nodes))
        places[nodes] = np.arange(len(nodes))
        with closing(SharedTable(self._scratch, self._group)) as table:

            def write(first: int, loaded: Loaded | None) -> None:
                table.write(first, None if loaded is None else compute(loaded).cpu().numpy())

            yield from self._each(nodes, hops, partial(self._device.with_rows, source=source), write, note)
            return table.read(), places

    def _with_sources(self, nodes: np.ndarray, hop: int) -> Reporting[np.ndarray]:
        if len(nodes) >= NEARLY_ALL * self._graph.num_nodes:
            return np.arange(self._graph.num_nodes, dtype=nodes.dtype)
        marks = np.zeros(self._graph.num_nodes, np.uint8)

        def mark(_: int, sampled: Sampled | None) -> None:
            if sampled is not None:
                marks.put(sampled.batch.input_nodes, 1)

        hops = range(hop, hop + 1)
        yield from self._each(self._ordered(nodes, hops), hops, lambda call: call, mark, f"hop {hop + 1}")
        self._group.max(torch.from_numpy(marks))
        return np.flatnonzero(marks).astype(nodes.dtype)

    def _ordered(self, nodes: np.ndarray, hops: range) -> np.ndarray:
        if self._spread is not None:
            return nodes[np.argsort(self._spread.host_of(nodes), kind="stable")]
        return by_cluster(self._graph, nodes, torch.get_num_threads()) if self._fanouts[hops.start] < 0 else nodes

    def _each(
        self,
        nodes: np.ndarray,
        hops: range,
        load: Callable[[Pending[Sampled]], Pending[T]],
        use: Callable[[int, T | None], None],
        note: str,
    ) -> Reporting[None]:
        """Call `use(place in nodes, chunk)` equally often on all trainers, with None where one has no chunk left."""
        chunks, rank, size = self._chunks(nodes, hops), self._group.rank, self._group.size
        mine, rounds = chunks[len(chunks) * rank // size : len(chunks) * (rank + 1) // size], -(-len(chunks) // size)
        calls = (
            self._partitions.evaluation_batch(i * size + rank, nodes[start:stop], self._fanouts, hops, self._step)
            for i, (start, stop) in enumerate(mine)
        )
        loaded = run_ahead(map(load, calls), 1)
        for i in range(rounds):
            use(mine[i][0] if i < len(mine) else 0, next(loaded, None))
            if (i + 1) % CHUNKS_PER_REPORT == 0:
                yield f"{note}, {(i + 1) / rounds:.0%}"

    def _chunks(self, nodes: np.ndarray, hops: range) -> list[tuple[int, int]]:
        if len(hops) > 1:
            return list(pairwise([*range(0, len(nodes), CHUNK_SEEDS), len(nodes)]))
        degrees, fanout = self._graph.indptr[1:][nodes] - self._graph.indptr[nodes], self._fanouts[hops.start]
        cost = np.cumsum(NODE_COST + (degrees if fanout < 0 else np.minimum(degrees, fanout)))
        cuts = np.searchsorted(cost, np.arange(CHUNK_EDGES, cost[-1], CHUNK_EDGES))
        return list(pairwise(np.unique([0, *cuts, len(nodes)]).tolist()))
