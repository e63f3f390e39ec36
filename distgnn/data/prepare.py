"""From the `data` section to an open store, which is built only if the cache lacks it."""

import glob
import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from filelock import FileLock

from distgnn._console import say
from distgnn._files import user_cache
from distgnn._text import one_line, shortened
from distgnn.data.config import CUT_KEYS, LABEL_KEYS, SOURCE_KEYS, DataConfig, is_array_file
from distgnn.data.contents import Contents, Request
from distgnn.data.database.folder import table_paths
from distgnn.data.download import find_or_download
from distgnn.data.draws import id_hashes
from distgnn.data.hetero import HeteroInput, is_hetero
from distgnn.data.in_memory import as_dataset, content_hash, read_dataset, read_generated, read_store
from distgnn.data.ogb_catalog import lookup
from distgnn.data.ogb_reader import has_split_of_edges, ogb_files, read_ogb
from distgnn.data.table_reader import read_tables
from distgnn.data.tables.files import find_files
from distgnn.data.writer import write_store
from distgnn.errors import ConfigError, DataError, require, require_choice
from distgnn.graph import Store
from distgnn.graph.folder import read_manifest, write_folder
from distgnn.storage.manifest import MANIFEST

RULES = 10  # raise it when the same input and keys come to give another store, so that cached ones are not reused
# The keys of an encoding that say what each feature stands for. The others only scale it.
MEANING_KEYS = ("column", "kind", "categories", "gaps", "width", "columns", "structural", "undirected", "signatures")


@dataclass(frozen=True)
class Input:
    """Data in any form. With its `files` and the request, `identity` decides what `read` gives."""

    label: str
    identity: str
    read: Callable[[Request, Path], Contents]  # the path is a folder for temporary files
    files: Callable[[], list[Path]] = list

    def stamp(self) -> list[tuple[str, int, int, int]]:
        # Unlike the modification time, the time of the last change cannot be carried over from another file.
        stats = {path: path.stat() for path in self.files()}
        return [(str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats.items()]


def prepare_store(
    config: DataConfig,
    task: str = "node",
    own: Any = None,
    need_labels: bool = True,
    show_notes: bool = True,
    warm: dict[str, Any] | None = None,
    ids: pa.Array | None = None,
    masks: Sequence[str] = (),
) -> Store:
    """Return the store for `task`, and print its notes.

    Args:
        own: A `Dataset`, a PyG `Data` or `HeteroData`, or a `Store`, in place of the config's source.
        need_labels: False accepts data that cannot be trained on, to be looked at.
        warm: An earlier run's encoding, whose features and order of classes are kept.
        ids: An earlier run's ids, which keep their rows.
        masks: The edge data that the sampler takes as mask or prob. Where it is 0, an edge gives no features.
    """
    require_choice("train.task", task, ("node", "link", "edge"))
    if task == "link":
        config.refuse(
            LABEL_KEYS, "train.task=link predicts whether there is an edge; for a label on it, set train.task=edge"
        )
    if task == "edge":
        config.refuse(["repeats"], "train.task=edge predicts each row of the edge table")
    store = _open(Request(config.absolute(), task, need_labels, warm, ids=ids), own, masks, show_notes)
    if need_labels and len(store.splits["train"]) == 0:
        raise DataError(f"{store.name} has nothing to train on. Set data.label, or check the labels and the split.")
    earlier, now = ((encoding or {}).get("label", {}) for encoding in (warm, store.encoding))
    if earlier and now and "number" not in (earlier["kind"], now["kind"]) and earlier["names"] != now["names"]:
        raise ConfigError(
            f"train.init_from: that run's labels are {shortened(earlier['names'])}, and these are "
            f"{shortened(now['names'])}. Its weights would not mean the same, so train from scratch."
        )
    return store


def prepare_like(
    config: DataConfig,
    encoding: dict[str, Any],
    own: Any = None,
    ids: pa.Array | None = None,
    masks: Sequence[str] = (),
) -> Store:
    """Return another graph, encoded as the store was that `encoding` is from. No edge is held out."""
    config = replace(config.absolute(), undirected=encoding.get("undirected", config.undirected))
    request = Request(config, encoding.get("task", "node"), need_labels=False, like=encoding, scoring=True, ids=ids)
    return _open(request, own, masks, show_notes=True)


def was_prepared_from(path: Path, request: Request, own: Any) -> bool:
    """Whether this store in the cache is what `own` data gave, under the rules of the release that prepared it."""
    manifest = read_manifest(path)
    request, source = _locate(replace(request, masks=tuple(manifest.get("masks") or ())), own)
    return isinstance(source, Input) and path.name == _name_in_cache(request, source, [], manifest["rules"])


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


def table_inputs(config: DataConfig) -> list[str]:
    """The files, folders and patterns that the config names."""
    if config.tables is not None:
        return list(table_paths(config)[0].values()) if Path(config.tables).is_dir() else [config.tables]
    arrays = [name for key in ("label", "features") for name in config.listed(key) if is_array_file(name)]
    return [given for given in (config.edges, config.nodes, *arrays) if given is not None]


def _table_files(config: DataConfig) -> list[Path]:
    return [path for given in table_inputs(config) for path in find_files(given)]


def _open(request: Request, own: Any, masks: Sequence[str], show_notes: bool) -> Store:
    request, source = _locate(request, own)
    store = source if isinstance(source, Store) else Store.open(_cached(request, source))
    hiding = _masks_to_apply(store, masks, can_rebuild=isinstance(source, Input))
    if hiding:  # most hide no edge, and then share the plain store
        if isinstance(source, Store):
            raise ConfigError(
                f"{store.path} has features made from edges that {hiding[0]} hides. Name its original data instead."
            )
        store = Store.open(_cached(replace(request, masks=hiding), source))
    if show_notes:
        for note in store.notes:
            say(one_line(note))
    return Store.open(store.path, request.config.random_edge_seed)


def _masks_to_apply(store: Store, masks: Sequence[str], can_rebuild: bool) -> tuple[str, ...]:
    applied, graph = read_manifest(store.path).get("masks"), store.graph
    # A sum of repeats does not show whether one of them is hidden.
    is_summed = can_rebuild and store.encoding.get("repeats") == "sum"
    if applied is None and not is_summed:  # no feature is made from edges
        return ()
    stored = [name for name in masks if name in graph.edge_data or name.rpartition(":")[0] in graph.edge_data]
    hiding = tuple(name for name in stored if not graph._edge_column(name, "sampler.mask or prob").all() or is_summed)
    return () if set(hiding) <= set(applied or ()) else hiding


def _locate(request: Request, own: Any) -> tuple[Request, Input | Store]:
    """The input, or a store that can be used as it is. Of several sources, the first in `SOURCE_KEYS` counts."""
    config = request.config
    key, *replaced = ([] if own is None else ["graph"]) + [key for key in SOURCE_KEYS if getattr(config, key)]
    if replaced and replaced != ["name"]:  # a name goes on setting the defaults
        say(f"{'the given graph' if key == 'graph' else f'data.{key}'} is read in place of data.{replaced[0]}")
    if config.tables is None and (key != "graph" or not is_hetero(own)):
        config.refuse(["target"], "it names one of data.tables, or a type of a PyG HeteroData")
    if key in ("tables", "edges"):
        _require_outside(config, table_inputs(config))
        label = Path(getattr(config, key)).name.partition(".")[0]
        return request, Input(label, "tables", read_tables, partial(_table_files, config))
    if isinstance(own, Store) or (key == "path" and Path(str(config.path), MANIFEST).exists()):
        return request, _from_store(request, own or Store.open(str(config.path)))
    if not request.scoring and config.edges is None:
        config.refuse(["unknown_nodes"], "only an edge table can name unknown nodes")
        if key in ("graph", "generate") and config.split != "random":
            config.refuse(["split"], "this graph has no splits to choose from, but data.split=random draws one")
    if key == "graph" and is_hetero(own):
        typed = HeteroInput(own)
        return request, Input("memory", typed.content_hash(), typed.read)
    if key == "graph":
        data = as_dataset(own)
        return request, Input("memory", content_hash(data), partial(read_dataset, data))
    require(request.task != "edge", "train.task", request.task, "node or link, as these edges have no labels")
    config.refuse(("time", "label_delay", *CUT_KEYS), "these edges have no times")
    if config.generate is not None and key == "generate":
        return request, Input("generated", "generated", partial(read_generated, config.generate))

    entry = None if config.name is None else lookup(config.name)
    if entry is not None and entry.task == "link":  # before a download of gigabytes
        require(request.task == "link" or not request.need_labels, "train.task", request.task, f"link for {entry.name}")
    folder = Path(str(config.path))
    if entry is not None and key == "name":
        folder = find_or_download(entry, Path(config.root), config.mirror)
    if not (folder / "raw").is_dir():
        problem = "has neither raw/ (OGB's layout) nor manifest.json (a store)" if folder.exists() else "does not exist"
        raise DataError(f"data.path {folder} {problem}. Check the path.")
    _require_outside(config, [str(folder)])
    if request.reads_labels and has_split_of_edges(folder):
        require(not request.need_labels, "train.task", request.task, f"link, since {folder} has a split of edges")
        request = replace(request, task="link")
    return request, Input(folder.name, str(folder), partial(read_ogb, folder, entry), partial(ogb_files, folder))


def _from_store(request: Request, store: Store) -> Input | Store:
    config, manifest = request.config, read_manifest(store.path)
    if request.like is not None:
        _require_encoded_alike(request, request.like, store)
    has_all_edges = store.task == "link" and store.timed
    if request.task == "link" and (store.task == "node" or request.scoring) and not has_all_edges:
        if not request.scoring and config.split != "random":
            config.refuse(["split", "unknown_nodes"], "the edges of a store are split at random")
        if not request.scoring:
            config.refuse(["label_delay"], "the edges of a store have no labels")
        return Input(store.path.name, store.fingerprint, partial(read_store, store))
    needs_same_task = request.need_labels or (request.scoring and "edge" in (store.task, request.task))
    if needs_same_task and store.task != request.task:
        raise ConfigError(f"The store {store.path} was prepared for {store.task}s. Set train.task={store.task}.")
    # Store 1 and 2 record only their split.
    keys = manifest.get("keys", config.given() | {"split": manifest.get("split") or config.split})
    keys["undirected"] = store.undirected
    if not store.timed and store.num_rows == store.num_nodes:
        keys["time"] = "none"
    for key, asked in config.given().items():
        stored = keys.get(key)
        if not request.scoring and key not in (*SOURCE_KEYS, "nodes") and asked not in (stored, [stored]):
            raise ConfigError(
                f"data.{key} is {asked!r}, but the store {store.path} was prepared with {stored!r}. "
                "Prepare it again, or leave that key out."
            )
    return store


def _require_encoded_alike(request: Request, like: dict[str, Any], store: Store) -> None:
    """A store cannot be encoded again. A warm start can learn another scaling, but not other columns or classes."""
    wanted, found = _inputs_of(like), _inputs_of(store.encoding)
    remedy = "Name its original data instead"
    if not request.scoring:
        remedy += ", or prepare it with the same train.init_from"
        wanted, found = _without_statistics(wanted), _without_statistics(found)
        earlier = like.get("label", {})
        if earlier.get("kind") in ("class", "several") and request.task == "node":
            wanted, found = [wanted, earlier["names"]], [found, store.class_names]
    if wanted != found:
        raise ConfigError(f"The store {store.path} is encoded otherwise than the run's. {remedy}.")
    if request.ids is None:
        return
    for node_type, start, stop in like.get("schema", {}).get("ranges") or [(0, 0, len(request.ids))]:
        rows = store.rows_of(request.ids[start:stop], node_type)
        if ((rows >= 0) & (rows != np.arange(start, stop))).any():
            raise ConfigError(f"The store {store.path} numbers the nodes otherwise than the run's. {remedy}.")


def _inputs_of(encoding: dict[str, Any]) -> list[Any]:
    """What a model's inputs stand for."""
    schema, clock = encoding.get("schema", {}), encoding.get("time", {}).get("clock", {})
    fitted = [encoding.get(key) for key in ("features", "derived", "edge_features")]
    fitted += [table["features"] for table in encoding.get("tables", {}).values()]
    return [*fitted, schema.get("types"), schema.get("relations"), clock.get("ticks_per_unit"), clock.get("is_date")]


def _without_statistics(fitted: Any) -> Any:
    if isinstance(fitted, dict):
        return {key: _without_statistics(value) for key, value in fitted.items() if key in MEANING_KEYS}
    return [_without_statistics(value) for value in fitted] if isinstance(fitted, list) else fitted


def _require_outside(config: DataConfig, inputs: list[str]) -> None:
    for given in inputs:
        if (cache := cache_folder(config)).is_relative_to(given):
            raise ConfigError(f"data.cache {cache} is inside the input {given}. Choose another folder.")


def _cached(request: Request, source: Input) -> Path:
    """Other rules, keys or input get another folder, so no store is overwritten that a run was trained on."""
    cache, stamp = cache_folder(request.config), source.stamp()
    path = cache / _name_in_cache(request, source, stamp, RULES)
    if path.exists():
        return path
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not path.exists():
                say(f"preparing {path}")
                with write_folder(path) as store:
                    write_store(store, source.read(request, store.scratch), request)
                    store.meta |= {"rules": RULES, "input": stamp}
                    if changed := set(stamp) ^ set(source.stamp()):
                        raise DataError(f"{min(changed)[0]} changed while it was read. Run again once it is complete.")
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error.strerror}. Set data.cache to another folder.") from None
    return path


def _name_in_cache(request: Request, source: Input, stamp: list[tuple[str, int, int, int]], rules: int) -> str:
    ids = None
    if request.ids is not None:
        ids = [str(request.ids.type), hashlib.sha256(id_hashes(request.ids).data).hexdigest()]
    asked = [request.config.given(), request.task, request.like, request.scoring, request.masks, ids]
    label = re.sub(r"[^A-Za-z0-9_-]", "_", source.label)[:60]
    return f"{label}-{_digest([rules, source.identity, asked])[:12]}-{_digest(stamp)[:8]}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
