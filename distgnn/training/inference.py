"""Layer-wise inference, shared among the trainers and limited to what the requested nodes need."""

import contextlib
import mmap
import os
from collections.abc import Callable, Generator, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from distgnn.errors import RunError
from distgnn.features.source import HostRows, RowSource, borrow
from distgnn.graph import Block, Graph
from distgnn.graph.arrays import id_dtype
from distgnn.training.group import Group
from distgnn.training.workers import Partitions, run_ahead

# A chunk is about this many edges, where a node counts as NODE_COST edges.
CHUNK_EDGES, NODE_COST = 1 << 20, 32
CHUNKS_PER_REPORT = 4

T = TypeVar("T")

# Work that yields a note on its progress, on all trainers at the same points, and returns its result.
Reporting = Generator[str, None, T]


class Inference:
    """A node's output at a layer depends on no other node of its chunk, so each is computed once.

    Chunks do not depend on the number of trainers, who take them in turn.
    """

    def __init__(
        self, graph: Graph, partitions: Partitions, group: Group, fanouts: tuple[int, ...], step: int, scratch: Path
    ) -> None:
        self._graph, self._partitions, self._group = graph, partitions, group
        self._fanouts, self._step, self._scratch = fanouts, step, scratch

    def run(
        self, model: Any, source: RowSource, nodes: np.ndarray, finish: Callable[[torch.Tensor], torch.Tensor]
    ) -> Reporting[np.ndarray]:
        """Return `finish(output)` for `nodes`, which are sorted, distinct and at least one."""
        dtype, layers = next(model.parameters()).dtype, len(self._fanouts)
        needed = [nodes]
        for hop in range(layers - 1):
            needed.append((yield from self._with_sources(needed[-1], hop)))

        for layer, targets in enumerate(reversed(needed)):
            last = layer == layers - 1
            with _SharedTable(self._scratch / f".layer-{layer}", self._group) as table:

                def compute(
                    first: int, block: Block, layer: int = layer, source: RowSource = source, last: bool = last
                ) -> None:
                    with torch.no_grad():
                        output = model.forward_layer(layer, block._map(borrow), source.rows(block.src_nodes))
                    if last and not output.isfinite().all():
                        raise RunError(
                            f"The model's output is not finite after step {self._step}. Try a lower optim.lr."
                        )
                    table.write(first, (finish(output) if last else output).numpy())

                yield from self._each_block(targets, layers - 1 - layer, compute, f"layer {layer + 1} of {layers}")
                outputs = table.read(len(targets), torch.empty(0, dtype=dtype).numpy().dtype)
            if not last:
                places = np.zeros(self._graph.num_nodes, id_dtype(len(targets)))
                places[targets] = np.arange(len(targets))
                source = HostRows(outputs, dtype, places)
        return outputs

    def _with_sources(self, nodes: np.ndarray, hop: int) -> Reporting[np.ndarray]:
        if len(nodes) == self._graph.num_nodes:
            return nodes
        marks = np.zeros(self._graph.num_nodes, np.uint8)
        yield from self._each_block(nodes, hop, lambda _, block: marks.put(block.src_nodes, 1), f"hop {hop + 1}")
        self._group.max(torch.from_numpy(marks))
        return np.flatnonzero(marks).astype(nodes.dtype)

    def _each_block(self, nodes: np.ndarray, hop: int, use: Callable[[int, Block], None], note: str) -> Reporting[None]:
        """Call `use(place in nodes, block)` for this trainer's chunks."""
        chunks, group = self._chunks(nodes, self._fanouts[hop]), self._group
        calls = (
            self._partitions.start(turn, "block", nodes[slice(*chunks[turn])], self._fanouts, hop, self._step)
            for turn in range(group.rank, len(chunks), group.size)
        )
        blocks: Iterator[Block] = run_ahead(calls, 1)
        for turn, (first, _) in enumerate(chunks):
            if turn % group.size == group.rank:
                use(first, next(blocks))
            if (turn + 1) % (CHUNKS_PER_REPORT * group.size) == 0:
                yield f"{note}, {(turn + 1) / len(chunks):.0%}"

    def _chunks(self, nodes: np.ndarray, fanout: int) -> list[tuple[int, int]]:
        degrees = self._graph.indptr[1:][nodes] - self._graph.indptr[nodes]
        cost = np.cumsum(NODE_COST + (degrees if fanout < 0 else np.minimum(degrees, fanout)))
        cuts = np.searchsorted(cost, np.arange(CHUNK_EDGES, cost[-1], CHUNK_EDGES))
        return list(pairwise(np.unique([0, *cuts, len(nodes)]).tolist()))


class _SharedTable:
    """One layer's outputs, in a file without a name: it may exceed memory, and no kind of exit leaves it behind."""

    def __init__(self, path: Path, group: Group) -> None:
        self._path, self._group, self._width = path, group, 0
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        group.barrier()
        if group.rank == 0:
            path.unlink()

    def __enter__(self) -> "_SharedTable":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def write(self, first: int, rows: np.ndarray) -> None:
        self._width = rows.shape[1]
        data, offset = np.ascontiguousarray(rows).data.cast("B"), first * self._width * rows.itemsize
        try:
            while data:
                written = os.pwrite(self._descriptor, data, offset)
                data, offset = data[written:], offset + written
        except OSError as error:
            raise RunError(f"Evaluation keeps a layer's outputs in {self._path.parent}: {error.strerror}.") from None

    def read(self, rows: int, dtype: np.dtype) -> np.ndarray:
        width = torch.tensor(self._width)
        self._group.max(width)  # also waits for the others' rows
        memory = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
        with contextlib.suppress(AttributeError, OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(memory, dtype, rows * int(width)).reshape(rows, -1)
