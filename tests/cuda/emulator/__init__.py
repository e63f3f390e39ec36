"""Runs CUDA kernels on CPU tensors, in a process of its own that is built with AddressSanitizer and UBSan.

Each launch copies its tensors' storages there and back, so a kernel that strays from them fails only its own test.

Each thread is a fiber. Blocks and warps run in a shuffled order, and a thread runs until it must wait, so a missing
barrier gives a wrong result. Shared memory starts as garbage.

It cannot show speed, races between blocks or streams, the effects of fused multiply-adds, or how a real driver behaves.
The conversions to and from half precision, and the four-float atomic add, have the host's equivalents in their place.
"""

import ctypes
import hashlib
import os
import struct
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import FileLock
from torch import Tensor

from distgnn.ops.cuda import sources
from distgnn.ops.cuda.words import Word

HERE = Path(__file__).parent
BUILD = HERE.parents[2] / "build" / "emulator"
COMPILER = [os.environ.get("CXX", "c++"), "-std=c++20", f"-I{HERE}"]
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
KERNEL_FLAGS = [
    *SANITIZE,
    *("-O0", "-g1", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-fno-strict-aliasing"),
    # Address checks cover these, which only slow the compiler down.
    "-fno-sanitize=null,vptr,pointer-overflow,object-size",
    "-ffp-contract=off",
]


class KernelError(AssertionError):
    """A kernel did something that CUDA does not allow."""


@cache
def _own_fingerprint():
    files = sorted(path for path in HERE.iterdir() if path.is_file())
    return hashlib.sha256(repr([COMPILER, *(path.read_bytes() for path in files)]).encode()).hexdigest()[:16]


def _built(name, build):
    path = BUILD / name
    if not path.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"), tempfile.TemporaryDirectory(dir=BUILD) as folder:
            if not path.exists():
                build(Path(folder) / name)
                (Path(folder) / name).replace(path)
    return path


def _compile(*arguments, text=None, cwd=None):
    result = subprocess.run([*COMPILER, *arguments], input=text, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def _build_server(path):
    _compile("-O2", "-fcf-protection=none", "-c", HERE / "scheduler.cpp", HERE / "server.cpp", cwd=path.parent)
    _compile(*SANITIZE, "-rdynamic", "scheduler.o", "server.o", "-ldl", "-o", path, cwd=path.parent)


@cache
def _library(variant):
    source, function = variant.source, f"distgnn::{variant.expression}"
    text = f"""
        #include "device.h"
        #include "entry.h"
        #include "{sources.path_of(source)}"
        using namespace distgnn;
        extern "C" __attribute__((visibility("default"))) void entry(const emulator::Member* members, int count) {{
          emulator::launch<{function}>({function}, members, count);
        }}"""
    defines = [option for option in variant.options if option.startswith("-D")]
    key = sources.fingerprint(source, function, defines, _own_fingerprint())
    arguments = [*KERNEL_FLAGS, *defines, f"-I{sources.root()}", "-x", "c++", "-"]
    return _built(f"{variant.name}-{key}.so", lambda path: _compile(*arguments, "-o", path, text=text))


def _words(*values):
    return struct.pack(f"{len(values)}Q", *values)


def _string(text):
    data = os.fsencode(text)
    return _words(len(data)) + data


def _bytes_of(storage):
    return memoryview((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())).cast("B")


class Emulator:
    """A backend for `Variant.launch`. `launched` lists the variants that it has run."""

    def __init__(self):
        self.launched = []
        self._process = None

    def reset(self):
        self.launched = []

    def close(self):
        """End the process, and return what it reported."""
        if self._process is None:
            return ""
        process, self._process = self._process, None
        process.kill()
        process.wait()
        with suppress(BrokenPipeError):
            process.stdin.close()
        process.stdout.close()
        with self._log:
            self._log.seek(0)
            return self._log.read().decode(errors="replace")

    def launch(self, variant, grid, block, members, starts):
        library = _library(variant)
        storages = {}
        described = [self._describe(member, i in starts, storages) for i, member in enumerate(members)]
        request = [_string(library), _words(*grid, *block, len(storages))]
        for storage in storages.values():
            request += [_words(storage.nbytes(), storage.data_ptr() % 256), _string(storage.filename or "")]
            request += [] if storage.filename else [_bytes_of(storage)]
        request += [_words(len(members)), *described]
        self.launched.append(variant)
        try:
            done = self._exchange(request, [storage for storage in storages.values() if not storage.filename])
        except BaseException:  # a test's timeout, say
            self.close()
            raise
        if not done:
            self._process.wait()
            raise KernelError(f"{variant.expression}, {grid} blocks of {block} threads:\n{self.close()[:5000]}")

    def _describe(self, member, first, storages):
        """The fields of `Member` in runtime.h, then which storage a pointer is an offset into, counting from 1."""
        if isinstance(member, Tensor) and member.numel() > 0:
            assert member.is_cpu
            storage, pointer, size = member.untyped_storage(), member.data_ptr(), member.element_size()
        elif member is None or isinstance(member, Tensor):
            return _words(0, ord("p"), 0, first, 0)
        elif isinstance(member, Word):
            name = type(member).__name__
            return _words(member, ord(name[0]), int(name[1:]) // 8, first, 0)
        elif isinstance(member, int):
            return _words(member, ord("i"), 8, first, 0)
        else:
            raise TypeError(f"A kernel cannot take the {type(member).__name__} {member!r}.")
        key = storage.data_ptr(), storage.nbytes()
        storages.setdefault(key, storage)
        return _words(pointer - storage.data_ptr(), ord("p"), size, first, list(storages).index(key) + 1)

    def _exchange(self, request, storages):
        process = self._process or self._start()
        with suppress(BrokenPipeError):
            process.stdin.writelines(request)
            process.stdin.flush()
        replies = [process.stdout.read(storage.nbytes()) for storage in storages]
        if process.stdout.read(1) != b".":
            return False
        # Inputs may be read-only, or overlap an output, so only what the kernel changed is written.
        changed = [(_bytes_of(s), new) for s, new in zip(storages, replies, strict=True) if bytes(_bytes_of(s)) != new]
        for memory, new in changed:
            memory[:] = new
        return True

    def _start(self):
        options = "detect_leaks=0:detect_stack_use_after_return=0:detect_odr_violation=0:quarantine_size_mb=4"
        environment = os.environ | {"ASAN_OPTIONS": f"{options}:redzone=1024:print_legend=0", "LD_PRELOAD": ""}
        server = _built(f"server-{_own_fingerprint()}", _build_server)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as the process)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        self._process = subprocess.Popen([server], env=environment, **pipes)
        return self._process
