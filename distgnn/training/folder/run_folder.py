"""Writes a run's folder, on a disk or on S3: its config, checkpoints, metrics and result."""

from __future__ import annotations

import errno
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from distgnn._files import sync_path, write_atomically
from distgnn.errors import RunError
from distgnn.storage import Bucket, StorageError, is_url
from distgnn.storage.local import private_folder
from distgnn.training.folder.checkpoint import Checkpoint, DamagedCheckpoint
from distgnn.training.folder.run_copy import copying, download, naming
from distgnn.training.folder.run_files import BEST, CONFIG, LOGS, METRICS, RESULT, TIMINGS, checkpoints_in, read_latest
from distgnn.training.folder.run_mirror import Mirror
from distgnn.training.folder.shards import SHARDS, DamagedShard, ShardFolder, shard_name


def new_folder(parent: Path) -> Path:
    stem = time.strftime("%Y%m%d-%H%M%S")
    parent.mkdir(parents=True, exist_ok=True)
    for attempt in count(1):
        path = parent / (stem if attempt == 1 else f"{stem}-{attempt}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path


class RunFolder:
    """The one writer of a run's folder. However its process ends, the next run gets in.

    Attributes:
        location: The folder's path, or its URL.
        path: A local folder. For a URL, a working copy that lasts until `close`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.location: str | Path = path
        self._mirror: Mirror | None = None
        self._shards_by_checkpoint: dict[str, set[str]] = {}
        self._stack = ExitStack()
        lock = FileLock(path / ".lock", thread_local=False)
        try:
            path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=1)
        except Timeout:
            raise RunError(f"Another process is writing to {path}. Wait for it, or choose another run.dir.") from None
        except OSError as error:
            raise RunError(f"run.dir {path} cannot be written: {error.strerror}. Choose another.") from None
        self._stack.callback(lock.release)

    @classmethod
    def open(cls, location: str | Path) -> RunFolder:
        if not is_url(location):
            return cls(Path(location))
        bucket = Bucket(str(location))
        with ExitStack() as stack, copying(bucket):
            folder = cls(stack.enter_context(private_folder()))
            stack.push(folder._stack)
            mirror = Mirror(bucket, folder.path, growing=(METRICS, TIMINGS, f"{LOGS}/**/*"))
            try:
                mirror.start_from(download(bucket, folder.path))
            except BaseException:
                mirror.abandon()
                raise
            stack.callback(mirror.close)
            folder.location = bucket.url
            folder._mirror = mirror
            folder._stack = stack.pop_all()
        return folder

    def close(self) -> None:
        self._stack.close()

    def check_unused(self) -> None:
        for name in (CONFIG, METRICS, RESULT, f"checkpoints/{BEST}"):
            if (self.path / name).exists():
                raise RunError(f"{self.location} has a {name} but no checkpoint to go on from. Choose another run.dir.")

    def read_latest(self) -> Checkpoint | None:
        with naming(self.location, self.path):
            return read_latest(self.path)

    def write_file(self, name: str, data: bytes) -> None:
        """Write a small file whole or not at all. `name` is relative to the folder."""
        with self._writing(name):
            if self._mirror is not None:  # first, so that the working copy has no checkpoint that S3 lacks
                self._mirror.write(name, data)
            (self.path / name).parent.mkdir(exist_ok=True)
            write_atomically(self.path / name, data)

    def write_config(self, text: str) -> None:
        self.write_file(CONFIG, text.encode())

    def write_checkpoint(self, checkpoint: Checkpoint, is_best: bool, keep: int) -> None:
        data = checkpoint.to_bytes()
        with self._writing(METRICS):  # a resumed run relies on having every record up to its checkpoint
            if (self.path / METRICS).exists():
                sync_path(self.path / METRICS)
            self._upload_records()
        with self._writing("checkpoints"):
            for killed_in_writing in (self.path / "checkpoints").rglob(".*.partial"):
                killed_in_writing.unlink()
        if is_best:  # first, so that a stop in between repeats the epoch's end and writes it again
            self._write_checkpoint_file(BEST, checkpoint, data)
        self._write_checkpoint_file(f"step-{checkpoint.step:08}.safetensors", checkpoint, data)
        for old in checkpoints_in(self.path)[:-keep]:
            self._delete(f"checkpoints/{old.name}")
        if checkpoint.rows is not None:
            self._prune_shards()

    def _write_checkpoint_file(self, name: str, checkpoint: Checkpoint, data: bytes) -> None:
        self.write_file(f"checkpoints/{name}", data)
        self._shards_by_checkpoint[name] = checkpoint.shard_files

    # Learned vectors. Shards are written before the checkpoint that names them, and deleted after the last that does.

    @property
    def shards(self) -> ShardFolder:
        return ShardFolder.beside(f"{self.location}/checkpoints")

    @cached_property
    def _stored_shards(self) -> set[str]:
        return self.shards.names()

    def write_shard(self, array: np.ndarray) -> str:
        """Return its name. On S3 it has no working copy, so a table need not fit on this host's disk."""
        data = array.tobytes()
        name = shard_name(data)
        self._store_shard(name, data)
        return name

    def copy_shards(self, checkpoint: Checkpoint, source: ShardFolder) -> None:
        """Bring here what a checkpoint of another folder needs."""
        for name in sorted(checkpoint.shard_files):
            if name not in self._stored_shards:
                self._store_shard(name, source.read(name))

    def _store_shard(self, name: str, data: bytes) -> None:
        place = f"checkpoints/{SHARDS}/{name}"
        with self._writing(place):
            if name in self._stored_shards:
                return
            if self._mirror is not None:
                self._mirror.write(place, data)
            else:
                (self.path / place).parent.mkdir(parents=True, exist_ok=True)
                write_atomically(self.path / place, data)
        self._stored_shards.add(name)

    def _prune_shards(self) -> None:
        with self._writing(f"checkpoints/{SHARDS}"):
            needed = [self._shards_of(path) for path in (self.path / "checkpoints").glob("*.safetensors")]
            for name in self._stored_shards.difference(*needed):
                if self._mirror is not None:
                    self._mirror.delete(f"checkpoints/{SHARDS}/{name}")
                else:
                    (self.path / "checkpoints" / SHARDS / name).unlink(missing_ok=True)
                self._stored_shards.remove(name)

    def _shards_of(self, path: Path) -> set[str]:
        if path.name not in self._shards_by_checkpoint:
            if self._mirror is not None and path.stat().st_size == 0:  # it was listed, but not downloaded
                found = Bucket(str(self.location)).read(f"checkpoints/{path.name}")
                path.write_bytes(found[0] if found else b"")
            self._shards_by_checkpoint[path.name] = set()
            with suppress(DamagedCheckpoint):
                self._shards_by_checkpoint[path.name] = Checkpoint.read(path).shard_files
        return self._shards_by_checkpoint[path.name]

    # Records

    def record(self, records: Iterable[dict[str, Any]]) -> None:
        """Append all of the records or none."""
        path = self.path / METRICS
        text = "".join(json.dumps(record) + "\n" for record in records)
        with self._writing(METRICS):
            size = path.stat().st_size if path.exists() else 0
            try:
                with path.open("a") as file:
                    file.write(text)
                self._upload_records(only_if_due=True)
            except (OSError, RunError):
                with suppress(OSError):
                    os.truncate(path, size)  # half a line would swallow the next record
                raise

    def truncate(self, step: int) -> None:
        """Drop the records after `step`."""
        self._keep_records(step, self.path)

    def rewind(self, step: int, source: Path, shards: ShardFolder | None = None) -> None:
        """Take over the records and the best checkpoint in `source` up to `step`. Later steps will be run again.

        `shards` are that run's, where `source` is only a copy.
        """
        self._keep_records(step, source)
        self._delete(RESULT)
        if source == self.path:
            return
        with suppress(DamagedCheckpoint, DamagedShard):
            best = Checkpoint.read(source / "checkpoints" / BEST)
            if best.step <= step:
                self.copy_shards(best, shards or ShardFolder.beside(source / "checkpoints"))
                self._write_checkpoint_file(BEST, best, best.to_bytes())

    def write_result(self, result: dict[str, Any]) -> None:
        with self._writing(METRICS):
            self._upload_records()
        self.write_file(RESULT, (json.dumps(result, indent=1) + "\n").encode())

    def read_result(self) -> dict[str, Any] | None:
        try:
            saved = json.loads((self.path / RESULT).read_bytes())
            return saved | {key: saved[key] for key in ("valid", "test", "best_epoch", "step")}
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def validations(self, metric: str) -> dict[int, float]:
        """The recorded scores, by epoch."""
        with (self.path / METRICS).open() as lines:
            records = [json.loads(line) for line in lines if '"valid"' in line]
        return {record["epoch"]: record["valid"][metric] for record in records if metric in record["valid"]}

    def _keep_records(self, step: int, source: Path) -> None:
        with self._writing(METRICS):
            write_atomically(self.path / METRICS, _records_until(step, source / METRICS))
            if (source / TIMINGS).exists():
                write_atomically(self.path / TIMINGS, _records_until(step, source / TIMINGS))
            self._upload_records()

    def _upload_records(self, only_if_due: bool = False) -> None:
        if self._mirror is not None:
            self._mirror.upload_grown(only_if_due)

    def _delete(self, name: str) -> None:
        if (self.path / name).exists():
            with self._writing(name):
                if self._mirror is not None:
                    self._mirror.delete(name)
                (self.path / name).unlink()

    @contextmanager
    def _writing(self, name: str) -> Iterator[None]:
        going_on = f"Earlier checkpoints are whole: run again with run.dir={self.location} to go on."
        try:
            yield
        except OSError as error:
            remedy = "Make room on that disk" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Mend that"
            if self._mirror is not None:
                remedy += ", or set TMPDIR to another"
            raise RunError(f"Cannot write {self.path / name}: {error.strerror}. {remedy}.\n{going_on}") from None
        except StorageError as error:
            raise StorageError(f"{error}\n{going_on}") from None


def _records_until(step: int, path: Path) -> bytes:
    kept = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError, KeyError, TypeError):  # cut off by a kill
            if json.loads(line)["step"] <= step:
                kept.append(line + b"\n")
    return b"".join(kept)
