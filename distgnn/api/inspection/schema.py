"""A database's schema, as YAML that a config takes."""

import json
import re
from collections.abc import Iterator
from typing import Any

from distgnn.data.schema import QUESTIONS, TableSchema
from distgnn.graph import Store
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
    keys = manifest["keys"]
    yield "data:", ""
    for key in ("tables", "target", "label", "split"):
        if key in keys:
            yield f"  {key}: {_yaml(keys[key])}", ""
    yield "  schema:", ""
    paths = {name: given["path"] for name, given in keys.get("schema", {}).items() if given and given.get("path")}
    for name, saved in encoding["tables"].items():
        schema = TableSchema(**saved)
        yield f"    {_yaml(name)}:", f"{manifest['rows'][name]:,} {schema.role}"
        if name in paths or not schema.has_file:
            yield f"      path: {_yaml(paths.get(name, 'none'))}", "" if schema.has_file else "the ids that keys name"
        if schema.has_file:
            yield from _table_lines(name, schema, manifest)
    for name, reason in manifest["left_out"].items():
        yield f"    {_yaml(name)}:", reason
        yield "      skip: true", ""


def _table_lines(name: str, schema: TableSchema, manifest: dict[str, Any]) -> Iterator[Line]:
    yield f"      id: {_yaml(schema.id or 'none')}", ""
    is_inherited = name in manifest.get("inherited_times", [])
    yield f"      time: {_yaml(schema.time or 'none')}", "that of the rows that it points to" if is_inherited else ""
    if schema.links:
        yield "      links:", ""
    for column, parent in schema.links.items():
        yield f"        {_yaml(column)}: {_yaml(parent)}", _matches(manifest.get("links", {}).get(name, {}).get(column))
    if schema.role != QUESTIONS:
        yield f"      features: {_yaml([feature['column'] for feature in schema.features] or 'none')}", ""


def _matches(counts: dict[str, int] | None) -> str:
    if counts is None or counts["rows"] == 0:
        return ""
    lacking = [f"{counts[reason]:,} {reason}" for reason in ("empty", "dangling") if counts[reason]]
    tenths = 1000 * (counts["rows"] - counts["empty"] - counts["dangling"]) // counts["rows"]  # so 100% means all
    return ", ".join([f"{tenths / 10:g}% match", *lacking])


def _yaml(value: str | list[str]) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    is_plain = re.fullmatch(r"[A-Za-z_/][\w/.-]*", value) and value.lower() not in YAML_WORDS
    return value if is_plain else json.dumps(value.replace("${", "\\${"), ensure_ascii=not value.isprintable())
