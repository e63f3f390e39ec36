"""Finds an OGB data set where `ogb` keeps it, or fetches it."""

import shutil
import urllib.error
import urllib.request
import zipfile
import zlib
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock

from distgnn._console import progress
from distgnn.data.ogb_catalog import OgbEntry
from distgnn.errors import DataError

TIMEOUT_SECONDS = 30


def find_or_download(entry: OgbEntry, root: Path, mirror: str | None) -> Path:
    """Return the folder with the data set's `raw` and `split`."""
    folder, zip_name = root / entry.folder, entry.url.rpartition("/")[2]
    for found in (folder, root / entry.zip_folder):
        if (found / "raw").is_dir():
            return found
    if folder.exists() and any(folder.iterdir()):
        raise DataError(f"{folder} has no raw folder. Move it away, and {entry.name} will be fetched again.")
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / f".{entry.folder}.lock"):
        if not (folder / "raw").is_dir():
            archive = root / zip_name
            ours = not archive.exists()
            if ours:
                _download(entry.url if mirror is None else f"{mirror.rstrip('/')}/{zip_name}", archive, entry)
            try:
                _unpack(archive, entry.zip_folder, folder)
            except (zipfile.BadZipFile, zlib.error, EOFError) as error:
                if ours:
                    archive.unlink()
                remedy = "Run again to download it afresh." if ours else "Replace it, or delete it to download it."
                raise DataError(f"{archive} is cut off or damaged ({error}). {remedy}") from None
            if ours:
                archive.unlink()
    return folder


def _download(url: str, target: Path, entry: OgbEntry) -> None:
    partial = target.with_name(f"{target.name}.partial")
    have = partial.stat().st_size if partial.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            have = have if response.status == HTTPStatus.PARTIAL_CONTENT else 0
            total = None if response.length is None else have + response.length
            with (
                partial.open("ab" if have else "wb") as file,
                progress(f"downloading {target.name}", total, True) as bar,
            ):
                while block := response.read(1 << 20):
                    have += file.write(block)
                    bar(have, f"{have / 1e6:,.0f} MB")
        if total is not None and have != total:
            raise HTTPException(f"it was cut off after {have:,} of {total:,} bytes")
    except (OSError, HTTPException) as error:
        if isinstance(error, urllib.error.HTTPError) and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            partial.unlink(missing_ok=True)
        raise DataError(
            f"{entry.name} is not in {target.parent / entry.folder}, and downloading {url} failed: "
            f"{getattr(error, 'reason', error)}.\n"
            f"Run again to retry, or get {entry.url} another way and put it at {target}."
        ) from None
    partial.replace(target)


def _unpack(archive: Path, zip_folder: str, folder: Path) -> None:
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        with zipfile.ZipFile(archive) as zipped:
            members = zipped.infolist()
            with progress(f"unpacking {archive.name}", len(members)) as bar:
                for done, member in enumerate(members, 1):
                    zipped.extract(member, partial)
                    bar(done)
        if not (partial / zip_folder / "raw").is_dir():
            raise zipfile.BadZipFile(f"it has no {zip_folder}/raw")
        (partial / zip_folder).replace(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
