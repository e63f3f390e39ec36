"""A prefix in a bucket: its objects, and a folder of arrays (`distgnn.graph.folder`) kept under it.

A folder's manifest goes up last, so a broken upload is never taken for a whole one. A download is checked against the
manifest's checksums, and appears whole or not at all.
"""

from __future__ import annotations

import hashlib
import io
import os
import re
import shutil
import time
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from distgnn._files import sync_path
from distgnn.errors import ConfigError, DataError
from distgnn.storage.client import Changed, Conflict, Missing, StorageError, request
from distgnn.storage.local import replacing, taking_turns
from distgnn.storage.manifest import MANIFEST, damaged, parse_manifest

CHUNK_BYTES, CHUNKS_AT_ONCE, BODY_ATTEMPTS = 8 << 20, 8, 3
CONFLICT_PAUSES = (0.1, 0.3, 1.0, 3.0)  # seconds
LAST_REQUEST = "s3.CompleteMultipartUpload"


def is_url(location: object) -> bool:
    """True for any scheme, so that `Bucket` can refuse a gs:// URL that would otherwise become a folder's name."""
    return isinstance(location, str) and re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", location) is not None


class Entry(NamedTuple):
    """`tag` is the object's ETag, which changes with its contents."""

    size: int
    tag: str


class Bucket:
    """`s3://BUCKET/PREFIX`. The endpoint and the credentials come from the AWS_* variables of each process."""

    def __init__(self, url: str) -> None:
        scheme, _, rest = url.partition("://")
        name, *parts = rest.split("/")
        is_bucket = scheme.lower() == "s3" and re.fullmatch(r"[\w.-]{1,255}", name, re.ASCII)
        if not is_bucket or "." in parts or ".." in parts:
            raise ConfigError(
                f"{url} is not of the form s3://BUCKET/FOLDER. For a server other than Amazon's, set AWS_ENDPOINT_URL."
            )
        self._name, self._prefix = name, "".join(f"{part}/" for part in parts if part)
        self.url = f"s3://{name}/{self._prefix}".rstrip("/")

    def __truediv__(self, name: str) -> Bucket:
        return Bucket(f"{self.url}/{name}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bucket) and other.url == self.url

    def __hash__(self) -> int:
        return hash(self.url)

    def __str__(self) -> str:
        return self.url

    def entries(self) -> dict[str, Entry]:
        """The objects directly under the prefix."""
        with request("list", self.url) as client:
            pages = client.get_paginator("list_objects_v2").paginate(
                Bucket=self._name, Prefix=self._prefix, Delimiter="/"
            )
            found = [item for page in pages for item in page.get("Contents", ())]
        return {item["Key"].removeprefix(self._prefix): Entry(item["Size"], item["ETag"]) for item in found}

    def read(self, name: str) -> tuple[bytes, str] | None:
        """A small object's contents and tag, or None if there is no such object."""
        with suppress(Missing):
            return self._get(name)
        return None

    def swap(self, name: str, data: bytes, tag: str | None) -> str | None:
        """Write the object if it has this tag (None: if it is absent). Return its new tag, or None if it had not."""
        condition = {"IfNoneMatch": "*"} if tag is None else {"IfMatch": tag}
        with suppress(Changed, Missing):
            for pause in CONFLICT_PAUSES:
                with suppress(Conflict):
                    return self._put(name, data, condition)
                time.sleep(pause)
            return self._put(name, data, condition)
        return None

    def delete(self, name: str) -> None:
        with suppress(Missing), request("delete", f"{self.url}/{name}") as client:
            client.delete_object(Bucket=self._name, Key=self._prefix + name)

    def has_folder(self) -> bool:
        return self.read(MANIFEST) is not None

    def upload_folder(self, local: Path) -> None:
        """Copy the folder's arrays and then its manifest, in place of any folder that is there."""
        try:
            manifest = (local / MANIFEST).read_bytes()
            names = list(_checksums(manifest, str(local)))
            for name in names:
                (local / name).stat()
            present = self.read(MANIFEST)
            if present is not None and present[0] != manifest:
                self.delete(MANIFEST)  # it must never describe a mix of old and new arrays
            for name in [*names, MANIFEST]:
                with (local / name).open("rb") as file, request("write", f"{self.url}/{name}") as client:
                    client.upload_fileobj(file, self._name, self._prefix + name, Config=_transfer_config())
        except OSError as error:
            raise damaged(str(local), f"{error.filename} cannot be read ({error.strerror})") from None

    def download_folder(self, local: Path) -> None:
        """Make `local` a checked copy, whole or not at all. One with the same manifest is kept, another replaced."""
        found = self.read(MANIFEST)
        if found is None:
            raise DataError(f"{self.url} has no {MANIFEST}. Check the URL, or prepare the data again.")
        manifest, _ = found
        checksums = _checksums(manifest, self.url)
        try:
            with taking_turns(local):
                if (local / MANIFEST).is_file():
                    is_whole = all((local / name).is_file() for name in checksums)
                    if is_whole and (local / MANIFEST).read_bytes() == manifest:
                        return
                elif local.exists() and any(local.iterdir()):
                    raise DataError(f"{local} holds other files than a copy of {self.url}. Move them away.")
                with replacing(local, "download", "replaced") as partial:
                    self._download_arrays(checksums, partial)
                    (partial / MANIFEST).write_bytes(manifest)
                    sync_path(partial / MANIFEST)
        except OSError as error:
            raise StorageError(
                f"{self.url} cannot be copied to {local}: {error.strerror}. Make room there, or choose another folder."
            ) from None

    def _put(self, name: str, data: bytes, condition: dict[str, str]) -> str:
        """Amazon takes at most 5 GB in one request, so anything large goes up in parts."""
        key, in_parts = self._prefix + name, len(data) >= CHUNK_BYTES
        with request("write", f"{self.url}/{name}", shared=not in_parts) as client:
            if not in_parts:
                return client.put_object(Bucket=self._name, Key=key, Body=data, **condition)["ETag"]
            # boto3's transfers take no condition and return no tag, so both go through the request that ends them.
            replies, events = [], client.meta.events
            events.register(f"provide-client-params.{LAST_REQUEST}", lambda params, **_: params.update(condition))
            events.register(f"after-call.{LAST_REQUEST}", lambda parsed, **_: replies.append(parsed))
            client.upload_fileobj(io.BytesIO(data), self._name, key, Config=_transfer_config())
            return replies[-1]["ETag"]

    def _download_arrays(self, checksums: dict[str, str], folder: Path) -> None:
        entries = self.entries()
        if missing := sorted(checksums.keys() - entries.keys()):
            raise damaged(self.url, f"{missing[0]} is missing")
        needed = sum(entries[name].size for name in checksums)
        free = shutil.disk_usage(folder).free
        if needed > free:
            raise StorageError(
                f"{self.url} takes {needed:,} bytes, and {folder.parent} has {free:,} free. "
                "Make room there, or choose another folder."
            )
        for name, expected in checksums.items():
            digest = hashlib.sha256()
            with (folder / name).open("wb") as file, closing(self._chunks(name, entries[name].size)) as chunks:
                for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
                file.flush()
                os.fsync(file.fileno())
            if digest.hexdigest() != expected:
                raise damaged(self.url, f"{name} does not match its checksum")

    def _chunks(self, name: str, size: int) -> Generator[bytes, None, None]:
        """Fetch side by side, and yield in order. boto3's own download to a stream can deadlock after ten chunks."""
        with ThreadPoolExecutor(CHUNKS_AT_ONCE) as pool:
            coming: deque[Future[tuple[bytes, str]]] = deque()
            for start in range(0, size, CHUNK_BYTES):
                coming.append(pool.submit(self._get, name, Range=f"bytes={start}-{min(start + CHUNK_BYTES, size) - 1}"))
                if len(coming) == CHUNKS_AT_ONCE:
                    yield coming.popleft().result()[0]
            while coming:
                yield coming.popleft().result()[0]

    def _get(self, name: str, **options: str) -> tuple[bytes, str]:
        """boto3 repeats a request, but not one whose answer breaks off."""
        with request("read", f"{self.url}/{name}") as client:
            attempts_left = BODY_ATTEMPTS
            while True:
                reply = client.get_object(Bucket=self._name, Key=self._prefix + name, **options)
                try:
                    return reply["Body"].read(), reply["ETag"]
                except Exception:
                    attempts_left -= 1
                    if attempts_left == 0:
                        raise


def _transfer_config() -> Any:
    from boto3.s3.transfer import TransferConfig

    # The other transfer client ignores the time limits.
    return TransferConfig(
        multipart_threshold=CHUNK_BYTES, multipart_chunksize=CHUNK_BYTES, preferred_transfer_client="classic"
    )


def _checksums(manifest: bytes, place: str) -> dict[str, str]:
    """Each file's SHA-256, by a name that is safe to join to a path."""
    parsed = parse_manifest(manifest, place)
    try:
        checksums = {entry["file"]: entry["sha256"] for entry in parsed["arrays"].values() if not entry.get("absent")}
    except (KeyError, TypeError, AttributeError) as error:
        raise damaged(place, f"{MANIFEST} has a malformed entry ({error!r})") from None
    for name in checksums:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII) or name == MANIFEST:
            raise damaged(place, f"{MANIFEST} names the file {name!r}, which cannot be an array's")
    return checksums
