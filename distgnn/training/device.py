"""Where a trainer computes, and how batches and rows get there."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch

from distgnn.features.source import HostRows, RowSource, borrow
from distgnn.graph import Batch, Block
from distgnn.nn.aggregate import Features, gathered
from distgnn.nn.models import accepts_rows


class Device:
    def __init__(self, precision: str) -> None:
        self.dtype: torch.dtype = getattr(torch, precision)

    def arithmetic(self) -> AbstractContextManager[object]:
        return nullcontext()

    def table_rows(self, table: np.ndarray, places: np.ndarray | None = None) -> RowSource:
        return HostRows(table, self.dtype, places)

    def inputs(self, batch: Batch, source: RowSource, model: torch.nn.Module) -> tuple[list[Block], Features]:
        """Built-in models never write to their inputs, so they get shared memory. Others get copies."""
        rows = source.rows(batch.input_nodes)
        if accepts_rows(model):
            return [block._map(borrow) for block in batch.blocks], rows
        return list(batch.to("cpu").blocks), gathered(rows)
