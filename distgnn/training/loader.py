"""Batches for a training loop of one's own."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from distgnn.errors import require
from distgnn.graph import Batch, Seeds
from distgnn.graph.arrays import as_ids, as_numpy
from distgnn.sampling.arguments import checked_int
from distgnn.sampling.sampler import Sampler
from distgnn.sampling.schedule import Order, Schedule, Shuffled
from distgnn.training.workers import run_ahead

if TYPE_CHECKING:
    import torch


class Loader:
    """Each iteration is one epoch over `seeds`, sampled ahead in a thread. The batches are those of `train()`.

    Args:
        sampler: Its seed also keys the shuffle. Its `set_weights` may be called while iterating.
        batch_size: Seeds per step, over all ranks together.
        times: In a graph with times, each seed's time, as in `Sampler.sample`.
        labels: One for each seed, for `batch.examples.labels`. A node's label may differ from one time to another.
        device: Give batches as tensors there, not as NumPy arrays.
        step: Steps already done, to resume in mid-epoch.
        rank, num_ranks: Yield only this rank's share of each step, which may be empty.
        prefetch: How many batches to sample ahead.
    """

    def __init__(
        self,
        sampler: Sampler,
        seeds: Any,
        batch_size: int,
        *,
        times: Any = None,
        labels: Any = None,
        shuffle: bool = True,
        device: torch.device | str | None = None,
        step: int = 0,
        rank: int = 0,
        num_ranks: int = 1,
        prefetch: int = 2,
    ) -> None:
        require(isinstance(sampler, Sampler), "sampler", type(sampler).__name__, "a NeighborSampler or LaborSampler")
        nodes = as_ids(seeds, "seeds", sampler.graph.num_nodes).copy()
        if labels is not None:
            labels = as_numpy(labels, "labels")
            rule = f"one row for each of {len(nodes)} seeds"
            require(labels.shape[:1] == nodes.shape, "labels' shape", labels.shape, rule)
        examples = Seeds(nodes[:, None], labels, sampler._seed_times(times, len(nodes)))
        order = Shuffled(examples, sampler.seed) if shuffle else Order(examples, sampler.seed)
        self._schedule = Schedule(order, checked_int("batch_size", batch_size, 1))
        self._sampler, self._device = sampler, _with_index(device)
        self._prefetch = checked_int("prefetch", prefetch, 1)
        self._num_ranks = checked_int("num_ranks", num_ranks, 1)
        self._rank = checked_int("rank", rank, 0, self._num_ranks - 1)
        self.step = step

    @property
    def step(self) -> int:
        """The step of the latest batch; the first is step 1. Once set, the next iteration starts after that step."""
        return self._step

    @step.setter
    def step(self, step: int) -> None:
        self._step = checked_int("step", step, 0)
        self._next_step = self._step + 1

    def __len__(self) -> int:
        return self._schedule.steps_per_epoch

    def __iter__(self) -> Iterator[Batch]:
        if len(self) == 0:
            return
        steps = range(self._next_step, self._schedule.epoch_of(self._next_step) * len(self) + 1)
        self._next_step = steps.stop  # an epoch that is left early is not taken up again
        history, thread = self._sampler._picker.history, ThreadPoolExecutor(1)
        try:
            sampled = run_ahead((thread.submit(self._sample, step).result for step in steps), self._prefetch)
            for step, (version, batch) in zip(steps, sampled, strict=True):
                if version != history.version(step):
                    _, batch = self._sample(step)
                self._step = history.consumed = step
                yield batch
        finally:
            thread.shutdown(wait=False, cancel_futures=True)

    def _sample(self, step: int) -> tuple[int, Batch]:
        version = self._sampler._picker.history.version(step)
        seeds = self._schedule.seeds(step, self._rank, self._num_ranks)
        batch = replace(self._sampler._sample(seeds.nodes[:, 0], step, times=seeds.times), examples=seeds)
        return version, batch if self._device is None else batch.to(self._device)


def _with_index(device: torch.device | str | None) -> torch.device | None:
    """Plain "cuda" means the caller's current GPU, which is not the sampling thread's."""
    if device is None:
        return None
    import torch

    return torch.empty(0, device=device).device
