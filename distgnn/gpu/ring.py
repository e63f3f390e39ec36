"""Uploads through a ring of pinned buffers."""

from collections import deque
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from distgnn.gpu.runtime import Event, Runtime

# Every array starts as well aligned as a fresh CUDA allocation.
ALIGNMENT = 256


class Ring:
    """Packs arrays into one pinned buffer and starts one copy. The host waits only if it is a whole ring ahead."""

    def __init__(self, runtime: Runtime, slots: int = 3) -> None:
        self._runtime = runtime
        self._slots: deque[tuple[Tensor, Event] | None] = deque([None] * slots)

    def upload(self, arrays: Sequence[np.ndarray]) -> list[Tensor]:
        """The tensors are valid on the current stream. The arrays may be reused at once."""
        starts = list(accumulate((-(-array.nbytes // ALIGNMENT) * ALIGNMENT for array in arrays), initial=0))
        size, buffer = max(starts[-1], ALIGNMENT), None
        if (oldest := self._slots[0]) is not None:
            buffer, copied = oldest
            copied.synchronize()
        if buffer is None or len(buffer) < size:
            buffer = self._runtime.pinned_bytes(size + size // 4)  # batches vary, and pinning is slow

        host, dtypes = buffer.numpy(), []
        for array, start in zip(arrays, starts, strict=False):
            place = host[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
            place[...] = array
            dtypes.append(torch.from_numpy(place).dtype)
        uploaded = self._runtime.start_upload(buffer[:size])
        self._slots.popleft()
        self._slots.append((buffer, self._runtime.mark()))
        return [
            uploaded[start : start + array.nbytes].view(dtype).view(array.shape)
            for array, start, dtype in zip(arrays, starts, dtypes, strict=False)
        ]
