"""The `data` section of a config."""

import os
from collections.abc import Collection, Iterable, Iterator
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from distgnn.data.generator import GeneratorConfig
from distgnn.data.ogb_catalog import lookup
from distgnn.errors import ConfigError, require, require_choice, suggest
from distgnn.graph.column_names import plain_name

SOURCE_KEYS = ("path", "tables", "edges", "generate", "name")
TEXT_KEYS = ("header", "decimal", "quotes", "text_encoding")
FEATURE_KEYS = ("features", "categorical", "edge_features", "structural", "scale")
COLUMN_KEYS = ("src", "dst", "id", "label", "features", "categorical", "relation", "node_time")
TABLE_KEYS = ("nodes", "bipartite", *COLUMN_KEYS, *TEXT_KEYS)
CUT_KEYS = ("train_until", "valid_until", "test_until")
LABEL_KEYS = ("label", "label_kind", "unlabelled", "positive")
PLACE_KEYS = ("cache", "root", "mirror", "random_edge_seed")  # these never change what is stored
LISTS = ("label", "unlabelled", "features", "categorical", "edge_features")
NOT_OF_DATABASES = {
    "data.tables has all tables": ("edges", "nodes"),
    "each of data.tables has its own, as in data.schema.TABLE.id and data.schema.TABLE.features": (
        "id",
        "features",
        "edge_features",
    ),
    "it is for data.edges, not for data.tables": ("bipartite", "relation", "repeats", "unknown_nodes", "undirected"),
}


@dataclass(frozen=True)
class TableKeys:
    """What `data.schema.TABLE` says. None leaves a key to be inferred, and "none" says that there is no such thing."""

    path: str | None = None
    id: str | None = None
    time: str | None = None
    links: dict[str, str] = field(default_factory=dict)
    features: list[str] | None = None
    skip: bool | None = None
    skipped_columns: list[str] | None = None  # where `skip` has names

    @classmethod
    def parse(cls, given: Any, key: str) -> "TableKeys":
        known = ("path", "id", "time", "links", "features", "skip")
        require(isinstance(given, dict | None), key, given, f"a section with some of the keys {', '.join(known)}")
        values: dict[str, Any] = {}
        for name, value in (given or {}).items():
            if name not in known:
                raise ConfigError(f"{key}.{name} is not a config key.{suggest(name, known)}")
            if value is None:
                continue
            if name == "skip" and isinstance(value, bool):
                values[name] = value
            elif name == "links":
                require(isinstance(value, dict), f"{key}.links", value, "a section, as in links.COLUMN=TABLE")
                values[name] = dict(_links(value, f"{key}.links"))
            elif name == "id" and isinstance(value, list):
                raise ConfigError(f"{key}.id must be one column. For a key of several, set it to none: its links stay.")
            elif name in ("features", "skip"):
                names = value if isinstance(value, list) else _name(value, f"{key}.{name}").split(",")
                names = [] if names == ["none"] else [_name(each, f"{key}.{name}") for each in names]
                values["skipped_columns" if name == "skip" else name] = names
            else:
                values[name] = _name(value, f"{key}.{name}")
        return cls(**values)


def _name(value: Any, key: str) -> str:
    require(isinstance(value, str | int) and not isinstance(value, bool), key, value, "one name, or none")
    return str(value).strip()


def _links(given: dict[str, Any], key: str) -> Iterator[tuple[str, str]]:
    for column, value in given.items():
        if isinstance(value, dict):  # the column's name has a dot
            yield from ((f"{column}.{rest}", table) for rest, table in _links(value, f"{key}.{column}"))
        elif value is not None:
            yield column, _name(value, f"{key}.{column}")


@dataclass
class DataConfig:
    path: str | None = None
    """A store, or a folder in OGB's raw layout. It takes the place of tables, `data.generate` and a download."""
    name: str | None = None
    """An OGB data set, such as `ogbn-products` or `ogbl-citation2`. Sets the defaults, and scores as OGB does."""
    root: str = "dataset"
    """Where `data.name` is looked for and downloaded to, as `ogb` does."""
    mirror: str | None = None
    """A URL that serves OGB's zip files, in place of OGB's own."""
    generate: GeneratorConfig | None = None
    """Train on a generated graph."""
    tables: str | None = None
    """A folder of related tables, or in Python a mapping of names to data frames. See [Tables](tables.md#databases)."""
    schema: dict[str, Any] = field(default_factory=dict)
    """Overrules what is inferred, by `TABLE.` and `path`, `id`, `time`, `links.COLUMN`, `features` or `skip`."""
    edges: str | None = None
    """The edge table: a file, a folder, a pattern such as `parts/*.csv`, or a data frame. See [Tables](tables.md)."""
    nodes: str | None = None
    """The node table. Without it, the nodes are those that the edges name."""
    src: str | None = None
    """The edge table's column of sources. Default: inferred."""
    dst: str | None = None
    """The edge table's column of targets. Default: inferred."""
    id: str | None = None
    """The node table's column of ids. Default: inferred."""
    bipartite: bool | None = None
    """Whether an edge's two ends are different kinds of node. Default: inferred."""
    relation: str | None = None
    """The edge table's column of edge types, or `none`. Default: for links without times, one such as `relation`."""
    target: str | None = None
    """What is predicted: one of `data.tables`, or a `HeteroData`'s node or edge type. Default: inferred."""
    label: list[str] = field(default_factory=list)
    """The column to predict, several columns of 0 and 1, or a `.npy` file. For `train.task=edge`, of the edge table."""
    label_kind: str | None = None
    """`class`, `number` (regression) or `several` (lists such as `a|b`). Default: inferred."""
    unlabelled: list[str] = field(default_factory=list)
    """Labels that mean "no label", such as `unknown`, besides empty cells and NaN."""
    positive: str | None = None
    """The class of interest, of two. Default: 1, true or yes where the other is its opposite, or else the rarer."""
    features: list[str] = field(default_factory=list)
    """Node columns and `.npy` files, or `none`. Default: every other column that is safe to use."""
    categorical: list[str] = field(default_factory=list)
    """Node columns whose values are categories even if they look like numbers."""
    edge_features: list[str] = field(default_factory=list)
    """The edge columns that models get, or `none`. Default: those that are safe to use."""
    structural: bool | None = None
    """Add features made from degrees. Default: only if there are no others, and never for links."""
    scale: bool = True
    """Give the features of tables mean 0 and deviation 1 over the training nodes."""
    unknown_nodes: str = "error"
    """For an edge to an id that the node table lacks: `error`, `drop` the edge, or `add` the node."""
    repeats: str = "keep"
    """`keep` repeated edges, or `sum` them into one, with their number as the edge data `count`."""
    header: bool | None = None
    """Whether an edge table in text has a header. Default: inferred."""
    decimal: str | None = None
    """The decimal mark of text tables, `point` or `comma`. Default: inferred."""
    quotes: str | None = None
    """How a quoted cell holds a quote: `doubled` or `backslash`. With `none`, quotes are text. Default: `doubled`."""
    text_encoding: str | None = None
    """Such as `cp1252` or `utf-16`. Default: UTF-8."""
    undirected: bool | None = None
    """Edges run both ways. Default: as the file or OGB says, or else false."""
    reverse: bool | None = None
    """Give a directed graph each relation's reverse, as a relation of its own. Default: for the default model."""
    split: str | None = None
    """A table's column of `train`, `valid` and `test`, or `random`; or the folder under `split/`. Default: inferred."""
    valid_share: float | None = None
    """The share to validate on; of a given training split that has none. Default: 0.2, or 0.05 for links."""
    test_share: float | None = None
    """The share to test on. Default: 0.2, or 0.1 for links."""
    split_seed: int = 0
    """Keys a random split, and the non-edges that links are scored against."""
    time: str | None = None
    """The edge table's column of times, as numbers or dates, or `none`. Default: inferred."""
    node_time: str | None = None
    """The node table's column of the times at which nodes appeared. Default: each one's first edge."""
    train_until: float | int | str | None = None
    """Training sees only what is before this time. Default: from the shares."""
    valid_until: float | int | str | None = None
    """Validation sees only what is before this time."""
    test_until: float | int | str | None = None
    """No example sees anything from this time on."""
    label_delay: float | int | str | None = None
    """How long after its row a label of `data.target` is known, such as `0` or `30d`. It then becomes an input."""
    random_edge_seed: int | None = None
    """Add generated edge data: `prob`, uniform in [0, 1) with half set to 0, and `mask`, which is `prob > 0.2`."""
    cache: str | None = None
    """Where prepared stores go. Default: `distgnn` in `$XDG_CACHE_HOME` or `~/.cache`."""

    def check(self, has_own: bool = False) -> None:
        """`has_own` says that the data is already in memory."""
        if self.tables is not None:
            self._check_database()
        elif self.edges is None:
            self.refuse(TABLE_KEYS, "it describes tables, but data.edges is not set")
            if self.time != "none":
                self.refuse(["time"], "it names a column, but data.edges is not set")
        if self.tables is None:
            self.refuse(["schema"], "it describes data.tables, which is not set")
        if not has_own and all(getattr(self, key) is None for key in SOURCE_KEYS):
            raise ConfigError(
                "No data is given. Set data.tables to a folder of tables, data.edges and data.nodes to two, data.path "
                "to a store or to a folder in OGB's raw layout, or data.name to an OGB data set, or try config=demo. "
                "docs/data.md says how to get Cora."
            )
        if self.name is not None:
            lookup(self.name)
            require(self.generate is None, "data.name", self.name, "null with data.generate")
            require(self.edges is None, "data.name", self.name, "null with data.edges")
            require(self.tables is None, "data.name", self.name, "null with data.tables")
        if self.generate is not None:
            self.generate.check("data.generate.")
        seed = self.random_edge_seed
        require(seed is None or 0 <= seed < 2**63, "data.random_edge_seed", seed, "at least 0 and below 2**63")
        web = self.mirror is None or self.mirror.startswith(("http://", "https://"))
        require(web, "data.mirror", self.mirror, "an http or https URL")
        self._check_reading()
        self._check_split()

    def _check_database(self) -> None:
        for reason, keys in NOT_OF_DATABASES.items():
            self.refuse([key for key in keys if getattr(self, key) is not False], reason)
        for name, given in self.schema.items():
            TableKeys.parse(given, f"data.schema.{name}")

    def table_keys(self, table: str) -> TableKeys:
        """A later spelling of the table's name, such as the command line's, goes before an earlier one."""
        merged: dict[str, Any] = {}
        for name, given in self.schema.items():
            if plain_name(name) == plain_name(table):
                keys = asdict(TableKeys.parse(given, f"data.schema.{name}"))
                keys["links"] = merged.get("links", {}) | keys["links"]
                merged |= {key: value for key, value in keys.items() if value is not None}
        return TableKeys(**merged)

    def _check_reading(self) -> None:
        require_choice("data.unknown_nodes", self.unknown_nodes, ("error", "drop", "add"))
        require_choice("data.repeats", self.repeats, ("keep", "sum"))
        require_choice("data.label_kind", self.label_kind or "class", ("class", "number", "several"))
        require_choice("data.decimal", self.decimal or "point", ("point", "comma"))
        require_choice("data.quotes", self.quotes or "doubled", ("doubled", "backslash", "none"))
        try:
            "".encode(self.text_encoding or "utf-8")
        except (LookupError, ValueError):
            require(False, "data.text_encoding", self.text_encoding, "an encoding, such as utf-8 or cp1251")

    def _check_split(self) -> None:
        require(0 <= self.split_seed < 2**63, "data.split_seed", self.split_seed, "at least 0 and below 2**63")
        for key in ("valid_share", "test_share"):
            require(0 <= (getattr(self, key) or 0) < 1, f"data.{key}", getattr(self, key), "at least 0 and below 1")
        if self.time == "none":
            self.refuse(("node_time", "label_delay", *CUT_KEYS), "data.time=none ignores time")
        if (self.train_until is None) != (self.valid_until is None):
            raise ConfigError("Time cuts need both data.train_until and data.valid_until. Set both, or no cut at all.")

    def given(self) -> dict[str, Any]:
        """The keys that decide what is stored, where they are not at their defaults."""
        values, defaults = asdict(self) | {key: self.listed(key) for key in LISTS}, asdict(DataConfig())
        return {key: value for key, value in values.items() if value != defaults[key] and key not in PLACE_KEYS}

    def refuse(self, keys: Iterable[str], reason: str) -> None:
        """Called wherever `keys` turn out to have nothing to act on, so that none is ever ignored."""
        given = self.given()
        for key in keys:
            if key in given:
                raise ConfigError(f"data.{key}={given[key]} would have no effect: {reason}. Leave that key out.")

    def listed(self, key: str) -> list[str]:
        """The names under one of `LISTS`."""
        value = getattr(self, key) or []
        if isinstance(value, str):
            return [value]
        return [] if value == ["null"] else value

    def shares(self, task: str, given: Collection[str] | None = None) -> tuple[float, float]:
        """Of validation and test. `given` names the splits that are not empty, where the data comes with a split."""
        valid, test = (0.05, 0.1) if task == "link" else (0.2, 0.2)
        if given is not None:
            valid, test = 0, 0
            if "valid" not in given:
                valid = 0.2 if task == "node" else 0.05
            keys = [f"{name}_share" for name in given]
            self.refuse(keys, "that split is given already, and only data.split=random draws it anew")
        valid = valid if self.valid_share is None else self.valid_share
        test = test if self.test_share is None else self.test_share
        require(valid + test < 1, "data.valid_share + data.test_share", valid + test, "below 1")
        return valid, test

    def absolute(self) -> "DataConfig":
        """A copy that means the same from any working folder. URLs stay as they are."""

        def resolved(path: str) -> str:
            return path if "://" in path else str(Path(os.path.expanduser(path)).resolve())  # noqa: PTH111 - never raises

        copy = replace(self, schema=deepcopy(self.schema))
        for keys in copy.schema.values():
            if isinstance(keys, dict) and keys.get("path") not in (None, "none"):
                keys["path"] = resolved(str(keys["path"]))
        for key in ("path", "root", "cache", "tables", "edges", "nodes"):
            if (path := getattr(self, key)) is not None:
                setattr(copy, key, resolved(path))
        for key in ("label", "features"):
            setattr(copy, key, [resolved(name) if is_array_file(name) else name for name in self.listed(key)])
        return copy


def is_array_file(name: str) -> bool:
    return name.lower().endswith(".npy")
