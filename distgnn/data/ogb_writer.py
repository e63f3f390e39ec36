"""Writes a generated graph in OGB's raw CSV layout."""

import gzip
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from distgnn._console import progress
from distgnn.data.generator import GeneratedGraph, GeneratorConfig
from distgnn.data.ogb_reader import GENERATED_MARK
from distgnn.errors import DataError
from distgnn.graph.store import SPLITS


def write_generated(config: GeneratorConfig, folder: Path) -> None:
    """`folder` appears whole or not at all."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise DataError(f"{folder} already exists. Name a new or empty folder.")
    graph, partial = GeneratedGraph(config), folder.absolute().with_name(f".{folder.absolute().name}.partial")
    try:
        edges = _write(partial / "raw/edge", (np.column_stack(part) for part in graph.edges()), config.edges)
        _write(partial / "raw/node-feat", (rows.round(5) for rows in graph.features()), config.nodes)
        columns: dict[str, Any] = {
            "raw/node-label": graph.labels,
            "raw/num-node-list": [config.nodes],
            "raw/num-edge-list": [edges],
            **{f"split/generated/{name}": graph.split(name) for name in SPLITS},
        }
        for name, values in columns.items():
            _write(partial / name, [np.reshape(values, (-1, 1))], len(values))
        (partial / GENERATED_MARK).write_text(f"This graph is generated, not real data.\n{config}\n")
        partial.replace(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _write(stem: Path, tables: Iterable[np.ndarray], expected: int) -> int:
    stem.parent.mkdir(parents=True, exist_ok=True)
    rows = 0
    with gzip.open(f"{stem}.csv.gz", "wb", compresslevel=1) as file, progress(f"writing {stem.name}", expected) as bar:
        for table in tables:
            text = pa.BufferOutputStream()
            columns = pa.table({str(i): np.ascontiguousarray(column) for i, column in enumerate(table.T)})
            pyarrow.csv.write_csv(columns, text, pyarrow.csv.WriteOptions(include_header=False))
            file.write(text.getvalue())
            rows += len(table)
            bar(rows)
    return rows
