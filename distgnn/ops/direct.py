"""Calls to the kernels that go around torch's dispatcher, whose way through Python takes longer than a small kernel.

Where anything traces or transforms the ops, as `torch.compile` does, the custom ops of `primitives` are called instead.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import _C, Tensor
from torch._C._functorch import is_legacy_batchedtensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.nn import Parameter

from distgnn.ops import cpu, primitives
from distgnn.ops.cuda import dispatch

Kernels = Mapping[str, Callable[..., Any]]

KERNELS: dict[str, Kernels] = {"cpu": cpu.IMPLEMENTATIONS, "cuda": dispatch.IMPLEMENTATIONS}


def watched() -> bool:
    """Whether anything traces or transforms the ops."""
    return (
        is_compiling()
        or _C._len_torch_dispatch_stack() > 0
        or _C._len_torch_function_stack() > 0
        or _C._are_functorch_transforms_active()
        or _C._is_tracing()
        or forward_ad._current_level >= 0
    )


def kernels_for(first: Tensor, *others: Tensor | None) -> Kernels | None:
    """The kernels of `first`'s device, if these are ordinary tensors and nothing watches the ops on them."""
    if watched():
        return None
    for tensor in (first, *others):
        if tensor is None:
            continue
        if type(tensor) is not Tensor and type(tensor) is not Parameter:
            return None
        # Autograd makes these kinds of floats, to which only the dispatcher gives their real values.
        if tensor.dtype.is_floating_point and (
            tensor.is_neg() or tensor._is_zerotensor() or is_legacy_batchedtensor(tensor)
        ):
            return None
    if first.is_cuda:
        return KERNELS["cuda"]
    return KERNELS["cpu"] if first.is_cpu else None


def on_plain_cpu(first: Tensor, *others: Tensor | None) -> bool:
    return kernels_for(first, *others) is cpu.IMPLEMENTATIONS


def needs_gradient(*tensors: Tensor | None) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


class Primitive:
    """Takes the arguments of the custom op `name`, and gives its results and gradients by the shortest way."""

    def __init__(self, name: str) -> None:
        self._name, self._op = name, getattr(primitives, name)
        # The schema says which arguments are tensors, so that no call has to ask each for its type.
        arguments = self._op._schema.arguments
        self._tensor_places = [i for i, argument in enumerate(arguments) if "Tensor" in str(argument.type)]
        self._with_gradient: Callable[..., Any] = self._op

    def register_gradient(self, save: Callable[..., None], backward: Callable[..., Any]) -> None:
        """The arguments are `setup_context` and `backward` of `torch.library.register_autograd`."""
        torch.library.register_autograd(self._op, backward, setup_context=save, lib=primitives.LIBRARY)
        name, first_tensor = self._name, self._tensor_places[0]

        def forward(ctx: Any, *args: Any) -> Any:
            result = KERNELS["cuda" if args[first_tensor].is_cuda else "cpu"][name](*args)
            save(ctx, args, result)
            return result

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function: Any = type(f"distgnn_{name}", (torch.autograd.Function,), methods)
        self._with_gradient = function.apply

    def __call__(self, *args: Any) -> Any:
        tensors = [args[i] for i in self._tensor_places]
        kernels = kernels_for(*tensors)
        if kernels is None or torch.autograd._profiler_enabled():  # a profile should name the op
            _refuse_tangents(tensors)
            return self._op(*args)
        if needs_gradient(*tensors):
            return self._with_gradient(*args)
        return kernels[self._name](*args)


def _refuse_tangents(tensors: list[Tensor | None]) -> None:
    """A custom op would drop them, and so give a derivative of 0."""
    if forward_ad._current_level < 0:
        return
    for tensor in tensors:
        if tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None:
            raise TypeError("An input has a forward-mode tangent, which distgnn's ops cannot carry. Use reverse mode.")


spmm = Primitive("spmm")
sddmm = Primitive("sddmm")
edge_softmax = Primitive("edge_softmax")
expand_rows = Primitive("expand_rows")
sort_rows = Primitive("sort_rows")
dropout = Primitive("dropout")
