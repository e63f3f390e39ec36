"""Checks what a user's loss function returns."""

from __future__ import annotations

from typing import TYPE_CHECKING

from distgnn.errors import ConfigError

if TYPE_CHECKING:
    from torch import Tensor


def checked_losses(losses: object, outputs: Tensor, *shapes: list[int]) -> Tensor:
    """`losses` must have one of `shapes`, and a gradient if `outputs`, which they were computed from, have one."""
    from torch import Tensor

    if not isinstance(losses, Tensor) or list(losses.shape) not in shapes:
        got = f"shape {list(losses.shape)}" if isinstance(losses, Tensor) else f"a {type(losses).__name__}"
        raise ConfigError(
            f"The loss function returned {got}, but must return one loss per example: a tensor of shape "
            f'{" or ".join(map(str, shapes))}.\nDo not sum or average them; torch\'s losses take reduction="none".'
        )
    if outputs.requires_grad and not losses.requires_grad:
        raise ConfigError("The loss function's result has no gradient. Compute it from its arguments, with torch.")
    return losses
