"""Brings an earlier checkpoint up to date, so that its run goes on as it began."""

import json
import math
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from distgnn.data.ogb_catalog import lookup
from distgnn.graph import Outline

# What such a run had for each key whose default has changed or that is new. It applies where the run saved no value.
FORMAT_1_VALUES: dict[str, Any] = {
    "link.decoder": "dot",
    "model.embeddings": 0,
    "model.embedding_dropout": 0.0,
    "sampler.unbiased": False,
}


def migrated_config(saved: dict[str, Any], version: int) -> dict[str, Any]:
    config = deepcopy(saved)
    if config.get("sampler", {}).get("kind") == "neighbor":
        config["sampler"].setdefault("changed_pick", "quickselect")  # the only one, before there was this key
    if version > 1:
        return config
    for key, value in FORMAT_1_VALUES.items():
        section, name = key.split(".")
        if config.setdefault(section, {}).get(name) is None:
            config[section][name] = value
    if config.get("train", {}).get("task") != "link":
        del config["link"]  # unused, and so at the defaults of its day
    return config


def format_1_metric(store: Outline, encoding: dict[str, Any] | None, ogb_name: str | None) -> str:
    """The metric that such a run chose for itself. Only tables and data in memory had an `encoding`."""
    if ogb_name is not None and lookup(ogb_name).task == "link":
        return lookup(ogb_name).metric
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
    positive_share = float(np.mean(labels[labels >= 0] == 1))
    if positive_share < 0.2:
        return "average_precision"
    return "auroc" if positive_share > 0.8 else usual


def format_1_outputs(folder: Path | None, is_best: bool) -> dict[str, Any] | None:
    """What the final scoring of such a run recorded of its outputs. F1's threshold is for the best model alone."""
    if folder is None:
        return None
    try:
        outputs = json.loads((folder / "details.json").read_bytes())["outputs"]
        recorded = {key: outputs[key] for key in ("kind", "names", "mean", "scale", "threshold")}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    if not (is_best and (folder / "result.json").exists()):  # without a result, it has been trained on since
        recorded["threshold"] = None
    return recorded


def format_1_target(
    config: dict[str, Any],
    encoding: dict[str, Any] | None,
    outputs: dict[str, Any] | None,
    own_store: Callable[[], Outline | None],
) -> dict[str, Any] | None:
    """The description of such a run's task, for predicting. Its store is asked for only if nothing else tells."""
    metric = config.get("eval", {}).get("metric") or "unrecorded"
    if config.get("train", {}).get("task") == "link":
        return {"kind": "link", "metric": metric, "link": config["link"]}
    label = (encoding or {}).get("label", {})
    outputs = outputs or _outputs_of_label(label) or _outputs_of_store(own_store())
    if outputs is None:
        return None
    target = {"kind": outputs["kind"], "metric": metric, "names": outputs["names"]}
    if outputs["kind"] == "number":
        return target | {"mean": outputs["mean"], "scale": outputs["scale"]}
    target["label_type"] = label.get("type", "int64")
    if outputs["kind"] != "classes":
        target["threshold_logit"] = _logit(outputs.get("threshold"))
    return target


def _outputs_of_label(label: dict[str, Any]) -> dict[str, Any] | None:
    if label.get("kind") == "several":
        return {"kind": "labels", "names": label["names"]}
    if label.get("kind") == "class":
        return {"kind": "binary" if len(label["names"]) == 2 else "classes", "names": label["names"]}
    return None


def _outputs_of_store(store: Outline | None) -> dict[str, Any] | None:
    if store is None:
        return None
    if not store.regression:
        return _outputs_of_label({"kind": "several" if store.multilabel else "class", "names": store.class_names})
    numbers = store.seeds["train"].labels.astype(np.float64)
    mean, scale = float(numbers.mean()), float(numbers.std())
    return {"kind": "number", "names": store.class_names, "mean": mean, "scale": scale or 1.0}


def _logit(probability: float | None) -> float | None:
    """A probability that was rounded to 0 or 1 gets the log-odds at which that rounding begins."""
    if probability is None:
        return None
    return math.log(max(probability, 5e-324)) - math.log(max(1 - probability, 2**-53))
