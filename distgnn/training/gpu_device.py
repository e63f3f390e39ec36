"""A trainer's GPU. Uploads and gathers run on a stream of their own, beside the previous step's arithmetic."""

import re
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distgnn.errors import RunError
from distgnn.features.source import RowSource
from distgnn.features.spread import FetchedRows
from distgnn.gpu.cache import Cache, DynamicCache
from distgnn.gpu.engine import GpuEngine
from distgnn.gpu.pinning import pin_shared
from distgnn.gpu.ring import Ring
from distgnn.gpu.rows import ResidentRows, StagedRows, UvaRows
from distgnn.gpu.runtime import Event, PinRefused, Runtime
from distgnn.graph import Batch, Block
from distgnn.nn.aggregate import Features, gathered
from distgnn.nn.models import accepts_rows
from distgnn.ops.cuda.faults import raise_pending
from distgnn.ops.rows import Rows
from distgnn.partition.client import Partitions
from distgnn.partition.server import Sampled
from distgnn.partition.spec import Pending
from distgnn.sampling.history import Change
from distgnn.sampling.likelihood import read_chances
from distgnn.training.device import SMALLER_RUN, Device, Source
from distgnn.training.group import Group
from distgnn.training.workers import TrainerSpec

STEPS_AHEAD = 2


class GpuDevice(Device):
    def __init__(self, spec: TrainerSpec, partitions: Partitions, group: Group, runtime: Runtime) -> None:
        super().__init__(spec, partitions)
        self.torch_device, self._group, self._runtime = runtime.device, group, runtime
        self._copy_stream, self._sampling_stream = runtime.new_stream(), runtime.new_stream()
        self._block_ring, self._label_ring, self._row_ring = (Ring(runtime) for _ in range(3))
        self._schedule = spec.data.schedule()
        self._queued: deque[Event] = deque()
        self._engine: GpuEngine | None = None
        self._sampling_thread = ThreadPoolExecutor(1)

    def load(self) -> Source:
        if self._spec.data.spread is not None:
            self.notes.append("on several hosts, the partitions sample and feature rows go through staged copies")
            return super().load()
        self._sampler = self._spec.data.build_sampler(torch.get_num_threads())
        config, pin = self._spec.gpu, partial(pin_shared, runtime=self._runtime, peers=self._group)
        # cuBLAS and NCCL take their memory at first use, which must come before the cache is sized.
        one = torch.ones(1, 1, device=self.torch_device)
        self._group.sum(one @ one)
        if config.sampling != "cpu":
            try:
                self._engine = GpuEngine(self._sampler, self.torch_device, pin if config.sampling == "pinned" else None)
            except PinRefused as refusal:
                self._runtime.close()
                self.notes.append(f"the graph cannot be pinned, so the partitions sample instead: {refusal}")
        return self._settled(self._feature_rows())

    def _feature_rows(self) -> RowSource:
        config, table = self._spec.gpu, self._spec.data.features()
        # The trainers must agree, as they pin together.
        least_free = torch.tensor(-self._runtime.free_bytes())
        self._group.max(least_free)
        budget = -int(least_free) // 2 if config.cache_gb is None else round(config.cache_gb * 1e9)
        if table.nbytes <= budget:
            self.notes.append("all feature rows are on the GPU")
            return ResidentRows(table, None, self.dtype, self.torch_device)

        cached = self._likeliest(min(budget // table[0].nbytes, 2**31 - 2))
        share = f"{len(cached) / len(table):.0%} of the feature rows are cached on the GPU"
        try:
            if config.features == "staged":
                raise PinRefused("gpu.features=staged")
            pinned = pin_shared(table, self._runtime, self._group)
        except PinRefused as refusal:
            if config.features == "uva":
                raise RunError(f"The features cannot be pinned: {refusal}. gpu.features=auto copies them.") from None
            self.notes.append(f"{share} for good; the others go through staged copies, not UVA: {refusal}")
            return StagedRows(table, None, Cache(table, cached, self.torch_device), self.dtype, self._row_ring)
        dynamic = config.cache == "dynamic" or (config.cache == "auto" and self._spec.data.sampler.kappa > 1)
        self.notes.append(f"{share}{', least recently used out' * dynamic}; the others are read through UVA")
        return UvaRows(pinned, (DynamicCache if dynamic else Cache)(table, cached, self.torch_device), self.dtype)

    def _likeliest(self, count: int) -> np.ndarray:
        if count == 0:
            return np.empty(0, np.int64)
        data = self._spec.data
        seeds, batch_size = data.store.splits["train"].ravel(), -(-data.batch_size // self._group.size)
        key = "likeliest-v1", self._sampler.fanouts, batch_size, data.sampler.prob, data.sampler.mask
        ranked = data.store.graph._derived.get(
            key, lambda: {"nodes": np.argsort(-read_chances(self._sampler, seeds, batch_size), kind="stable")}
        )
        return ranked["nodes"][:count]

    def table_rows(self, table: np.ndarray, places: np.ndarray) -> RowSource:
        if table.nbytes + places.nbytes <= self._runtime.free_bytes() // 2:
            return self._settled(ResidentRows(table, places, self.dtype, self.torch_device))
        return self._settled(
            StagedRows(table, places, Cache(table, places[:0], self.torch_device), self.dtype, self._row_ring)
        )

    def _settled(self, source: RowSource) -> RowSource:
        """A source is built on the current stream, and then used on the copy stream."""
        self._runtime.mark().synchronize()
        return source

    def start_batch(self, step: int, rank: int, num_ranks: int) -> Pending[Sampled]:
        if (engine := self._engine) is None:
            return super().start_batch(step, rank, num_ranks)

        def sample() -> Sampled:
            started = time.perf_counter()
            with self._runtime.on(self._sampling_stream):
                batch = engine.sample(self._schedule.seeds(step, rank, num_ranks), step)
                self._runtime.mark().synchronize()
            return Sampled(batch, time.perf_counter() - started)

        return self._sampling_thread.submit(sample).result

    def change_weights(self, changes: list[Change], consumed: int) -> None:
        if self._engine is not None:
            self._sampling_thread.submit(self._sampler._add_changes, changes, consumed).result()

    def inputs(self, batch: Batch, source: RowSource, model: torch.nn.Module) -> tuple[list[Block], Features]:
        # Each queued step holds its gathered rows, so the host stays only a few steps ahead.
        self._queued.append(self._runtime.mark())
        if len(self._queued) > STEPS_AHEAD:
            self._queued.popleft().synchronize()
        blocks = list(batch.blocks)
        arrays: list[Any] = []
        for block in blocks:
            block._map(arrays.append)
        with self._runtime.on(self._copy_stream):
            if isinstance(batch.input_nodes, Tensor):
                self._runtime.receive(arrays)
            else:
                arrays = self._block_ring.upload(arrays)
                uploaded = iter(arrays)
                blocks = [block._map(lambda _: next(uploaded)) for block in blocks]
            rows = source.rows(batch.input_nodes if getattr(source, "wants_host_ids", False) else blocks[0].src_nodes)
            if isinstance(source, FetchedRows):
                (rows,) = self._row_ring.upload([gathered(rows).numpy()])
            ready = self._runtime.mark()
        self._runtime.receive([*arrays, rows.index if isinstance(rows, Rows) else rows], ready)
        return blocks, rows if accepts_rows(model) else gathered(rows)

    def seed(self, key: int) -> None:
        torch.manual_seed(key)

    def tensor(self, array: np.ndarray | Tensor) -> Tensor:
        if isinstance(array, Tensor):  # from sampling on the GPU
            self._runtime.receive([array])
            return array
        with self._runtime.on(self._copy_stream):
            (tensor,), ready = self._label_ring.upload([array]), self._runtime.mark()
        self._runtime.receive([tensor], ready)
        return tensor

    @contextmanager
    def working(self) -> Iterator[None]:
        matmul: Any = torch.backends.cuda.matmul
        usual = matmul.fp32_precision
        matmul.fp32_precision = "tf32" if self._spec.train.precision == "tf32" else "ieee"
        try:
            with super().working():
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
        finally:
            matmul.fp32_precision = usual

    def close(self) -> None:
        super().close()
        self._sampling_thread.shutdown(cancel_futures=True)
        self._runtime.close()
