"""Fast distributed training of graph neural networks, with the same run on any cluster shape."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from distgnn._lazy import lazy_exports

if find_spec("distgnn._native") is None:
    raise ImportError(
        f"distgnn was imported from {__path__[0]}, which has no compiled distgnn._native. A checkout hides an "
        "installed copy: run `make install` (or `pip install -e .`) there and use that environment, "
        "or start Python from another folder."
    )

if TYPE_CHECKING:
    from distgnn import nn, ops, sampling
    from distgnn.api import Result, Run, predict, prepare, train
    from distgnn.api.report import write_report
    from distgnn.api.scorer import Scorer
    from distgnn.cluster import open_ray
    from distgnn.cluster.ray_internals import keep_replica_on_loopback
    from distgnn.data.in_memory import Dataset
    from distgnn.errors import DistGNNError
    from distgnn.graph import Batch, Block, Graph
    from distgnn.training.loader import Loader

__all__ = [
    "Batch",
    "Block",
    "Dataset",
    "DistGNNError",
    "Graph",
    "Loader",
    "Result",
    "Run",
    "Scorer",
    "keep_replica_on_loopback",
    "nn",
    "open_ray",
    "ops",
    "predict",
    "prepare",
    "sampling",
    "train",
    "write_report",
]

__getattr__ = lazy_exports(
    __name__,
    {
        **dict.fromkeys(["Batch", "Block", "Graph"], "graph"),
        **dict.fromkeys(["Result", "Run", "predict", "prepare", "train"], "api"),
        "Dataset": "data.in_memory",
        "DistGNNError": "errors",
        "Loader": "training.loader",
        "keep_replica_on_loopback": "cluster.ray_internals",
        "Scorer": "api.scorer",
        "nn": "nn",
        "open_ray": "cluster",
        "ops": "ops",
        "sampling": "sampling",
        "write_report": "api.report",
    },
)
