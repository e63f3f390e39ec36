"""A database's schema, as YAML that a config takes."""

import json
import re
from collections.abc import Iterator
from typing import Any

from distgnn.data.config import DataConfig, TableKeys
from distgnn.data.schema import QUESTIONS, TableSchema
from distgnn.graph import Store
from distgnn.graph.column_names import plain_name
from distgnn.graph.folder import read_manifest

YAML_WORDS = ("true", "false", "yes", "no", "on", "off", "y", "n", "null")
Line = tuple[str, str]  # YAML, and a comment


def schema_lines(store: Store) -> list[str]:
    """No lines, unless the store is of `data.tables`."""
    if "tables" not in store.encoding:
        return []
    lines = list(_lines(store.encoding, read_manifest(store.path)))
    width = max(len(text) for text, comment in lines if comment)
    return [f"{text:{width}}  # {comment}" if comment else text for text, comment in lines] + [""]


def _lines(encoding: dict[str, Any], manifest: dict[str, Any]) -> Iterator[Line]:
    keys = dict(manifest["keys"])
    given = DataConfig(schema=keys.pop("schema", {}))
    yield "data:", ""
    yield from ((f"  {key}: {_yaml(value)}", "") for key, value in keys.items())
    yield "  schema:", ""
    for name, saved in encoding["tables"].items():
        yield f"    {_yaml(name)}:", f"{manifest['rows'][name]:,} {saved['role']}"
        for text, comment in _table_lines(name, TableSchema(**saved), given.table_keys(name), manifest):
            yield f"      {text}", comment
    for name, reason in manifest["left_out"].items():
        yield f"    {_yaml(name)}:", reason
        yield "      skip: true", ""


def _table_lines(name: str, schema: TableSchema, given: TableKeys, manifest: dict[str, Any]) -> Iterator[Line]:
    def column(plain: str | None) -> str:
        return str(manifest["spellings"].get(plain, plain or "none"))

    if not schema.has_file:
        yield "path: none", "the ids that the keys name"
        return
    if given.path is not None:
        yield f"path: {_yaml(given.path)}", ""
    if given.skip is False or given.skipped_columns:
        yield f"skip: {_yaml(given.skipped_columns or False)}", ""
    yield f"id: {_yaml(column(schema.id))}", ""
    origin = "that of the rows that it points to" if name in manifest.get("inherited_times", []) else ""
    if schema.owner is not None:
        origin = f"that of the row of {schema.owner} with the same {' and '.join(map(column, schema.owner_key))}"
    yield f"time: {_yaml(column(schema.time))}", origin
    links = schema.links | {plain_name(key): to for key, to in given.links.items() if to == "none"}
    if links:
        yield "links:", ""
    for key, parent in links.items():
        yield f"  {_yaml(column(key))}: {_yaml(parent)}", _matches(manifest["links"].get(name, {}).get(key))
    if schema.role != QUESTIONS:
        yield f"features: {_yaml([column(feature['column']) for feature in schema.features] or 'none')}", ""


def _matches(counts: dict[str, int] | None) -> str:
    if counts is None or counts["rows"] == 0:
        return ""
    lacking = [f"{counts[reason]:,} {reason}" for reason in ("empty", "dangling") if counts[reason]]
    tenths = 1000 * (counts["rows"] - counts["empty"] - counts["dangling"]) // counts["rows"]  # so 100% means all
    return ", ".join([f"{tenths / 10:g}% match", *lacking])


def _yaml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    is_plain = re.fullmatch(r"[A-Za-z_/][\w/.-]*", value) and value.lower() not in YAML_WORDS
    return value if is_plain else json.dumps(value.replace("${", "\\${"), ensure_ascii=not value.isprintable())
