"""The trainers of a run, as a group that reduces tensors and can be given up in the middle of a reduction."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from threading import Event
from typing import Any

import torch
import torch.distributed as dist

from distgnn.errors import WorkerLost

# How often a waiting trainer looks whether it should stop.
POLL_INTERVAL = timedelta(seconds=0.2)

# Gloo needs no deadline of its own: a trainer may wait for as long as another makes progress, and the driver halts it.
GLOO_TIMEOUT = timedelta(days=7)

# Backends that must never be destroyed: gloo would wait for the unfinished reduction, perhaps with a frozen peer.
_given_up: list[Any] = []


@contextmanager
def peer_errors_as_losses() -> Iterator[None]:
    """Take the errors of NCCL and of torch's distributed package for a lost worker, which is their usual cause."""
    try:
        yield
    except RuntimeError as error:
        is_from_peers = isinstance(error, dist.DistError) or str(error).startswith("NCCL")
        if not is_from_peers or "out of memory" in str(error):  # which another try would not mend
            raise
        raise WorkerLost(f"A trainer lost touch with the others: {error}") from None


class Meeting(dist.Store):
    """Where trainers leave their addresses. Torch's own TCP store asks a name server about each peer."""

    def __init__(self, put: Callable[[str, bytes], None], await_value: Callable[[str], bytes]) -> None:
        super().__init__()
        self._put, self._await_value = put, await_value

    def set(self, key: str, value: Any) -> None:
        self._put(key, value)

    def get(self, key: str) -> bytes:
        return self._await_value(key)

    def check(self, keys: list[str]) -> bool:
        """NCCL polls this for requests to dump its state, which nobody here makes."""
        return False

    def clone(self) -> "Meeting":
        return self

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self._await_value(key)


class Group:
    """`hosts` has each rank's host, in rising order. With one trainer, reductions do nothing."""

    def __init__(self, rank: int = 0, hosts: Sequence[int] = (0,)) -> None:
        self.rank = rank
        self.size = len(hosts)
        self.hosts = tuple(hosts)
        self._halted = Event()
        self._backends: dict[str, Any] = {}

    def join(self, meeting: Meeting, seconds: float, cuda: bool, halted: Event) -> None:
        """Connect to the others. Once `halted` is set, waiting for them raises WorkerLost.

        No halt reaches a reduction on a GPU, so NCCL ends the process when one has taken `seconds`.
        """
        self._halted = halted
        self._meeting = meeting  # torch keeps only its C++ half alive
        if self.size == 1:
            return
        try:
            store = dist.PrefixStore("cpu", meeting)
            self._backends["cpu"] = dist.ProcessGroupGloo(store, self.rank, self.size, GLOO_TIMEOUT)
        except RuntimeError as error:
            raise WorkerLost(f"Trainer {self.rank} could not connect to the others: {error}") from None
        if cuda:
            options = dist.ProcessGroupNCCL.Options()
            options._timeout = timedelta(seconds=seconds)  # as torch's own init_process_group sets it
            with peer_errors_as_losses():
                store = dist.PrefixStore("cuda", meeting)
                self._backends["cuda"] = dist.ProcessGroupNCCL(store, self.rank, self.size, options)

    def sum(self, tensor: torch.Tensor) -> None:
        self._run(tensor, lambda backend: backend.allreduce(tensor, dist.ReduceOp.SUM))

    def max(self, tensor: torch.Tensor) -> None:
        self._run(tensor, lambda backend: backend.allreduce(tensor, dist.ReduceOp.MAX))

    def broadcast(self, tensor: torch.Tensor, source: int) -> None:
        self._run(tensor, lambda backend: backend.broadcast(tensor, source))

    def exchange(self, rows: torch.Tensor, sent: list[int], received: list[int]) -> torch.Tensor:
        """Cut `rows`, on the host, into a run for each rank. Return the runs that the ranks have for this one."""
        if self.size == 1:
            return rows
        result = rows.new_empty(sum(received), *rows.shape[1:])
        self._run(rows, lambda backend: backend.alltoall_base(result, rows, received, sent))
        return result

    def barrier(self) -> None:
        self.max(torch.zeros(1))

    def _run(self, tensor: torch.Tensor, start: Callable[[Any], dist.Work]) -> None:
        """After WorkerLost, `tensor` may still be written to."""
        if self._halted.is_set():
            raise WorkerLost(f"Trainer {self.rank} was stopped.")
        if self.size == 1:
            return
        with peer_errors_as_losses():
            work = start(self._backends[tensor.device.type])
            if tensor.is_cuda:
                work.wait()  # which only orders the stream
            else:
                self._wait_unless_halted(work)

    def _wait_unless_halted(self, work: dist.Work) -> None:
        while not self._halted.is_set():
            # Gloo raises the same type when the reduction has failed as when the wait's time is up.
            had_ended = work.is_completed()
            try:
                work.wait(POLL_INTERVAL)
                return
            except RuntimeError as error:
                if had_ended:
                    raise WorkerLost(f"Trainer {self.rank} lost touch with the others: {error}") from None
        _given_up.append(self._backends)
        raise WorkerLost(f"Trainer {self.rank} was stopped.")
