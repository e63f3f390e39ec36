"""Brings a checkpoint of format 1 up to date, so that its run goes on as it began."""

from copy import deepcopy
from typing import Any

import numpy as np

from distgnn.graph import Outline

# What such a run had for each key whose default has changed or that is new. It applies where the run saved no value.
FORMAT_1_VALUES: dict[str, Any] = {
    "link.decoder": "dot",
    "sampler.unbiased": False,
}
REMOVED_KEYS: tuple[str, ...] = ()


def migrated_config(saved: dict[str, Any]) -> dict[str, Any]:
    config = deepcopy(saved)
    for key in REMOVED_KEYS:
        section, name = key.split(".")
        config.get(section, {}).pop(name, None)
    for key, value in FORMAT_1_VALUES.items():
        section, name = key.split(".")
        if config.setdefault(section, {}).get(name) is None:
            config[section][name] = value
    if config.get("train", {}).get("task") != "link":
        del config["link"]  # unused, and so at the defaults of its day
    return config


def format_1_metric(store: Outline, encoding: dict[str, Any] | None) -> str:
    """The metric that such a run chose for itself. Only tables and data in memory had an `encoding`."""
    if store.task == "link":
        return "auroc"
    if store.regression:
        return "rmse"
    usual = "auroc" if store.multilabel else "accuracy"
    if not encoding or not (store.multilabel or store.num_classes == 2):
        return usual
    scored = [store.seeds[name].labels for name in ("valid", "test") if len(store.seeds[name]) > 0]
    if not all(((labels == 0).any(0) & (labels == 1).any(0)).any() for labels in scored):
        return usual
    labels = store.seeds["train"].labels
    positive_share = np.count_nonzero(labels == 1) / max(np.count_nonzero(labels >= 0), 1)
    if positive_share < 0.2:
        return "average_precision"
    return "auroc" if positive_share > 0.8 else usual
