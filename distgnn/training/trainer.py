"""One trainer, which computes its share of each step."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import torch

from distgnn import _native
from distgnn._system import keep_freed_memory
from distgnn.features.source import RowSource
from distgnn.graph.derived import Arrays
from distgnn.partition.client import Partitions
from distgnn.sampling.history import Change
from distgnn.sampling.request import step_key
from distgnn.training.device import Device, Loaded
from distgnn.training.embeddings.source import LearnedRows, sit_out
from distgnn.training.embeddings.table import Embeddings
from distgnn.training.evaluation import Evaluator
from distgnn.training.group import Group
from distgnn.training.lr import lr_factor
from distgnn.training.replica import Replica
from distgnn.training.workers import Span, State, TrainerSpec, run_ahead

# In place of a hop's number, these key torch's generator for a user's code.
MODEL_DRAWS, OPTIMIZER_DRAWS = 2**32, 2**33


class Trainer:
    def __init__(
        self, spec: TrainerSpec, partitions: Partitions, group: Group, prefetch: int, scratch: Path | None = None
    ) -> None:
        keep_freed_memory()
        self._spec = spec
        self._partitions = partitions
        self._group = group
        self._prefetch = prefetch
        self._scratch = scratch
        self._device = device = _open_device(spec, partitions, group)
        self._last_step = spec.train.epochs * spec.steps_per_epoch
        with device.working():
            self._replica = Replica(spec, device.torch_device, device.dtype, group.size)
        self._learned: LearnedRows | None = None
        self._batches: Iterator[Loaded] | None = None
        self._costs: Counter[str] = Counter()
        self._losses: list[torch.Tensor] = []
        self.step: int | None = None  # the steps that the model has had, once it has been given a state

    @property
    def share(self) -> tuple[int, int]:
        """This trainer's rank, and the number of trainers."""
        return self._group.rank, self._group.size

    def load(self) -> list[str]:
        """Get the data ready, and return notes for the user on where it is."""
        with self._device.working():
            self._features: RowSource = self._device.load()
        scored = self._features
        if self._spec.data.embeddings > 0:
            self.embeddings = Embeddings(self._spec, self._group)
            features = None if self._replica.reads_learned_only else self._features
            scored = LearnedRows(self.embeddings, features, trains=False)
            self._features = self._learned = LearnedRows(self.embeddings, features, trains=True)
        self.evaluator = Evaluator(
            self._spec.data,
            self._replica,
            scored,
            self._partitions,
            self._group,
            self._device,
            self._scratch,
            self._spec.validated,
        )
        return self._device.notes

    def train(self, first: int, last: int) -> Span:
        """Run steps `first` to `last`. Only then is anything read back from the device."""
        device, share = self._device, self.share
        if self._batches is None or self.step != first - 1:
            calls = (device.with_rows(device.start_batch(step, *share), self._source(step)) for step in count(first))
            self._batches = run_ahead(calls, self._prefetch)
        self._replica.set_training(True)
        self._losses, self._costs = [], Counter()
        with device.working(), torch.random.fork_rng(devices=[]):
            for step in range(first, last + 1):
                with self._timing("wait"):
                    loaded = next(self._batches)
                self._costs.update(loaded.costs)
                self._losses.append(self._step(step, loaded))
                self.step = step
            with self._timing("compute"):
                return Span(torch.stack(self._losses).tolist(), self._costs)

    def _source(self, step: int) -> RowSource:
        return self._features if self._learned is None else self._learned.in_step(step)

    def _step(self, step: int, loaded: Loaded) -> torch.Tensor:
        replica, learned, optim = self._replica, self._learned, self._spec.optim
        assert optim is not None
        with replica.undoable():
            with self._timing("compute"):
                replica.backward(*self._loss(step, loaded))
            with self._timing("sync"):
                replica.synchronise(self._group, None if learned is None else learned.collect())
        with self._timing("compute"):
            if replica.is_own:  # an optimizer that draws noise must draw the same on all trainers
                self._device.seed(step_key(self._spec.data.seed, _native.Stream.dropout, step, OPTIMIZER_DRAWS))
            factor = lr_factor(optim.schedule, step, self._last_step, optim.warmup_steps)
            loss = replica.update(factor)
            if learned is not None:
                learned.update(replica.gradient_scale(), factor, step)
            replica.average(step)
            return loss

    def _loss(self, step: int, loaded: Loaded) -> tuple[torch.Tensor | None, float]:
        device, replica, batch = self._device, self._replica, loaded.batch
        seeds = batch.examples
        assert seeds is not None
        if len(seeds) == 0:
            sit_out(self._features)
            return None, 0
        if replica.is_own:  # so that its random layers repeat after a resume
            device.seed(step_key(self._spec.data.seed, _native.Stream.dropout, step, MODEL_DRAWS + self._group.rank))
        inputs = device.inputs(loaded, replica.model)
        with device.forward_pass():
            outputs = replica.forward(*inputs).to(device.dtype)
        if len(seeds.all_nodes) > batch.blocks[-1].num_dst:
            outputs = outputs.index_select(0, device.tensor(batch.seed_index))
        learned = None
        if self._learned is not None:
            learned = self._learned.of_seeds(batch.blocks[-1].num_dst, device.tensor(batch.seed_index))
        return replica.loss(outputs, seeds, device.tensor, batch.pair_history, learned)

    @contextmanager
    def _timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._costs.update({stage: time.perf_counter() - started})

    def change_weights(self, changes: list[Change], consumed: int) -> None:
        self._device.change_weights(changes, consumed)
        self._batches = None  # what was prefetched may be out of date

    def state(self, rank: int | None = 0) -> State | None:
        """This trainer's state, unless another rank is asked. All trainers at the same step hold the same."""
        if rank not in (None, self._group.rank) or self.step is None:
            return None
        return State(self.step, *self._replica.state(), [float(loss) for loss in self._losses])

    def load_state(self, step: int, model: Arrays | None = None, optimizer: Arrays | None = None) -> None:
        """Without a `model`, the initial weights stay."""
        if model is not None:
            self._replica.load_state(model, optimizer or {})
        self.step, self._losses, self._batches = step, [], None

    def close(self) -> None:
        self._device.close()


def _open_device(spec: TrainerSpec, partitions: Partitions, group: Group) -> Device:
    if spec.train.device == "cpu":
        return Device(spec, partitions)
    from distgnn.gpu.runtime import Runtime
    from distgnn.training.gpu_device import GpuDevice

    return GpuDevice(spec, partitions, group, Runtime())
