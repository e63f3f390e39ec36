"""The yardstick graph as a distgnn store, and the settings for training on it."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import load
from distgnn.data.config import DataConfig
from distgnn.data.contents import Contents, Request
from distgnn.data.edge_streams import Edges
from distgnn.data.labels import labels_of_array
from distgnn.data.node_split import split_nodes
from distgnn.data.writer import write_store
from distgnn.graph.arrays import slices
from distgnn.graph.folder import write_folder


def yardstick_store(folder: Path) -> Path:
    if not (folder / "store").exists():
        with write_folder(folder / "store") as store:
            write_store(store, _yardstick(folder), Request(DataConfig()))
            store.meta["input"] = []
    return folder / "store"


def _yardstick(folder: Path) -> Contents:
    indptr, indices, prob, train = (load(folder, name) for name in ("indptr", "indices", "prob", "train"))
    count = len(indptr) - 1

    def edges() -> Iterator[Edges]:
        for part in slices(count, 50_000):
            offsets = indptr[part.start : part.stop + 1]
            some = slice(offsets[0], offsets[-1])
            dst = np.repeat(np.arange(part.start, part.stop), np.diff(offsets))
            yield Edges(indices[some], dst, {"prob": prob[some], "mask": prob[some] > 0.2})

    contents = Contents("the generated yardstick graph", count, len(indices), edges(), False, ["prob", "mask"])
    contents.generated, contents.features = True, lambda: iter([load(folder, "features")])
    # A fifth as many validation as training nodes, as in ogbn-products.
    valid, test = np.split(np.setdiff1d(np.arange(count), train), [len(train) // 5])
    labels = labels_of_array(load(folder, "labels"), DataConfig(label_kind="class"), "labels")
    split_nodes(contents, labels, {"train": train, "valid": valid, "test": test}, DataConfig())
    return contents


def recipe(store: Path | str, run_dir: str) -> dict[str, Any]:
    """Overrides that turn a shipped config from its data set to `store`, in one process."""
    return {"data.path": str(store), "data.name": None, "cluster.mode": "local", "run.dir": run_dir}


def train_command(settings: dict[str, Any]) -> list[str]:
    words = [f"{key}={'null' if value is None else value}" for key, value in settings.items()]
    return [sys.executable, "-m", "distgnn", "train", "config=products_sage", *words]
