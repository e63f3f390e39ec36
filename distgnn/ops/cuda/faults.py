"""Bad indices on a GPU, reported without waiting for it.

A kernel that meets one carries on in bounds, and notes it in pinned memory, which the host reads after each op. So the
error is raised by that op or a later one, and the GPU stays usable, as it would not after a device-side assertion.
"""

import ctypes
import threading

import torch
from torch import Tensor

_INDEX = "entry {} has a {} index out of range. Indices count from 0 and must be below that size."
# In the order of `Fault` in ops/cuda/matrix.h.
_FAULTS = (
    (IndexError, _INDEX.format("{}", "row")),
    (IndexError, _INDEX.format("{}", "column")),
    (ValueError, "row offsets are wrong at row {}. They must run from 0 to the number of entries, and never fall."),
)
_LATE = "This was found on the GPU, by this op or an earlier one; with CUDA_LAUNCH_BLOCKING=1 the op itself raises it."
_NO_FAULTS = bytes(8 * len(_FAULTS))

_records: dict[torch.device, tuple[Tensor, ctypes.Array[ctypes.c_int64]]] = {}
_creating = threading.Lock()


def record(device: torch.device) -> Tensor:
    """Where the kernels on `device` note faults. It is never freed, as a kernel may write to it at any time."""
    if device not in _records:
        with _creating:
            if device not in _records:
                words = torch.zeros(len(_FAULTS), dtype=torch.int64, device="cpu", pin_memory=device.type == "cuda")
                _records[device] = words, (ctypes.c_int64 * len(_FAULTS)).from_address(words.data_ptr())
    return _records[device][0]


def raise_pending() -> None:
    """Raise an error if a kernel that has run so far met a bad index. It waits for the GPU only in that case."""
    for device, (_, words) in list(_records.items()):
        if bytes(words) != _NO_FAULTS:
            found = zip(_FAULTS, words[:], strict=True)
            if device.type == "cuda":
                torch.cuda.synchronize(device)  # or queued kernels would report the same fault again
            words[:] = [0] * len(_FAULTS)
            for (error, message), place in found:
                if place:
                    raise error(f"{message.format(place - 1)} {_LATE}")
