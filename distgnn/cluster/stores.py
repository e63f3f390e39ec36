"""Gets a whole store onto a host: the one that a run was trained on, or one from the input or from S3."""

import hashlib
import json
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from distgnn._console import say
from distgnn._files import user_cache
from distgnn.cluster.copies import hold, prune
from distgnn.cluster.earlier_stores import agrees_with, was_made_from
from distgnn.cluster.store_users import keep_for_run, prune_earlier_versions, prune_frames
from distgnn.cluster.trained_on import TrainedOn, Verdict
from distgnn.data.config import DataConfig
from distgnn.data.contents import Request
from distgnn.data.draws import id_hashes
from distgnn.data.edge_features import has_summaries
from distgnn.data.prepare import RULES, cache_folder, input_files, prepare_like, prepare_store, was_prepared_from
from distgnn.errors import ConfigError, DataError
from distgnn.graph import Outline, Store
from distgnn.graph.checksums import verify
from distgnn.graph.folder import read_manifest
from distgnn.graph.store import VERSION
from distgnn.storage import Bucket, is_url
from distgnn.storage.manifest import MANIFEST, Damaged, damaged, parse_manifest

# Comparing two stores sorts their edges in memory.
MOST_EDGES_COMPARED = 1 << 25


@dataclass(frozen=True)
class StoreSpec:
    """How to make a store.

    Attributes:
        like: A run's encoding, in which to read a graph to predict on.
        warm: A run's encoding, in which to read data to train on.
        ids: That run's ids, which keep their rows.
        masks: The edge data by which the sampler hides edges.
        own: Data in this process's memory.
        trained_on: The data of the run that asks. Its store is used if it still stands for the input.
        run_dir: That run's folder, for which the store is kept.
    """

    config: DataConfig
    task: str = "node"
    like: dict[str, Any] | None = None
    own: Any = None
    need_labels: bool = True
    show_notes: bool = True
    trained_on: TrainedOn | None = None
    run_dir: str | None = None
    warm: dict[str, Any] | None = None
    ids: Any = None
    masks: tuple[str, ...] = ()

    @property
    def local_cache(self) -> Path:
        return cache_folder(self._on_disk())

    def missing_input(self) -> Path | None:
        """An input that this host lacks."""
        return next((path for path in input_files(self.config) if not path.exists()), None)

    def durable(self) -> "StoreSpec | None":
        """With `data.cache` on S3, a spec that needs no input once this host has called `obtain`."""
        stored = self.stored()
        bucket = stored if isinstance(stored, Bucket) else self._bucket()
        if bucket is None or not bucket.has_folder():
            return None
        config = DataConfig(path=bucket.url, random_edge_seed=self.config.random_edge_seed)
        return StoreSpec(config, self.task, need_labels=False)

    def stored(self) -> Bucket | Path | None:
        """Where the run's store is: under `data.cache` on S3, or else on this host."""
        if self.trained_on is None:
            return None
        if is_url(self.config.cache) and self.own is None:
            found = self._names().read(self.trained_on.fingerprint)
            bucket = found and Bucket(str(self.config.cache)) / found[0].decode()
            if bucket and bucket.has_folder():
                return bucket
        caches = [self.local_cache, user_cache()]
        if self.trained_on.config.cache is not None and not is_url(self.trained_on.config.cache):
            caches.append(cache_folder(self.trained_on.config))
        folders = [folder for cache in dict.fromkeys(caches) for folder in sorted(cache.glob("[!.]*/"))]
        named = [] if self.config.path is None else [Path(self.config.path)]
        return self.trained_on.find(named + folders)

    def open_stored(self) -> Store | None:
        """The run's store, whatever has become of its input."""
        place = self.stored()
        return None if place is None else self._open(place)

    def obtain(self) -> Store:
        """The store, which has been checked for damage."""
        store = self._run_store() or self._as_first_made(self._from_input())
        if self.trained_on is not None and not self.trained_on.is_in(store):
            return store
        self.keep(store)
        if store.path.parent == self.local_cache and self.own is None and str(store.path) != self.config.path:
            prune_earlier_versions(store.path)
            prune_frames(store.path)
        return store

    def keep(self, store: Outline) -> None:
        """If the store is in this host's cache, let no changed input replace it while `run_dir` exists."""
        if self.run_dir is not None and store.path.parent == self.local_cache:
            keep_for_run(store.path, self.run_dir)

    def _run_store(self) -> Store | None:
        """The run's store, unless the input has to be prepared to see whether it still gives that store."""
        place = self.stored()
        if self.trained_on is None or place is None:
            return None
        if isinstance(place, Path):
            manifest = read_manifest(place)
        else:
            manifest = parse_manifest((place.read(MANIFEST) or (b"",))[0], place.url)
        if self.own is not None:
            if manifest.get("rules") == RULES or isinstance(self.own, Store):
                return None
            store = self._open(place)
            if manifest["version"] == VERSION:
                request = Request(self._on_disk().absolute(), self.task, like=self.warm, ids=self.ids)
                return store if was_prepared_from(store.path, request, self.own) else None
            return store if not self.trained_on.changed_keys(self.config) and was_made_from(store, self.own) else None

        verdict = self.trained_on.judge_input(manifest, str(place), self.config)
        if verdict == Verdict.UNKNOWN:
            return None
        store = self._open(place)
        if verdict == Verdict.COPIED_OR_EDITED and self._was_edited(store):
            return None
        missing = self.missing_input()
        if missing is not None:
            say(f"{missing} is not there, so the run's store {place} takes its place")
        return store

    def _as_first_made(self, store: Store) -> Store:
        """Where today's rules make other features from edges than the run has, its own recipe may give its store."""
        run = self.trained_on
        if run is None or self.warm is not None or store.task != "link":
            return store
        if has_summaries(run.encoding.get("derived")) and not has_summaries(store.encoding.get("derived")):
            with suppress(ConfigError, DataError):
                again = replace(self, warm=run.encoding, show_notes=False)._from_input()
                return again if run.is_in(again) else store
        return store

    def _was_edited(self, store: Store) -> bool:
        """Whether the input, read in the encoding of an earlier release's store, differs from that store."""
        if store.num_edges <= MOST_EDGES_COMPARED:
            ids = store.ids(np.arange(store.num_rows)) if "columns" in store.encoding else None
            with suppress(ConfigError, DataError):  # today's readers may refuse what earlier ones took
                reread = prepare_store(self._on_disk(), self.task, show_notes=False, warm=self.warm, ids=ids)
                return not agrees_with(store, reread)
        say("warning: the input has new times but its old sizes, and is taken for a copy of the run's")
        return False

    def _from_input(self) -> Store:
        config, bucket = self._on_disk(), self._bucket()
        if bucket is not None and bucket.has_folder():
            return self._open(bucket)
        if self.own is None and is_url(config.path):
            config = replace(config, path=str(self._downloaded(Bucket(str(config.path)))))
        if self.own is None and not any((config.path, config.name, config.generate, config.edges, config.tables)):
            raise ConfigError("The run was trained on a graph in memory, and its store is gone. Give it as graph=.")
        source = _verified_source(config, self.own)
        if self.like is None:
            store = prepare_store(
                config,
                self.task,
                self.own,
                self.need_labels,
                self.show_notes,
                warm=self.warm,
                ids=self.ids,
                masks=self.masks,
            )
        else:
            store = prepare_like(config, self.like, self.own, ids=self.ids, masks=self.masks)
        if store.path != source:
            verify_store(store.path)
        if bucket is not None:
            say(f"uploading the store to {bucket}")
            bucket.upload_folder(store.path)
            self._names().swap(store.fingerprint, bucket.url.rpartition("/")[2].encode(), None)
        return store

    def _open(self, place: Bucket | Path) -> Store:
        path = place if isinstance(place, Path) else self._downloaded(place)
        if path.match("s3-*") and path.parent == self.local_cache:
            hold(path)
        verify_store(path)
        return Store.open(path, self.config.random_edge_seed)

    def _names(self) -> Bucket:
        return Bucket(str(self.config.cache)) / "by-fingerprint"

    def _on_disk(self) -> DataConfig:
        """The keys to prepare with. Store 2's time cuts cannot be made again, so such a run's input is read untimed."""
        config = replace(self.config, cache=None) if is_url(self.config.cache) else self.config
        if self.trained_on is not None and self.trained_on.earlier_encoding is not None and config.edges is not None:
            return replace(config, time=None, node_time=None, train_until=None, valid_until=None, test_until=None)
        return config

    def _bucket(self) -> Bucket | None:
        """The store's place under `data.cache`. A changed input gets another."""
        if not is_url(self.config.cache) or is_url(self.config.path) or self.own is not None or self.missing_input():
            return None
        files = sorted(file for path in input_files(self.config) for file in _files_under(path))
        stamps = [[str(file), file.stat().st_size, file.stat().st_mtime_ns] for file in files]
        ids = None if self.ids is None else hashlib.sha256(id_hashes(self.ids).data).hexdigest()
        asked = [self.config.given(), self.task, self.like, self.warm, ids, self.masks, self.need_labels]
        identity = json.dumps([RULES, asked, stamps], sort_keys=True)
        return Bucket(str(self.config.cache)) / f"store-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"

    def _downloaded(self, bucket: Bucket) -> Path:
        if not bucket.has_folder():
            raise DataError(f"{bucket} holds no store. `distgnn prepare ... data.cache=s3://...` writes one.")
        path = self.local_cache / f"s3-{hashlib.sha256(bucket.url.encode()).hexdigest()[:12]}"
        hold(path)
        prune(self.local_cache.glob(f"s3-{'[0-9a-f]' * 12}*"))
        say(f"fetching {bucket}")
        bucket.download_folder(path)
        return path


def _verified_source(config: DataConfig, own: Any = None) -> Path | None:
    """The store that is given as the data, if any. It is checked here, before anything is made from it."""
    if isinstance(own, Store):
        source = own.path
    elif own is None and config.path is not None and (Path(config.path) / MANIFEST).exists():
        source = Path(config.path)
    else:
        return None
    verify_store(source)
    return source


def verify_store(path: Path, read_all: bool = False) -> None:
    """Raise an error if the store is damaged. What was derived from it and is damaged goes, to be computed again."""
    Store.open(path)  # its errors say more of a file that is cut off, and of a later format
    verify(path, read_manifest(path), read_all)
    for manifest in list(path.glob(f"derived/**/[!.]*/{MANIFEST}")):
        try:
            verify(manifest.parent, read_manifest(manifest.parent), read_all)
        except (Damaged, KeyError, TypeError, AttributeError):
            say(f"{manifest.parent} is damaged, and will be computed again")
            shutil.rmtree(manifest.parent, ignore_errors=True)
            if manifest.exists():
                raise damaged(manifest.parent, "it does not match its checksums, and cannot be deleted") from None


def _files_under(path: Path) -> list[Path]:
    found = path.rglob("*") if path.is_dir() else [path]
    return [file for file in found if file.is_file() and not file.is_relative_to(path / "derived")]
