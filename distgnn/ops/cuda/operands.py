"""Tensors as the structs of ops/cuda/matrix.h, and arithmetic that the launches share."""

from dataclasses import dataclass

import torch
from torch import Tensor

from distgnn.graph.arrays import divide_up
from distgnn.ops.cuda import faults
from distgnn.ops.cuda.words import Member

Struct = tuple[Member, ...]

BLOCK = 128
WARP = 32
FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
# How many numbers a lane moves at once where alignment allows.
PACK = {dtype: 2 if dtype == torch.float64 else 4 for dtype in FLOATS}

_ABSENT = (None, 0, 0)


def bits_for(count: int) -> int:
    """The base-2 logarithm, rounded up."""
    return max(count - 1, 0).bit_length()


def pack_for(width: int, *tensors: Tensor) -> int:
    """The widest pack at whose alignment every row of the tensors starts, and every `width` columns after that."""
    pack = PACK[tensors[0].dtype]
    for x in tensors:
        if width % pack or x.stride()[0] % pack or x.data_ptr() % (pack * x.element_size()):
            return 1
    return pack


def index(vector: Tensor | None) -> Struct:
    if vector is None:
        return _ABSENT
    wide = vector.dtype == torch.int64
    if not wide and vector.dtype != torch.int32:
        raise TypeError(f"Indices must be int32 or int64, but are {vector.dtype}. Convert them with .long().")
    return vector, vector.stride()[0], int(wide)


def dense(x: Tensor | None) -> Struct:
    return (None, 0) if x is None else (x, x.stride()[0])


def weights(values: Tensor | None) -> Struct:
    return _ABSENT if values is None else (values, *values.stride())


@dataclass(slots=True)
class Matrix:
    """A pattern whose sizes agree, as `primitives` describes it. Kernels check the indices themselves."""

    rows: Tensor
    cols: Tensor | None
    compressed: bool
    num_rows: int
    num_cols: int
    short_rows: bool = False
    entries: int = 0

    def __post_init__(self) -> None:
        self.entries = self.num_cols if self.cols is None else self.cols.shape[0]
        expected = self.num_rows + 1 if self.compressed else self.entries
        if self.rows.shape != (expected,):
            kind = "row offsets" if self.compressed else "row indices"
            raise ValueError(f"The {kind} have shape {list(self.rows.shape)}, but there must be {expected} of them.")
        if self.entries and not (self.num_rows and self.num_cols):
            error = ValueError if self.compressed and not self.num_rows else IndexError
            raise error(f"A {self.num_rows} x {self.num_cols} matrix can have no entries, but has {self.entries}.")
        if self.compressed:
            if self.rows.dtype != torch.int64:
                raise TypeError(f"Row offsets must be int64, but are {self.rows.dtype}. Convert them with .long().")
            self.rows = self.rows.contiguous()

    def struct(self) -> Struct:
        rows = (self.rows, *_ABSENT) if self.compressed else (None, *index(self.rows))
        return *rows, *index(self.cols), self.num_rows, self.num_cols, self.entries, faults.record(self.rows.device)

    def blocks_by_entries(self) -> int:
        """A grid with a thread for each entry, and enough to check the offsets of a matrix that is mostly empty."""
        return divide_up(max(self.entries, self.num_rows // 8 + 1 if self.compressed else 0), BLOCK)
