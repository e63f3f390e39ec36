"""Compiles kernels with NVRTC, which needs no GPU and no toolkit, and keeps the results on disk.

They are keyed by the sources, options, architecture and NVRTC's version. Processes that need the same variant wait for
one of them to compile it. The folder may be deleted at any time, and need not be writable.
"""

import hashlib
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from distgnn._files import user_cache, write_atomically
from distgnn.errors import RunError
from distgnn.ops.cuda import sources

INSTALL = "Install a CUDA build of torch 2.11 or later, which brings cuda-bindings and NVRTC."


@dataclass(frozen=True, eq=False)
class Instance:
    """What to compile: `expression` is the function `name` of a file in ops/cuda, with any template arguments."""

    source: str
    name: str
    expression: str
    options: tuple[str, ...]


@dataclass(frozen=True)
class Binary:
    """A cubin, or PTX that ends with a zero byte; the symbol of each variant in it; and the compiler's messages."""

    image: bytes
    symbols: list[bytes]
    log: str = ""


def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # the first call loads the library
    except (ImportError, RuntimeError) as error:
        raise RunError(
            f"distgnn compiles its CUDA kernels with NVRTC, which did not load: {error}\n{INSTALL}"
        ) from error
    return nvrtc


def _checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status:
        raise RunError(f"NVRTC failed with {status.name}. {INSTALL}")
    return values[0] if len(values) == 1 else tuple(values)


def version() -> tuple[int, int]:
    return _checked(_nvrtc().nvrtcVersion())


def target_for(capability: int) -> str:
    """What to compile for a GPU of compute capability 90, say. One that NVRTC does not know gets PTX."""
    known = _checked(_nvrtc().nvrtcGetSupportedArchs())
    if capability < min(known):
        raise RunError(
            f"This GPU has compute capability {capability / 10}, but NVRTC {'.'.join(map(str, version()))} needs at "
            f"least {min(known) / 10}. Install a torch built for an older CUDA, or use the CPU."
        )
    return f"sm_{capability}" if capability in known else f"compute_{max(k for k in known if k < capability)}"


def build(variants: Sequence[Instance], target: str, options: Sequence[str] = ()) -> Binary:
    """Compile variants of one kernel."""
    nvrtc, first = _nvrtc(), variants[0]
    text = f'#include "{sources.path_of(first.source)}"\nusing namespace distgnn;\n'
    # Without -default-device, NVRTC takes a generic lambda for host code.
    flags = [f"--gpu-architecture={target}", "--std=c++17", "-default-device", f"--include-path={sources.root()}"]
    encoded = [os.fsencode(flag) for flag in (*flags, *first.options, *options)]
    expressions = [f"distgnn::{variant.expression}".encode() for variant in variants]

    program = _checked(nvrtc.nvrtcCreateProgram(os.fsencode(text), b"distgnn.cu", 0, [], []))

    def fetch(what: str) -> bytes:
        buffer = bytearray(_checked(getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
        _checked(getattr(nvrtc, f"nvrtcGet{what}")(program, buffer))
        return bytes(buffer)

    try:
        for expression in expressions:
            _checked(nvrtc.nvrtcAddNameExpression(program, expression))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(encoded), encoded)
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise RunError(f"NVRTC could not compile {first.expression} for {target} ({status.name}):\n{log}")
        symbols = [_checked(nvrtc.nvrtcGetLoweredName(program, expression)) for expression in expressions]
        return Binary(fetch("CUBIN" if target.startswith("sm_") else "PTX"), symbols, log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def cache_folder() -> Path:
    return user_cache() / "kernels"


def cached(variant: Instance, target: str) -> Binary:
    """Compile a variant unless some process already has. A cache that cannot be written only costs time."""
    key = sources.fingerprint(variant.source, variant.expression, variant.options, target, version())
    path = cache_folder() / f"{variant.name}-{target}-{key}"
    with ExitStack() as stack:
        binary = _read(path)
        if binary is None:
            with suppress(OSError, NotImplementedError):  # the second is a file system without locks
                path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(f"{path}.lock"))
            binary = _read(path)
        if binary is None:
            binary = build([variant], target)
            body = binary.symbols[0] + b"\n" + binary.image
            with suppress(OSError):
                write_atomically(path, hashlib.sha256(body).digest() + body)
    return binary


def _read(path: Path) -> Binary | None:
    """The driver trusts an image's own account of its length, so a damaged file must not reach it."""
    try:
        data = path.read_bytes()
    except OSError:
        return None
    symbol, _, image = data[32:].partition(b"\n")
    return Binary(image, [symbol]) if hashlib.sha256(data[32:]).digest() == data[:32] else None
