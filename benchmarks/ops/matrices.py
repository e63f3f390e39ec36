"""The matrices that the ops are timed on. Peers import this under their own Pythons, so it needs only SciPy."""

import codecs
import gzip
import io
import zlib
from functools import lru_cache
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp

from benchmarks import harness


def _of_ones(indptr: np.ndarray, indices: np.ndarray, num_cols: int) -> sp.csr_matrix:
    return sp.csr_matrix((np.ones(len(indices), np.float32), indices, indptr), (len(indptr) - 1, num_cols))


def first_rows(graph: Path, rows: int | None) -> sp.csr_matrix:
    indptr = harness.load(graph, "indptr")
    kept = indptr if rows is None else indptr[: rows + 1]
    return _of_ones(kept, np.array(np.load(graph / "indices.npy", mmap_mode="r")[: kept[-1]]), len(indptr) - 1)


def skewed(nodes: int, edges: int) -> sp.csr_matrix:
    """A generated undirected graph with log-normal degrees; `edges` counts one direction."""
    rng = np.random.default_rng(0)
    weight = rng.lognormal(0, 1.15, nodes)
    ends = rng.choice(nodes, (2, edges), p=weight / weight.sum())
    adj = sp.coo_matrix((np.ones(edges), (ends[0], ends[1])), (nodes, nodes))
    adj = (adj + adj.T).tocsr()
    return _of_ones(adj.indptr, adj.indices, nodes)


def sampled(graph: Path, rows: int, fanout: int) -> sp.csr_matrix:
    """A block: up to `fanout` neighbours of each of the first nodes, relabelled."""
    adj = first_rows(graph, rows)
    lengths = np.diff(adj.indptr)
    kept = np.arange(adj.nnz) - np.repeat(adj.indptr[:-1], lengths) < fanout
    nodes, cols = np.unique(np.concatenate([np.arange(rows), adj.indices[kept]]), return_inverse=True)
    return _of_ones(np.concatenate([[0], np.minimum(lengths, fanout).cumsum()]), cols[rows:], len(nodes))


def giant_row(nodes: int) -> sp.csr_matrix:
    """Row 0 has every column, and each other row a single one."""
    indices = np.concatenate([np.arange(nodes), np.random.default_rng(0).integers(0, nodes, nodes - 1)])
    return _of_ones(np.concatenate([[0], np.arange(nodes, 2 * nodes)]), indices, nodes)


def unsorted(n: int, density: float) -> sp.coo_matrix:
    """Entries at random places, in random order; a few repeat."""
    rng, entries = np.random.default_rng(0), round(n * n * density)
    row, col = rng.integers(0, n, (2, entries), np.int32)
    return sp.coo_matrix((rng.random(entries, np.float32), (row, col)), (n, n))


def read_matrix(path: Path) -> sp.csr_matrix:
    """Read a Matrix Market file, or a SNAP edge list: `src dst` on each line, and comments after `#`."""
    try:
        data = path.read_bytes()
        data = (gzip.decompress(data) if path.suffix.lower() == ".gz" else data).removeprefix(codecs.BOM_UTF8)
        if data.startswith(b"%%MatrixMarket") or ".mtx" in map(str.lower, path.suffixes):
            matrix = sp.coo_matrix(scipy.io.mmread(io.BytesIO(data)))
            if np.iscomplexobj(matrix):
                raise ValueError("its values are complex")
        else:
            edges = np.loadtxt(io.BytesIO(data), np.int64, usecols=(0, 1), ndmin=2)
            ids, ends = np.unique(edges.ravel(), return_inverse=True)  # SNAP's ids have gaps
            matrix = sp.coo_matrix((np.ones(len(edges)), (ends[1::2], ends[::2])), (len(ids), len(ids)))
        if matrix.nnz == 0:
            raise ValueError("it has no entries")
    except (OSError, EOFError, ValueError, OverflowError, zlib.error) as error:
        raise SystemExit(
            f"error: {path}: {error}\n       Give a real Matrix Market file, or an edge list with two integers "
            "on each line, separated by spaces or a tab. It must be UTF-8, and may be gzipped."
        ) from None
    return matrix.astype(np.float32).tocsr()


@lru_cache(maxsize=1)
def load(name: str, graph: str | None) -> sp.spmatrix:
    """`name` is a function above and its arguments, or `file` and a path."""
    kind, _, rest = name.partition(" ")
    if kind == "file":
        return read_matrix(Path(rest))
    if kind == "unsorted":
        n, density = rest.split()
        return unsorted(int(n), float(density))
    sizes = [int(word) for word in rest.split()]
    if kind in ("skewed", "giant_row"):
        return skewed(*sizes) if kind == "skewed" else giant_row(*sizes)
    assert graph is not None
    return sampled(Path(graph), *sizes) if kind == "sampled" else first_rows(Path(graph), sizes[0] if sizes else None)
