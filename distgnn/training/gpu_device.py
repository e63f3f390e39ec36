"""A trainer's GPU. Uploads and gathers run on a stream of their own, beside the previous step's arithmetic."""

import re
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from distgnn.errors import RunError
from distgnn.features.source import RowSource
from distgnn.features.table import Table
from distgnn.gpu.engine import GpuEngine
from distgnn.gpu.pinning import pin_shared
from distgnn.gpu.placement import RowPlacer
from distgnn.gpu.precision import matmul_precision
from distgnn.gpu.runtime import Event, PinRefused, Runtime
from distgnn.gpu.upload import PinnedArrays
from distgnn.graph import Batch, Block
from distgnn.graph.arrays import divide_up
from distgnn.graph.batch import Array
from distgnn.graph.folder import open_folder
from distgnn.nn.aggregate import Features, gathered
from distgnn.nn.arrangement import Slots
from distgnn.nn.config import KINDS
from distgnn.nn.description import Description
from distgnn.nn.models import accepts_rows
from distgnn.ops.cuda.faults import raise_pending
from distgnn.ops.rows import Rows
from distgnn.partition.client import Partitions
from distgnn.partition.peers import Pending
from distgnn.partition.server import Sampled
from distgnn.sampling.history import Change
from distgnn.sampling.likelihood import read_chances
from distgnn.sampling.sampler import Sampler
from distgnn.sampling.schedule import Schedule
from distgnn.training.device import SMALLER_RUN, THREAD_NAME, Device, Loaded
from distgnn.training.group import Group
from distgnn.training.workers import TrainerSpec

STEPS_AHEAD = 2


class GpuDevice(Device):
    def __init__(self, spec: TrainerSpec, partitions: Partitions, group: Group, runtime: Runtime) -> None:
        super().__init__(spec, partitions)
        self.torch_device, self._group, self._runtime = runtime.device, group, runtime
        self._copy_stream, self._sampling_stream = runtime.new_stream(), runtime.new_stream()
        self._placer = RowPlacer(spec.gpu, runtime, group, self.dtype)
        self._queued: deque[Event] = deque()
        self._engine: GpuEngine | None = None
        self._sampling_thread = ThreadPoolExecutor(1, THREAD_NAME, initializer=self._enter_thread)
        description = Description.of(spec.data.store)
        is_relational = spec.model.kind in KINDS and not description.plain
        self._slots = Slots(description, spec.model.bases) if is_relational else None

    def _enter_thread(self) -> None:
        self._runtime.enter_thread()

    @cached_property
    def _schedule(self) -> Schedule:
        """Predicting has none."""
        return self._spec.data.schedule()

    @cached_property
    def _sampler(self) -> Sampler:
        return self._spec.data.build_sampler(torch.get_num_threads())

    def load(self) -> RowSource:
        # cuBLAS and NCCL take their memory at first use, which must come before the cache is sized.
        one = torch.ones(1, 1, device=self.torch_device)
        self._group.sum(one @ one)
        if self._spec.gpu.sampling != "cpu":
            self._start_engine()
        return super().load()

    def _start_engine(self) -> None:
        spread = self._spec.data.spread
        if spread is not None and not spread.replicated:
            self.notes.append("the partitions sample: gpu.sampling on several hosts needs cluster.replicate_graph")
            return
        pin = partial(pin_shared, runtime=self._runtime, trainers=self._group)
        is_pinned = self._spec.gpu.sampling == "pinned"
        try:
            self._engine = GpuEngine(self._sampler, self.torch_device, pin if is_pinned else None)
        except PinRefused as refusal:
            self._runtime.close()
            self.notes.append(f"the graph cannot be pinned, so the partitions sample instead: {refusal}")

    def _place_features(self, table: Table) -> RowSource:
        data = self._spec.data
        source, note = self._placer.features(
            table, data.store.num_nodes, self._likeliest, batches_overlap=data.sampler.kappa > 1
        )
        self.notes.append(note)
        return self._settled(source)

    def _likeliest(self) -> np.ndarray:
        data = self._spec.data
        if data.spread is not None:  # the chances need the edges, so they come with the host's cache
            if data.spread.cache is None:
                return np.argsort(-np.diff(data.store.indptr), kind="stable")
            return open_folder(data.spread.cache)["ranked"]
        seeds, batch_size = data.store.seeds["train"].nodes.ravel(), divide_up(data.batch_size, self._group.size)
        key = "likeliest-v1", self._sampler.fanouts, batch_size, data.sampler.prob, data.sampler.mask
        ranked = data.graph._derived.get(
            key, lambda: {"nodes": np.argsort(-read_chances(self._sampler, seeds, batch_size), kind="stable")}
        )
        return ranked["nodes"]

    def source_of(self, table: Table) -> RowSource:
        return self._settled(self._placer.outputs(table))

    def _settled(self, source: RowSource) -> RowSource:
        """A source is built on the current stream, and then used on the copy stream."""
        self._runtime.mark().synchronize()
        return source

    def start_batch(self, step: int, rank: int, num_ranks: int) -> Pending[Sampled]:
        engine = self._engine
        if engine is None:
            return super().start_batch(step, rank, num_ranks)

        def sample() -> Sampled:
            started = time.perf_counter()
            seeds = self._schedule.seeds(step, rank, num_ranks)
            with self._runtime.on(self._sampling_stream):
                batch = engine.sample(seeds.all_nodes, step)
                self._runtime.mark().synchronize()
            return Sampled(replace(batch, examples=seeds), time.perf_counter() - started)

        return self._sampling_thread.submit(sample).result

    def with_rows(self, call: Pending[Sampled], source: RowSource) -> Pending[Loaded]:
        def load() -> Loaded:
            loaded = self._load(call, source)
            if isinstance(loaded.batch.input_nodes, Tensor):  # sampled on the GPU
                return loaded
            if self._slots is not None:  # which the model would otherwise read the blocks back for
                blocks = tuple(map(self._slots.arrange, loaded.batch.blocks))
                loaded = loaded._replace(batch=replace(loaded.batch, blocks=blocks))
            return loaded._replace(upload=PinnedArrays(self._runtime, _arrays_of(loaded.batch)).upload)

        return self._fetching.submit(load).result

    def change_weights(self, changes: list[Change], consumed: int) -> None:
        if self._engine is not None:
            self._sampling_thread.submit(self._sampler._picker.change_weights, changes, consumed).result()

    def inputs(self, loaded: Loaded, model: torch.nn.Module) -> tuple[list[Block], Features]:
        # Each queued step holds its gathered rows, so the host stays only a few steps ahead.
        self._queued.append(self._runtime.mark())
        if len(self._queued) > STEPS_AHEAD:
            self._queued.popleft().synchronize()

        blocks = list(loaded.batch.blocks)
        with self._runtime.on(self._copy_stream):
            if loaded.upload is None:
                allocations = _arrays_of(loaded.batch)
                self._runtime.receive([blocks[0].src_nodes])
            else:
                arrays = iter(loaded.upload())
                blocks = [block._map(lambda _: next(arrays)) for block in blocks]
                allocations = [blocks[0].src_nodes]  # which all the arrays share
            rows = loaded.rows.read(blocks[0].src_nodes)
            ready = self._runtime.mark()
        self._runtime.receive([*allocations, rows.index if isinstance(rows, Rows) else rows], ready)

        if accepts_rows(model):
            return blocks, rows
        if loaded.upload is None:  # its arrays are views of one another, and the model may write to them
            blocks = [block._map(Tensor.clone) for block in blocks]
        return blocks, gathered(rows)

    def seed(self, key: int) -> None:
        # torch.manual_seed would record a stack trace for each kind of device that is not in use, at every step.
        super().seed(key)
        self._runtime.seed(key)

    def tensor(self, array: np.ndarray | Tensor) -> Tensor:
        if isinstance(array, Tensor):  # from sampling on the GPU
            self._runtime.receive([array])
            return array
        return PinnedArrays(self._runtime, [array]).upload()[0]

    @contextmanager
    def working(self) -> Iterator[None]:
        try:
            with matmul_precision(tf32=self._spec.train.precision == "tf32"), super().working():
                yield
            raise_pending()
        except RuntimeError as error:
            # cuBLAS, NCCL and the driver each have their own way to say it.
            if isinstance(error, RunError) or not re.search("out of memory|ALLOC_FAILED", str(error)):
                raise
            raise RunError(
                f"The GPU ran out of memory ({str(error).partition('. GPU')[0]}).\n"
                f"Lower gpu.cache_gb, or keep the graph off the GPU with gpu.sampling. {SMALLER_RUN}"
            ) from None

    def close(self) -> None:
        super().close()
        self._sampling_thread.shutdown(cancel_futures=True)
        self._runtime.close()


def _arrays_of(batch: Batch) -> list[Array]:
    arrays: list[Array] = []
    for block in batch.blocks:
        block._map(arrays.append)
    return arrays
