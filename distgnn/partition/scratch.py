"""Files for layers' outputs. They have no name, so they may exceed memory, and no kind of exit leaves them behind."""

import os
import tempfile
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from distgnn.errors import RunError, WorkerLost
from distgnn.graph.arrays import take
from distgnn.graph.folder import map_file


class FileAddress(NamedTuple):
    """Where the other processes of a host find a file, for as long as its maker keeps it."""

    process: int
    descriptor: int
    inode: int


class ScratchFile:
    """Rows of one size. Its space is freed once no process has this object or a mapping of it."""

    def __init__(self, folder: Path, address: FileAddress | None = None) -> None:
        """Make a file in `folder`, or open the one that another process has made there."""
        self._folder = folder
        try:
            self._file = _create(folder) if address is None else _open(address)
        except OSError as error:
            raise self._unwritable(error) from None

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    @property
    def address(self) -> FileAddress:
        descriptor = self._file.fileno()
        return FileAddress(os.getpid(), descriptor, os.fstat(descriptor).st_ino)

    def write(self, first: int, rows: np.ndarray) -> None:
        data = np.ascontiguousarray(rows).data.cast("B")
        offset = first * rows[0].nbytes
        try:
            while data:
                written = os.pwrite(self._file.fileno(), data, offset)
                data, offset = data[written:], offset + written
        except OSError as error:
            raise self._unwritable(error) from None

    def map(self, no_rows: np.ndarray) -> np.ndarray:
        """All rows, with the type and width of the empty array `no_rows`."""
        if os.fstat(self._file.fileno()).st_size == 0:
            return no_rows
        return map_file(self._file.fileno(), no_rows.dtype).reshape(-1, no_rows.shape[1])

    def _unwritable(self, error: OSError) -> RunError:
        return RunError(f"Evaluation keeps a layer's outputs in {self._folder}: {error.strerror}. Make room there.")


def _create(folder: Path) -> BinaryIO:
    folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=folder, buffering=0)


def _open(address: FileAddress) -> BinaryIO:
    gone = WorkerLost("The process that kept a layer's outputs is gone.")
    try:
        file = Path(f"/proc/{address.process}/fd/{address.descriptor}").open("r+b", buffering=0)  # noqa: SIM115
    except FileNotFoundError:
        raise gone from None
    except PermissionError:
        raise RunError(
            f"A host's workers share files through /proc, and /proc/{address.process}/fd is closed to this one. "
            "Run them as one user, with a Python that has neither setuid nor file capabilities."
        ) from None
    if os.fstat(file.fileno()).st_ino != address.inode:  # the descriptor is by now another file's
        file.close()
        raise gone
    return file


class OwnedOutputs:
    """One partition's rows of layers' outputs. Trainers of its host use the files, and others these methods."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[int, ScratchFile] = {}
        self._mapped: dict[int, np.ndarray] = {}

    def create(self, layer: int) -> FileAddress:
        """Only the previous layer's rows stay, which this one's are computed from."""
        for other in set(self._files) - {layer - 1}:
            self.drop(other)
        self._files[layer] = ScratchFile(self._folder)
        return self._files[layer].address

    def write(self, layer: int, first: int, rows: np.ndarray) -> None:
        self._files[layer].write(first, rows)

    def read(self, layer: int, rows: np.ndarray, no_rows: np.ndarray) -> np.ndarray:
        """Only once all rows are written."""
        if layer not in self._mapped:
            self._mapped[layer] = self._files[layer].map(no_rows)
        return take(self._mapped[layer], rows)

    def drop(self, layer: int) -> None:
        self._files.pop(layer, None)
        self._mapped.pop(layer, None)
