"""A stand-in for `Runtime` on the CPU, for the logic around the kernels. The kernels run in the emulator."""

import mmap
import threading
from contextlib import contextmanager

import torch

from distgnn.gpu.runtime import PinRefused
from distgnn.training.device import THREAD_NAME


class Stream:
    def __init__(self):
        self.copies = []

    def run(self, count):
        for place in range(count):
            if self.copies[place] is not None:
                self.copies[place][0].copy_(self.copies[place][1])
                self.copies[place] = None


class Event:
    def __init__(self, stream):
        self._stream, self._count = stream, len(stream.copies)

    def synchronize(self):
        self._stream.run(self._count)


class HostRuntime:
    """With `lazy`, an upload on another stream happens as late as CUDA allows: when an event after it is awaited."""

    device = torch.device("cpu")

    def __init__(self, free=1 << 30, refuse=False, lazy=False):
        self._free, self._refuse, self._lazy = free, refuse, lazy
        self._default, self._local = Stream(), threading.local()
        self.registered, self._pinned = [], set()

    def enter_thread(self):
        self._local.has_entered = True

    def _check_thread(self):
        in_pool = threading.current_thread().name.startswith(THREAD_NAME)
        assert not in_pool or hasattr(self._local, "has_entered"), "this thread would open the host's first GPU"

    def seed(self, key):
        pass

    def free_bytes(self):
        return self._free

    def new_stream(self):
        return Stream()

    @contextmanager
    def on(self, stream):
        self._check_thread()
        before, self._local.stream = self._current(), stream
        yield
        self._local.stream = before

    def _current(self):
        return getattr(self._local, "stream", self._default)

    def mark(self):
        return Event(self._current())

    def receive(self, tensors, ready=None):
        assert all(isinstance(tensor, torch.Tensor) for tensor in tensors)
        if ready is not None:
            ready.synchronize()

    def pinned_bytes(self, size):
        self._check_thread()
        buffer = torch.empty(size, dtype=torch.uint8)
        self._pinned.add(buffer.data_ptr())
        return buffer

    def start_upload(self, pinned):
        assert pinned.data_ptr() in self._pinned, "a copy from pageable memory would make the host wait"
        if not self._lazy or self._current() is self._default:
            return pinned.clone()
        self._current().copies.append((torch.full_like(pinned, 0xEE), pinned))
        return self._current().copies[-1][0]

    def keeps_host_addresses(self):
        return True

    def register(self, memory):
        assert memory.data_ptr() % mmap.PAGESIZE == 0, "CUDA refuses pieces that share a page"
        if self._refuse:
            raise PinRefused("refused for the test")
        self.registered.append(memory)

    def unregister(self, memory):
        self.registered = [other for other in self.registered if other is not memory]

    def close(self):
        self.registered = []
