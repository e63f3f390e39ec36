"""From a run to a file of predictions under the user's own ids."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from distgnn._console import say
from distgnn._text import one_line
from distgnn.api.csv_text import FIRST_RESULTS
from distgnn.api.listed_ids import Listed
from distgnn.api.paths import expanded
from distgnn.api.prediction_graph import PredictionGraph
from distgnn.api.predictor import Predictor
from distgnn.api.resolve import resolve_own
from distgnn.api.table_file import as_table, table_file
from distgnn.api.trained import Trained
from distgnn.cluster import open_cluster
from distgnn.config import Overrides, parse_overrides
from distgnn.data.config import DataConfig
from distgnn.data.questions import LACKING
from distgnn.data.tables.id_lists import column_names
from distgnn.errors import ConfigError, require, require_choice
from distgnn.graph import Outline
from distgnn.graph.store import SPLITS
from distgnn.sampling.arguments import checked_int
from distgnn.storage import is_url
from distgnn.training.tasks.asked import split_rows
from distgnn.training.tasks.query import Query
from distgnn.training.workers import Own

OUTPUTS = ("scores", "predictions", "embeddings", "explanations")

Place = str | os.PathLike[str]


def predict(
    run: Place,
    out: Place | None = None,
    overrides: Overrides = None,
    *,
    output: str = "scores",
    nodes: Place | Iterable[Any] | None = None,
    split: str | None = None,
    at: Any = None,
    questions: Any = None,
    pairs: Any = None,
    top_k: int | None = None,
    candidates: Place | Iterable[Any] | None = None,
    relation: str | None = None,
    model: Any = None,
    graph: Any = None,
) -> Any:
    """Do what `distgnn predict` does, and return the file's path, or without `out` its rows as a pyarrow Table.

    Args:
        run: A run folder, for its best model, or a checkpoint.
        out: A Parquet, CSV or TSV file.
        overrides: Where to compute (`cluster.*`, `gpu.*`, `train.device`), and a new graph (`data.*`).
        output: `scores` for `id`, `prediction` and the classes' probabilities; `predictions`; `embeddings`;
            or `explanations`, as `Scorer.explain` gives them.
        nodes: Ids, or a file or data frame of them. Default: all nodes.
        split: `train`, `valid` or `test`, for that split's examples, on the graph that they were scored on.
        at: In a run with times, when to ask: a date as text or as an object, or a number like the data's.
        questions: A file or data frame with the target's keys and time. Each row is asked at its own time.
        pairs, top_k: The pairs to score, or for a link run how many new links to find for each node.
        candidates: The ids that `top_k` may list, given like `nodes`. Default: all of a dst's type.
        relation: For triples, that of all pairs or of `top_k`, where `rev_NAME` lists heads. Default: each in turn.
        model: As given to `train`, if it cannot be imported by name.
        graph: Data in memory, as for `train`.
    """
    require_choice("output", output, OUTPUTS)
    if split is not None:
        require_choice("split", split, SPLITS)
        require(nodes is None and questions is None, "split", split, "left out where nodes or questions are listed")
        require(at is None, "split", split, "left out with at=, since its examples have times of their own")
    if top_k is not None:
        top_k = checked_int("top_k", top_k, 1)
        require(output != "explanations", "top_k", top_k, "left out for explanations, which take its file as pairs=")
    require(candidates is None or top_k is not None, "candidates", "given", "left out, unless top_k is given")
    has_links = top_k is not None or pairs is not None or questions is not None
    require(relation is None or has_links, "relation", relation, "left out, unless top_k or pairs are given")
    require(out is None or not is_url(out), "out", out, "a file on this host")
    path = None if out is None else expanded(out).absolute()
    trained = Trained.open(os.fspath(run), parse_overrides(overrides))
    config = trained.config
    parts: list[pa.Table] = []

    with ExitStack() as stack:
        if path is None:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        else:
            _refuse_to_overwrite(path, trained, nodes, pairs, questions, candidates)
            scratch, append = path.parent, stack.enter_context(table_file(path))
        own = resolve_own(config, Own(model))
        listed = Listed.read(config.data, trained.checkpoint.encoding or {}, nodes, pairs, questions, at)
        listed = listed.for_links(config.data, trained.checkpoint.encoding or {}, relation, candidates)
        query = Query(output, split, listed.nodes is not None, listed.pairs is not None, top_k, listed.at, listed.times)
        query = replace(query, relations=listed.relations)
        cluster = stack.enter_context(open_cluster(config.cluster, only_if_faster=not trained.has_cluster_keys))
        config.train.device = cluster.device(config.train.device)
        graphs = PredictionGraph(trained, graph, cluster)
        task = trained.task(graphs.as_trained)
        layers = len(config.sampler.fanouts)
        task.check_query(query, layers if trained.rows is None else max(layers, 1) + 1)  # learned vectors are a layer

        chosen = replace(graphs.choose(task, split), at=query.at)
        store = chosen.store
        say(f"data: {store.name}; {len(store.input_rows):,} nodes")
        rows, pair_rows = listed.node_rows(store, output), listed.pair_rows(store)
        query = replace(query, candidates=listed.candidate_rows(store))
        if rows is None and pair_rows is None and top_k is None:
            _explain_missing_rows(store, query)
        if output == "explanations":
            from distgnn.api.scorer.explanations import explanation_columns  # which imports torch

            nodes = pair_rows if rows is None else rows[:, None]
            found = explanation_columns(trained, task, own, replace(chosen, store=cluster.whole_store()), query, nodes)
        else:
            predictor = stack.enter_context(closing(Predictor(trained, task, own, chosen, cluster, scratch)))
            found = task.columns(query, rows, pair_rows, predictor)
        for columns in found:
            if path is None:
                parts.append(as_table(columns))
            else:
                append(columns)
    return pa.concat_tables(parts) if path is None else path


def _explain_missing_rows(store: Outline, query: Query) -> None:
    """Where the user has listed nothing, the file may have fewer predictions than they expect."""
    if query.at is not None and len(store.existing(store.seed_types[0], query.at)) == 0:
        name = store.node_types[store.seed_types[0]].name
        raise ConfigError(f"No row of {name} had appeared by that time. Give a later at=.")
    if query.split is not None and store.has_questions and len(split_rows(store, query.split)) == 0:
        say(f"warning: the target has no {query.split} rows")
    for note in store.notes:
        if query.at is None and note.endswith(LACKING):
            say(f"{one_line(note)}, and get no prediction")


def _refuse_to_overwrite(out: Path, trained: Trained, *lists: Any) -> None:
    inputs = [given for given in lists if isinstance(given, str | os.PathLike)]
    for keys in (trained.checkpoint.config["data"], vars(trained.config.data)):
        inputs += [keys[table] for table in ("nodes", "edges") if keys.get(table)]
        if keys.get("tables"):
            inputs += _tables_in(keys["tables"], trained, out)
        inputs += [table["path"] for table in (keys.get("schema") or {}).values() if table and table.get("path")]
        ogb_folders = [keys["path"]] if keys.get("path") else []
        if keys.get("name"):
            ogb_folders.append(f"{trained.config.data.root}/*")
        inputs += [f"{folder}/{part}/**/*" for folder in ogb_folders for part in ("raw", "split")]
    target = out.resolve()
    for given in inputs:
        source = expanded(given).resolve()
        patterns = (str(source).replace("/**", "/*" * depth) for depth in range(len(target.parts)))
        if target.is_relative_to(source) or any(map(target.match, patterns)):
            raise ConfigError(f"out: {out} would overwrite or join the input {given}. Choose another file.")


def _tables_in(folder: str, trained: Trained, out: Path) -> list[Path]:
    """A database's folder may take files of results, but none in the place of a table."""
    name = out.name.partition(".")[0]
    own = (trained.checkpoint.encoding or {}).get("tables", {})
    tables = [Path(folder, table) for table in own]  # folders of parts
    beside = Path(folder, out.name)
    if name in own or (beside.is_file() and not set(column_names(beside, DataConfig(), [])) & set(FIRST_RESULTS)):
        tables.append(beside)
    return tables
