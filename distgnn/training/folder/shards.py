"""The files that hold a checkpoint's learned vectors, in the folder `embeddings/` beside the checkpoints.

A checkpoint's `rows` describes `count` vectors of `width` and `dtype`: one for each node of `types`, in the order of
the store `data`. They are cut into shards of `shard_rows`, and three lists name a file of raw little-endian values for
each shard:

    keys        [n] uint64: a hash of each node's type and id, by which another graph finds its rows
    vectors     [n, width]
    moments     [n, k, width]: Adam's two, or SGD's momentum. It is empty at step 0 and in `best`.

A file's name is its SHA-256. It is written before the first checkpoint that names it, and deleted after the last.
"""

from __future__ import annotations

import hashlib
import math
import re
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from distgnn.errors import DataError
from distgnn.graph.folder import map_file
from distgnn.storage import Bucket, is_url

SHARDS = "embeddings"  # the folder, beside the checkpoints
SHARD_NAME = re.compile(r"[0-9a-f]{64}\.bin")


class DamagedShard(DataError):
    pass


@dataclass(frozen=True)
class SavedRows:
    """A table of `count` vectors, cut into shards of `shard_rows`. Each list names one file for each shard.

    Attributes:
        data: The fingerprint of the store in whose order the rows are.
        types: The node types that have rows.
        keys: `[n]` uint64, the hashes of the rows' types and ids.
        vectors: `[n, width]` of `dtype`.
        moments: `[n, any, width]` of `dtype`, the optimizer's state. Empty where that is all 0, or is not kept.
    """

    data: str
    types: list[str]
    count: int
    width: int
    dtype: str
    shard_rows: int
    keys: list[str]
    vectors: list[str]
    moments: list[str] = field(default_factory=list)

    def without_moments(self) -> SavedRows:
        return replace(self, moments=[])

    @property
    def files(self) -> set[str]:
        return {*self.keys, *self.vectors, *self.moments}

    def rows_in(self, shard: int) -> int:
        return min(self.shard_rows, self.count - shard * self.shard_rows)


def shard_name(data: bytes) -> str:
    """A file is named by its contents, so it never changes, and checkpoints share those that are the same."""
    return f"{hashlib.sha256(data).hexdigest()}.bin"


@dataclass(frozen=True)
class ShardFolder:
    """Reads shards from a path or a URL, one at a time."""

    location: str

    @classmethod
    def beside(cls, checkpoints: str | Path) -> ShardFolder:
        return cls(f"{str(checkpoints).rstrip('/')}/{SHARDS}")

    def names(self) -> set[str]:
        if is_url(self.location):
            return set(filter(SHARD_NAME.fullmatch, Bucket(self.location).entries()))
        return {path.name for path in Path(self.location).glob("*.bin") if SHARD_NAME.fullmatch(path.name)}

    def read(self, name: str) -> bytes:
        if is_url(self.location):
            found = Bucket(self.location).read(self._checked(name))
            if found is None:
                raise self._missing(name)
            data, _ = found
        else:
            data = self._path(name).read_bytes()
        if shard_name(data) != name:
            raise self._damaged(name, "does not match its checksum")
        return data

    def map(self, name: str, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
        """Of a file on a disk only the size is checked, so that none of it need be read."""
        with tempfile.TemporaryFile() if is_url(self.location) else self._path(name).open("rb") as file:
            if is_url(self.location):
                file.write(self.read(name))
                file.flush()
            if file.seek(0, 2) != math.prod(shape) * np.dtype(dtype).itemsize:
                raise self._damaged(name, "has the wrong size")
            return map_file(file.fileno(), dtype).reshape(shape)

    def _checked(self, name: str) -> str:
        if not SHARD_NAME.fullmatch(name):
            raise DamagedShard(f"The checkpoint names the shard {name!r}, which cannot be one in {self.location}.")
        return name

    def _path(self, name: str) -> Path:
        path = Path(self.location, self._checked(name))
        if not path.is_file():
            raise self._missing(name)
        return path

    def _missing(self, name: str) -> DamagedShard:
        return DamagedShard(
            f"{self.location} lacks {name}, which has some of the checkpoint's learned vectors.\n"
            f"Copy a checkpoint together with the folder {SHARDS} beside it. If its run has gone on since, try again."
        )

    def _damaged(self, name: str, cause: str) -> DamagedShard:
        return DamagedShard(
            f"{self.location}/{name}, with some of the checkpoint's learned vectors, {cause}.\n"
            "Copy it again, or name an earlier checkpoint."
        )
