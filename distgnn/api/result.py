"""What a run returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any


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


@dataclass(frozen=True)
class Result:
    """The scores of the model at the best validation epoch, by metric. They are empty unless `finished`.

    `run_dir` is a Path, or the URL of a run on S3.
    """

    run_dir: Any
    step: int
    finished: bool
    best_epoch: int | None = None
    valid: Scores = field(default_factory=Scores)
    test: Scores = field(default_factory=Scores)

    @classmethod
    def of_finished(cls, run_dir: Any, record: Mapping[str, Any]) -> Result:
        """`record` is what result.json holds."""
        valid, test = Scores(record["valid"]), Scores(record["test"])
        return cls(run_dir, record["step"], finished=True, best_epoch=record["best_epoch"], valid=valid, test=test)
