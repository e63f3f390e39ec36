"""Deletes a host's copies of data that lives elsewhere, once no run uses them.

A process that uses a copy has a shared lock on a file beside it. The kernel releases that however the process ends.
"""

import fcntl
import os
import shutil
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_descriptors: dict[Path, int] = {}


def hold(copy: Path) -> None:
    """Keep this folder from being pruned while this process lives. Call it before looking whether the copy is there."""
    if copy in _descriptors and _is_current(_descriptors[copy], copy):
        return
    copy.parent.mkdir(parents=True, exist_ok=True)
    while True:
        descriptor = os.open(_lock_file(copy), os.O_RDONLY | os.O_CREAT, 0o666)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        if _is_current(descriptor, copy):
            _descriptors[copy] = descriptor
            return
        os.close(descriptor)  # the copy was pruned while we waited


def prune(copies: Iterable[Path]) -> None:
    """Delete those of these folders that no process holds. Files among them are passed over."""
    for copy in list(copies):
        # It may be in use, another user's, or gone already.
        with suppress(OSError):
            if copy.is_dir():
                _delete_unless_held(copy)


def _delete_unless_held(copy: Path) -> None:
    with _lock_file(copy).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not _is_current(lock.fileno(), copy):
            return
        # A kill must not leave half a copy under its name. The new name begins alike, so a later prune finds it.
        doomed = copy.rename(copy.with_name(f"{copy.name}-pruned-{uuid.uuid4().hex[:8]}"))
        _lock_file(copy).unlink()
    shutil.rmtree(doomed)


def _lock_file(copy: Path) -> Path:
    return copy.with_name(f".{copy.name}.in-use")


def _is_current(descriptor: int, copy: Path) -> bool:
    """Whether this open file is still the copy's lock file, which pruning removes."""
    try:
        return os.path.samestat(os.fstat(descriptor), _lock_file(copy).stat())
    except FileNotFoundError:
        return False
