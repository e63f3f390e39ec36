"""Composes the components' configs, loads them from YAML and overrides, and checks them before any work."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import re
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from distgnn._files import user_cache
from distgnn.cluster.config import ClusterConfig
from distgnn.data.config import DataConfig
from distgnn.errors import ConfigError, require, suggest
from distgnn.gpu.config import GpuConfig
from distgnn.nn.config import ModelConfig
from distgnn.sampling.config import SamplerConfig
from distgnn.sampling.link_config import LinkConfig
from distgnn.training.config import EvalConfig, OptimConfig, RunConfig, TrainConfig
from distgnn.training.tasks.choice import check_options, store_kind
from distgnn.training.tasks.task import Options

T = TypeVar("T")
Overrides = Mapping[str, Any] | Sequence[str] | str | None

# Keys that only place a run or set its length. All others define it. The data is compared by its contents instead.
PLACEMENT = (
    "cluster.",
    "gpu.",
    "run.",
    "resume",
    "train.epochs",
    "train.patience",
    "train.tolerance",
    "train.init_from",
    "train.device",
    "data.",
)


@dataclass
class Config:
    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    sampler: SamplerConfig = field(default_factory=SamplerConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    link: LinkConfig = field(default_factory=LinkConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    gpu: GpuConfig = field(default_factory=GpuConfig)
    run: RunConfig = field(default_factory=RunConfig)
    seed: int = 0
    """Keys the initial weights and every draw."""
    resume: str | None = None
    """A run folder or checkpoint to go on from. Its saved config applies, with overrides on top."""

    @property
    def store_kind(self) -> str:
        """What the data is prepared for: "node" or "link"."""
        return store_kind(self.train.task)

    def check(self, has_own_data: bool = False) -> None:
        for section in vars(self).values():
            if hasattr(section, "check") and section is not self.data:
                section.check()
        check_options(Options(self.train, self.link, self.eval.metric), samples_on_cpu=self.gpu.sampling == "cpu")
        self.data.check(has_own_data)  # late: a wrong value says more than missing data
        require(0 <= self.seed < 2**63, "seed", self.seed, "at least 0 and below 2**63")
        hops = len(self.sampler.fanouts)
        require(hops > 0 or self.gpu.sampling == "cpu", "gpu.sampling", self.gpu.sampling, "cpu with no fanouts")
        require(
            self.model.layers in (None, hops), "model.layers", self.model.layers, f"{hops}, as many as sampler.fanouts"
        )
        fanouts = self.eval.fanouts
        require(
            fanouts is None or len(fanouts) == hops, "eval.fanouts", fanouts, f"a list of {hops}, like sampler.fanouts"
        )


def configs_folder() -> Path:
    """The checkout's, if this is one, and otherwise the wheel's."""
    package = Path(__file__).parent
    return package.parent / "configs" if (package.parent / "CMakeLists.txt").exists() else package / "configs"


def read_file(name: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a shipped config or a YAML file, as dotted keys."""
    shipped = {path.stem: path for path in sorted(configs_folder().glob("*.yaml"))}
    path = shipped.get(str(name), Path(name))
    if not path.is_file():
        raise ConfigError(
            f"config {str(name)!r} is neither a file nor one of {', '.join(shipped)}.{suggest(str(name), shipped)}"
        )
    try:
        with path.open("rb") as file:  # as bytes, so that YAML's own rule decides the encoding
            loaded = OmegaConf.load(file)
        if not isinstance(loaded, DictConfig):
            raise ConfigError(f"{path} must hold sections of keys, such as `train: {{epochs: 5}}`.")
        return parse_overrides(typing.cast(dict[str, Any], OmegaConf.to_container(loaded, resolve=True)))
    except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
        raise ConfigError(f"{path} cannot be read as YAML: {error}") from None


class Text(str):
    """A value as typed on a command line: it is YAML unless its key takes a string."""


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """Turn "key=value" strings, or a mapping with dotted or nested keys, into dotted keys."""
    if isinstance(overrides, Mapping):
        return dict(_flatten(overrides))
    if isinstance(overrides, str):
        overrides = [overrides]
    parsed = {}
    for item in overrides or ():
        key, equals, value = str(item).partition("=")
        if not equals or not key.strip():
            raise ConfigError(f"{item!r} is not of the form key=value.")
        parsed[key.strip()] = Text(value)
    return parsed


def compose(schema: type[T], *layers: dict[str, Any]) -> T:
    """Apply layers of dotted keys, in order, to the dataclass's defaults."""
    config = schema()
    for layer in layers:
        if frames := {key: layer.pop(key) for key in list(layer) if key.startswith("data.tables.")}:
            layer["data.tables"] = _saved_database(frames, layers)
        for key, value in layer.items():
            if key in ("data.nodes", "data.edges") and not isinstance(value, str | os.PathLike | None):
                # The layer keeps the path, since it may be applied again, and a stream can be read only once.
                value = layer[key] = _saved_frame(value, key, layers)
            _assign(config, key.split("."), key, value, schema)
    return config


def _saved_frame(frame: Any, key: str, layers: Sequence[Mapping[str, Any]]) -> str:
    """A table in memory becomes a file in the cache, which a saved config can name."""
    from distgnn.data.tables.frames import is_frame, save_frame

    if not is_frame(frame):
        path = "" if key.startswith("data.tables.") else "a path, or "
        raise ConfigError(f"{key} is a {type(frame).__name__}, but must be {path}a pandas, Polars or Arrow table.")
    caches = [{"data.cache": layer["data.cache"]} for layer in layers if "data.cache" in layer]
    cache = compose(Config, *caches).data.absolute().cache or user_cache().resolve()
    return save_frame(frame, re.sub(r"\W", "_", key.removeprefix("data.")), Path(cache) / "tables")


def _saved_database(frames: Mapping[str, Any], layers: Sequence[Mapping[str, Any]]) -> str:
    from distgnn.data.tables.frames import link_frames

    paths = {key.removeprefix("data.tables."): _saved_frame(frame, key, layers) for key, frame in frames.items()}
    return link_frames(paths, Path(next(iter(paths.values()))).parent)


def to_yaml(config: Config) -> str:
    def escaped(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: escaped(item) for key, item in value.items()}
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value

    return OmegaConf.to_yaml(escaped(dataclasses.asdict(config)))


def differences(saved: Mapping[str, Any], config: Config) -> list[str]:
    """Describe each key that defines the run and has changed. Keys that `saved` predates have their defaults."""
    before = parse_overrides(dataclasses.asdict(compose(Config, parse_overrides(saved))))
    now = parse_overrides(dataclasses.asdict(config))
    also = ["data.random_edge_seed"]
    if config.optim.schedule != "constant":  # a decaying rate is a function of the run's length
        also.append("train.epochs")
    defining = (key for key in sorted({*before, *now}) if not key.startswith(PLACEMENT) or key in also)
    return [
        f"{key} was {before.get(key)!r}, now {now.get(key)!r}" for key in defining if before.get(key) != now.get(key)
    ]


def all_keys(schema: Any, prefix: str = "") -> Iterator[str]:
    for name, hint in typing.get_type_hints(schema).items():
        kind = _without_none(hint)
        yield from all_keys(kind, f"{prefix}{name}.") if dataclasses.is_dataclass(kind) else [prefix + name]


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _without_none(hint: Any) -> Any:
    return typing.get_args(hint)[0] if isinstance(hint, types.UnionType) else hint


_hints_of: Any = functools.cache(typing.get_type_hints)


def _assign(section: Any, path: list[str], key: str, value: Any, root: type) -> None:
    name, hints = path[0], _hints_of(type(section))
    kind = _without_none(hints.get(name))
    nested, free = dataclasses.is_dataclass(kind), typing.get_origin(kind) is dict
    if name not in hints or (len(path) > 1 and not nested and not free):
        keys = list(all_keys(root))
        same_end = [known for known in keys if known.rpartition(".")[2] == path[-1]]
        raise ConfigError(f"{key} is not a config key.{suggest(same_end[0] if len(same_end) == 1 else key, keys)}")
    if len(path) == 1:
        if nested and value not in (None, {}, "null", "{}"):
            raise ConfigError(f"{key} is a section. Set its keys, such as {next(all_keys(kind, f'{key}.'))}.")
        if nested and kind is hints[name]:  # an empty section
            return
        setattr(section, name, _converted(type(section), name, kind, key, value))
    elif free:
        target = getattr(section, name)
        for part in path[1:-1]:
            target = target.setdefault(part, {})
            require(isinstance(target, dict), part, target, f"a mapping, for {key} to be set")
        given = _parse_yaml(key, value) if isinstance(value, Text) else value
        try:  # as a checkpoint will give it back
            target[path[-1]] = json.loads(json.dumps(given, default=lambda array: array.tolist()))
        except (AttributeError, TypeError):
            raise ConfigError(
                f"{key} is {given!r}, but must be a number, text, or a list or mapping of them."
            ) from None
    else:
        if getattr(section, name) is None:
            setattr(section, name, kind())
        _assign(getattr(section, name), path[1:], key, value, root)


def _converted(schema: type, name: str, kind: Any, key: str, given: Any) -> Any:
    """Let OmegaConf check the value against the field's type."""
    value = given
    if isinstance(given, os.PathLike):
        value = os.fspath(given)
    elif hasattr(given, "tolist"):
        value = given.tolist()
    if kind is str and isinstance(value, str) and value != "" and not (isinstance(value, Text) and value == "null"):
        return str(value)  # as typed: YAML would turn 007 into 7, and OmegaConf would resolve ${...}
    if kind == list[str]:
        listed = value.strip("[]").split(",") if isinstance(value, str) else value
        valid = isinstance(listed, list | tuple) and all(isinstance(item, str) for item in listed)
        require(valid, key, value, "a list of names, such as a,b")
        return [str(item).strip() for item in listed if item.strip()]
    if kind is Any:  # a word or a list, which the section checks
        listed = isinstance(value, str) and "," in value and not value.lstrip().startswith("[")
        value = _parse_yaml(key, f"[{value}]" if listed else value) if isinstance(value, str) else value
        return list(value) if isinstance(value, tuple) else value
    is_list = typing.get_origin(kind) is list
    if isinstance(value, Text) or (is_list and isinstance(value, str)):
        value = re.sub(r"\b0+(?=\d)", "", value) if is_list or kind is int else value  # not octal
        bare = is_list and value.strip() not in ("", "null") and not value.lstrip().startswith("[")
        value = _parse_yaml(key, f"[{value}]" if bare else value)
    names = {int: "an integer", float: "a number", bool: "true or false", str: "text"}
    rule = "a list of integers, such as 15,10,5" if is_list else names.get(kind, "a mapping")
    require(kind is not str or not isinstance(value, int | float), key, value, "text; in a YAML file, put it in quotes")
    require(kind is not bool or value is None or value in (0, 1) or isinstance(value, str), key, value, rule)
    if _has_kind(value, kind):  # OmegaConf takes 10 ms a key
        return copy(value)
    if value is None and getattr(schema, name, "no plain default") is None:
        return None
    try:
        typed = OmegaConf.structured(schema)
        OmegaConf.update(typed, name, None if value == "" else list(value) if isinstance(value, tuple) else value)
        return getattr(OmegaConf.to_object(typed), name)
    except (OmegaConfBaseException, ValueError):
        raise ConfigError(
            f"{key} is {str(given) if isinstance(given, Text) else given!r}, but must be {rule}."
        ) from None


def _has_kind(value: Any, kind: Any) -> bool:
    """Whether it plainly needs no conversion, as most values of a saved config."""
    if kind == list[int]:
        return type(value) is list and all(type(item) is int for item in value)
    if typing.get_origin(kind) is dict:
        return type(value) is dict and not value
    return type(value) is kind and kind in (int, float, bool)


def _parse_yaml(key: str, text: str) -> Any:
    try:
        return OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))["value"]  # type: ignore[index, call-overload]
    except (yaml.YAMLError, OmegaConfBaseException):
        raise ConfigError(
            f"{key} is {str(text)!r}, which is not a valid value. Check its brackets and quotes."
        ) from None
