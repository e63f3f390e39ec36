"""Where a trainer computes, and how batches and rows get there. This is the CPU; `GpuDevice` has the same methods."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch

from distgnn.errors import RunError
from distgnn.features.source import HostRows, RowSource, borrow
from distgnn.graph import Batch, Block
from distgnn.nn.aggregate import Features, gathered
from distgnn.nn.models import accepts_rows
from distgnn.sampling.history import Change
from distgnn.training.workers import Partitions, Pending, TrainerSpec

SMALLER_RUN = "Add trainers, or start a run with a lower train.batch_size, sampler.fanouts or model.hidden."


class Device:
    """`dtype` is that of the parameters. `notes` collects what the user should know about where things are."""

    def __init__(self, spec: TrainerSpec, partitions: Partitions) -> None:
        self._spec, self._partitions = spec, partitions
        self.torch_device = torch.device("cpu")
        self.dtype = torch.float64 if spec.train.precision == "float64" else torch.float32
        self.notes: list[str] = []

    def load(self) -> RowSource:
        """Put the data where it is needed, and return the source of its features. All trainers call this together."""
        return HostRows(self._spec.data.store.features, self.dtype)

    def table_rows(self, table: np.ndarray, places: np.ndarray) -> RowSource:
        """A source for a layer's outputs, where node v has row `places[v]`."""
        return HostRows(table, self.dtype, places)

    def start_batch(self, step: int, rank: int, num_ranks: int) -> Pending[Batch]:
        return self._partitions.start(step * num_ranks + rank, "batch", step, rank, num_ranks)

    def change_weights(self, changes: list[Change], consumed: int) -> None:
        """For a device that samples by itself."""

    def inputs(self, batch: Batch, source: RowSource, model: torch.nn.Module) -> tuple[list[Block], Features]:
        """Built-in models never write to their inputs, so they get shared memory. Others get copies."""
        rows = source.rows(batch.input_nodes)
        if accepts_rows(model):
            return [block._map(borrow) for block in batch.blocks], rows
        return list(batch.to("cpu").blocks), gathered(rows)

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array)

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
