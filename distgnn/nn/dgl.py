"""The bridge to DGL. DGL is optional: only `accelerate` imports it."""

from typing import TypeVar

from torch import nn

from distgnn._system import keep_freed_memory

__all__ = ["accelerate"]

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model, keep_memory: bool = True) -> Model:
    """Make a DGL model pass its messages through distgnn's ops, in place.

    While any of its modules is being called, our ops do DGL's `copy_u` and `u_mul_e` with sum, mean, max or min, its
    `u_dot_v` and its `edge_softmax`: for one relation at a time, on the CPU, in float32 or float64. All else is left to
    DGL, as are other models. Parameters, `state_dict` and results stay as they are, up to rounding.

    Args:
        model: Raises ValueError if it has only torch's own modules.
        keep_memory: Tell glibc, for the whole process, to keep freed memory for the next step's tensors.
    """
    try:
        from distgnn.nn import _dgl_calls, _dgl_layers
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"accelerate needs DGL: pip install dgl==1.1.3 ({error})") from error

    # torch's own modules pass no messages, and hooks would take some of them off their fast paths.
    modules = [module for module in model.modules() if not type(module).__module__.startswith("torch.")]
    if not modules:
        raise ValueError(f"{type(model).__name__} has only torch's own modules, so there is nothing to accelerate.")
    for module in modules:
        # Exact types only: a subclass may have a forward of its own.
        module.__class__ = _dgl_layers.REPLACEMENTS.get(type(module), type(module))
        _dgl_calls.redirect_within(module)
    if keep_memory:
        keep_freed_memory(all_of_it=True)
    return model
