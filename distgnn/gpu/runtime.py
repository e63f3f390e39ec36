"""Every call of this package into CUDA besides its kernels, so that the logic around them runs without a GPU."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch
from torch import Tensor


class Event(Protocol):
    def synchronize(self) -> None: ...


class PinRefused(Exception):
    """Its message says why."""


class Runtime:
    """One GPU. Work goes to the calling thread's current stream."""

    def __init__(self) -> None:
        self.device = torch.device("cuda", torch.cuda.current_device())
        self._registered: list[Tensor] = []

    def enter_thread(self) -> None:
        """Any other thread must call this first, or torch would open the host's first GPU for it."""
        torch.cuda.set_device(self.device)

    def seed(self, key: int) -> None:
        torch.cuda.default_generators[self.device.index].manual_seed(key)

    def free_bytes(self) -> int:
        unused = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + unused

    def new_stream(self) -> Any:
        """Ahead of the default stream: its short kernels are what the next step waits for."""
        return torch.cuda.Stream(self.device, priority=-1)

    def on(self, stream: Any) -> AbstractContextManager[Any]:
        return torch.cuda.stream(stream)

    def mark(self) -> Event:
        """An event that follows the work queued so far."""
        return torch.cuda.current_stream(self.device).record_event()

    def receive(self, tensors: Iterable[Tensor], ready: Any = None) -> None:
        """Take over tensors from another stream: wait for `ready` on the device, and keep their memory while in use."""
        stream = torch.cuda.current_stream(self.device)
        if ready is not None:
            stream.wait_event(ready)
        for tensor in tensors:
            tensor.record_stream(stream)

    def pinned_bytes(self, size: int) -> Tensor:
        """Torch keeps freed buffers, and reuses one only after the copies that `start_upload` began have ended."""
        return torch.empty(size, dtype=torch.uint8, pin_memory=True)

    def start_upload(self, pinned: Tensor) -> Tensor:
        return pinned.to(self.device, non_blocking=True)

    def keeps_host_addresses(self) -> bool:
        """Whether kernels see registered memory at the host's addresses, so that pieces of it stay side by side."""
        from distgnn.ops.cuda.driver import checked, cu

        device = checked(cu.cuDeviceGet(self.device.index), f"find GPU {self.device.index}")
        attribute = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM
        return bool(checked(cu.cuDeviceGetAttribute(attribute, device), f"describe GPU {self.device.index}"))

    def register(self, memory: Tensor) -> None:
        """Pin host memory and map it for kernels, until `unregister` or `close`."""
        from distgnn.ops.cuda.driver import cu

        flags = cu.CU_MEMHOSTREGISTER_PORTABLE | cu.CU_MEMHOSTREGISTER_DEVICEMAP
        # Through the driver, since a refusal in the runtime API would surface again in torch's next call.
        if status := self._in_context(cu.cuMemHostRegister, memory.data_ptr(), memory.nbytes, flags):
            raise PinRefused(f"CUDA refused to pin {memory.nbytes / 1e9:.2f} GB ({status.name})")
        self._registered.append(memory)

    def unregister(self, memory: Tensor) -> None:
        from distgnn.ops.cuda.driver import cu

        torch.cuda.synchronize(self.device)  # a queued kernel may still read it
        self._in_context(cu.cuMemHostUnregister, memory.data_ptr())
        self._registered = [other for other in self._registered if other is not memory]

    def close(self) -> None:
        for memory in self._registered:
            self.unregister(memory)

    def _in_context(self, call: Any, *arguments: int) -> Any:
        from distgnn.ops.cuda.driver import Gpu, checked, cu

        checked(cu.cuCtxPushCurrent(Gpu(self.device.index).context), "enter the GPU's context")
        try:
            return call(*arguments)[0]
        finally:
            cu.cuCtxPopCurrent()
