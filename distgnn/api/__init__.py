"""Training from Python."""

from __future__ import annotations

import os

from distgnn.api.resolve import resolve_config
from distgnn.api.run import Result, Run
from distgnn.config import Overrides
from distgnn.data.prepare import prepare_store
from distgnn.graph import Store

__all__ = ["Result", "Run", "prepare", "train"]


def train(config: str | os.PathLike[str] | None = None, overrides: Overrides = None) -> Result:
    """Do what `distgnn train` does.

    Args:
        config: The name of a shipped config, or a YAML file.
        overrides: A mapping such as `{"train.epochs": 5}`, or strings such as `"train.epochs=5"`.
    """
    with Run(config, overrides) as run:
        return run.finish()


def prepare(config: str | os.PathLike[str] | None = None, overrides: Overrides = None) -> Store:
    """Return the config's data, as `train` would read it: its `graph`, `features`, `labels` and `splits`."""
    return prepare_store(resolve_config(config, overrides)[0].data)
