"""The names of the metrics that `eval.metric` takes. Each task says which of them it has."""

import re

from distgnn.errors import ConfigError, require, suggest

OF_LABELS = ("accuracy", "auroc", "average_precision", "f1", "precision@K", "rmse", "mae")
OF_LISTS = ("recall@K", "ndcg@K")
METRICS = (*OF_LABELS, "mrr", "hits@K", *OF_LISTS)


def family(name: str) -> str:
    """`precision@K` for `precision@100`, and any other name as it is."""
    return re.sub(r"@[0-9]+\Z", "@K", name)


def cutoff(name: str) -> int:
    """The K of a name such as `hits@K`."""
    return int(name.partition("@")[2])


def check_metric(key: str, name: str) -> None:
    if family(name) not in METRICS:
        hint = suggest(family(name.lower()), METRICS)
        raise ConfigError(f"{key} is {name!r}, but must be one of {', '.join(METRICS)}.{hint}")
    if "@" in name:
        holds = re.fullmatch(r".*@[1-9][0-9]{0,17}", name) is not None
        require(holds, key, name, f"given a K of at least 1, as in {name.partition('@')[0]}@100")


def is_of_lists(name: str) -> bool:
    """Whether it judges each source's list of its best K links."""
    return family(name) in OF_LISTS


def lower_is_better(name: str) -> bool:
    return name in ("rmse", "mae")
