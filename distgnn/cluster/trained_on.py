"""The data that a run was trained on: finds its store, and tells whether the input still is that data."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

from distgnn.cluster.earlier_stores import earlier_fingerprint, have_their_sizes
from distgnn.data.config import DataConfig, is_array_file
from distgnn.data.prepare import RULES, input_files
from distgnn.data.tables.files import find_files
from distgnn.errors import DataError
from distgnn.graph import Outline
from distgnn.graph.folder import read_manifest
from distgnn.graph.store import VERSION, fingerprint_of
from distgnn.storage import is_url

# Keys that say where the input is, or how to get at its text, and not what to make of it.
PLACES = ("path", "tables", "edges", "nodes")
WITHOUT_EFFECT = ("cache", "root", "mirror", "random_edge_seed", "text_encoding")


class Verdict(Enum):
    """Whether an input is what a run was trained on."""

    SAME = auto()
    UNKNOWN = auto()  # preparing it will tell
    COPIED_OR_EDITED = auto()  # it has the old sizes but new times, and an earlier release prepared it


@dataclass(frozen=True)
class TrainedOn:
    """What a checkpoint says of its data: the store's fingerprint and encoding, and the run's `data` keys."""

    fingerprint: str
    encoding: dict[str, Any]
    config: DataConfig

    @property
    def earlier_encoding(self) -> dict[str, Any] | None:
        """For a store of an earlier format, the encoding by which the writer follows that format's rules."""
        if self.encoding.get("version", 2) >= VERSION:
            return None
        return self.encoding or {"version": 1}

    def find(self, folders: Iterable[Path]) -> Path | None:
        """The first of `folders` that holds the store."""
        for folder in folders:
            try:
                if fingerprint_of(read_manifest(folder)) == self.fingerprint:
                    return folder
            except (DataError, KeyError, TypeError, AttributeError):  # not a store
                continue
        return None

    def is_in(self, store: Outline) -> bool:
        """Whether `store` has the run's contents, perhaps in a later format. It may be an outline."""
        return self.fingerprint == store.fingerprint or self.fingerprint == earlier_fingerprint(store, self.encoding)

    def changed_keys(self, config: DataConfig) -> list[str]:
        """Describe each key that asks for other data than the run's did. Files may have moved."""
        before, now = _reading_keys(self.config), _reading_keys(config)
        return [f"data.{key} was {before[key]!r}, now {now[key]!r}" for key in now if before[key] != now[key]]

    def judge_input(self, manifest: dict[str, Any], place: str, config: DataConfig) -> Verdict:
        """Compare what `config` names with the run's store, which has this manifest and place, but read no input."""
        if config.path == place:
            return Verdict.UNKNOWN if self.changed_keys(replace(config, path=self.config.path)) else Verdict.SAME
        if self.changed_keys(config) or is_url(config.path):
            return Verdict.UNKNOWN
        inputs = input_files(config)
        if_in_place = Verdict.SAME if inputs == input_files(self.config) else Verdict.UNKNOWN
        stamps = manifest["input"]  # each file as [name, size, time, ...]
        present = [path for path in inputs if path.exists()]
        if not inputs or present != inputs:  # nothing can be read
            return if_in_place if _are_untouched(_table_files(present), stamps) else Verdict.UNKNOWN
        if manifest["version"] == VERSION and config.path is None:
            return Verdict.SAME if stamps == _stamps(_table_files(inputs)) else Verdict.UNKNOWN
        if manifest.get("rules") == RULES:
            return Verdict.UNKNOWN
        if not stamps:  # made from another store
            return if_in_place

        if config.path is None:
            files = _table_files(inputs)
        else:  # OGB's layout, which may hold other splits under the same names
            names = {Path(name).name for name, *_ in stamps}
            files = [file for file in inputs[0].rglob("*") if file.name in names]
        if not have_their_sizes(files, stamps, may_be_more=config.path is not None):
            return Verdict.UNKNOWN
        return Verdict.SAME if _are_untouched(files, stamps) else Verdict.COPIED_OR_EDITED


def _reading_keys(config: DataConfig) -> dict[str, Any]:
    keys = {key: value for key, value in asdict(config).items() if key not in WITHOUT_EFFECT}
    for key in PLACES:
        keys[key] = None if keys[key] is None else "set"
    for table in keys["schema"].values():
        if table and table.get("path") not in (None, "none"):
            table["path"] = "set"
    for key in ("label", "features"):
        keys[key] = ["an array" if is_array_file(name) else name for name in config.listed(key)]
    return keys


def _table_files(tables: list[Path]) -> list[Path]:
    return [file for table in tables for file in find_files(str(table))]


def _stamps(files: list[Path]) -> list[list[Any]]:
    stats = {file: file.stat() for file in files}
    return [[str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] for file, stat in stats.items()]


def _are_untouched(files: list[Path], stamps: list[list[Any]]) -> bool:
    known = {(size, time) for _, size, time, *_ in stamps}
    return all((size, time) in known for _, size, time, _ in _stamps(files))
