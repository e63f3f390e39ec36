"""From a run to a file of predictions under the user's own ids."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn._console import progress, say
from distgnn.api.paths import expanded
from distgnn.api.predictor import Predictor
from distgnn.api.table_file import Columns, table_file
from distgnn.api.trained import Trained
from distgnn.config import Overrides, parse_overrides
from distgnn.data.config import DataConfig
from distgnn.data.tables import read_columns
from distgnn.data.tables.table import Table, id_column
from distgnn.errors import ConfigError, require, require_choice
from distgnn.graph.arrays import slices
from distgnn.graph.store import SPLITS
from distgnn.sampling.arguments import checked_int
from distgnn.storage import is_url

OUTPUTS = ("scores", "predictions", "embeddings")
NUMBERS_AT_ONCE = 1 << 23

Place = str | os.PathLike[str]


def predict(
    run: Place,
    out: Place,
    overrides: Overrides = None,
    *,
    output: str = "scores",
    nodes: Place | Iterable[Any] | None = None,
    split: str | None = None,
    pairs: Any = None,
    top_k: int | None = None,
    model: Any = None,
    graph: Any = None,
) -> Path:
    """Do what `distgnn predict` does, and return the file's path.

    Args:
        run: A run folder, for its best model, or a checkpoint.
        out: A Parquet, CSV or TSV file.
        overrides: Where to compute (`cluster.*`, `gpu.*`, `train.device`), and a new graph (`data.*`).
        output: `scores` for `id`, `prediction` and each class's probability; `predictions`; or `embeddings`.
        nodes: Ids, or a file of them. Default: all nodes.
        split: `train`, `valid` or `test`, for that split's nodes.
        pairs, top_k: For a link run: a file of pairs to score, or how many new links to find for each node.
        model: As given to `train`, if it cannot be imported by name.
        graph: Data in memory, as for `train`.
    """
    require_choice("output", output, OUTPUTS)
    require_choice("split", "test" if split is None else split, SPLITS)
    require(nodes is None or split is None, "split", split, "left out where nodes are listed")
    require(not is_url(out), "out", out, "a file on this host")
    top_k, path = None if top_k is None else checked_int("top_k", top_k, 1), expanded(out).absolute()
    trained = Trained.open(os.fspath(run), parse_overrides(overrides), graph is not None)
    is_link, layers = trained.config.train.task == "link", len(trained.config.sampler.fanouts)
    for key, value in {"pairs": pairs, "top_k": top_k}.items() if not is_link or output == "embeddings" else ():
        require(value is None, key, value, "left out, unless a link run is asked for scores")
    require(not is_link or split is None, "split", split, "left out for a link run, whose splits are edges")
    require(is_link or layers > 1 or output != "embeddings", "output", output, "scores for a model of one layer")
    _refuse_to_overwrite(path, trained, nodes, pairs)

    with table_file(path) as append, ExitStack() as stack:
        ids = None if nodes is None else _listed(nodes, trained)
        predictor = Predictor(trained, model, graph, path.parent, stack)
        rows = _rows_in(predictor, split) if ids is None else predictor.rows_of(*ids)
        if is_link and output != "embeddings":
            from distgnn.api.link_predict import link_rows

            parts = link_rows(predictor, rows, pairs, top_k)
        else:
            parts = _node_rows(predictor, np.arange(predictor.store.num_rows) if rows is None else rows, output)
        for columns in parts:
            append(columns)
    return path


def _refuse_to_overwrite(out: Path, trained: Trained, *files: Any) -> None:
    saved, data = trained.checkpoint.config["data"], trained.config.data
    downloads = f"{data.root}/*" if data.name or saved.get("name") else None
    folders = [folder for folder in (saved.get("path"), data.path, downloads) if folder]
    of_ogb = [f"{folder}/{part}/**/*" for folder in folders for part in ("raw", "split")]
    for given in (saved.get("nodes"), saved.get("edges"), data.nodes, data.edges, *of_ogb, *files):
        if isinstance(given, str | os.PathLike):
            source, target = expanded(given).resolve(), out.resolve()
            patterns = (str(source).replace("/**", "/*" * depth) for depth in range(len(target.parts)))
            if target.is_relative_to(source) or any(map(target.match, patterns)):
                raise ConfigError(f"out: {out} would overwrite or join the input {given}. Choose another file.")


def _listed(nodes: Any, trained: Trained) -> tuple[pa.Array, str]:
    if isinstance(nodes, str | os.PathLike):
        column = (trained.checkpoint.encoding or {}).get("columns", {}).get("id") or "id"
        return _ids_in(str(expanded(nodes)), column), os.fspath(nodes)
    listed = nodes.to_pylist() if hasattr(nodes, "to_pylist") else nodes.tolist() if hasattr(nodes, "tolist") else nodes
    return pa.array([str(node) for node in listed], pa.large_string()), "the listed nodes"


def _ids_in(path: str, column: str) -> pa.Array:
    """Rows cut from the node table have their ids in the run's id `column`, wherever it stands."""
    table = Table(path, DataConfig(), ["id"], expected=[column])
    if column not in table.names:
        return read_columns(path, 1)[0]
    return pa.concat_arrays(
        [id_column(table, rows, column) for rows in (table.empty([column]), *table.batches([column]))]
    )


def _rows_in(predictor: Predictor, split: str | None) -> np.ndarray | None:
    if split is None:
        return None
    nodes = predictor.store.splits[split]
    require(predictor.is_own_graph or len(nodes) > 0, "split", split, "left out for a new graph, which has no splits")
    return predictor.store.rows_of_nodes(nodes)


def _node_rows(predictor: Predictor, rows: np.ndarray, output: str) -> Iterator[Columns]:
    store, embeds = predictor.store, output == "embeddings"
    nodes = store.nodes_of(rows)
    if earlier := np.count_nonzero(nodes < store.graph.num_nodes - store.num_rows):
        say(
            f"{earlier:,} nodes see only the edges before their split's time cut, as in training. "
            "To use all edges, name the edge table again with data.edges."
        )
    outputs_of = predictor.outputs(nodes, hidden=embeds and store.task != "link")
    width = outputs_of(nodes[:0]).shape[1]
    with progress("writing", len(rows)) as bar:
        for part in list(slices(len(rows), max(1, NUMBERS_AT_ONCE // max(width, 32)))) or [slice(0, 0)]:
            outputs = outputs_of(nodes[part])
            columns = {"embedding": outputs} if embeds else _decided(predictor, outputs, output == "scores")
            yield {"id": store.ids(rows[part]), **columns}
            bar(part.stop)


def _decided(predictor: Predictor, outputs: np.ndarray, with_scores: bool) -> Columns:
    meaning, store = predictor.meaning, predictor.store
    scores = outputs if meaning.kind == "classes" and not with_scores else meaning.scores(outputs)
    decisions = meaning.decisions(scores)
    if meaning.kind == "number":
        return {"prediction": decisions}
    if meaning.kind == "labels":
        offsets = np.concatenate([[0], decisions.sum(1).cumsum()])
        names = pa.array(meaning.names, pa.string()).take(decisions.nonzero()[1])
        predictions = pc.binary_join(pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), names), "|")
    else:
        predictions = store.label_values(decisions) if store.class_names == meaning.names else decisions
    by_class = zip(meaning.names, np.ascontiguousarray(scores.T), strict=True) if with_scores else ()
    return {"prediction": predictions, **{f"score_{name}": column for name, column in by_class}}
