"""From what a user asks for to one checked config, and from that and the data to what the workers need."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from distgnn._console import say
from distgnn._system import usable_cores
from distgnn.config import Config, Overrides, compose, parse_overrides, read_file
from distgnn.data.ogb_catalog import lookup
from distgnn.errors import ConfigError, DataError, require
from distgnn.graph import Store
from distgnn.partition import PartitionSpec
from distgnn.training.checkpoint import Checkpoint
from distgnn.training.run_folder import checkpoints_in, read_latest
from distgnn.training.workers import TrainerSpec

GPU_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")  # the second under WSL


def resolve_config(
    name: str | os.PathLike[str] | None, overrides: Overrides
) -> tuple[Config, tuple[Checkpoint, Path] | None]:
    """Return the config, and with `resume` its checkpoint and the run folder that this lies in."""
    given = parse_overrides(overrides)
    from_file = {} if name is None else read_file(name)
    config, resumed = compose(Config, from_file, given), None
    if config.resume is not None:
        checkpoint, folder, is_latest = _open_resumed(Path(config.resume).expanduser().resolve())
        if name is not None:
            say(f"resume uses the run's saved config in place of {name}")
        # Going back to an earlier checkpoint starts a new folder, since the later ones are never overwritten.
        place = {"run.dir": str(folder) if is_latest else None}
        config, resumed = compose(Config, parse_overrides(checkpoint.config), place, given), (checkpoint, folder)
    config.check()
    config.resume = None
    for section, key in ((config.data, "path"), (config.data, "root"), (config.data, "cache"), (config.run, "dir")):
        if (path := getattr(section, key)) is not None:
            setattr(section, key, str(Path(os.path.expanduser(path)).resolve()))  # noqa: PTH111 - never raises
    return config, resumed


def _open_resumed(path: Path) -> tuple[Checkpoint, Path, bool]:
    if path.is_file():
        folder = path.parent.parent if path.parent.name == "checkpoints" else path  # a copy has no run folder
        return Checkpoint.read(path), folder, checkpoints_in(folder)[-1:] == [path]
    folder = path.parent if path.name == "checkpoints" and not checkpoints_in(path) else path
    if (checkpoint := read_latest(folder)) is None:
        raise ConfigError(
            f"resume: {path} {'has no checkpoint' if path.exists() else 'does not exist'}. "
            "Name a run folder or a checkpoint."
        )
    return checkpoint, folder, True


def resolve_device(config: Config) -> str:
    """Return "cpu" or "cuda". All actors run on this host, so its GPUs decide."""
    wanted = config.train.device
    # Without a driver's device file there is no GPU, and this process is spared importing torch.
    if wanted == "cpu" or (wanted == "auto" and not any(Path(file).exists() for file in GPU_DRIVER_FILES)):
        return "cpu"
    import torch

    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0  # the count alone ignores an old driver
    trainers = 1 if config.cluster.mode == "local" else config.cluster.trainers or 1
    if gpus >= trainers:
        return "cuda"
    if torch.version.cuda is None:
        problem = f"torch {torch.__version__} is built without CUDA. Install a CUDA build of torch"
    elif gpus == 0:
        problem = f"torch finds no GPU. Check CUDA_VISIBLE_DEVICES and that the driver runs CUDA {torch.version.cuda}"
    else:
        problem = f"{trainers} trainers need a GPU each, and this host has {gpus}. Lower cluster.trainers"
    if wanted == "cuda":
        raise ConfigError(f"train.device is cuda, but {problem}, or set train.device=cpu.")
    say(f"training on the CPU, because {problem} to use a GPU.")
    return "cpu"


def resolve_spec(config: Config, store: Store, device: str) -> TrainerSpec:
    """Check the config against the data, and build what samplers keep with the store, before any worker starts."""
    entry = None if config.data.name is None else lookup(config.data.name)
    metric = config.eval.metric or ("auroc" if store.multilabel else "accuracy")
    for name in ("valid", "test") if metric == "auroc" else ():
        labels = store.labels[store.splits[name]]
        mixed = ((labels == 0).any(0) & (labels == 1).any(0)).any() if store.multilabel else len(np.unique(labels)) > 1
        require(
            mixed or len(labels) == 0,
            "eval.metric",
            metric,
            f"accuracy, since the {name} nodes all have the same label",
        )
    if entry is not None and entry.labels != (store.labels.shape[1] if store.multilabel else 1):
        raise DataError(
            f"{store.name} does not have the {entry.labels} label(s) per node of {entry.name}. Set data.name=null."
        )

    data = PartitionSpec(store, config.sampler, config.model.edge_weight, config.train.batch_size, config.seed)
    data.build_sampler(usable_cores())
    model = replace(config.model, layers=len(config.sampler.fanouts))
    ogb_name = entry.name if entry is not None and entry.metric == metric else None
    return TrainerSpec(data, model, replace(config.train, device=device), config.optim, config.gpu, metric, ogb_name)
