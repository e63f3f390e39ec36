"""Lets BatchNorm take a single row, which an epoch's last batch or a trainer's share of it may be."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def allow_single_rows(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, _BatchNorm):
            _SingleRows(layer)


class _SingleRows:
    """One row has no variance. It is normalised by the running statistics, and leaves them as they are.

    A layer that keeps none gets the row twice, which normalises it to zero.
    """

    def __init__(self, layer: _BatchNorm) -> None:
        self._is_single, self._was_training = False, False
        layer.register_forward_pre_hook(self._before)
        layer.register_forward_hook(self._after)

    def _before(self, layer: _BatchNorm, inputs: tuple[Tensor, ...]) -> Tensor | None:
        self._is_single = len(inputs) == 1 and inputs[0].ndim > 1 and inputs[0].numel() == inputs[0].shape[1]
        if not self._is_single:
            return None
        self._was_training, layer.training = layer.training, False
        return inputs[0] if layer.track_running_stats else torch.cat([inputs[0], inputs[0]])

    def _after(self, layer: _BatchNorm, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor | None:
        if not self._is_single:
            return None
        layer.training = self._was_training
        return output[:1]
