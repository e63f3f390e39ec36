"""Arrays computed from a graph once: degree tables, converted weights, sampling indexes."""

import hashlib
import logging
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
from filelock import FileLock

from distgnn._progress import reporting_while_busy
from distgnn.errors import DataError
from distgnn.graph.folder import open_folder, write_folder

log = logging.getLogger(__name__)

# How long to wait for another process, which may be frozen, to build the same thing.
LOCK_SECONDS = 3600

Arrays = dict[str, np.ndarray]

# Returns the arrays, or pieces of them to lay end to end.
Build = Callable[[], Arrays | Iterable[Arrays]]


def derived_folder(store: Path, fingerprint: str) -> Path:
    return store / "derived" / fingerprint[:16]  # a process may still hold a store that was rebuilt here


class Derived:
    """Keeps results in `folder`, where processes and later runs share them, or in memory if there is none."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._known: dict[tuple[object, ...], Arrays] = {}

    def get(self, key: tuple[object, ...], build: Build) -> Arrays:
        """`key` is a kind, such as "index-v1", and then all that the result depends on besides the graph."""
        if key not in self._known:
            folder = self._folder
            self._known[key] = _in_memory(key, build) if folder is None else self._load_or_build(folder, key, build)
        return self._known[key]

    @staticmethod
    def _load_or_build(folder: Path, key: tuple[object, ...], build: Build) -> Arrays:
        path = folder / f"{key[0]}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"

        def load() -> Arrays | None:
            try:
                return open_folder(path)
            except DataError:
                return None

        built = None
        try:
            if (arrays := load()) is not None:
                return arrays
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{path}.lock", timeout=LOCK_SECONDS):
                if (arrays := load()) is not None:
                    return arrays
                with _building(key):  # and not the wait for the lock, whose holder may be frozen
                    built = build()
                    _write(path, key, built)
            return open_folder(path)
        except OSError as error:
            log.warning("%s cannot be written (%s), so each process keeps its own copy.", path, error.strerror or error)
            return built if isinstance(built, dict) else _in_memory(key, build)


def _building(key: tuple[object, ...]) -> AbstractContextManager[None]:
    return reporting_while_busy(f"building the store's {key[0]}")


def _write(path: Path, key: tuple[object, ...], built: Arrays | Iterable[Arrays]) -> None:
    with write_folder(path) as writer:
        writer.meta["key"] = repr(key)
        for piece in [built] if isinstance(built, dict) else built:
            for name, array in piece.items():
                writer.add(name, array)


def _in_memory(key: tuple[object, ...], build: Build) -> Arrays:
    with _building(key):
        built = build()
        if isinstance(built, dict):
            return built
        pieces = list(built)
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
