"""One pinned copy of an array per host, shared by its trainers. A store's file mappings may refuse to be pinned."""

import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from distgnn._progress import report_progress
from distgnn._system import available_memory
from distgnn.gpu.runtime import PinRefused, Runtime
from distgnn.graph.arrays import slices

# Pinned pages cannot be evicted, so some memory must stay for everything else.
MOST_OF_MEMORY = 0.8

PIECE_BYTES = 256 << 20  # a whole number of pages


class Trainers(Protocol):
    """All trainers of a run. `hosts` has each one's host, in rising order."""

    rank: int
    hosts: tuple[int, ...]

    def max(self, tensor: Tensor) -> None: ...


def pin_shared(*arrays: np.ndarray, runtime: Runtime, trainers: Trainers) -> Tensor:
    """Lay this host's arrays end to end in a CPU tensor that kernels can read.

    All trainers call this together, and all succeed or all raise. The memory is a file without a name, so /dev/shm
    does not limit it and no kind of exit leaves it behind.
    """
    host = trainers.hosts[trainers.rank]
    first_rank, local_count = trainers.hosts.index(host), trainers.hosts.count(host)
    total = sum(array.nbytes for array in arrays)
    size = (total // mmap.PAGESIZE + 1) * mmap.PAGESIZE
    with ExitStack() as files, ExitStack() as registered:
        # Per host, the process that has the file, and its descriptor there.
        holders = torch.zeros(max(trainers.hosts) + 1, 2, dtype=torch.int64)
        with _together(trainers):
            if trainers.rank == first_rank:
                holders[host] = torch.tensor([os.getpid(), _create(size, files)])
        trainers.max(holders)

        with _together(trainers):
            process, descriptor = holders[host].tolist()
            descriptor = os.open(f"/proc/{process}/fd/{descriptor}", os.O_RDWR)
            files.callback(os.close, descriptor)
            memory = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
            _copy_share(arrays, memory, descriptor, trainers.rank - first_rank, local_count)

        with _together(trainers):
            for part in slices(size, PIECE_BYTES if runtime.keeps_host_addresses() else size):
                piece = torch.from_numpy(memory[part])
                runtime.register(piece)
                registered.callback(runtime.unregister, piece)
                report_progress(f"pinning {total / 1e9:.1f} GB, {part.stop / size:.0%}")
        registered.pop_all()
    shape = (sum(map(len, arrays)), *arrays[0].shape[1:])
    return torch.from_numpy(memory[:total].view(arrays[0].dtype).reshape(shape))


@contextmanager
def _together(trainers: Trainers) -> Iterator[None]:
    """Surrounds a stage that all trainers finish before any goes on. If one is refused, all raise PinRefused."""
    refusal = None
    try:
        yield
    except (OSError, PinRefused) as error:
        refusal = str(error)
    any_refused = torch.tensor(int(refusal is not None))
    trainers.max(any_refused)
    if any_refused:
        raise PinRefused(refusal or "another trainer could not pin it") from None


def _create(size: int, files: ExitStack) -> int:
    free = available_memory()
    if size > MOST_OF_MEMORY * free:
        raise PinRefused(f"{size / 1e9:.2f} GB is too much to pin with {free / 1e9:.2f} GB of memory free")
    descriptor = os.memfd_create("distgnn-pinned")
    files.callback(os.close, descriptor)
    os.ftruncate(descriptor, size)
    return descriptor


def _copy_share(arrays: Sequence[np.ndarray], memory: np.ndarray, descriptor: int, turn: int, sharers: int) -> None:
    """The host's trainers take the pieces in turn."""
    pieces, offset = [], 0
    for array in arrays:
        data = array.reshape(-1).view(np.uint8)
        pieces += [(offset + part.start, data[part]) for part in slices(len(data), PIECE_BYTES)]
        offset += len(data)
    for start, data in pieces[turn::sharers]:
        os.posix_fallocate(descriptor, start, len(data))  # a lack of memory is an error here, and SIGBUS in the copy
        memory[start : start + len(data)] = data
        report_progress(f"loading {offset / 1e9:.1f} GB to pin, {(start + len(data)) / offset:.0%}")
