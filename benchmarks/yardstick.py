"""Write the yardstick graph as .npy files: python -m benchmarks.yardstick FOLDER [SCALE]

It is generated, with ogbn-products' published size: log-normal degrees, communities of 2,000 nodes that keep 80% of
their edges, shuffled ids, and training nodes that lean to high degrees. The order of the draws fixes the graph on
which the docs' figures were measured.
"""

import sys
from pathlib import Path

import numpy as np

NODES, EDGES, TRAINING_NODES, FEATURES, CLASSES = 2_449_029, 61_859_140, 196_615, 100, 47
COMMUNITY_NODES = 2000


def draw_edges(rng: np.random.Generator, nodes: int, edges: int) -> tuple[np.ndarray, np.ndarray]:
    """Join edge ends at random, mostly within a community. The 6% extra make up for repeats."""
    pull = np.minimum(rng.lognormal(np.log(26), 1.15, nodes), 17_481)
    ends = np.repeat(np.arange(nodes, dtype=np.int32), rng.poisson(pull * 2 * edges / pull.sum()))
    starts = np.searchsorted(ends, np.arange(0, nodes + COMMUNITY_NODES, COMMUNITY_NODES))
    first = ends[rng.integers(0, len(ends), int(edges * 1.06))]
    local = rng.random(len(first)) >= 0.2
    community = first // COMMUNITY_NODES
    second = ends[rng.integers(starts[community] * local, np.where(local, starts[community + 1], len(ends)))]
    return first[first != second], second[first != second]


def write(folder: Path, scale: float = 1.0) -> None:
    import scipy.sparse  # late, since the GPU benchmark takes the constants above and needs no SciPy

    nodes, rng = int(NODES * scale), np.random.default_rng(20261225)
    ends = draw_edges(rng, nodes, int(EDGES * scale))
    ids = rng.permutation(nodes).astype(np.int32)
    matrix = scipy.sparse.csr_matrix((np.ones(len(ends[0]), bool), (ids[ends[0]], ids[ends[1]])), (nodes, nodes))
    matrix = (matrix + matrix.T).sorted_indices()

    community = np.argsort(ids) // COMMUNITY_NODES
    labels = rng.integers(0, CLASSES, community.max() + 1)[community]
    features = rng.standard_normal((nodes, FEATURES), np.float32)
    features += 0.12 * rng.standard_normal((CLASSES, FEATURES), np.float32)[labels]
    prob = rng.random(matrix.nnz, np.float32) * (rng.random(matrix.nnz, np.float32) >= 0.5)
    popular = np.argsort(-np.log1p(np.diff(matrix.indptr)) - rng.normal(0, 1.0, nodes))

    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "indptr.npy", matrix.indptr.astype(np.int64))
    np.save(folder / "indices.npy", matrix.indices.astype(np.int32))
    np.save(folder / "features.npy", features)
    np.save(folder / "labels.npy", labels)
    np.save(folder / "prob.npy", prob)
    np.save(folder / "train.npy", rng.permutation(popular[: int(TRAINING_NODES * scale)]))


if __name__ == "__main__":
    write(Path(sys.argv[1]), *map(float, sys.argv[2:]))
