"""A loss function for the fault campaign. A trainer that imports it fails in a reduction as NCCL does, when told to."""

import os
from pathlib import Path

import torch
import torch.distributed as dist

from distgnn.training.group import Group

_wait = Group._wait_unless_halted


def loss(outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(outputs, labels, reduction="none")


def _wait_and_perhaps_fail(group: Group, work: dist.Work) -> None:
    """A file in FAULT_FOLDER with this trainer's rank for a name makes it fail once, while the others succeed."""
    _wait(group, work)
    try:
        Path(os.environ["FAULT_FOLDER"], str(group.rank)).unlink()
    except FileNotFoundError:
        return
    raise dist.DistBackendError("NCCL error: remote process exited or there was a network error (injected)")


if "FAULT_FOLDER" in os.environ:
    Group._wait_unless_halted = _wait_and_perhaps_fail  # type: ignore[method-assign, assignment]
