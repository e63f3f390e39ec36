"""Users' ids for nodes, as a store's arrays and back. Only callers who ask for ids import this, and with it pyarrow."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn import _native
from distgnn.graph.arrays import entries_of, slices


def to_arrays(ids: pa.Array) -> dict[str, np.ndarray]:
    if pa.types.is_integer(ids.type):
        return {"ids": ids.to_numpy()}
    offsets, text = text_parts(ids)
    return {"ids/offsets": offsets - offsets[0], "ids/text": text[offsets[0] : offsets[-1]]}


def from_arrays(arrays: Mapping[str, np.ndarray], count: int) -> pa.Array:
    """Raises ValueError if they are damaged."""
    ids = text_of(arrays["ids/offsets"], arrays["ids/text"]) if "ids/text" in arrays else pa.array(arrays["ids"])
    if len(ids) != count:
        raise ValueError(f"there are {len(ids):,} for {count:,} nodes")
    return ids


def text_parts(ids: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and the bytes of large strings, without a copy."""
    _, offsets, text = ids.buffers()
    return np.frombuffer(offsets, np.int64, len(ids) + 1, 8 * ids.offset), np.frombuffer(text or b"", np.uint8)


def text_of(offsets: np.ndarray, text: np.ndarray) -> pa.Array:
    ids = pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(text)])
    ids.validate(full=True)
    return ids


def text_hashes(ids: pa.Array, key: int) -> np.ndarray:
    """64 bits for each id, which depend on its text alone: 7 and "7" get the same."""
    hashes = np.empty(len(ids), np.uint64)
    for part in slices(len(ids), 1 << 16):
        offsets, text = text_parts(ids[part].cast(pa.large_string()))
        lengths = np.diff(offsets)
        places = entries_of(np.zeros_like(lengths), lengths)  # of each byte within its id
        sums = np.zeros(len(places) + 1, np.uint64)
        np.cumsum(_native.draw_each(key, places * 256 + text[offsets[0] : offsets[-1]]), out=sums[1:])
        hashes[part] = np.diff(sums[offsets - offsets[0]])
    return hashes


def find(ids: pa.Array | pa.ChunkedArray, known: pa.Array) -> np.ndarray:
    """Each id's position in `known`, or -1. An integer equals its plain decimal text: 7 is "7", and not "007"."""
    if ids.type != known.type:
        ids, known = ids.cast(pa.large_string()), known.cast(pa.large_string())
    return pc.index_in(ids, value_set=known).fill_null(-1).to_numpy(zero_copy_only=False)


def joined(parts: list[pa.Array]) -> pa.Array:
    """As text, unless all parts are of one type."""
    if len({part.type for part in parts}) > 1:
        parts = [part.cast(pa.large_string()) for part in parts]
    return pa.concat_arrays(parts)
