"""Keeps a run's folder on S3 in step with its working copy on this host."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distgnn._console import say
from distgnn.errors import RunError
from distgnn.storage import Bucket, StorageError
from distgnn.storage.lease import Lease

# Files that grow go up whole. They wait this long between uploads, or longer once that would take 5% of the time.
UPLOAD_SECONDS, UPLOAD_SHARE = 5.0, 0.05


class Mirror:
    """Holds the lease, and confirms it before every write.

    A process may also freeze between that and the write. So each write is conditional on what this process last saw
    there, and never replaces anything that a successor wrote.
    """

    def __init__(self, bucket: Bucket, path: Path, growing: tuple[str, ...]) -> None:
        """`growing` are the patterns of the files that `upload_grown` looks after."""
        self._bucket = bucket
        self._path = path
        self._growing = growing
        self._lease = Lease(bucket)
        self._tags: dict[str, str] = {}
        self._uploaded: dict[str, tuple[int, int, int]] = {}
        self._due = time.monotonic() + UPLOAD_SECONDS
        self._failed = False

    def start_from(self, tags: dict[str, str]) -> None:
        """Take the working copy as it now is for a copy of the objects with these tags."""
        self._tags = tags
        self._uploaded = self._versions()

    def write(self, name: str, data: bytes) -> None:
        with self._noting_failure():
            for _ in range(3):
                self._lease.confirm()
                if (tag := self._bucket.swap(name, data, self._tags.get(name))) is not None:
                    self._tags[name] = tag
                    return
                # The object is not as we last saw it. We may overwrite it only if the lease still holds afterwards.
                self._tags.pop(name, None)
                if (found := self._bucket.read(name)) is not None:
                    self._tags[name] = found[1]
            raise StorageError(f"Something else keeps changing {self._bucket}/{name}. Stop that, and try again.")

    def delete(self, name: str) -> None:
        with self._noting_failure():
            self._lease.confirm()
            self._bucket.delete(name)
            self._tags.pop(name, None)

    def upload_grown(self, only_if_due: bool = False) -> None:
        started = time.monotonic()
        if only_if_due and started < self._due:
            return
        for name, version in self._versions().items():
            if version != self._uploaded.get(name):
                self.write(name, (self._path / name).read_bytes())
                self._uploaded[name] = version
        now = time.monotonic()
        self._due = now + max(UPLOAD_SECONDS, (now - started) / UPLOAD_SHARE)

    def close(self) -> None:
        """Never raises: a resumed run repeats whatever came after the last checkpoint."""
        try:
            if not self._failed:  # otherwise the failure is reported already, and waiting for it again helps no one
                self.upload_grown()
        except (RunError, OSError) as error:
            say(f"The records since the last checkpoint were not uploaded. {error}")
        finally:
            self._lease.release(tell=not self._failed)

    def abandon(self) -> None:
        """Close without uploading, since the working copy is not whole."""
        self._lease.release()

    def _versions(self) -> dict[str, tuple[int, int, int]]:
        versions = {}
        for pattern in self._growing:
            for file in self._path.glob(pattern):
                if file.is_file():
                    stat = file.stat()
                    versions[file.relative_to(self._path).as_posix()] = (stat.st_ino, stat.st_size, stat.st_mtime_ns)
        return versions

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except RunError:
            self._failed = True
            raise
        self._failed = False
