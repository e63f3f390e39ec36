"""Keeps a model's persistent buffers equal on all trainers, and takes back what a broken-off step did to them."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from distgnn.training.group import Group

# BatchNorm's kernels write without counting a version, so buffers up to this size always count as changed.
SMALL_BYTES = 1 << 18


class Buffers:
    """A large buffer that no trainer writes to, such as a table by node id, costs a step nothing."""

    def __init__(self, model: nn.Module) -> None:
        saved = model.state_dict().keys()
        self._model = model
        self._shapes = {name: buffer.shape for name, buffer in model.named_buffers() if name in saved}
        self._before: dict[str, tuple[Tensor, int, Tensor]] = {}  # the buffer, its version, and a copy

    def __len__(self) -> int:
        return len(self._shapes)

    def remember(self) -> None:
        for name, buffer in self._current().items():
            if self._may_differ(name, buffer):
                self._before[name] = buffer, buffer._version, buffer.detach().clone()

    def restore(self) -> None:
        for name, buffer in self._current().items():
            if self._may_differ(name, buffer):
                buffer.data = self._before.pop(name)[2]

    def votes(self) -> list[float]:
        """A number per buffer. Their sum over the trainers is positive if one wrote to it, and none reshaped it."""
        return [
            float(self._may_differ(name, buffer)) if buffer.shape == self._shapes[name] else -math.inf
            for name, buffer in self._current().items()
        ]

    def agree(self, votes: np.ndarray, group: Group) -> None:
        """Follow the last trainer, whose share is never empty."""
        buffers = zip(self._current().values(), votes, strict=True)
        changed = [buffer.detach() for buffer, vote in buffers if vote > 0 and buffer.numel() > 0]
        if changed:
            packed = torch.cat([buffer.contiguous().view(-1).view(torch.uint8) for buffer in changed])
            group.broadcast(packed, group.size - 1)
            for buffer, part in zip(changed, packed.split([buffer.nbytes for buffer in changed]), strict=True):
                buffer.copy_(part.clone().view(buffer.dtype).view_as(buffer))  # the clone is aligned

    def _current(self) -> dict[str, Tensor]:
        return {name: self._model.get_buffer(name) for name in self._shapes}

    def _may_differ(self, name: str, buffer: Tensor) -> bool:
        known, version, _ = self._before.get(name, (None, 0, None))
        return buffer.nbytes <= SMALL_BYTES or buffer is not known or buffer._version != version
