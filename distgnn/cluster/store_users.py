"""Records which run uses which store of a cache, so that a changed input replaces only stores that no run needs."""

import hashlib
import json
import re
import time
from contextlib import suppress
from pathlib import Path

from distgnn._files import write_atomically
from distgnn.cluster.copies import prune
from distgnn.data.tables.frames import delete_frame, idle_frames
from distgnn.errors import DataError
from distgnn.graph.folder import read_manifest

RECORDS = ".runs"
# How long after its last start a run keeps its store, if its folder is on S3 or another host and so cannot be seen.
UNSEEN_RUN_SECONDS = 30 * 24 * 3600


def keep_for_run(store: Path, run: str) -> None:
    """Keep this store of a cache for as long as the run's folder exists."""
    record = store.parent / RECORDS / hashlib.sha256(run.encode(errors="backslashreplace")).hexdigest()[:32]
    with suppress(OSError):  # nothing is deleted from a cache that cannot be written
        record.parent.mkdir(exist_ok=True)
        write_atomically(record, json.dumps({"store": store.name, "run": run, "seen": Path(run).is_dir()}).encode())


def prune_earlier_versions(store: Path) -> None:
    """Delete the stores that the same keys gave for earlier versions of the input, unless a run uses them."""
    named = re.fullmatch(r"([\w-]*-[0-9a-f]{12})-[0-9a-f]{8}", store.name)
    if named is None:
        return
    earlier = [folder for folder in store.parent.glob(f"{named[1]}-*/") if folder != store]
    if earlier:
        used = _used_stores(store.parent)
        prune(folder for folder in earlier if folder.name not in used)


def prune_frames(store: Path) -> None:
    """Delete the cache's idle copies of tables in memory, unless this store or one that a run uses was made of them."""
    cache = store.parent
    with suppress(OSError, DataError):  # what a damaged store was made of is unknown, so all stays
        idle = idle_frames(cache / "tables")
        if not idle:
            return
        used = [cache / name for name in {store.name, *_used_stores(cache)} if (cache / name).exists()]
        inputs = {Path(stamp[0]).name for folder in used for stamp in read_manifest(folder).get("input", [])}
        for frame in idle:
            if frame.name not in inputs:
                delete_frame(frame)


def _used_stores(cache: Path) -> set[str]:
    used = set()
    for record in (cache / RECORDS).glob("[!.]*"):
        with suppress(OSError, ValueError):
            use = json.loads(record.read_bytes())
            is_recent = time.time() - record.stat().st_mtime < UNSEEN_RUN_SECONDS
            if Path(use["run"]).is_dir() or (is_recent and not use["seen"]):
                used.add(use["store"])
            else:
                record.unlink()
    return used
