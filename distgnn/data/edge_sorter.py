"""Turns a stream of edges into CSC on disk, with one bucket of targets in memory at a time."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from distgnn import _native
from distgnn.data.edge_streams import EDGE_ID, ENCODED, MIRRORED, RELATION, TIME, Edges
from distgnn.graph.arrays import as_bytes, id_dtype, take

BUCKET_BYTES = 32 << 20
KINDS = ("given", "reversed")
SORTED_BY = (TIME, RELATION)  # the last one first


class EdgeSorter:
    """A node's in-edges keep the input's order. With `undirected`, the reverses that the input lacks follow them.

    Edges that have a RELATION or a TIME are sorted by those, and keep that order only among equals.

    An edge of the input is the reverse of one other, if it has the same data. With `by_ends`, as in store 1 and 2, it
    is the reverse of all that join its nodes the other way.
    """

    def __init__(
        self, folder: Path, num_nodes: int, expected_edges: int, undirected: bool, by_ends: bool = False
    ) -> None:
        self._folder, self._num_nodes, self._undirected, self._by_ends = folder, num_nodes, undirected, by_ends
        self._expected_edges, self._count = expected_edges * (2 if undirected else 1), 0
        self._start({})

    def _start(self, data: dict[str, np.ndarray]) -> None:
        ids = id_dtype(self._num_nodes)
        self._names = list(data)
        columns = [(f"data{i}", array.dtype, array.shape[1:]) for i, array in enumerate(data.values())]
        self._record = np.dtype([("src", ids), ("dst", ids), *columns])
        wanted = 1 + self._expected_edges * self._record.itemsize // BUCKET_BYTES
        self._bucket_nodes = max(1, -(-self._num_nodes // wanted))
        self._num_buckets = -(-self._num_nodes // self._bucket_nodes)

    def add(self, edges: Edges) -> int:
        """Return the number of edges so far."""
        if list(edges.data) != self._names:  # only the first edges can differ
            self._start(dict(edges.data))
        records = np.empty(len(edges.src), self._record)
        for i, name in enumerate(self._names):
            records[f"data{i}"] = edges.data[name]
        records["src"], records["dst"] = edges.src, edges.dst
        self._spool(records, "given")
        if self._undirected:
            records["src"], records["dst"] = edges.dst, edges.src
            self._spool(records, "reversed")
        self._count += len(records)
        return self._count

    def rows(self) -> Iterator[tuple[slice, np.ndarray, Edges]]:
        """Yield consecutive ranges of nodes, with their in-degrees and their in-edges."""
        for bucket, first, count in self._buckets():
            given = self._unspool(bucket, "given")
            records = np.concatenate([given, self._unspool(bucket, "reversed")])
            indptr, order = _native.group_by(records["dst"] - first, count)
            if self._undirected:
                added = (order >= len(given)).view(np.uint8)
                keep = _native.keep_new_edges(indptr, records["src"][order], added, self._num_nodes).view(bool)
                if not (self._by_ends or keep.all()):
                    keep = keep.copy()
                    keep[~keep] = ~are_listed(self._hashes(take(records, order[~keep])), self._hashes(given))
                order, indptr = order[keep], np.concatenate([[0], np.cumsum(keep)])[indptr]
            marks = {MIRRORED: order >= len(given)} if self._undirected and not self._by_ends else {}
            del given
            records = take(records, order)
            if (order := self._order(records, first, count)) is not None:
                records, marks = take(records, order), {name: flags[order] for name, flags in marks.items()}
            data = {name: records[f"data{i}"] for i, name in enumerate(self._names)} | marks
            yield slice(first, first + count), np.diff(indptr), Edges(records["src"], records["dst"], data)

    def _buckets(self) -> Iterator[tuple[str, int, int]]:
        """Each one's name, first node and count of nodes. One that has far more than its share of edges is divided."""
        for bucket in range(self._num_buckets):
            first, name = bucket * self._bucket_nodes, str(bucket)
            count, degrees = min(self._bucket_nodes, self._num_nodes - first), np.zeros(1, np.int64)
            paths = [path for kind in KINDS if (path := self._folder / f"{kind}-{name}").exists()]
            if sum(path.stat().st_size for path in paths) <= 4 * BUCKET_BYTES:
                yield name, first, count
                continue
            for path in paths:
                for records in self._read(path):
                    degrees = degrees + np.bincount(records["dst"] - first, minlength=count)
            shares = (np.cumsum(degrees) - degrees) * self._record.itemsize // BUCKET_BYTES
            _, starts, part_of = np.unique(shares, return_index=True, return_inverse=True)
            for path in paths:
                for records in self._read(path):
                    self._append(records, part_of[records["dst"] - first], len(starts), f"{path.name}.")
                path.unlink()
            for part, (start, stop) in enumerate(pairwise([*starts.tolist(), count])):
                yield f"{name}.{part}", first + start, stop - start

    def _read(self, path: Path) -> Iterator[np.ndarray]:
        with path.open("rb") as file:
            while len(records := np.fromfile(file, self._record, 1 + BUCKET_BYTES // self._record.itemsize)):
                yield records

    def _order(self, records: np.ndarray, first: int, count: int) -> np.ndarray | None:
        """These are in order of their targets. None if of relation and time too, as their table often was."""
        keys = {name: records[f"data{self._names.index(name)}"] for name in SORTED_BY if name in self._names}
        if not keys:
            return None
        is_in_order = np.ones(max(0, len(records) - 1), bool)
        for key in (*keys.values(), records["dst"]):
            is_in_order = (key[1:] > key[:-1]) | ((key[1:] == key[:-1]) & is_in_order)
        if is_in_order.all():
            return None
        order = np.argsort(keys[TIME], kind="stable") if TIME in keys else np.arange(len(records))
        if RELATION in keys:
            order = order[_native.group_by(keys[RELATION][order], int(keys[RELATION].max()) + 1)[1]]
        return order[_native.group_by(records["dst"][order] - first, count)[1]]

    def _hashes(self, records: np.ndarray) -> np.ndarray:
        data = [records[f"data{i}"] for i, name in enumerate(self._names) if name != EDGE_ID]
        return edge_hashes(records["src"], records["dst"], data, self._num_nodes)

    def _spool(self, records: np.ndarray, kind: str) -> None:
        self._append(records, records["dst"] // self._bucket_nodes, self._num_buckets, f"{kind}-")

    def _append(self, records: np.ndarray, buckets: np.ndarray, num_buckets: int, prefix: str) -> None:
        bounds, order = _native.group_by(buckets, num_buckets)
        grouped = take(records, order)
        for bucket, (start, stop) in enumerate(pairwise(bounds)):
            if stop > start:
                with (self._folder / f"{prefix}{bucket}").open("ab") as file:
                    file.write(grouped[start:stop].view(np.uint8).data)

    def _unspool(self, bucket: str, kind: str) -> np.ndarray:
        path = self._folder / f"{kind}-{bucket}"
        records = np.fromfile(path, self._record) if path.exists() else np.empty(0, self._record)
        path.unlink(missing_ok=True)
        return records


def edge_hashes(src: np.ndarray, dst: np.ndarray, data: list[np.ndarray], num_nodes: int) -> np.ndarray:
    """Of each edge's ends and data."""
    hashes = dst.astype(np.int64) * num_nodes + src
    for array in data:
        values = as_bytes(np.ascontiguousarray(array))
        for column in values.view(np.uint8 if values.shape[1] % 4 else np.uint32).T:
            hashes = _native.draw_each(0, hashes).view(np.int64) + column
    return hashes


def are_listed(wanted: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """Like `np.isin`, but each of `listed` is found only once."""
    order, listed = np.argsort(wanted, kind="stable"), np.sort(listed)
    wanted, found = wanted[order], np.empty(len(wanted), bool)
    earlier = np.arange(len(wanted)) - np.searchsorted(wanted, wanted)
    found[order] = earlier < np.searchsorted(listed, wanted, side="right") - np.searchsorted(listed, wanted)
    return found


def sum_repeats(degrees: np.ndarray, edges: Edges, shown: np.ndarray) -> tuple[np.ndarray, Edges]:
    """Merge the repeats in what `EdgeSorter.rows` yields, at the first one's place. Numbers add up, and masks unite.

    Edges at different times, or of different relations, are no repeats. One that is not `shown` adds nothing.
    """
    same = {name: edges.data[name] for name in SORTED_BY if name in edges.data}
    keys = [*same.values(), edges.src, edges.dst]
    order, is_first = np.lexsort(keys), np.arange(len(edges.src)) == 0
    for key in keys:
        is_first[1:] |= np.diff(key[order]) != 0
    starts = np.flatnonzero(is_first)
    data = {"count": np.add.reduceat(shown[order], starts, dtype=np.int64).astype(np.float32)}
    for name, values in edges.data.items():
        if name in same:
            data[name] = values[order[starts]]
            continue
        terms = values[order]
        terms[~shown[order]] = 0
        sums = np.add.reduceat(terms, starts, dtype=np.float64)
        if name == ENCODED:
            sums /= np.maximum(data["count"], 1)[:, None]
        data[name] = sums.astype(values.dtype if values.dtype.kind in "bf" else np.int64)
    data[EDGE_ID] = np.minimum.reduceat(edges.data[EDGE_ID][order], starts)
    back = np.argsort(order[starts])
    merged = Edges(edges.src[order[starts]], edges.dst[order[starts]], data).where(back)
    return np.diff(np.searchsorted(order[starts][back], np.cumsum(degrees)), prepend=0), merged
