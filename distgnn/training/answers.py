"""Inference for seeds that are more than a node: pairs, and nodes at times of their own."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distgnn.features.source import RowSource
from distgnn.graph import Block, Outline, Seeds
from distgnn.graph.arrays import divide_up, id_dtype, slices
from distgnn.nn.aggregate import Features
from distgnn.partition.client import Partitions
from distgnn.partition.peers import Pending
from distgnn.sampling.schedule import forward_relations, pair_query
from distgnn.training.device import Device, Loaded
from distgnn.training.embeddings.source import sit_out
from distgnn.training.group import Group
from distgnn.training.inference import (
    CHUNKS_PER_REPORT,
    Inference,
    Reporting,
    check_finite,
    most_picks,
    require_layers,
    slices_by_cost,
)
from distgnn.training.replica import Replica
from distgnn.training.tasks.query import Reduce
from distgnn.training.tasks.task import Step
from distgnn.training.workers import run_ahead

# A batch holds at most about this many entries. All its layers exist at once, so it is smaller than a layer's chunk.
BATCH_ENTRIES = 1 << 18
# Seeds of one time go layer by layer only if their batches would have more entries than this.
FEWEST_BY_LAYERS = 1 << 21
# The head gets about this many numbers of outputs at a time, and a seed's own node counts as this many entries.
HEAD_NUMBERS, SEED_COST = 1 << 21, 8


class Answers:
    """Seeds of one time share their neighbours' outputs, and those of different times share nothing.

    So a time with many seeds goes layer by layer, which computes each node once, and all others go by whole batches.
    """

    def __init__(
        self,
        store: Outline,
        replica: Replica,
        features: RowSource,
        inference: Inference,
        partitions: Partitions,
        group: Group,
        device: Device,
        fanouts: tuple[int, ...],
        step: int,
    ) -> None:
        self._store, self._replica, self._features, self._inference = store, replica, features, inference
        self._partitions, self._group, self._device = partitions, group, device
        self._fanouts, self._step = fanouts, step

    def run(self, seeds: Seeds, reduce: Reduce | None = None, hidden: bool = False) -> Reporting[np.ndarray]:
        """`Task.answers` for each seed, on all trainers. `reduce` and `hidden` are as for `Inference.run`."""
        if len(seeds) == 0:  # a made-up seed gives the width
            one = Seeds(np.zeros((1, seeds.nodes.shape[1]), np.int64), relations=np.zeros(1, np.int32))
            one.times = None if seeds.times is None else np.zeros(1, np.int64)
            return (yield from self.run(one, reduce, hidden))[:0]
        if hidden:
            require_layers(self._replica.model)
        costs, found = self._costs(seeds), _Found(len(seeds))
        shared, others = self._by_time(seeds, costs)
        for rows in shared:
            yield from self._by_layers(seeds, rows, reduce, hidden, found)
        batches = [others[part] for part in slices_by_cost(costs[others], BATCH_ENTRIES)]
        yield from self._by_batches(seeds, batches, reduce, hidden, found)
        return found.of_all(self._group)

    def _costs(self, seeds: Seeds) -> np.ndarray:
        """About how many entries each seed's blocks have."""
        costs = np.zeros(len(seeds))
        for nodes in seeds.nodes.T:
            entries = most_picks(self._store, nodes, self._fanouts[0]) * self._entries_per_pick
            costs += SEED_COST + np.minimum(entries, len(self._fanouts) * self._store.num_edges)
        return costs

    @cached_property
    def _entries_per_pick(self) -> float:
        """Of the first hop. A node is taken to be reached as often as it has in-edges."""
        store, entries = self._store, 1.0
        for fanout in self._fanouts[1:]:
            reached = 0.0
            for part in slices(store.num_nodes):
                nodes = np.arange(part.start, part.stop)
                reached += most_picks(store, nodes, -1).astype(np.float64) @ most_picks(store, nodes, fanout)
            entries *= 1 + reached / max(store.num_edges, 1)
        return entries

    def _by_time(self, seeds: Seeds, costs: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The rows of each time that repays a pass over all nodes, and all other rows in order of time."""
        times = np.zeros(len(seeds), np.int64) if seeds.times is None else seeds.times
        order = np.argsort(times, kind="stable")
        _, starts, counts = np.unique(times[order], return_index=True, return_counts=True)
        is_large = np.add.reduceat(costs[order], starts) > max(FEWEST_BY_LAYERS, self._store.num_nodes)
        shared = [order[start : start + count] for start, count in zip(starts[is_large], counts[is_large], strict=True)]
        return shared, order[~np.repeat(is_large, counts)]

    def _by_layers(
        self, seeds: Seeds, rows: np.ndarray, reduce: Reduce | None, hidden: bool, found: _Found
    ) -> Reporting[None]:
        replica, size = self._replica, seeds.nodes.shape[1]
        nodes = np.unique(seeds.nodes[rows]).astype(id_dtype(self._store.num_nodes))
        time = None if seeds.times is None else int(seeds.times[rows[0]])
        # A single node's output is its answer, so only what is kept of it need be stored.
        is_single = size == 1 and replica.head is None
        early = reduce if is_single else None
        outputs = yield from self._inference.run(replica.model, self._features, nodes, early, hidden, time)
        for turn, part in enumerate(slices(len(rows), max(1, HEAD_NUMBERS // (size * replica.task.out_dim)))):
            if self._group.rank == 0:
                some = seeds[rows[part]]
                answers = outputs.rows(some.nodes.ravel())
                if not is_single:
                    answers = self._answer(self._device.tensor(answers), some, self._history(turn, some)(), reduce)
                found.add(rows[part], answers)
            if (turn + 1) % CHUNKS_PER_REPORT == 0:
                yield f"pairs, {part.stop / len(rows):.0%}"
        if self._group.rank == 0:
            outputs.release()
        self._group.barrier()  # or the next table could replace the one that is still being read

    def _by_batches(
        self, seeds: Seeds, batches: list[np.ndarray], reduce: Reduce | None, hidden: bool, found: _Found
    ) -> Reporting[None]:
        """The trainers take turns, since later seeds tend to have more edges. All of them yield equally often."""
        rank, size = self._group.rank, self._group.size
        mine = range(rank, len(batches), size)
        started = run_ahead((self._start(turn, seeds[batches[turn]], hidden) for turn in mine), 1)
        rounds = divide_up(len(batches), size)
        for i in range(rounds):
            if i < len(mine):
                some, loaded, history = next(started)
                found.add(batches[mine[i]], self._answer(self._forward(loaded), some, history, reduce))
            else:
                sit_out(self._features)
            if (i + 1) % CHUNKS_PER_REPORT == 0:
                yield f"batches, {(i + 1) / rounds:.0%}"

    def _start(self, turn: int, seeds: Seeds, hidden: bool) -> Pending[tuple[Seeds, Loaded, np.ndarray | None]]:
        hops = range(1 if hidden else 0, len(self._fanouts))
        nodes, times = seeds.nodes.ravel(), seeds.all_times
        sampled = self._partitions.evaluation_batch(turn, nodes, self._fanouts, hops, self._step, times)
        loaded, history = self._device.with_rows(sampled, self._features), self._history(turn, seeds)
        return lambda: (seeds, loaded(), history())

    def _history(self, turn: int, seeds: Seeds) -> Pending[np.ndarray | None]:
        query = pair_query(seeds, forward_relations(self._store))
        if query is None:
            return lambda: None
        return self._partitions.pair_history(turn, query)

    @torch.no_grad()
    def _forward(self, loaded: Loaded) -> Tensor:
        """A row for each of the seeds' nodes in turn."""
        model, device = self._replica.model, self._device
        x = batch_outputs(model, device, *device.inputs(loaded, model))
        check_finite(x, self._step)
        return x.index_select(0, device.tensor(loaded.batch.seed_index))

    @torch.no_grad()
    def _answer(self, outputs: Tensor, seeds: Seeds, history: np.ndarray | None, reduce: Reduce | None) -> np.ndarray:
        step = Step(outputs, seeds, self._device.tensor, self._replica.head, history=history)
        answers = self._replica.task.answers(step)
        check_finite(answers, self._step)
        return (answers if reduce is None else reduce(answers)).cpu().numpy()


def batch_outputs(model: Any, device: Device, blocks: list[Block], x: Features) -> Tensor:
    """A row for each of the last block's dst nodes."""
    with device.forward_pass():
        if hasattr(model, "forward_layer"):  # as layer by layer, in case a user's `forward` differs
            for layer, block in enumerate(blocks):
                x = model.forward_layer(layer, block, x).to(device.dtype)
        else:
            x = model(blocks, x).to(device.dtype)
    assert isinstance(x, Tensor)
    return x


class _Found:
    """The answers that this trainer has computed, among zeros for the others'."""

    def __init__(self, num_rows: int) -> None:
        self._num_rows, self._table = num_rows, np.zeros((num_rows, 0), np.float32)

    def add(self, rows: np.ndarray, answers: np.ndarray) -> None:
        if self._table.shape[1] == 0:
            self._table = np.zeros((self._num_rows, answers.shape[1]), answers.dtype)
        self._table[rows] = answers

    def of_all(self, group: Group) -> np.ndarray:
        layout = torch.tensor([self._table.shape[1], self._table.itemsize])
        group.max(layout)
        if self._table.shape[1] == 0:  # this trainer had no share
            width, itemsize = layout.tolist()
            self._table = np.zeros((self._num_rows, width), f"f{itemsize}")
        group.sum(torch.from_numpy(self._table))
        return self._table
