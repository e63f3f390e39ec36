"""Training and predicting from Python."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from distgnn.api.defaults import choose_data_keys
from distgnn.api.predictions import predict
from distgnn.api.resolve import given_keys, resolve_config
from distgnn.api.result import Result
from distgnn.api.run import Run
from distgnn.api.run_data import store_spec_without_run
from distgnn.cluster.stores import StoreSpec
from distgnn.config import Overrides
from distgnn.data.reverses import has_unasked_reverses
from distgnn.graph import Store

__all__ = ["Result", "Run", "predict", "prepare", "train"]


def train(
    config: str | os.PathLike[str] | None = None,
    overrides: Overrides = None,
    *,
    model: Any = None,
    loss: Callable[..., Any] | None = None,
    optimizer: Callable[..., Any] | None = None,
    graph: Any = None,
) -> Result:
    """Do what `distgnn train` does.

    Args:
        config: The name of a shipped config, or a YAML file.
        overrides: A mapping such as `{"train.epochs": 5}`, or strings such as `"train.epochs=5"`.
        model: A class or function, called as `model(in_dim, out_dim, **model.args)`, or a module to train a copy of.
        loss: Returns one loss per example, from outputs and labels, or from edges' and their negatives' scores.
        optimizer: A class or function, called with the parameters.
        graph: Data in memory, in place of the config's: a `Dataset`, a PyG `Data`, or what `prepare` returns.
    """
    with Run(config, overrides, model=model, loss=loss, optimizer=optimizer, graph=graph) as run:
        return run.finish()


def prepare(config: str | os.PathLike[str] | None = None, overrides: Overrides = None) -> Store:
    """Return the config's data, as an own loop takes it: its `graph`, `features`, `labels` and `splits`."""
    resolved, resumed = resolve_config(config, overrides)
    store = store_spec_without_run(resolved, None if resumed is None else resumed.checkpoint).obtain()
    if resumed is None and has_unasked_reverses(store, resolved.data):  # an own loop expects the edges as they are
        resolved.data.reverse = False
        store = store_spec_without_run(resolved, None).obtain()
    return store


def store_spec_of(config: str | os.PathLike[str] | None, overrides: Overrides) -> StoreSpec:
    """The store that `train` would use with these keys."""
    resolved, resumed = resolve_config(config, overrides)
    if resumed is None:
        choose_data_keys(resolved, given_keys(config, overrides))
    return store_spec_without_run(resolved, None if resumed is None else resumed.checkpoint)
