"""Refuses a model whose forward pass writes something that several trainers, each with its share, could not agree on.

Two kinds of write would make the run depend on the number of trainers: any to a parameter, and one to a buffer that
follows the batch and that later steps read. A count of steps is neither, and nor are BatchNorm's running statistics.
"""

import copy
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from distgnn.errors import ConfigError
from distgnn.partition import PartitionSpec
from distgnn.training.trial import Trial, attempt


def written_parameter(name: str) -> ConfigError:
    return ConfigError(
        f"The model's forward pass writes to the parameter {name}, as an Embedding with max_norm does, so several "
        "trainers would drift apart.\nWrite to it in the optimizer's step() instead, or set cluster.trainers=1."
    )


def _fed_back_buffer(name: str) -> ConfigError:
    return ConfigError(
        f"The model's forward pass writes what it sees of a batch to the buffer {name}, and later steps read it. "
        "Each of several trainers sees only its share, so the run would depend on their number.\n"
        "Read it only in eval mode, or set cluster.trainers=1."
    )


def find_drift(model: nn.Module, data: PartitionSpec, dtype: torch.dtype) -> ConfigError | None:
    """Try copies of the model on small batches, and return the error for a run with several trainers, if any.

    It draws from torch's generator, and a parameter that `forward` writes to is written to.
    """
    # A model that cannot be copied, or cannot run on a made-up batch, may still train. Its steps are watched too.
    with suppress(Exception), torch.compiler.set_stance("force_eager"):
        return attempt(partial(_drift_on, model, data), data, dtype)
    return None


def _drift_on(model: nn.Module, data: PartitionSpec, trial: Trial) -> ConfigError | None:
    with _ParameterWrites(dict(model.named_parameters())) as writes:
        after, _ = _forward_of_copy(model, trial)
        with suppress(Exception):  # a run may use forward_layer in its place
            _forward_of_copy(model, trial, training=False)
    if writes.names():
        return written_parameter(writes.names()[0])

    other, _ = attempt(partial(_forward_of_copy, model), data, trial.x.dtype, halved=True)
    others = dict(other.named_buffers())
    following = [name for name, buffer in after.named_buffers() if not _same(buffer, others.get(name, buffer))]
    if not following:
        return None
    _, usual = _forward_of_copy(after, trial)
    # A GPU's atomic sums vary in their last bits.
    rounding = 100 * torch.finfo(usual.dtype).eps if usual.is_cuda else 0
    if not _same(usual, _forward_of_copy(after, trial)[1], rounding):  # a difference would prove nothing
        return None
    for name in following:
        _, outputs = _forward_of_copy(after, trial, replaced={name: others[name]})
        if not _same(outputs, usual, rounding):
            return _fed_back_buffer(name)
    return None


def _forward_of_copy(
    model: nn.Module, trial: Trial, training: bool = True, replaced: Mapping[str, Tensor] | None = None
) -> tuple[nn.Module, Tensor]:
    """A copy that shares the model's parameters, after a forward pass with the same random draws each time."""
    parameters = list(model.parameters())
    twin = copy.deepcopy(model, {id(parameter): parameter for parameter in parameters}).train(training)
    for name, buffer in (replaced or {}).items():
        twin.get_buffer(name).data = buffer.clone()
    device = parameters[0].device
    blocks = [block._map(lambda array: array.to(device, copy=True)) for block in trial.blocks]
    torch.manual_seed(0)
    with torch.no_grad():
        return twin, twin(blocks, trial.x.to(device, copy=True))


def _same(first: Tensor, second: Tensor, tolerance: float = 0) -> bool:
    if first.layout != torch.strided:  # a sparse buffer holds a graph, and follows no batch
        return True
    return first.shape == second.shape and torch.allclose(first, second, tolerance, tolerance, equal_nan=True)


class _ParameterWrites(TorchDispatchMode):
    """Sees writes through `.data` too, which count no version, and those that leave the values as they are for now."""

    def __init__(self, parameters: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._parameters = parameters
        self._memory = {name: _memory_of(parameter) for name, parameter in parameters.items()}
        self._written: set[int] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for i, argument in enumerate(op._schema.arguments):
            if argument.alias_info is not None and argument.alias_info.is_write:
                given = args[i] if i < len(args) else kwargs.get(argument.name)
                tensors = given if isinstance(given, list | tuple) else [given]
                self._written.update(_memory_of(tensor) for tensor in tensors if tensor is not None)
        return op(*args, **kwargs)

    def names(self) -> list[str]:
        return [
            name
            for name, memory in self._memory.items()
            if memory and (memory in self._written or memory != _memory_of(self._parameters[name]))
        ]


def _memory_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0
