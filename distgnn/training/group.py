"""The trainers of a run, as a group that reduces tensors."""

from datetime import timedelta

import torch
import torch.distributed as dist


class Group:
    """With one trainer, reductions do nothing and no process group exists."""

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank, self.size = rank, size

    @classmethod
    def join(cls, rank: int, size: int, meeting_file: str, seconds: float, cuda: bool) -> "Group":
        """Trainers meet in a file, since torch's TCP store asks a name server about each peer, even on loopback."""
        if size > 1:
            store, timeout = dist.FileStore(meeting_file, size), timedelta(seconds=seconds)
            dist.init_process_group(
                "cpu:gloo,cuda:nccl" if cuda else "gloo", store=store, rank=rank, world_size=size, timeout=timeout
            )
        return cls(rank, size)

    def sum(self, tensor: torch.Tensor) -> None:
        if self.size > 1:
            dist.all_reduce(tensor)

    def max(self, tensor: torch.Tensor) -> None:
        if self.size > 1:
            dist.all_reduce(tensor, dist.ReduceOp.MAX)

    def barrier(self) -> None:
        self.max(torch.zeros(1))
