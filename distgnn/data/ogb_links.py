"""Reads the published split of one of OGB's link data sets."""

from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from distgnn.data.contents import Links
from distgnn.errors import DataError
from distgnn.graph.arrays import as_ids
from distgnn.graph.store import SPLITS


def link_files(folder: Path) -> list[Path]:
    """The files of the split in `folder`, if it is a split of edges."""
    if (folder / "split_dict.pt").is_file():
        return [folder / "split_dict.pt"]
    paths = [folder / f"{name}.pt" for name in SPLITS]
    missing = [path for path in paths if not path.is_file()]
    if 0 < len(missing) < len(paths):
        raise DataError(f"{missing[0]} is missing. Unpack the data set again.")
    return [] if missing else paths


def read_links(paths: list[Path], num_nodes: int) -> Links:
    splits, negatives, negative_pairs = {}, {}, {}
    together = read_arrays(paths[0]) if len(paths) == 1 else None
    for name, path in zip(SPLITS, cycle(paths)):
        found = read_arrays(path) if together is None else together.get(name)
        arrays = found if isinstance(found, dict) else {}
        ids = partial(_ids, arrays, f"{path}, {name}:", num_nodes)
        if "source_node" in arrays:
            sources = ids("source_node", None)
            splits[name] = np.column_stack([sources, ids("target_node", len(sources))])
        else:
            splits[name] = ids("edge", None, 2)
        if name != "train" and "target_node_neg" in arrays:
            negatives[name] = ids("target_node_neg", len(splits[name]), None)
        elif name != "train":
            negative_pairs[name] = ids("edge_neg", None, 2)
    return Links(splits, negatives, negative_pairs)


def read_arrays(path: Path) -> dict[str, Any]:
    """The dict that `torch.save` wrote. Beyond torch's own plain types, it may hold only NumPy arrays of numbers."""
    import torch

    rebuild = np.empty(0).__reduce__()[0]
    number_types = [type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]]
    allowed: list[Any] = [np.ndarray, np.dtype, *number_types, bytes, rebuild]
    allowed.append((rebuild, "numpy.core.multiarray._reconstruct"))  # its name in NumPy 1, which wrote OGB's files
    try:
        with torch.serialization.safe_globals(allowed):
            return dict(torch.load(path, map_location="cpu", weights_only=True))
    except MemoryError:
        raise
    except Exception:  # what a damaged pickle raises is not specified
        raise DataError(f"{path} is damaged, or holds more than plain arrays. Download it again.") from None


def _ids(arrays: dict[str, Any], where: str, num_nodes: int, key: str, *shape: int | None) -> np.ndarray:
    """None in `shape` stands for any size."""
    array = np.asarray(arrays[key] if hasattr(arrays.get(key), "shape") else None)
    if array.ndim != len(shape):
        raise DataError(f"{where} there is no {key} of {len(shape)} dimensions. Download the data set again.")
    if any(size not in (None, found) for size, found in zip(shape, array.shape, strict=True)):
        raise DataError(f"{where} {key} has the wrong shape, {array.shape}. Download the data set again.")
    return as_ids(array.reshape(-1), f"{where} {key}", num_nodes).reshape(array.shape)
