"""Declaring a kernel and its variants, and launching one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Protocol, TypeAlias

import torch

from distgnn.ops.cuda.compiler import Instance
from distgnn.ops.cuda.words import Argument, Dim3, Member

TemplateArgument: TypeAlias = torch.dtype | str | int | bool

_TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.bool: "bool",
    torch.uint8: "u8",
    torch.int32: "i32",
    torch.int64: "i64",
}

# Every kernel of the modules imported so far.
KERNELS: list[Kernel] = []


class Kernel:
    """A `__global__` function in namespace distgnn. `kernel[torch.float32, 4]` is one instance of its template.

    Args:
        source: A file in ops/cuda. Its includes are relative to ops/.
        variants: Every list of template arguments that may be launched, so that tests can compile them all.
        options: For NVRTC.
    """

    def __init__(
        self,
        source: str,
        name: str,
        variants: Iterable[Sequence[TemplateArgument]] = ((),),
        options: Sequence[str] = (),
    ) -> None:
        self.source, self.name = source, name
        self.variants = {
            tuple(arguments): Variant(source, name, _expression(name, arguments), tuple(options))
            for arguments in variants
        }
        KERNELS.append(self)

    def __getitem__(self, arguments: TemplateArgument | tuple[TemplateArgument, ...]) -> Variant:
        key = arguments if isinstance(arguments, tuple) else (arguments,)
        try:
            return self.variants[key]
        except KeyError:
            raise KeyError(f"{_expression(self.name, key)} is not among the kernel's declared variants.") from None

    def launch(self, grid: int | Sequence[int], block: int | Sequence[int], *args: Argument) -> None:
        """Launch a kernel that is not a template."""
        self[()].launch(grid, block, *args)


class Variant(Instance):
    """An instance of a kernel that can be launched."""

    def launch(self, grid: int | Sequence[int], block: int | Sequence[int], *args: Argument) -> None:
        """Queue the kernel on torch's current stream of the first CUDA tensor's device.

        An empty grid does nothing. A CPU tensor must be pinned or registered, and must outlive the kernel.
        """
        grid3 = _dim3(grid)
        if 0 in grid3:
            return
        members: list[Member] = []
        starts = []
        for arg in args:
            starts.append(len(members))
            if isinstance(arg, tuple):
                members += arg
            else:
                members.append(arg)
        backend().launch(self, grid3, _dim3(block), members, starts)


class Backend(Protocol):
    """What runs kernels: the driver, or the tests' emulator."""

    def launch(self, variant: Variant, grid: Dim3, block: Dim3, members: list[Member], starts: list[int]) -> None:
        """`members` has the arguments with structs spread out, and argument i begins at `members[starts[i]]`."""


@cache
def backend() -> Backend:
    from distgnn.ops.cuda.driver import Driver  # which needs cuda-bindings

    return Driver()


def _dim3(size: int | Sequence[int]) -> Dim3:
    return (size, 1, 1) if isinstance(size, int) else (*size, 1, 1)[:3]  # type: ignore[return-value]


def _expression(name: str, arguments: Sequence[TemplateArgument]) -> str:
    def spell(argument: TemplateArgument) -> str:
        if isinstance(argument, torch.dtype):
            return _TYPES[argument]
        return str(argument).lower() if isinstance(argument, bool) else str(argument)

    return f"{name}<{', '.join(map(spell, arguments))}>" if arguments else name
