"""What OGB's own table says about its node data sets."""

import csv
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from distgnn.errors import ConfigError, require_choice


@dataclass(frozen=True)
class OgbEntry:
    name: str
    url: str
    zip_folder: str
    split: str
    undirected: bool
    metric: str
    labels: int  # per node

    @property
    def folder(self) -> str:
        return self.name.replace("-", "_")


def lookup(name: str) -> OgbEntry:
    # Read as a file, because importing ogb takes seconds and asks PyPI for updates.
    spec = find_spec("ogb")
    if spec is None or spec.origin is None:
        raise ConfigError(f"data.name={name} needs the ogb package. Run `pip install ogb`, or set data.name=null.")
    with (Path(spec.origin).parent / "nodeproppred" / "master.csv").open(newline="") as file:
        keys, *columns = zip(*csv.reader(file), strict=True)
    facts = {column[0]: dict(zip(keys, column, strict=True)) for column in columns}
    require_choice("data.name", name, [key for key in facts if facts[key]["is hetero"] == "False"])
    row = facts[name]
    metric = {"acc": "accuracy", "rocauc": "auroc"}[row["eval metric"]]
    undirected = row["add_inverse_edge"] == "True"
    return OgbEntry(name, row["url"], row["download_name"], row["split"], undirected, metric, int(row["num tasks"]))
