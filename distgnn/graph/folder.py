"""A folder of flat arrays with a JSON manifest: the form of a store and of what is derived from it."""

import contextlib
import hashlib
import json
import math
import mmap
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from distgnn._files import sync_path
from distgnn.errors import DataError
from distgnn.graph.checksums import manifest_checksum, note_written
from distgnn.storage.local import replacing
from distgnn.storage.manifest import MANIFEST, damaged, parse_manifest

# Whole, aligned blocks let the kernel cache a file in huge pages, which speeds up random reads of it.
BLOCK_BYTES = 8 << 20


class ArrayWriter:
    """Writes one array, some rows at a time."""

    def __init__(self, path: Path, dtype: np.dtype, row_shape: tuple[int, ...]) -> None:
        self.dtype, self.row_shape, self.rows = dtype.newbyteorder("<"), row_shape, 0
        self._file = path.open("wb")
        self._pending = bytearray()
        self._digest = hashlib.sha256()

    def append(self, rows: np.ndarray) -> None:
        assert rows.shape[1:] == self.row_shape
        self.rows += len(rows)
        data = np.ascontiguousarray(rows, self.dtype).reshape(-1).view(np.uint8).data
        self._digest.update(data)
        while len(self._pending) + len(data) >= BLOCK_BYTES:
            missing = BLOCK_BYTES - len(self._pending)
            self._file.write(self._pending + data[:missing])
            self._pending, data = bytearray(), data[missing:]
        self._pending += data

    def finish(self) -> dict[str, Any]:
        """Flush the array and return its entry in the manifest."""
        with self._file as file:
            file.write(self._pending)
            file.flush()
            os.fsync(file.fileno())
        shape = [self.rows, *self.row_shape]
        return {
            "file": Path(file.name).name,
            "dtype": self.dtype.str,
            "shape": shape,
            "sha256": self._digest.hexdigest(),
        }

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()


class FolderWriter:
    """Collects a folder's arrays and `meta`. `scratch` is for temporary files."""

    def __init__(self, path: Path) -> None:
        self.path, self.scratch = path, path / "scratch"
        self.meta: dict[str, Any] = {}
        self.arrays: dict[str, ArrayWriter] = {}
        self.scratch.mkdir(parents=True)

    def start(self, name: str, dtype: Any, row_shape: tuple[int, ...] = ()) -> ArrayWriter:
        # Names may be users' text, so they stay out of paths.
        self.arrays[name] = ArrayWriter(self.path / f"{len(self.arrays)}.bin", np.dtype(dtype), row_shape)
        return self.arrays[name]

    def add(self, name: str, rows: np.ndarray) -> int:
        """Start the array with these rows, or append them to it. Return its rows so far."""
        array = self.arrays.get(name) or self.start(name, rows.dtype, rows.shape[1:])
        array.append(rows)
        return array.rows


@contextlib.contextmanager
def write_folder(path: Path) -> Iterator[FolderWriter]:
    """Make the folder appear whole or not at all, in place of any that is there. The caller keeps other writers out."""
    with replacing(path, "partial", "old") as partial:
        writer = FolderWriter(partial)
        try:
            yield writer
            shutil.rmtree(writer.scratch)
            written = {name: array.finish() for name, array in writer.arrays.items()}
        finally:
            for array in writer.arrays.values():
                array.close()
        manifest = {**writer.meta, "arrays": writer.meta.get("arrays", {}) | written}
        manifest = json.loads(json.dumps(manifest))  # as a reader will see it
        manifest["checksum"] = manifest_checksum(manifest)
        (partial / MANIFEST).write_text(json.dumps(manifest, indent=1))
        sync_path(partial / MANIFEST)
    note_written(path, manifest)


def read_manifest(path: Path) -> dict[str, Any]:
    try:
        return parse_manifest((path / MANIFEST).read_bytes(), path)
    except OSError as error:
        raise damaged(path, f"{MANIFEST} cannot be read ({error})") from None


def map_arrays(path: Path, manifest: dict[str, Any]) -> dict[str, np.ndarray]:
    """Map each array read-only, so that all processes of a host share one copy."""
    try:
        entries = manifest["arrays"].items()
        return {name: _map_array(path, entry) for name, entry in entries if not entry.get("absent")}
    except DataError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise damaged(path, f"{MANIFEST} has a malformed entry ({error!r})") from None


def open_folder(path: Path) -> dict[str, np.ndarray]:
    return map_arrays(path, read_manifest(path))


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays whose names start with `prefix`, by the rest of their names."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _map_array(folder: Path, entry: dict[str, Any]) -> np.ndarray:
    path, dtype, shape = folder / Path(entry["file"]).name, np.dtype(entry["dtype"]), entry["shape"]
    expected = math.prod(shape) * dtype.itemsize
    if not path.is_file():
        raise damaged(folder, f"{path.name} is missing")
    if (size := path.stat().st_size) != expected:
        raise damaged(folder, f"{path.name} has {size:,} bytes instead of {expected:,}")
    if expected == 0:
        return np.frombuffer(b"", dtype).reshape(shape)
    with path.open("rb") as file:
        return map_file(file.fileno(), dtype).reshape(shape)


def map_file(descriptor: int, dtype: np.dtype | str) -> np.ndarray:
    memory = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype)


def set_aside(array: np.ndarray) -> None:
    """Hand a mapped array's pages back to the page cache, which may then evict them first. The array stays valid."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, mmap.mmap) and not array.flags.writeable:
        owner.madvise(mmap.MADV_DONTNEED)
