"""A run as `predict` needs it: its weights, and its config with what only training reads taken out."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from distgnn._console import say
from distgnn.api.paths import absolute
from distgnn.api.resolve import trained_on
from distgnn.api.saved import open_saved
from distgnn.cluster.stores import StoreSpec
from distgnn.config import Config, compose, parse_overrides
from distgnn.data.config import DataConfig, is_array_file
from distgnn.data.ogb_catalog import lookup
from distgnn.errors import ConfigError
from distgnn.graph import Store
from distgnn.graph.derived import Arrays
from distgnn.training.folder.checkpoint import Checkpoint
from distgnn.training.folder.run_files import BEST, DETAILS, RESULT
from distgnn.training.tasks.node_outputs import NodeOutputs

HARDWARE = ("cluster.", "gpu.", "train.device")
ALLOWED = (*HARDWARE, "data.", "train.precision")
TRAINING_ONLY = ("optim.", "eval.", "run.", "train.loss", "train.class_weights", "train.balanced_seeds", "resume")
SOURCES = ("path", "name", "generate", "edges", "nodes", "features")


@dataclass(frozen=True)
class Trained:
    """
    Attributes:
        config: Its `data` names the graph to predict on, and nothing that is fitted.
        data_as_trained: The run's own data keys, unless the user has named another graph.
        meaning: As the run's final scoring recorded it.
    """

    location: str
    checkpoint: Checkpoint
    weights: Arrays
    config: Config
    data_as_trained: DataConfig | None
    meaning: NodeOutputs | None

    @classmethod
    def open(cls, run: str, given: Mapping[str, Any], has_own_data: bool) -> Trained:
        with open_saved("run", location := absolute(run)) as saved:
            checkpoint, folder, is_best = saved.checkpoint, saved.folder, not saved.is_file or saved.path.name == BEST
            meaning = None if folder is None else _meaning(folder)
            is_final = is_best and folder is not None and (folder / RESULT).exists()
        config, data_as_trained = _config(checkpoint.config, given, has_own_data)
        say(f"weights: {location}, at {saved.moment}")
        if not is_final and checkpoint.config.get("eval", {}).get("metric") == "f1":
            say("warning: F1's threshold is chosen when a run finishes, so these predictions are the likeliest labels")
        meaning = meaning if is_final or meaning is None else replace(meaning, threshold=None)
        return cls(location, checkpoint, saved.weights, config, data_as_trained, meaning)

    def original(self) -> Store:
        """The store of the data that the run names, as that is now."""
        saved = compose(Config, _changed(self.checkpoint.config))
        saved.data.check()
        data = replace(saved.data, cache=self.config.data.cache)
        return StoreSpec(data, saved.train.task, trained_on=trained_on(self.checkpoint)).obtain()


def _meaning(folder: Path) -> NodeOutputs | None:
    try:
        return NodeOutputs(**json.loads((folder / DETAILS).read_bytes())["outputs"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _changed(config: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted keys that are not at their defaults."""
    defaults = parse_overrides(asdict(Config()))
    return {key: value for key, value in parse_overrides(config).items() if (key, value) not in defaults.items()}


def _config(saved: Mapping[str, Any], given: Mapping[str, Any], has_own_data: bool) -> tuple[Config, DataConfig | None]:
    """Where the run was trained says little about where it predicts, except that it needed no Ray."""
    kept = {key: x for key, x in _changed(saved).items() if not key.startswith((*HARDWARE, *TRAINING_ONLY))}
    if not any(key.startswith("cluster.") for key in given):
        kept["cluster.mode"] = saved.get("cluster", {}).get("mode", "ray")
    config = compose(Config, kept, given)
    for key in given:
        if not key.startswith(ALLOWED):
            raise ConfigError(f"{key} is the run's own. predict takes only {', '.join(ALLOWED).replace('.,', '.*,')}.")

    named = {key for key in SOURCES if any(f"{name}.".startswith(f"data.{key}.") for name in given)}
    as_trained, old = config.data.absolute(), compose(Config, kept).data
    carried = {key: getattr(old, key) for key in ("cache", "root", "mirror", "unknown_nodes", "random_edge_seed")}
    new = DataConfig(undirected=old.undirected, generate=old.generate if "generate" in named else None, **carried)
    if not named:  # the same files, should they have changed
        new = replace(new, path=old.path, name=old.name, generate=old.generate, split=None if old.edges else old.split)
    if not has_own_data and not named & {"path", "name", "generate"}:  # one table may be new, and the other not
        arrays = [] if "nodes" in named else [name for name in old.listed("features") if is_array_file(name)]
        new = replace(new, edges=old.edges, nodes=old.nodes, features=arrays)
        if "edges" not in named or (old.nodes and "nodes" not in named):  # one that stays is read as it was
            new = replace(new, decimal=old.decimal, text_encoding=old.text_encoding)
        new.header = None if "edges" in named else old.header
    if new.undirected is None and old.name is not None:
        new.undirected = lookup(old.name).undirected
    layers = _changed({"data": asdict(new)}), {key: x for key, x in given.items() if key.startswith("data.")}
    config.data = compose(Config, *layers).data.absolute()
    if not (has_own_data or named or any(getattr(old, key) for key in SOURCES)):
        raise ConfigError("The run was trained on a graph in memory. Give one again, as distgnn.predict(graph=...).")
    config.check(has_own_data)
    return config, None if named else as_trained
