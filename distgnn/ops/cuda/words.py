"""A kernel's arguments. Each is one 64-bit word, whose Python type says which C++ type the kernel takes."""

from __future__ import annotations

import struct
from typing import ClassVar, Self, TypeAlias

from torch import Tensor


class Word(int):
    """A scalar's bits. A 32-bit one is the word's low half, which comes first on every host that CUDA supports."""

    __slots__ = ()
    low: ClassVar[int] = 0
    high: ClassVar[int] = 2**64

    def __new__(cls, value: int) -> Self:
        if not cls.low <= value < cls.high:
            raise OverflowError(f"{value} does not fit in a kernel's {cls.__name__} argument.")
        return int.__new__(cls, value & 0xFFFFFFFFFFFFFFFF)


class i32(Word):
    low, high = -(2**31), 2**31


class u32(Word):
    high = 2**32


class i64(Word):
    low, high = -(2**63), 2**63


class u64(Word):
    pass


class f32(Word):
    def __new__(cls, value: float) -> Self:
        return int.__new__(cls, int.from_bytes(struct.pack("<f", value), "little"))


class f64(Word):
    def __new__(cls, value: float) -> Self:
        return int.__new__(cls, int.from_bytes(struct.pack("<d", value), "little"))


# A tensor stands for the address of its first element, and None for a null pointer. A plain int is an i64 that is not
# negative, as most sizes are: making a Word takes as long as the rest of its way to the driver.
Member: TypeAlias = Tensor | int | None
# A tuple stands for a struct whose members, nested ones included, are all 8 bytes wide.
Argument: TypeAlias = Member | tuple[Member, ...]
# The size of a grid or a block.
Dim3: TypeAlias = tuple[int, int, int]
