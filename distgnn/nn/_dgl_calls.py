"""Redirects DGL's sparse calls to `_dgl_ops`, but only those made within a call of an accelerated module.

`update_all`, `apply_edges` and `dgl.ops` all end in three functions of DGL's backend. Importing this file wraps them,
which unpickling an accelerated model also does.
"""

import sys
import threading
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from types import FrameType
from typing import Any, NamedTuple

import dgl
import torch
from dgl.heterograph_index import HeteroGraphIndex
from torch import Tensor, nn

from distgnn.nn import _dgl_ops

if tuple(map(int, dgl.__version__.split(".")[:2])) < (1, 1):
    raise ImportError(f"accelerate needs DGL 1.1 or later, but this is {dgl.__version__}: pip install dgl==1.1.3")


class _Call(NamedTuple):
    frame: FrameType
    saving_hooks: Any


class _OpenCalls(threading.local):
    """This thread's calls of accelerated modules, the innermost last."""

    def __init__(self) -> None:
        self.calls: list[_Call] = []


_open = _OpenCalls()


def redirect_within(module: nn.Module) -> None:
    if _enter not in module._forward_pre_hooks.values():
        module.register_forward_pre_hook(_enter, prepend=True)
        module.register_forward_hook(_leave, always_call=True)


def _saving_hooks() -> Any:
    return torch._C._autograd._top_saved_tensors_default_hooks(True)


def _enter(*_: Any) -> None:
    _running_calls().append(_Call(sys._getframe(1), _saving_hooks()))


def _leave(*_: Any) -> None:
    del _open.calls[-1:]


def _is_running(frame: FrameType) -> bool:
    current: FrameType | None = sys._getframe()
    while current is not None and current is not frame:
        current = current.f_back
    return current is frame


def _running_calls() -> list[_Call]:
    """Drops the calls that a KeyboardInterrupt ended: torch then runs no hook, and their frames hold tensors."""
    calls = _open.calls
    while calls and not _is_running(calls[-1].frame):
        calls.pop()
    return calls


def _is_redirected() -> bool:
    calls = _running_calls()
    # A checkpoint that began inside the module is repeated outside it, and must take the same way both times.
    return bool(calls) and calls[-1].saving_hooks == _saving_hooks()


def _redirect(module_name: str, name: str, ours: Callable[..., Tensor | None]) -> None:
    module = import_module(module_name)
    theirs = getattr(module, name)

    @wraps(theirs)
    def either(*args: Any, **keywords: Any) -> Tensor:
        out = ours(*args, **keywords) if _is_redirected() else None
        return theirs(*args, **keywords) if out is None else out

    setattr(module, name, either)


_redirect("dgl.ops.spmm", "gspmm_internal", _dgl_ops.spmm)
_redirect("dgl.ops.sddmm", "gsddmm_internal", _dgl_ops.sddmm)
_redirect("dgl.ops.edge_softmax", "edge_softmax_internal", _dgl_ops.edge_softmax)

_get_relation_graph = HeteroGraphIndex.get_relation_graph


@wraps(_get_relation_graph)
def _relation_with_its_cache(graph: HeteroGraphIndex, etype: int) -> HeteroGraphIndex:
    """`graph[etype]` makes a new index each time, with which our layout of the relation would be lost."""
    relation = _get_relation_graph(graph, etype)
    if _is_redirected():
        relation._cache = graph._cache.setdefault(("distgnn", etype), relation._cache)
    return relation


HeteroGraphIndex.get_relation_graph = _relation_with_its_cache
