"""Where a trainer computes, and how batches and rows get there. This is the CPU; `GpuDevice` has the same methods."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

import numpy as np
import torch

from distgnn.errors import RunError
from distgnn.features.source import HostRows, RowSource, borrow
from distgnn.features.spread import SpreadRows
from distgnn.graph import Batch, Block
from distgnn.nn.aggregate import Features, gathered
from distgnn.nn.models import accepts_rows
from distgnn.partition.client import Partitions
from distgnn.partition.server import Sampled
from distgnn.partition.spec import Pending
from distgnn.sampling.history import Change
from distgnn.training.workers import TrainerSpec

Source = RowSource | SpreadRows

SMALLER_RUN = "Add trainers, or start a run with a lower train.batch_size, sampler.fanouts or model.hidden."


class Loaded(NamedTuple):
    """A batch whose input rows are on this host, and what that cost: seconds by stage, and "bytes"."""

    batch: Batch
    rows: RowSource
    costs: dict[str, float]


class Device:
    """`dtype` is that of the parameters. `notes` collects what the user should know about where things are."""

    def __init__(self, spec: TrainerSpec, partitions: Partitions) -> None:
        self._spec, self._partitions = spec, partitions
        self.torch_device = torch.device("cpu")
        self.dtype = torch.float64 if spec.train.precision == "float64" else torch.float32
        self.notes: list[str] = []
        self._fetching = ThreadPoolExecutor(16)  # it starts only as many threads as there are batches under way

    def load(self) -> Source:
        """Put the data where it is needed, and return the source of its features. All trainers call this together."""
        data = self._spec.data
        if data.spread is not None:
            return SpreadRows(data.spread, self._partitions, data.store.features.shape[1], self.dtype)
        return HostRows(data.features(), self.dtype)

    def table_rows(self, table: np.ndarray, places: np.ndarray) -> RowSource:
        """A source for a layer's outputs, where node v has row `places[v]`."""
        return HostRows(table, self.dtype, places)

    def start_batch(self, step: int, rank: int, num_ranks: int) -> Pending[Sampled]:
        return self._partitions.batch(step, rank, num_ranks)

    def with_rows(self, call: Pending[Sampled], source: Source) -> Pending[Loaded]:
        """Where other hosts have some of the batch's rows, start to fetch them as soon as it is sampled."""

        def load() -> Loaded:
            batch, seconds, moved = call()
            if not isinstance(source, SpreadRows):
                return Loaded(batch, source, {"sample": seconds, "bytes": moved})
            started = time.perf_counter()
            rows, fetched = source.fetch(batch.input_nodes)
            return Loaded(
                batch, rows, {"sample": seconds, "fetch": time.perf_counter() - started, "bytes": moved + fetched}
            )

        return self._fetching.submit(load).result if isinstance(source, SpreadRows) else load

    def change_weights(self, changes: list[Change], consumed: int) -> None:
        """For a device that samples by itself."""

    def inputs(self, batch: Batch, source: RowSource, model: torch.nn.Module) -> tuple[list[Block], Features]:
        """Built-in models never write to their inputs, so they get shared memory. Others get copies."""
        rows = source.rows(batch.input_nodes)
        if accepts_rows(model):
            return [block._map(borrow) for block in batch.blocks], rows
        return list(batch.to("cpu").blocks), gathered(rows)

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array) if array.flags.writeable else torch.tensor(array)

    def seed(self, key: int) -> None:
        """Seed torch's own generator for this device."""
        torch.default_generator.manual_seed(key)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Surrounds all work on the device."""
        try:
            yield
        except RuntimeError as error:
            if "can't allocate memory" not in str(error):  # torch has no type for this on the CPU
                raise
            raise RunError(f"Out of memory. {SMALLER_RUN}") from None

    def forward_pass(self) -> AbstractContextManager[object]:
        half = self._spec.train.precision == "bfloat16"
        return torch.autocast(self.torch_device.type, torch.bfloat16) if half else nullcontext()

    def close(self) -> None:
        """Release what outlives Python's references."""
        self._fetching.shutdown(wait=False, cancel_futures=True)
