"""From what a user asks for to one checked config, and from that and the data to what the workers need."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from distgnn._console import say
from distgnn._names import ARGUMENTS, imported, name_of
from distgnn._system import usable_cores
from distgnn.api.defaults import default_keys
from distgnn.api.paths import absolute
from distgnn.api.saved import open_saved
from distgnn.config import Config, Overrides, compose, parse_overrides, read_file
from distgnn.data.database.survey import infer_task
from distgnn.data.ogb_catalog import lookup
from distgnn.errors import DataError, require
from distgnn.graph import Outline, Store
from distgnn.nn.config import KINDS
from distgnn.partition import PartitionSpec
from distgnn.training.config import OPTIMIZERS
from distgnn.training.folder.checkpoint import Checkpoint
from distgnn.training.folder.run_files import checkpoints_in
from distgnn.training.folder.shards import ShardFolder
from distgnn.training.tasks.choice import choose_task
from distgnn.training.tasks.task import Options, Task
from distgnn.training.workers import Own, TrainerSpec


@dataclass(frozen=True)
class Resumed:
    """A checkpoint, the place of its run, and a local folder with that run's records and learned vectors."""

    checkpoint: Checkpoint
    location: str
    folder: Path
    shards: ShardFolder


def resolve_config(
    name: str | os.PathLike[str] | None,
    overrides: Overrides,
    stack: ExitStack | None = None,
    own: Own | None = None,
    has_own_data: bool = False,
    latest_in: Callable[[str], Checkpoint | None] | None = None,
) -> tuple[Config, Resumed | None]:
    """Return the config, and what `resume` names. A copy of a run on S3 lasts as long as `stack`.

    `latest_in` gives the checkpoint in a `run.dir`, whose keys then stand in for those that are not given.
    """
    given = parse_overrides(overrides) | _names(own or Own())
    from_file = {} if name is None else read_file(name)
    config, resumed = compose(Config, from_file, given), None
    latest = None
    if config.resume is not None:
        with ExitStack() as brief:
            resumed, is_latest = _open_resumed(absolute(config.resume), stack or brief)
        if name is not None:
            say(f"resume uses the run's saved config in place of {name}")
        # Going back to an earlier checkpoint starts a new folder, since the later ones are never overwritten.
        place = {"run.dir": resumed.location if is_latest else None}
        config = compose(Config, parse_overrides(resumed.checkpoint.config), place, given)
    elif latest_in is not None and config.run.dir is not None:
        latest = latest_in(absolute(config.run.dir))
        if latest is not None:
            # In a file, such as a run's own config.yaml, null leaves the choice open, and the run has made it.
            chosen = {key: value for key, value in from_file.items() if value is not None}
            config = compose(Config, _still_applying(latest.config, chosen | given), chosen, given)
    if resumed is None and latest is None and not has_own_data and (from_file | given).get("train.task") is None:
        _infer_task(config)
    config.check(has_own_data or resumed is not None or latest is not None)  # a run has its store
    config.resume, config.data = None, config.data.absolute()
    for section, key in ((config.run, "dir"), (config.train, "init_from")):
        if (location := getattr(section, key)) is not None:
            setattr(section, key, absolute(location))
    return config, resumed


def _infer_task(config: Config) -> None:
    """Where this host has the database, the shape of its target decides."""
    data = config.data.absolute()
    if data.tables is not None and data.path is None and Path(data.tables).is_dir():
        data.check()
        config.train.task = infer_task(data)


def _still_applying(saved: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that a run keeps when a command names its folder again."""
    dropped = ["run.max_steps"]  # it stopped the earlier command
    if any(key.startswith("cluster.") for key in given):  # they describe one cluster together
        dropped.append("cluster.")
    if any(key.startswith(("data.tables", "data.edges", "data.generate")) for key in given):  # it would hide those
        dropped.append("data.path")
    return {key: value for key, value in parse_overrides(saved).items() if not key.startswith(tuple(dropped))}


def _names(own: Own) -> dict[str, str]:
    """A config records the user's code by name, so that a resume notices a swap."""
    given = {key: getattr(own, argument) for key, argument in ARGUMENTS.items()}
    for key, code in given.items():
        require(code is None or callable(code), key, code, "a class or a function")
    return {key: name_of(code) for key, code in given.items() if code is not None}


def _open_resumed(location: str, stack: ExitStack) -> tuple[Resumed, bool]:
    """Also return whether that is its run's latest checkpoint."""
    saved = stack.enter_context(open_saved("resume", location))
    path, folder = saved.path, saved.folder or saved.path
    run = location.rsplit("/", len(path.parts) - len(folder.parts))[0]
    is_latest = not saved.is_file or checkpoints_in(folder)[-1:] == [path]
    return Resumed(saved.checkpoint, run, folder, saved.shards), is_latest


def resolve_own(config: Config, given: Own) -> Own:
    """Import the code that the config names, unless the caller has handed it over."""

    def find(key: str, name: str | None, code: Any, built_in: tuple[str, ...] = ()) -> Callable[..., Any] | None:
        if code is not None or name is None or name in built_in:
            return code
        require(callable(found := imported(key, name)), key, name, "the name of a class or a function")
        return found

    return Own(
        find("model.kind", config.model.kind, given.model, KINDS),
        find("train.loss", config.train.loss, given.loss),
        find("optim.kind", config.optim.kind, given.optimizer, OPTIMIZERS),
    )


def resolve_task(config: Config, store: Outline) -> Task:
    """What the task settles goes into `config`, so that the run keeps it whatever a later release would choose."""
    metric = config.eval.metric
    if config.data.name is not None:
        entry = lookup(config.data.name)
        if entry.task == store.task:
            metric = metric or entry.metric
        if entry.task == store.task and store.labels is not None and entry.labels != store.labels[0].size:
            raise DataError(
                f"{store.name} does not have the {entry.labels} label(s) per node of {entry.name}. Set data.name=null."
            )
    task = choose_task(Options(config.train, config.link, metric), store)
    _set_keys(config, task.settled_keys())
    return task


def given_keys(name: str | os.PathLike[str] | None, overrides: Overrides, own: Own | None = None) -> dict[str, Any]:
    """The keys that the user has set, with their values as typed."""
    return ({} if name is None else read_file(name)) | parse_overrides(overrides) | _names(own or Own())


def take_defaults(config: Config, store: Outline, task: Task, given: Mapping[str, Any]) -> Task:
    """For a new run: set the keys that suit the data and the task, and return the task as they leave it."""
    keys = default_keys(config, store, task, given)
    _set_keys(config, keys)
    if not any(key.startswith("link.") for key in keys):
        return task
    return resolve_task(config, store)


def _set_keys(config: Config, values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        section, name = key.split(".")
        setattr(getattr(config, section), name, value)


def resolve_spec(
    config: Config, store: Outline, device: str, own: Own | None = None, task: Task | None = None
) -> TrainerSpec:
    """Check the config against the data, before any worker starts."""
    if store.timed or store.num_relations > 1:
        rule = "cpu, since only the CPU samples a graph with relations or times"
        require(config.gpu.sampling == "cpu", "gpu.sampling", config.gpu.sampling, rule)
    task = task or resolve_task(config, store)
    spec = prediction_spec(config, store, device, own or Own(), task)
    return replace(spec, data=replace(spec.data, order=task.order), optim=config.optim)


def prediction_spec(config: Config, store: Outline, device: str, own: Own, task: Task) -> TrainerSpec:
    """What workers need to compute outputs, without an optimizer or an order of training seeds."""
    data = PartitionSpec(
        store=store,
        sampler=config.sampler,
        values=config.model.edge_weight,
        degrees=own.model is not None or config.model.kind not in ("tabular", "sage", "gat"),
        batch_size=config.train.batch_size,
        seed=config.seed,
        half=config.train.feature_precision == "float16",
        embeddings=config.model.embeddings or 0,
        embedded=tuple(config.model.embedded or (kind.name for kind in store.node_types)),
    )
    if isinstance(store, Store):  # build what is kept with it
        data.build_sampler(usable_cores())
        data.features()
    else:
        data.build_sampler(1, data.trial_graph(2))
    return TrainerSpec(
        data=data,
        model=replace(config.model, layers=len(config.sampler.fanouts)),
        train=replace(config.train, device=device),
        optim=None,
        gpu=config.gpu,
        task=task,
        validated=config.eval.sample,
        own=own,
    )
