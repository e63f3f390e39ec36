"""Lets `distgnn.ops` and the layers run their CUDA kernels in the emulator."""

from contextlib import nullcontext
from unittest import mock

from torch.utils._python_dispatch import TorchDispatchMode

from distgnn.ops import direct
from distgnn.ops.cuda.dispatch import IMPLEMENTATIONS


class _CudaKernels(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "distgnn":
            return IMPLEMENTATIONS[op.overloadpacket.__name__](*args)
        return op(*args, **(kwargs or {}))


def cuda_ops(device):
    """A context in which ops on tensors of `device` use the CUDA kernels. On the CPU it needs the emulator."""
    return mock.patch.dict(direct.KERNELS, cpu=IMPLEMENTATIONS) if device.type == "cpu" else nullcontext()


def cuda_custom_ops():
    """The same by way of the custom ops, as under `torch.compile`. Nothing is fused then."""
    return _CudaKernels()
