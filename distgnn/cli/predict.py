"""The `predict` command."""

import re
from typing import Any

from distgnn.errors import ConfigError, require, suggest

OPTIONS = (
    "run",
    "out",
    "output",
    "nodes",
    "ids",
    "split",
    "at",
    "questions",
    "pairs",
    "top_k",
    "candidates",
    "relation",
)


def predict(settings: list[str]) -> None:
    """Write a run's predictions, scores or embeddings as Parquet or CSV.

    distgnn predict run=runs/a out=scores.csv
    distgnn predict run=runs/a out=risk.csv at=2024-06-01
    distgnn predict run=runs/a out=some.parquet nodes=ids.csv
    distgnn predict run=runs/a out=vectors.parquet output=embeddings
    distgnn predict run=runs/a out=new.csv data.nodes=new/accounts.csv data.edges=new/transfers.parquet

    output= is scores (the default), predictions, embeddings or explanations.
    nodes=FILE, ids=a,b,c or split=test limits the nodes.
    at= says when to ask, and questions=FILE has keys and a time in each row. data.tables= names newer tables.
    A link run takes pairs=FILE, or top_k=K with perhaps candidates=FILE. Triples also take relation=NAME.
    cluster.*, gpu.* and train.device say where to compute.
    """
    from distgnn import api
    from distgnn.config import parse_overrides

    overrides = parse_overrides(settings)
    options: dict[str, Any] = {key: str(overrides.pop(key)) for key in OPTIONS if key in overrides}
    for key in overrides:
        if "." not in key:
            raise ConfigError(
                f"{key} is not a setting of predict, which takes {', '.join(OPTIONS)}.{suggest(key, OPTIONS)}"
            )
    if not (options.get("run") and options.get("out")):
        raise ConfigError("Name a run and a file to write, as in run=runs/NAME out=scores.csv.")
    if "ids" in options:
        ids = options.pop("ids")
        require("nodes" not in options, "ids", ids, "left out with nodes=")
        options["nodes"] = [name.strip() for name in ids.split(",")]
    if "top_k" in options:
        top_k = options["top_k"]
        require(re.fullmatch(r"[0-9]{1,18}", top_k) is not None, "top_k", top_k, "an integer")
        options["top_k"] = int(top_k)
    print(api.predict(overrides=overrides, **options))
