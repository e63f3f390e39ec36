"""The trainers of a run, as a group that reduces tensors."""

import socket
from datetime import timedelta

import torch
import torch.distributed as dist


class Group:
    """With one trainer, reductions do nothing and no process group exists."""

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank, self.size = rank, size

    @classmethod
    def join(
        cls, rank: int, size: int, address: tuple[str, int], listener: socket.socket | None, seconds: float
    ) -> "Group":
        """Rank 0 passes the socket that listens at `address`; left to itself, torch listens on every interface."""
        if size > 1:
            timeout = timedelta(seconds=seconds)
            descriptor = None if listener is None else listener.detach()
            store = dist.TCPStore(*address, size, rank == 0, timeout, master_listen_fd=descriptor)
            dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=timeout)
        return cls(rank, size)

    def sum(self, tensor: torch.Tensor) -> None:
        if self.size > 1:
            dist.all_reduce(tensor)

    def max(self, tensor: torch.Tensor) -> None:
        if self.size > 1:
            dist.all_reduce(tensor, dist.ReduceOp.MAX)

    def barrier(self) -> None:
        self.max(torch.zeros(1))
