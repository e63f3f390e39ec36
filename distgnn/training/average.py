"""A running mean of a model's weights, which scores better and more steadily than the latest ones."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class Average:
    """Its reach grows with the run, so one `share` suits a hundred steps and a million. 0.5 weighs all steps alike.

    The parameters hold either the latest weights or their mean, and this keeps the other of the two.
    """

    def __init__(self, parameters: list[nn.Parameter], share: float) -> None:
        self._parameters, self._reach = parameters, share / (1 - share)
        self._other = self._flat()
        parts = self._other.split([parameter.numel() for parameter in parameters])
        self._others = [part.view_as(parameter) for part, parameter in zip(parts, parameters, strict=True)]
        self._is_shown = False

    @torch.no_grad()
    def add(self, step: int) -> None:
        """Take in the weights after `step`, which counts from 1."""
        assert not self._is_shown
        torch._foreach_lerp_(self._others, list(self._parameters), 1 / (1 + self._reach * (step - 1)))

    @torch.no_grad()
    def show(self, mean: bool) -> None:
        """Put the mean, or else the latest weights, into the parameters."""
        if mean != self._is_shown:
            held = self._flat()
            torch._foreach_copy_(list(self._parameters), self._others)
            self._other.copy_(held)
            self._is_shown = mean

    @contextmanager
    def shown(self) -> Iterator[Tensor]:
        """The parameters hold the mean for a while. This gives the latest weights, end to end."""
        was_shown = self._is_shown
        self.show(True)
        try:
            yield self._other
        finally:
            self.show(was_shown)

    def restart(self, latest: Tensor | None) -> None:
        """The parameters have been loaded with the mean. Without `latest`, training goes on from that."""
        was_shown, self._is_shown = self._is_shown, True
        self._other.copy_(self._flat() if latest is None else latest)
        self.show(was_shown)

    def _flat(self) -> Tensor:
        return torch.cat([parameter.detach().flatten() for parameter in self._parameters])
