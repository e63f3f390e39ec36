"""Tells whether a user's code has been edited since a checkpoint was written.

It goes by the compiled functions that the code can reach. So it also works in a notebook, and neither comments nor the
rest of a script count. Installed packages are left out, and runs under different Python versions are not compared.
"""

import hashlib
import inspect
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

PYTHON = f"{sys.implementation.cache_tag} "
_EMPTY_CELL = CellType()


def code_digests(roots: Iterable[Any]) -> dict[str, str]:
    """By name, for these classes, functions or instances, and for what they use of the user's other code."""
    texts: defaultdict[str, set[str]] = defaultdict(set)  # lambdas share a name
    waiting, seen = list(roots), {}
    while waiting:
        code = waiting.pop()
        if id(code) in seen:
            continue
        seen[id(code)] = code
        waiting += _parts_of(code)
        if isinstance(code, FunctionType) and _is_users(code.__module__):
            used = dict(_globals_used(code))
            waiting += [value for value in used.values() if callable(value)]
            constants = tuple((name, value) for name, value in used.items() if name.isupper())
            defaults = code.__defaults__, tuple((code.__kwdefaults__ or {}).items())
            texts[f"{code.__module__}:{code.__qualname__}"].add(
                _text((code.__code__, defaults, constants), code.__doc__)
            )
    return {PYTHON + name: hashlib.sha256(repr(sorted(each)).encode()).hexdigest()[:16] for name, each in texts.items()}


def edited(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return sorted(name.removeprefix(PYTHON) for name in now if before.get(name, now[name]) != now[name])


def _is_users(module: str | None) -> bool:
    if str(module).partition(".")[0] in ("distgnn", *sys.stdlib_module_names):
        return False
    file = str(getattr(sys.modules.get(str(module)), "__file__", ""))
    return "site-packages" not in file and "dist-packages" not in file


def _parts_of(code: Any) -> list[Any]:
    if isinstance(code, partial):
        return [code.func, *filter(callable, [*code.args, *code.keywords.values()])]
    if inspect.ismethod(code) or isinstance(code, staticmethod | classmethod):
        return [code.__func__]
    if isinstance(code, property):
        return [code.fget]
    if isinstance(code, FunctionType):
        cells = (code.__closure__ or ()) if _is_users(code.__module__) else ()
        enclosed = [cell.cell_contents for cell in cells if cell != _EMPTY_CELL]
        return [inspect.unwrap(code), *filter(callable, [*enclosed, *(code.__defaults__ or ())])]
    if isinstance(code, type):
        members = vars(code).values() if _is_users(code.__module__) else ()
        return [*code.__bases__, *(each for each in members if callable(each) or hasattr(each, "__get__"))]
    layers = vars(code).get("_modules", {}).values() if hasattr(code, "__dict__") else ()  # of a torch module
    return [type(code), *layers]


def _globals_used(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Also those of the user's modules that it names, as in `layers.Conv`."""
    names, spaces = sorted(_names_in(function.__code__)), [function.__globals__]
    for space in spaces:
        for name in filter(space.__contains__, names):
            value = space[name]
            if not isinstance(value, ModuleType):
                yield name, value
            elif _is_users(value.__name__) and not any(vars(value) is known for known in spaces):
                spaces.append(vars(value))


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _text(value: Any, docstring: str | None) -> str:
    """The same in every process. Objects other than code and plain values all look alike."""
    if isinstance(value, CodeType):
        return _text((value.co_code, value.co_names, value.co_consts), docstring)
    if isinstance(value, tuple):
        return f"({', '.join(_text(each, docstring) for each in value)})"
    if isinstance(value, frozenset):
        return repr(sorted(_text(each, docstring) for each in value))
    is_plain = isinstance(value, int | float | bytes) or (isinstance(value, str) and value is not docstring)
    return repr(value) if is_plain else "_"
