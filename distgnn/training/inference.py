"""Inference, shared among the trainers and limited to what the requested nodes need.

It goes layer by layer, with each layer's outputs in an unnamed file. A model without `forward_layer`, and examples at
times of their own, go batch by batch through all layers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from distgnn.errors import ConfigError, RunError
from distgnn.features.source import RowSource
from distgnn.graph import Outline
from distgnn.graph.arrays import divide_up, slices
from distgnn.nn.layerwise import narrowed
from distgnn.partition.client import Partitions
from distgnn.partition.peers import Pending
from distgnn.partition.server import Sampled
from distgnn.partition.spec import PartitionSpec
from distgnn.training.device import Device, Loaded
from distgnn.training.embeddings.source import sit_out
from distgnn.training.final_outputs import FinalOutputs
from distgnn.training.group import Group
from distgnn.training.layer_outputs import HostOutputs, LayerOutputs, SpreadOutputs
from distgnn.training.tasks.task import Reporting
from distgnn.training.visiting_order import by_cluster
from distgnn.training.workers import run_ahead

# A chunk has about this many edges, where a node counts as NODE_COST of them, or else this many seeds of all hops.
CHUNK_EDGES, NODE_COST, CHUNK_SEEDS = 1 << 20, 32, 1024
# With more outputs per node than this, the last layer's chunks shrink in proportion.
USUAL_WIDTH = 256
# On several hosts, or with learned vectors, a chunk holds a copy of the rows that it reads, so it is this much smaller.
SPREAD_SHRINK = 4
CHUNKS_PER_REPORT = 4
# Beyond this share of the nodes, finding their sources takes longer than computing all other nodes too.
NEARLY_ALL = 0.9

T = TypeVar("T")


@dataclass(frozen=True)
class _Pass:
    """A pass over `nodes`, in that order, with about `chunk_edges` of their in-edges at a time."""

    nodes: np.ndarray
    hops: range
    chunk_edges: int
    note: str
    time: int | None


class Inference:
    """A node's output at a layer depends on no other node of its chunk, so going layer by layer computes each once.

    Nodes go in order of their host, and each trainer takes a run of the chunks, so that most of its nodes are at home.
    `out_dim` is the width of the model's output.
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
        out_dim: int,
    ) -> None:
        self._data, self._store, self._spread = data, data.store, data.spread
        self._partitions, self._group, self._device = partitions, group, device
        self._fanouts, self._step, self._scratch, self._out_dim = fanouts, step, scratch, out_dim

    def run(
        self,
        model: Any,
        source: RowSource,
        nodes: np.ndarray,
        reduce: Callable[[Tensor], Tensor] | None = None,
        hidden: bool = False,
        time: int | None = None,
    ) -> Reporting[FinalOutputs]:
        """Compute the outputs of `nodes`, which are distinct, and at least one.

        Args:
            reduce: Turns each chunk's `[n, out_dim]` outputs into the floats that are kept, so that all nodes' outputs
                never exist at once.
            hidden: Stop at what the model's last layer would read.
            time: When all of them are asked, in a timed graph. Default: after the last edge.
        """
        layers, is_layered = len(self._fanouts), hasattr(model, "forward_layer")
        if hidden:
            require_layers(model)
        if is_layered:
            passes = yield from self._plan_layers(nodes, time, first_hop=1 if hidden else 0)
            forward_layer = model.forward_layer if hidden else narrowed(model)
        else:
            passes = [self._plan(nodes, range(layers), "batches", time)]

        def compute(layer: int, loaded: Loaded) -> Tensor:
            blocks, x = self._device.inputs(loaded, model)
            with torch.no_grad(), self._device.forward_pass():
                output = forward_layer(layer, blocks[0], x) if is_layered else model(blocks, x)
            output = output.to(self._device.dtype)
            if layer < len(passes) - 1:
                return output
            check_finite(output, self._step)
            return output if reduce is None else reduce(output)

        previous = None
        for layer, each in enumerate(passes):
            outputs = yield from self._compute(each, layer, source, partial(compute, layer))
            table = outputs.finish()
            self._device.set_features_aside()
            if previous is not None and self._group.rank == 0:
                previous.release()
            if layer < len(passes) - 1:
                del source  # so that a GPU has its room for the next one
                previous, source = outputs, self._device.source_of(table)
        return FinalOutputs(outputs, table, nodes, self._store.num_nodes)

    def _plan_layers(self, nodes: np.ndarray, time: int | None, first_hop: int) -> Reporting[list[_Pass]]:
        """One pass per layer, the input layer first."""
        layers, passes = len(self._fanouts), []
        for hop in range(first_hop, layers):
            note = f"layer {layers - hop} of {layers - first_hop}"
            passes.append(self._plan(nodes, range(hop, hop + 1), note, time))
            if hop < layers - 1:
                nodes = yield from self._with_sources(passes[-1])
        return passes[::-1]

    def _plan(self, nodes: np.ndarray, hops: range, note: str, time: int | None) -> _Pass:
        chunk_edges = CHUNK_EDGES
        if self._spread is not None:
            nodes = self._spread.by_partition(nodes)
            chunk_edges //= SPREAD_SHRINK
        elif self._fanouts[hops.start] < 0:
            nodes = by_cluster(self._data.graph, nodes, torch.get_num_threads())
        if self._spread is None and self._data.embeddings > 0 and hops.stop == len(self._fanouts):
            chunk_edges //= SPREAD_SHRINK
        if hops.start == 0:
            chunk_edges = chunk_edges * USUAL_WIDTH // max(USUAL_WIDTH, self._out_dim)
        return _Pass(nodes, hops, max(1, chunk_edges), note, time)

    def _with_sources(self, each: _Pass) -> Reporting[np.ndarray]:
        """The nodes whose rows a pass reads."""
        num_nodes, dtype = self._store.num_nodes, each.nodes.dtype
        if len(each.nodes) >= NEARLY_ALL * num_nodes:
            return np.arange(num_nodes, dtype=dtype)
        marks = np.zeros(num_nodes, np.uint8)

        def mark(_: int, sampled: Sampled) -> None:
            marks.put(sampled.batch.input_nodes, 1)

        yield from self._for_my_chunks(each, lambda call: call, mark, f"hop {each.hops.stop}")
        self._group.max(torch.from_numpy(marks))
        return np.flatnonzero(marks).astype(dtype)

    def _compute(
        self, each: _Pass, layer: int, source: RowSource, compute: Callable[[Loaded], Tensor]
    ) -> Reporting[LayerOutputs]:
        outputs: LayerOutputs
        if self._spread is None:
            outputs = HostOutputs(each.nodes, self._store.num_nodes, self._group, self._scratch)
        else:
            outputs = SpreadOutputs(each.nodes, self._group, self._spread, self._partitions, layer)

        def write(first: int, loaded: Loaded) -> None:
            outputs.write(first, compute(loaded).cpu().numpy())

        load = partial(self._device.with_rows, source=source)
        yield from self._for_my_chunks(each, load, write, each.note, idle=partial(sit_out, source))
        return outputs

    def _for_my_chunks(
        self,
        each: _Pass,
        load: Callable[[Pending[Sampled]], Pending[T]],
        use: Callable[[int, T], None],
        note: str,
        idle: Callable[[], None] = lambda: None,
    ) -> Reporting[None]:
        """Call `use(place in the pass's nodes, chunk)`, or else `idle`, and yield, as often on all trainers."""
        chunks, rank, size = self._chunks(each), self._group.rank, self._group.size
        mine = chunks[len(chunks) * rank // size : len(chunks) * (rank + 1) // size]
        calls = (self._sample(i * size + rank, each, each.nodes[chunk]) for i, chunk in enumerate(mine))
        loaded = run_ahead(map(load, calls), 1)
        rounds = divide_up(len(chunks), size)
        for i in range(rounds):
            if i < len(mine):
                use(mine[i].start, next(loaded))
            else:
                idle()
            if (i + 1) % CHUNKS_PER_REPORT == 0:
                yield f"{note}, {(i + 1) / rounds:.0%}"

    def _sample(self, turn: int, each: _Pass, nodes: np.ndarray) -> Pending[Sampled]:
        times = None if each.time is None else np.full(len(nodes), each.time)
        return self._partitions.evaluation_batch(turn, nodes, self._fanouts, each.hops, self._step, times)

    def _chunks(self, each: _Pass) -> list[slice]:
        if len(each.hops) > 1:
            return list(slices(len(each.nodes), CHUNK_SEEDS))
        costs = NODE_COST + most_picks(self._store, each.nodes, self._fanouts[each.hops.start])
        return slices_by_cost(costs, each.chunk_edges)


def slices_by_cost(costs: np.ndarray, limit: int) -> list[slice]:
    """Cut a list into parts that each cost about `limit`. None is empty."""
    cuts = np.searchsorted(np.cumsum(costs), np.arange(limit, costs.sum(), limit))
    return [slice(start, stop) for start, stop in pairwise(np.unique([0, *cuts, len(costs)]).tolist())]


def most_picks(store: Outline, nodes: np.ndarray, fanout: int) -> np.ndarray:
    """How many in-edges one hop can take of each node."""
    degrees = store.indptr[1:][nodes] - store.indptr[nodes]
    return degrees if fanout < 0 else np.minimum(degrees, min(fanout * store.num_relations, store.num_edges))


def require_layers(model: Any) -> None:
    if not hasattr(model, "forward_layer"):
        raise ConfigError("output=embeddings needs a model with forward_layer(i, block, x). Add that method.")


def check_finite(output: Tensor, step: int) -> None:
    if not output.isfinite().all():
        raise RunError(f"The model's output is not finite after step {step}. Start a new run with a lower optim.lr.")
