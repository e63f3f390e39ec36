"""Rows of a table that have not been gathered yet."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Rows:
    """Stands for `table[index]`, so that a layer can aggregate straight from the table.

    Attributes:
        table: `[n, width]`, in the model's dtype. It may map a read-only file: never write to it. No gradient.
        index: `[num_src]` int32 or int64.
    """

    table: torch.Tensor
    index: torch.Tensor

    def gather(self) -> torch.Tensor:
        return self.table.index_select(0, self.index)
