"""From the `data` section to an open store, which is built only if the cache lacks it."""

import glob
import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from distgnn._console import say
from distgnn._files import user_cache
from distgnn.data.assemble import assemble
from distgnn.data.config import DataConfig
from distgnn.data.contents import Contents, EdgeSpool, Request
from distgnn.data.download import find_or_download
from distgnn.data.generator import GeneratedSource
from distgnn.data.in_memory import as_dataset, content_hash, read_dataset, read_store
from distgnn.data.labels import labels_of_array
from distgnn.data.ogb_catalog import lookup
from distgnn.data.ogb_links import link_files, read_links
from distgnn.data.ogb_reader import OgbSource, choose_split
from distgnn.data.source import Source
from distgnn.data.store_writer import write_store
from distgnn.data.tables.reader import read_tables, table_files, table_inputs
from distgnn.errors import ConfigError, DataError, require, require_choice
from distgnn.graph import Store
from distgnn.graph.folder import read_manifest
from distgnn.graph.store import SPLITS
from distgnn.storage.manifest import MANIFEST

RULES = 3  # raise it when the same input and keys come to give another store, so that cached ones are not reused


def prepare_store(
    config: DataConfig, task: str = "node", own: Any = None, need_labels: bool = True, show_notes: bool = True
) -> Store:
    """Return the store for `task`, and print its notes.

    Args:
        own: A `Dataset`, a PyG `Data` or a `Store`, in place of the config's source.
        need_labels: False accepts data that cannot be trained on, to be looked at.
    """
    require_choice("train.task", task, ("node", "link"))
    store = _open(Request(config.absolute(), task, None, need_labels), own, show_notes)
    if need_labels and len(store.splits["train"]) == 0:
        raise DataError(f"{store.name} has nothing to train on. Set data.label, or check the labels and the split.")
    return store


def prepare_like(config: DataConfig, encoding: dict[str, Any], own: Any = None) -> Store:
    """Return another graph, encoded as the store was that `encoding` is from. No edge is held out."""
    config = replace(config.absolute(), undirected=encoding.get("undirected", config.undirected))
    return _open(Request(config, encoding.get("task", "node"), encoding, need_labels=False), own)


def cache_folder(config: DataConfig) -> Path:
    return Path(config.cache or user_cache()).resolve()


def input_files(config: DataConfig) -> list[Path]:
    """The files and folders that must exist on a host for it to prepare. None are read."""
    config = config.absolute()
    found = []
    for given in table_inputs(config) if config.path is None else [config.path]:
        if "://" not in given:  # a pattern that matches nothing here stands for itself, and so does not exist
            found += [Path(name) for name in sorted(glob.glob(given, recursive=True)) or [given]]  # noqa: PTH207
    return found


def _open(request: Request, own: Any, show_notes: bool = True) -> Store:
    path = _find_or_build(request) if own is None else _from_memory(request, own)
    store = Store.open(path, request.config.random_edge_seed)
    for note in store.notes if show_notes else ():
        say("".join(c if c.isprintable() else ascii(c)[1:-1] for c in note))  # names may hold a terminal's escapes
    return store


def _find_or_build(request: Request) -> Path:
    config = request.config
    if config.edges is not None and config.path is None:
        return _from_tables(request, config.edges)
    if config.edges is not None:
        say(f"data.path is set, so {config.edges} is not read")
    if config.path is None and (generate := config.generate) is not None:
        source = partial(GeneratedSource, generate)
        return _from_source(request, "generated", repr(generate), "", config.undirected is not False, source)

    entry = None if config.name is None else lookup(config.name)
    if entry is not None and entry.task == "link":  # before a download of gigabytes
        require(request.task == "link" or not request.need_labels, "train.task", request.task, f"link for {entry.name}")
    if config.path is not None:
        folder = Path(config.path)
    else:
        assert entry is not None
        folder = find_or_download(entry, Path(config.root), config.mirror)
    if (folder / MANIFEST).exists():
        return _from_store(request, Store.open(folder))
    if not (folder / "raw").is_dir():
        problem = "has neither raw/ (OGB's layout) nor manifest.json (a store)" if folder.exists() else "does not exist"
        raise DataError(f"data.path {folder} {problem}. Check the path.")
    _require_outside(config, folder)

    usual = entry.split if entry else None
    of_edges = any(folder.glob("split/*/*.pt")) and not any(folder.glob("split/*/train.csv*"))
    if of_edges and request.task == "node" and request.like is None:
        require(not request.need_labels, "train.task", request.task, f"link, since {folder} has a split of edges")
        request = replace(request, task="link")
    links = link_files(choose_split(folder / "split", config.split, usual)) if of_edges and not request.like else []
    labelled = request.task == "node" and (request.like is None or (folder / "split").is_dir())
    ogb = OgbSource(folder, config.split, usual, labelled)
    undirected = bool(entry and entry.undirected) if config.undirected is None else config.undirected
    stamp = [[path.name, path.stat().st_size, path.stat().st_mtime_ns] for path in ogb.files + links]
    return _from_source(request, folder.name, str(ogb.files), stamp, undirected, lambda: ogb, links, labelled)


def _from_tables(request: Request, edges: str) -> Path:
    for given in table_inputs(request.config):
        _require_outside(request.config, Path(given))
    # Unlike the modification time, the time of the last change cannot be carried over from another file.
    stats = {path: path.stat() for path in table_files(request.config)}
    stamp = [[str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] for path, stat in stats.items()]
    return _assembled(request, Path(edges).name.partition(".")[0], "tables", stamp, partial(read_tables, request))


def _from_source(
    request: Request,
    label: str,
    identity: str,
    stamp: Any,
    undirected: bool,
    source: Callable[[], Source],
    links: Sequence[Path] = (),
    labelled: bool = True,
) -> Path:
    """`links` are the files of a published split of the edges."""
    config = request.config
    extras = config.repeats != "keep" or config.structural or config.listed("edge_features") not in ([], ["none"])
    if request.task == "node" and labelled and not (extras or request.like):
        return _cached(
            config, label, f"3 {identity} {undirected}", stamp, lambda to: write_store(source(), to, undirected, stamp)
        )

    def read(scratch: Path) -> Contents:
        data = source()
        given = read_links(list(links), data.num_nodes) if links else None
        contents = Contents(data.name, data.num_nodes, EdgeSpool(scratch / "edges", data.edges()), undirected)
        contents.generated, contents.features = data.generated, data.features if data.has_features else None
        contents.links = given
        contents.edge_features = [] if data.has_features else contents.edges.names[1:]
        if request.task == "node" and labelled:
            contents.labels = labels_of_array(data.labels(), "class", "labels")
            contents.splits = {name: data.split(name) for name in SPLITS}
        return contents

    return _assembled(request, label, f"{identity} {undirected}", stamp, read)


def _from_store(request: Request, store: Store) -> Path:
    config = request.config
    as_it_is = store.task == request.task or (request.task == "node" and not request.need_labels)
    for key in ("undirected", "split") if as_it_is and request.like is None else ():
        asked, stored = getattr(config, key), read_manifest(store.path).get(key)
        if None not in (asked, stored) and asked != stored:
            raise ConfigError(
                f"data.{key} is {asked!r}, but the store {store.path} was prepared with {stored!r}. "
                f"Prepare it again, or set data.{key}=null."
            )
    fitted = [
        [encoding.get(key) for key in ("features", "derived")] for encoding in (store.encoding, request.like or {})
    ]
    if request.like is not None and fitted[0] != fitted[1]:
        raise ConfigError(
            f"The store {store.path} is encoded otherwise than the run's. Name its original data instead."
        )
    if as_it_is:
        return store.path
    if store.task == "link":
        raise ConfigError(f"The store {store.path} was prepared for links. Set train.task=link.")
    read = partial(read_store, store, store.undirected or bool(config.undirected))
    return _assembled(request, store.path.name, store.fingerprint, "", read)


def _from_memory(request: Request, own: Any) -> Path:
    if isinstance(own, Store):
        return _from_store(request, own)
    data, config = as_dataset(own), request.config
    if request.task == "node" and request.need_labels and data.labels is None:
        raise DataError("The graph has no labels. Give it some, or set train.task=link.")
    read = partial(read_dataset, data, request.task, config.label_kind, bool(config.undirected))
    return _assembled(request, "memory", content_hash(data), "", read)


def _assembled(request: Request, label: str, identity: str, stamp: Any, read: Callable[[Path], Contents]) -> Path:
    keys = asdict(replace(request.config, cache=None, root="", mirror=None, random_edge_seed=None))
    identity = json.dumps([RULES, identity, keys, request.task, request.like], sort_keys=True)
    return _cached(request.config, label, identity, stamp, lambda to: assemble(read, request, to, stamp))


def _require_outside(config: DataConfig, folder: Path) -> None:
    if (cache := cache_folder(config)).is_relative_to(folder):
        raise ConfigError(f"data.cache {cache} is inside the input {folder}. Choose another folder.")


def _cached(config: DataConfig, label: str, identity: str, stamp: Any, write: Callable[[Path], None]) -> Path:
    """A store has one place per `identity`, and is rebuilt there when `stamp` changes."""
    cache, digest = cache_folder(config), hashlib.sha256(identity.encode(errors="backslashreplace")).hexdigest()[:12]
    path = cache / f"{re.sub(r'[^A-Za-z0-9_-]', '_', label)[:60]}-{digest}"

    def fresh() -> bool:
        return path.exists() and read_manifest(path).get("input") == stamp

    if not fresh():
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{path}.lock"):
                if not fresh():
                    say(f"{'the input has changed; ' if path.exists() else ''}preparing {path}")
                    write(path)
        except OSError as error:
            raise DataError(f"{path} cannot be written: {error.strerror}. Set data.cache to another folder.") from None
    return path
