"""From the `data` section to an open store, which is built only if the cache lacks it."""

import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from distgnn._console import say
from distgnn.data.config import DataConfig
from distgnn.data.download import find_or_download
from distgnn.data.generator import GeneratedSource
from distgnn.data.ogb_catalog import lookup
from distgnn.data.ogb_reader import OgbSource
from distgnn.data.source import Source
from distgnn.data.store_writer import write_store
from distgnn.errors import ConfigError, DataError
from distgnn.graph import Store
from distgnn.graph.folder import MANIFEST, read_manifest


def prepare_store(config: DataConfig) -> Store:
    return Store.open(_find_or_build(config), config.random_edge_seed)


def _find_or_build(config: DataConfig) -> Path:
    cache = Path(config.cache or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "distgnn").resolve()
    if config.path is None and (generate := config.generate) is not None:
        undirected = config.undirected is not False
        return _cached(cache, "generated", repr(generate), "", undirected, lambda: GeneratedSource(generate))

    entry = None if config.name is None else lookup(config.name)
    if config.path is not None:
        folder = Path(config.path).resolve()
    else:
        assert entry is not None
        folder = find_or_download(entry, Path(config.root).resolve(), config.mirror)
    if (folder / MANIFEST).exists():
        for key in ("undirected", "split"):
            asked, stored = getattr(config, key), read_manifest(folder).get(key)
            if None not in (asked, stored) and asked != stored:
                raise ConfigError(
                    f"data.{key} is {asked!r}, but the store {folder} was prepared with {stored!r}. "
                    f"Prepare it again, or set data.{key}=null."
                )
        return folder
    if not (folder / "raw").is_dir():
        problem = "has neither raw/ (OGB's layout) nor manifest.json (a store)" if folder.exists() else "does not exist"
        raise DataError(f"data.path {folder} {problem}. Check the path.")
    if cache.is_relative_to(folder):
        raise ConfigError(f"data.cache {cache} is inside the input {folder}. Choose another folder.")

    source = OgbSource(folder, config.split, entry.split if entry else None)
    stamp = [[path.name, path.stat().st_size, path.stat().st_mtime_ns] for path in source.files]
    undirected = bool(entry and entry.undirected) if config.undirected is None else config.undirected
    return _cached(cache, folder.name, str(source.files), stamp, undirected, lambda: source)


def _cached(cache: Path, label: str, identity: str, stamp: Any, undirected: bool, source: Callable[[], Source]) -> Path:
    """A store has one place per `identity`, and is rebuilt there when `stamp` changes."""
    digest = hashlib.sha256(f"{identity} {undirected}".encode(errors="backslashreplace")).hexdigest()[:12]
    path = cache / f"{re.sub(r'[^A-Za-z0-9_-]', '_', label)[:60]}-{digest}"

    def fresh() -> bool:
        return path.exists() and read_manifest(path).get("input") == stamp

    if not fresh():
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{path}.lock"):
                if not fresh():
                    say(f"{'the input has changed; ' if path.exists() else ''}preparing {path}")
                    write_store(source(), path, undirected, stamp)
        except OSError as error:
            raise DataError(f"{path} cannot be written: {error.strerror}. Set data.cache to another folder.") from None
    return path
