"""What a run returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from itertools import islice
from typing import Any

import yaml


class Scores(dict[str, float]):
    """A split's deciding metric. Any other that applies can be looked up by name, and `all` lists them all."""

    def __init__(self, scores: Any = ()) -> None:
        self.all: dict[str, float] = dict(scores)
        super().__init__(islice(self.all.items(), 1))

    def __missing__(self, metric: str) -> float:
        return self.all[metric]

    def __contains__(self, metric: object) -> bool:
        return metric in self.all

    def get(self, metric: str, default: Any = None) -> Any:
        return self.all.get(metric, default)


# PyYAML goes by an object's exact type.
yaml.SafeDumper.add_representer(Scores, yaml.SafeDumper.represent_dict)
yaml.Dumper.add_representer(Scores, yaml.Dumper.represent_dict)


@dataclass(frozen=True)
class Result:
    """The scores of the model at the best validation epoch, by metric. They are empty unless `finished`.

    Attributes:
        run_dir: A Path, or the URL of a run on S3.
        metric: The one that decides, and `lower_is_better` its direction.
        guessing: That metric, by split, for always giving the same answer.
        without_graph: The same for a model of the examples' own columns, which `without_graph_method` describes.
        graph_gain: By split, how far the run is ahead of the better of those two. Below 0, it is behind.
        too_early: The `key` to raise and the `reason`, if training seems to have ended too early.
    """

    run_dir: Any
    step: int
    finished: bool
    best_epoch: int | None = None
    valid: Scores = field(default_factory=Scores)
    test: Scores = field(default_factory=Scores)
    metric: str | None = None
    lower_is_better: bool = False
    guessing: dict[str, float] = field(default_factory=dict)
    without_graph: dict[str, float] = field(default_factory=dict)
    without_graph_method: str | None = None
    graph_gain: dict[str, float] = field(default_factory=dict)
    too_early: dict[str, str] | None = None

    @classmethod
    def of_finished(cls, run_dir: Any, record: Mapping[str, Any]) -> Result:
        """`record` is what result.json holds."""
        saved = {each.name: record[each.name] for each in fields(cls) if each.name in record}
        saved |= {"valid": Scores(record["valid"]), "test": Scores(record["test"])}
        return cls(run_dir, finished=True, **saved)
