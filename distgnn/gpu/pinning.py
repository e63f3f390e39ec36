"""One pinned copy of an array per host, shared by its trainers. A store's file mappings may refuse to be pinned."""

import mmap
import os
from contextlib import ExitStack
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from distgnn._system import available_memory
from distgnn.gpu.runtime import PinRefused, Runtime

# Pinned pages cannot be evicted, so some memory must stay for everything else.
MOST_OF_MEMORY = 0.8


class Peers(Protocol):
    """The trainers of one host."""

    rank: int
    size: int

    def max(self, tensor: Tensor) -> None: ...


def pin_shared(array: np.ndarray, runtime: Runtime, peers: Peers) -> Tensor:
    """Return a CPU tensor that kernels can read. All peers call this together, and all succeed or all raise.

    The memory is a file without a name, so /dev/shm does not limit it and no kind of exit leaves it behind.
    """
    size, refusal = (array.nbytes // mmap.PAGESIZE + 1) * mmap.PAGESIZE, None
    owner = torch.zeros(2, dtype=torch.int64)  # rank 0's process and descriptor
    with ExitStack() as stack:
        if peers.rank == 0:
            try:
                if size > MOST_OF_MEMORY * (free := available_memory()):
                    raise PinRefused(f"{size / 1e9:.2f} GB is too much to pin with {free / 1e9:.2f} GB of memory free")
                descriptor = os.memfd_create("distgnn-pinned")
                stack.callback(os.close, descriptor)
                os.posix_fallocate(descriptor, 0, size)
                owner = torch.tensor([os.getpid(), descriptor])
            except (OSError, PinRefused) as error:
                refusal = error
        peers.max(owner)

        memory = None
        try:
            if owner.any():
                with open("/proc/{}/fd/{}".format(*owner.tolist()), "r+b") as file:  # noqa: PTH123
                    mapped = np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)
                copy = mapped[: array.nbytes].view(array.dtype).reshape(array.shape)
                mine = slice(len(array) * peers.rank // peers.size, len(array) * (peers.rank + 1) // peers.size)
                copy[mine] = array[mine]
                runtime.register(whole := torch.from_numpy(mapped))
                memory = whole
        except (OSError, PinRefused) as error:
            refusal = error
        failed = torch.tensor(int(memory is None))
        peers.max(failed)  # also waits for the others' parts

    if failed:
        if memory is not None:
            runtime.unregister(memory)
        raise PinRefused(str(refusal or "another trainer could not pin it"))
    return torch.from_numpy(copy)
