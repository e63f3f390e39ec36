"""Takes arrays to the GPU: a batch's through pinned memory without waiting, and large ones in pieces."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from distgnn._progress import report_progress
from distgnn.features.source import borrow
from distgnn.gpu.runtime import Runtime
from distgnn.graph.arrays import divide_up, slices

# Every array starts as well aligned as a fresh CUDA allocation.
ALIGNMENT = 256

PIECE_BYTES = 32 << 20


@cache
def torch_dtype(dtype: np.dtype) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype


class PinnedArrays:
    """Arrays packed into one pinned buffer, which any thread may do. A list of arrays is laid end to end as one.

    Torch's allocator reuses the buffer only once its upload has ended, so this may be dropped at any time.
    """

    def __init__(self, runtime: Runtime, arrays: Sequence[np.ndarray | list[np.ndarray]]) -> None:
        self._runtime = runtime
        groups = [array if isinstance(array, list) else [array] for array in arrays]
        starts = [0]
        for pieces in groups:
            size = sum(piece.nbytes for piece in pieces)
            starts.append(starts[-1] + divide_up(size, ALIGNMENT) * ALIGNMENT)
        self._buffer = runtime.pinned_bytes(max(starts[-1], ALIGNMENT))

        memory = self._buffer.numpy()
        self._layout: list[tuple[torch.dtype, int, tuple[int, ...]]] = []  # with the offset in items
        for pieces, start in zip(groups, starts, strict=False):
            dtype = pieces[0].dtype
            shape = (sum(map(len, pieces)), *pieces[0].shape[1:])
            np.concatenate(pieces, out=np.ndarray(shape, dtype, memory, start))
            self._layout.append((torch_dtype(dtype), start // dtype.itemsize, shape))

    def upload(self) -> list[Tensor]:
        """Start one copy on the current stream. The tensors are contiguous, and share one allocation."""
        storage = self._runtime.start_upload(self._buffer).untyped_storage()
        device = self._runtime.device
        # Views of one tensor would share its version counter, and so a write to one would fail the others' backward.
        return [
            torch.empty(0, dtype=dtype, device=device).set_(storage, offset, shape, stride=())
            for dtype, offset, shape in self._layout
        ]


def upload_whole(array: np.ndarray, device: torch.device, name: str) -> Tensor:
    tensor = torch.empty(array.shape, dtype=torch_dtype(array.dtype), device=device)
    fill(tensor, array.__getitem__, name)
    return tensor


def fill(tensor: Tensor, rows_of: Callable[[slice], np.ndarray], name: str) -> None:
    """Copy all of a large tensor's rows to it, and report the progress."""
    row_bytes = max(1, tensor[:1].nbytes)
    for part in slices(len(tensor), max(1, PIECE_BYTES // row_bytes)):
        tensor[part].copy_(borrow(rows_of(part)))
        report_progress(f"copying {name} to the GPU, {part.stop / len(tensor):.0%}")
