"""A stand-in for libcuda that keeps the rules which cuda.h states, so that the real cuda-bindings can call it.

It must be loaded before cuda-bindings first looks for a driver, and cannot be unloaded: give it a process of its own.
"""

import ctypes
import subprocess
import threading
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_uint, c_uint64, c_void_p
from dataclasses import dataclass

from tests.cuda.emulator import COMPILER

INVALID_VALUE, NOT_INITIALIZED, INVALID_DEVICE, INVALID_IMAGE = 1, 3, 101, 200
INVALID_CONTEXT, INVALID_HANDLE, NOT_FOUND = 201, 400, 500
CAPABILITIES = [(8, 0), (9, 0)]
# How far pinned memory's address on the device is from that on the host.
MAPPING = 1 << 50

SIGNATURES = {
    "cuInit": [c_uint],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxPushCurrent": [c_void_p],
    "cuCtxPopCurrent": [POINTER(c_void_p)],
    "cuModuleLoadData": [POINTER(c_void_p), c_void_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuPointerGetAttribute": [POINTER(c_uint64), c_int, c_uint64],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), c_void_p],
}

LIBRARY = """
extern "C" {
void* (*find)(const char*);
int cuGetProcAddress_v2(const char* name, void** function, int, unsigned long, void*) {
  *function = find(name);
  return 0;
}
}"""


@dataclass
class Launch:
    device: int
    image: bytes
    geometry: tuple
    stream: int
    parameters: list


class StandInDriver:
    """`sizes` are those of the next kernel's parameters, which a real driver reads from its image."""

    def __init__(self, folder):
        self.started, self.pinned, self.sizes = False, set(), []
        self.modules, self.launches, self._local = [], [], threading.local()
        self._calls = {name: CFUNCTYPE(c_int, *types)(getattr(self, name)) for name, types in SIGNATURES.items()}
        self._find = CFUNCTYPE(c_void_p, c_char_p)(lambda n: ctypes.cast(self._calls.get(n.decode()), c_void_p).value)
        path = folder / "libcuda.so.1"
        build = [*COMPILER, "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-x", "c++", "-", "-o", path]
        subprocess.run(build, input=LIBRARY, text=True, check=True)
        c_void_p.in_dll(ctypes.CDLL(path), "find").value = ctypes.cast(self._find, c_void_p).value

    @property
    def contexts(self):
        """The calling thread's stack. Context 100 + i is device i's."""
        return vars(self._local).setdefault("contexts", [])

    def cuInit(self, flags):
        self.started = flags == 0
        return 0 if self.started else INVALID_VALUE

    def cuDeviceGet(self, device, ordinal):
        device[0] = ordinal
        return NOT_INITIALIZED if not self.started else 0 if ordinal < len(CAPABILITIES) else INVALID_DEVICE

    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = dict(zip((75, 76), CAPABILITIES[device], strict=True))[attribute]
        return 0

    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = 100 + device
        return 0

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return 0

    def cuCtxPopCurrent(self, context):
        context[0] = self.contexts.pop()
        return 0

    def cuModuleLoadData(self, module, image):
        if not self.contexts:
            return INVALID_CONTEXT
        header = ctypes.string_at(image, 64)
        if not header.startswith(b"\x7fELF"):
            return INVALID_IMAGE
        sections_offset = int.from_bytes(header[40:48], "little")
        self.modules.append((self.contexts[-1], ctypes.string_at(image, sections_offset)))
        module[0] = len(self.modules)
        return 0

    def cuModuleGetFunction(self, function, module, name):
        function[0] = module
        return 0 if b".text." + name + b"\0" in self.modules[module - 1][1] else NOT_FOUND

    def cuPointerGetAttribute(self, value, attribute, pointer):
        if not self.contexts:
            return INVALID_CONTEXT
        value[0] = pointer + MAPPING
        return 0 if attribute == 3 and pointer in self.pinned else INVALID_VALUE

    def cuLaunchKernel(self, function, *rest):
        *geometry, stream, parameters, extra = rest
        context, image = self.modules[function - 1]
        if self.contexts[-1:] != [context]:
            return INVALID_HANDLE
        if extra or geometry[3] * geometry[4] * geometry[5] > 1024:
            return INVALID_VALUE
        copied = [ctypes.string_at(parameters[i], size) for i, size in enumerate(self.sizes)]
        self.launches.append(Launch(context - 100, image, tuple(geometry), stream, copied))
        return 0
