"""Finds a database's tables, and what the config says of each."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from distgnn.data.config import DataConfig, TableKeys
from distgnn.data.tables.names import TIMES
from distgnn.data.tables.table import Table
from distgnn.data.tables.values import Values
from distgnn.errors import ConfigError, DataError, suggest
from distgnn.graph.column_names import plain_name

TABLE_SUFFIX = re.compile(r"(?i)(\.(csv|tsv|tab|psv|txt|dat|parquet|pq))(\.(gz|bz2|xz|zst|lz4|zip))?$|\.zip$")
PROSE = re.compile(r"(?i)(read_?me|licen[cs]e|notes?|changelog|requirements|todo|copying)(\.txt)?")


@dataclass
class Source:
    """One table. Its columns are copied to `scratch` when more than its first rows is first needed."""

    name: str
    path: str
    keys: TableKeys
    config: DataConfig
    scratch: Path

    @cached_property
    def table(self) -> Table:
        self.scratch.mkdir(exist_ok=True)
        expected = [name for name in (self.keys.id, self.keys.time, *self.keys.links, *TIMES) if name]
        table = Table(self.path, self.config, ["id"], self.config.header is not False, expected, splits_by_file=True)
        table.leave_out([table.column(name, self.key("skip")) for name in self.keys.skipped_columns or ()])
        return table

    @cached_property
    def head(self) -> Values:
        return Values.of_head(self.table)

    @cached_property
    def values(self) -> Values:
        return Values.of_columns(self.table, self.table.names, self.scratch / "table")

    def key(self, name: str) -> str:
        """The config key, such as data.schema.orders.time for "time"."""
        return f"data.schema.{self.name}.{name}"


def table_paths(config: DataConfig) -> tuple[dict[str, str], list[str]]:
    """Each table's file, folder or pattern, in order of the names; and what else the folder has. No table is read."""
    found: dict[str, list[Path]] = {}
    strays = []
    for path in _entries(config):
        if _is_table(path):
            found.setdefault(TABLE_SUFFIX.sub("", path.name).replace(".", "_"), []).append(path)
        else:
            strays.append(path.name)
    paths = {}
    for name, files in found.items():
        keys = config.table_keys(name)
        if len(files) > 1 and keys.path is None and not keys.skip:
            raise DataError(
                f"{files[0]} and {files[1].name} are both the table {name}. "
                f"Remove one, or set data.schema.{name}.path to the right one."
            )
        paths[name] = str(files[0].resolve())
    for given in config.schema:
        known, keys = name_among(given, list(paths)), config.table_keys(given)
        if keys.path is None and known is None and not keys.skip:
            raise ConfigError(
                f"data.schema.{given} names no table: there are {', '.join(paths) or 'none'}.{suggest(given, paths)} "
                f"To add one, set data.schema.{given}.path."
            )
        if keys.path == "none":
            paths.pop(known or given, None)
        elif keys.path is not None:
            paths[known or given] = keys.path
    used = {Path(path).name for path in paths.values()}
    return dict(sorted(paths.items())), [name for name in strays if name not in used]


def name_among(given: str, names: list[str]) -> str | None:
    """The table that the user's spelling means."""
    return given if given in names else next((name for name in names if plain_name(name) == plain_name(given)), None)


def _entries(config: DataConfig) -> list[Path]:
    try:
        return sorted(path for path in Path(str(config.tables)).iterdir() if not path.name.startswith((".", "_", "~$")))
    except OSError as error:
        raise DataError(
            f"data.tables {config.tables} cannot be listed: {error.strerror}. Name a local folder that has the tables."
        ) from None


def _is_table(path: Path) -> bool:
    """A folder is one if it holds nothing but parts. A run's folder, say, has other files too."""
    if not path.is_dir():
        is_named_so = TABLE_SUFFIX.search(path.name) is not None and PROSE.fullmatch(path.name) is None
        return is_named_so and path.is_file() and path.stat().st_size > 0
    has_parts = False
    for file in path.rglob("*"):
        if file.is_file() and not any(part.startswith((".", "_")) for part in file.relative_to(path).parts):
            if not (TABLE_SUFFIX.search(file.name) or re.match(r"part|\d", file.name)) or file.suffix == ".bin":
                return False
            has_parts = True
    return has_parts
