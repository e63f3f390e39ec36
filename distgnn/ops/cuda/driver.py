"""Loads and launches kernels through CUDA's driver API, in the context and on the stream that torch uses."""

import threading
from array import array
from functools import lru_cache
from struct import Struct
from typing import Any

import torch
from torch import Tensor

from distgnn.errors import RunError
from distgnn.ops.cuda import compiler
from distgnn.ops.cuda.compiler import Instance
from distgnn.ops.cuda.words import Dim3, Member

try:
    from cuda.bindings import driver as cu
except ImportError as error:
    raise RunError(f"distgnn needs cuda-bindings to use a GPU: {error}. {compiler.INSTALL}") from error

_REMEDIES = {
    "CUDA_ERROR_OUT_OF_MEMORY": "The GPU is full. Use a smaller batch or cache, or call torch.cuda.empty_cache().",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "The driver is older than NVRTC. Update the driver.",
    "CUDA_ERROR_INVALID_IMAGE": "The driver may be older than NVRTC. Update the driver.",
}
_EARLIER = "An earlier kernel may be the cause; CUDA_LAUNCH_BLOCKING=1 reports errors where they happen."

# CU_STREAM_LEGACY. torch calls its default stream 0, which cuda-bindings can be told to read as the per-thread one.
_DEFAULT_STREAM = 1


def checked(result: tuple[Any, ...], doing: str) -> Any:
    """Return what a driver call gave after its status, or raise "CUDA could not `doing`"."""
    if result[0]:
        name = result[0].name
        raise RunError(f"CUDA could not {doing}: {name}. {_REMEDIES.get(name, _EARLIER)}")
    return result[1] if len(result) > 1 else None


def current_stream(index: int) -> int:
    # What torch's own generated kernels call; torch.cuda.current_stream builds a Python object each time.
    return torch._C._cuda_getCurrentRawStream(index)


class Gpu:
    """A device's primary context, which is the one that torch uses, and the kernels loaded into it.

    Neither is ever released: queued kernels may outlive any Python object, and the process's end frees both.
    """

    def __init__(self, index: int) -> None:
        checked(cu.cuInit(0), "start")
        device = checked(cu.cuDeviceGet(index), f"find GPU {index}")
        major, minor = (
            checked(cu.cuDeviceGetAttribute(attribute, device), f"describe GPU {index}")
            for attribute in (
                cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self.target = compiler.target_for(10 * major + minor)
        self.context = checked(cu.cuDevicePrimaryCtxRetain(device), f"open GPU {index}")
        self._functions: dict[Instance, Any] = {}
        self._loading = threading.Lock()

    def function(self, variant: Instance) -> Any:
        """The context must be current."""
        if variant not in self._functions:
            with self._loading:
                if variant not in self._functions:
                    binary, doing = compiler.cached(variant, self.target), f"load {variant.expression}"
                    module = checked(cu.cuModuleLoadData(binary.image), doing)
                    self._functions[variant] = checked(cu.cuModuleGetFunction(module, binary.symbols[0]), doing)
        return self._functions[variant]


class _Plan:
    """What one thread's launches of a kernel on one GPU share: the function, and memory for its arguments.

    The driver copies each argument from `parameters`, a table of addresses within `words`, before a launch returns.
    """

    def __init__(self, function: Any, members: list[Member], starts: list[int]) -> None:
        self.function = function
        self.pointer_places = [i for i, member in enumerate(members) if not isinstance(member, int)]
        self.words, self.pack = array("Q", bytes(8 * len(members))), Struct(f"{len(members)}Q").pack_into
        self._table = array("Q", [self.words.buffer_info()[0] + 8 * start for start in starts])
        self.parameters = self._table.buffer_info()[0]


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.plans: dict[tuple[Instance, int], _Plan] = {}


class Driver:
    def __init__(self) -> None:
        self._gpus: dict[int, Gpu] = {}
        self._thread = _ThreadState()

    def launch(self, variant: Instance, grid: Dim3, block: Dim3, members: list[Member], starts: list[int]) -> None:
        index = _device_index(variant, members)
        gpu = self._gpus.get(index) or self._gpus.setdefault(index, Gpu(index))
        plans, stream = self._thread.plans, _stream(current_stream(index))
        # The calling thread may have another device's context, or none: autograd's threads start that way.
        checked(cu.cuCtxPushCurrent(gpu.context), "enter the GPU's context")
        try:
            plan = plans.get((variant, index)) or _Plan(gpu.function(variant), members, starts)
            words = members.copy()  # `members` keeps the tensors alive
            for i in plan.pointer_places:
                member = members[i]
                if member is None:
                    words[i] = 0
                elif type(member) is Tensor and member.get_device() == index:
                    words[i] = member.data_ptr()
                else:
                    words[i] = _pointer(member, index)
            plan.pack(plan.words, 0, *words)
            plans[variant, index] = plan  # only now, since wrong arguments make a wrong plan
            result = cu.cuLaunchKernel(plan.function, *grid, *block, 0, stream, plan.parameters, 0)
        finally:
            cu.cuCtxPopCurrent()
        if result[0]:
            checked(result, f"launch {variant.expression} as {grid} blocks of {block} threads")


@lru_cache(64)
def _stream(handle: int) -> Any:
    return cu.CUstream(handle or _DEFAULT_STREAM)


def _device_index(variant: Instance, members: list[Member]) -> int:
    for member in members:
        if isinstance(member, Tensor) and member.is_cuda:
            return member.get_device()
    raise ValueError(f"No argument of {variant.expression} is on a GPU. Move one there with .to().")


def _pointer(tensor: Tensor | int, index: int) -> int:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"A kernel cannot take the {type(tensor).__name__} {tensor!r}. Give it a type, as in f32(0.5).")
    if tensor.get_device() == index:
        return tensor.data_ptr()
    if not tensor.is_cpu:
        raise ValueError(f"A kernel on cuda:{index} was given a tensor on {tensor.device}. Move it with .to().")
    if tensor.numel() == 0:
        return 0
    # Registered memory may have another address on the device than on the host.
    status, pointer = cu.cuPointerGetAttribute(
        cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_POINTER, tensor.data_ptr()
    )
    if status == cu.CUresult.CUDA_ERROR_INVALID_VALUE:
        raise ValueError(f"A kernel on cuda:{index} was given a CPU tensor that is not pinned. Move it with .to().")
    return int(checked((status, pointer), "map a pinned tensor"))
