"""The `data` keys of a graph that `predict` reads in a run's encoding: where it is, and nothing that is fitted."""

from dataclasses import asdict, replace
from typing import Any

from distgnn.config import Config, compose, parse_overrides
from distgnn.data.config import TEXT_KEYS, DataConfig, is_array_file
from distgnn.data.ogb_catalog import lookup
from distgnn.errors import ConfigError

WHOLE_SOURCES = {"path", "name", "generate"}
TABLE_SOURCES = {"tables", "schema", "edges", "nodes", "features"}
# What else may be said of a new graph. Everything else is in the encoding.
READING_KEYS = {"root", "mirror", "cache", "random_edge_seed", "src", "dst", "id", "label", "unknown_nodes", *TEXT_KEYS}


def named_sources(given: dict[str, Any]) -> set[str]:
    """Those of the user's `data.*` keys that say where a graph is."""
    return {key.split(".")[1] for key in given} & (WHOLE_SOURCES | TABLE_SOURCES)


def new_graph_keys(run: DataConfig, encoding: dict[str, Any], given: dict[str, Any], in_memory: bool) -> DataConfig:
    """What the user does not name stays the run's, as its files are now."""
    named = named_sources(given)
    if "tables" in encoding and named & {"edges", "nodes"}:
        raise ConfigError("The run was trained on a database. Name a newer one with data.tables.")
    new = DataConfig(
        cache=run.cache,
        root=run.root,
        mirror=run.mirror,
        unknown_nodes=run.unknown_nodes,
        random_edge_seed=run.random_edge_seed,
        undirected=run.undirected,
    )
    if new.undirected is None and run.name is not None:
        new.undirected = lookup(run.name).undirected
    if "generate" in named:
        new.generate = run.generate
    if not named and not in_memory:
        new = replace(new, path=run.path, name=run.name, generate=run.generate)
        if run.edges is None and run.tables is None:
            new.split = run.split
    if not in_memory and not named & WHOLE_SOURCES:
        new = _with_tables_that_stay(new, run, named)

    keys = compose(Config, parse_overrides({"data": asdict(new)}), given).data.absolute()
    if not in_memory and not any(getattr(keys, source) for source in (*WHOLE_SOURCES, "tables", "edges")):
        raise ConfigError("The run was trained on a graph in memory. Give one again, as distgnn.predict(graph=...).")
    keys = _without_fitted_keys(keys, run, encoding, given)
    keys.check(in_memory)
    return keys


def _with_tables_that_stay(new: DataConfig, run: DataConfig, named: set[str]) -> DataConfig:
    """One table may be new and the other not. One that stays is read as it was."""
    if run.tables is not None and not named & {"edges", "nodes"}:
        paths = {name: {"path": path} for name in run.schema if (path := run.table_keys(name).path) is not None}
        kept = {key: getattr(run, key) for key in TEXT_KEYS}
        return replace(new, tables=run.tables, schema={} if "tables" in named else paths, undirected=None, **kept)
    new = replace(new, edges=run.edges, nodes=run.nodes)
    if "nodes" not in named:
        new.features = [name for name in run.listed("features") if is_array_file(name)]
    if "edges" not in named:
        new.header = run.header
    if "edges" not in named or (run.nodes is not None and "nodes" not in named):
        new = replace(new, decimal=run.decimal, quotes=run.quotes, text_encoding=run.text_encoding)
    return new


def _without_fitted_keys(
    keys: DataConfig, run: DataConfig, encoding: dict[str, Any], given: dict[str, Any]
) -> DataConfig:
    """A key that training settled may be repeated, but not changed."""
    free = WHOLE_SOURCES | TABLE_SOURCES | READING_KEYS
    if keys.edges is None and keys.tables is None:  # OGB's layout comes with splits to choose from
        free.add("split")
    if "undirected" not in encoding:
        free.add("undirected")
    for name in sorted({key.split(".")[1] for key in given} - free):
        asked, settled = getattr(keys, name), encoding.get(name) if name == "undirected" else getattr(run, name)
        if name == "target" and asked in (settled, encoding.get("target")):
            asked = settled
        elif name == "target" and "tables" in encoding:
            raise ConfigError(f"The run predicts {encoding['target']}. Name new rows of that kind as questions=FILE.")
        if asked != settled:
            raise ConfigError(
                f"data.{name} is {asked!r}, but a new graph is encoded as the run's was, with {settled!r}, and has no "
                "splits or time cuts. Leave that key out."
            )
        keys = replace(keys, **{name: getattr(DataConfig(), name)})
    return keys
