"""What the tests of learned embeddings share."""

from pathlib import Path

import numpy as np

from distgnn.training.folder.checkpoint import Checkpoint
from distgnn.training.folder.run_files import checkpoints_in
from distgnn.training.folder.shards import ShardFolder
from tests.timed_support import write

USERS, ITEMS, WIDTH = 40, 25, 6


def listens(count=260, seed=0):
    """Columns of distinct pairs, in which every user and item occurs."""
    pairs = np.random.default_rng(seed).permutation(USERS * ITEMS)[:count]
    pairs = np.unique([*pairs, *(user * ITEMS + user % ITEMS for user in range(USERS))])
    return {"user": [f"u{pair // ITEMS}" for pair in pairs], "item": [f"i{pair % ITEMS}" for pair in pairs]}


def keys_for(folder, columns=None, name="listens"):
    """An epoch has about 4 steps. Whatever a recipe might choose is given."""
    return {
        "data.edges": write(Path(folder) / f"{name}.parquet", columns or listens()),
        "data.src": "user",
        "data.dst": "item",
        "data.bipartite": True,
        "train.task": "link",
        "model.kind": "lightgcn",
        "model.embeddings": WIDTH,
        "link.dim": WIDTH,
        "link.loss": "bpr",
        "link.negatives": 1,
        "eval.metric": "auroc",
        "sampler.fanouts": [3, 2],
        "optim.lr": 0.05,
        "optim.embedding_lr": 0.05,
        "train.batch_size": 64,
        "train.epochs": 2,
        "train.precision": "float64",
        "train.device": "cpu",
        "cluster.mode": "local",
    }


def saved_table(run, place=-1):
    """`[rows, 1 + moments, width]` of one of the run's numbered checkpoints, in the order of its keys."""
    path = checkpoints_in(Path(run))[place]
    rows, folder = Checkpoint.read(path).rows, ShardFolder.beside(path.parent)

    def whole(names, dtype):
        return np.frombuffer(b"".join(map(folder.read, names)), dtype)

    parts = [
        whole(names, rows.dtype).reshape(rows.count, -1, rows.width) for names in (rows.vectors, rows.moments) if names
    ]
    return np.concatenate(parts, axis=1)[np.argsort(whole(rows.keys, "<u8"))]
