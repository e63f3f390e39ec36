"""Checks a folder of arrays against the checksums in its manifest.

Every command does. Above 64 MB, only `inspect` always reads all files: the others do so when a file's size or times
have changed since it was written or last checked.
"""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from distgnn._console import progress
from distgnn._files import user_cache, write_atomically
from distgnn._system import usable_cores
from distgnn.storage.manifest import MANIFEST, damaged

# A folder up to this size is read at every check. A larger one is read only if a file was touched since the last.
ALWAYS_READ_BYTES = 64 << 20


def manifest_checksum(manifest: dict[str, Any]) -> str:
    rest = {key: value for key, value in manifest.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(rest).encode()).hexdigest()


def verify(folder: Path, manifest: dict[str, Any], read_all: bool = False) -> None:
    """Raise an error if the folder is damaged. `read_all` also finds damage that left no trace in a file's times."""
    if manifest.get("checksum") not in (None, manifest_checksum(manifest)):  # formats 1 and 2 have none
        raise damaged(folder, f"{MANIFEST} does not match its checksum")
    checksums = _checksums(manifest)
    try:
        stamps = _stamps(folder, manifest)
        is_large = _size(stamps) > ALWAYS_READ_BYTES
        if is_large and not read_all and _last_verified(folder) == stamps:
            return
        with ThreadPoolExecutor(usable_cores()) as pool, progress("verifying", len(checksums)) as bar:
            found = pool.map(_sha256, [folder / name for name in checksums])
            for done, (name, checksum) in enumerate(zip(checksums, found, strict=True), 1):
                if checksum != checksums[name]:
                    _forget(folder)
                    raise damaged(folder, f"{name} does not match its checksum")
                bar(done)
    except OSError as error:
        raise damaged(folder, f"{Path(error.filename or folder).name} cannot be read ({error.strerror})") from None
    _remember(folder, stamps)


def note_written(folder: Path, manifest: dict[str, Any]) -> None:
    """Spare `verify` reading a folder whose checksums this process has just taken."""
    with suppress(OSError):  # it was replaced or deleted already
        _remember(folder, _stamps(folder, manifest))


def _checksums(manifest: dict[str, Any]) -> dict[str, str]:
    entries = [entry for entry in manifest["arrays"].values() if not entry.get("absent")]
    return {Path(entry["file"]).name: entry["sha256"] for entry in entries}


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _stamps(folder: Path, manifest: dict[str, Any]) -> dict[str, list[int]]:
    """Unlike the modification time, the time of the last change cannot be set back."""
    stats = {name: (folder / name).stat() for name in (MANIFEST, *_checksums(manifest))}
    return {name: [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] for name, stat in stats.items()}


def _size(stamps: dict[str, list[int]]) -> int:
    return sum(size for size, _, _ in stamps.values())


def _record(folder: Path) -> Path:
    """It is outside the folder, which may be read-only."""
    return user_cache() / ".verified" / hashlib.sha256(bytes(folder.resolve())).hexdigest()[:32]


def _last_verified(folder: Path) -> Any:
    try:
        return json.loads(_record(folder).read_bytes())
    except (OSError, ValueError):
        return None


def _remember(folder: Path, stamps: dict[str, list[int]]) -> None:
    if _size(stamps) > ALWAYS_READ_BYTES:
        with suppress(OSError):  # the next check then reads it all again
            _record(folder).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(_record(folder), json.dumps(stamps).encode())


def _forget(folder: Path) -> None:
    with suppress(OSError):
        _record(folder).unlink()
