"""Where a trainer computes, and how batches and rows get there. This is the CPU; `GpuDevice` has the same methods."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

import numpy as np
import torch

from distgnn.errors import RunError
from distgnn.features.source import BatchRows, CollectedRows, DirectRows, RowSource, borrow
from distgnn.features.table import SpreadTable, Table, WholeTable
from distgnn.graph import Batch, Block
from distgnn.graph.folder import set_aside
from distgnn.nn.aggregate import Features, gathered
from distgnn.nn.models import accepts_rows
from distgnn.partition.client import Partitions
from distgnn.partition.peers import Pending
from distgnn.partition.server import Sampled
from distgnn.sampling.history import Change
from distgnn.training.workers import TrainerSpec

THREAD_NAME = "distgnn-device"
SMALLER_RUN = "Add trainers, or start a run with a lower train.batch_size, sampler.fanouts or model.hidden."


class Loaded(NamedTuple):
    """A batch that is ready for its step.

    Attributes:
        costs: Seconds by stage, and "bytes" moved between hosts.
        upload: Starts to copy the blocks' arrays to the device, if they need that.
    """

    batch: Batch
    rows: BatchRows
    costs: dict[str, float]
    upload: Callable[[], list[torch.Tensor]] | None = None


class Device:
    """`dtype` is that of the parameters. `notes` collects what the user should know about where things are."""

    def __init__(self, spec: TrainerSpec, partitions: Partitions) -> None:
        self._spec, self._partitions = spec, partitions
        self.torch_device = torch.device("cpu")
        self.dtype = torch.float64 if spec.train.precision == "float64" else torch.float32
        self.notes: list[str] = []
        # It starts only as many threads as there are batches under way.
        self._fetching = ThreadPoolExecutor(16, THREAD_NAME, initializer=self._enter_thread)

    def _enter_thread(self) -> None:
        """Each of this device's threads starts with this."""

    def load(self) -> RowSource:
        """Put the data where it is needed, and return the source of its features. All trainers call this together."""
        data = self._spec.data
        self._features: Table
        if data.spread is None:
            self._features = WholeTable(data.features())
        else:
            no_rows = np.empty((0, data.store.num_features), np.float16 if data.half else np.float32)
            self._features = SpreadTable.of_features(data.spread, no_rows, self._partitions)
        return self._place_features(self._features)

    def _place_features(self, table: Table) -> RowSource:
        return self.source_of(table)

    @property
    def feature_table(self) -> Table:
        """The store's features, as they lie on the hosts."""
        return self._features

    def set_features_aside(self) -> None:
        """No feature rows will be needed for a while. On several hosts, others may still read them."""
        if isinstance(self._features, WholeTable):
            set_aside(self._features.array)

    def source_of(self, table: Table) -> RowSource:
        """A source for a layer's outputs."""
        if isinstance(table, WholeTable):
            return DirectRows.on_host(table, self.dtype)
        return CollectedRows(table, self.dtype)

    def start_batch(self, step: int, rank: int, num_ranks: int) -> Pending[Sampled]:
        return self._partitions.batch(step, rank, num_ranks)

    def with_rows(self, call: Pending[Sampled], source: RowSource) -> Pending[Loaded]:
        """Whatever must be copied for a batch is copied in another thread, as soon as it is sampled."""
        if source.fetches:
            return self._fetching.submit(self._load, call, source).result
        return lambda: self._load(call, source)

    def _load(self, call: Pending[Sampled], source: RowSource) -> Loaded:
        batch, seconds, moved = call()
        started = time.perf_counter()
        rows = source.fetch(batch.input_nodes)
        costs = {"sample": seconds, "bytes": moved + rows.moved}
        if source.fetches:
            costs["fetch"] = time.perf_counter() - started
        return Loaded(batch, rows, costs)

    def change_weights(self, changes: list[Change], consumed: int) -> None:
        """For a device that samples by itself."""

    def inputs(self, loaded: Loaded, model: torch.nn.Module) -> tuple[list[Block], Features]:
        """Built-in models never write to their inputs, so they get shared memory. Others get copies."""
        if accepts_rows(model):
            blocks = [block._map(borrow) for block in loaded.batch.blocks]
            return blocks, loaded.rows.read(blocks[0].src_nodes)
        blocks = [block.to("cpu") for block in loaded.batch.blocks]
        return blocks, gathered(loaded.rows.read(blocks[0].src_nodes))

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
