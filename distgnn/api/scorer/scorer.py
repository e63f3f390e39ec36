"""The public face: opening a run, and the calls."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn._console import silenced
from distgnn.api.listed_ids import Listed, clock_of
from distgnn.api.listed_relations import relations_of
from distgnn.api.prediction_graph import PredictionGraph
from distgnn.api.resolve import resolve_own
from distgnn.api.scorer.all_vectors import AllVectors
from distgnn.api.scorer.asking import read_asked, read_ends
from distgnn.api.scorer.call import Call
from distgnn.api.scorer.explanations import REASONS, Explainer
from distgnn.api.scorer.loaded_run import Limits, LoadedRun
from distgnn.api.table_file import as_table
from distgnn.api.trained import Trained
from distgnn.cluster.this_host import ThisHost
from distgnn.config import Overrides, parse_overrides
from distgnn.data.config import DataConfig
from distgnn.data.times import ticks_of
from distgnn.errors import ConfigError, require
from distgnn.sampling.arguments import checked_fanouts, checked_int
from distgnn.training.tasks.query import Columns, Query
from distgnn.training.workers import Own

EXPLAINING_COST = 100  # in examples that could be scored instead
MOST_ADDED_ROWS = 1_000_000  # each keeps two node numbers of each type free


class Scorer:
    """A run's best model and its graph, opened once in this process. Threads may share it.

    Args:
        run: A run folder, also on S3, or a checkpoint.
        overrides: As for `predict`: a newer graph (`data.*`), or `train.precision`.
        model, graph: As given to `train`, where the run cannot find them by itself.
        most_ids, most_rows, most_edges: How many examples one call may ask about, how many rows it may add, and how
            many edges it may read.
    """

    def __init__(
        self,
        run: str | os.PathLike[str],
        overrides: Overrides = None,
        *,
        model: Any = None,
        graph: Any = None,
        most_ids: int = Limits.ids,
        most_rows: int = Limits.rows,
        most_edges: int = Limits.edges,
    ) -> None:
        limits = Limits(
            checked_int("most_ids", most_ids, 1),
            checked_int("most_rows", most_rows, 0, MOST_ADDED_ROWS),
            checked_int("most_edges", most_edges, 1),
        )
        given = parse_overrides(overrides)
        for key in given:
            if not key.startswith(("data.", "train.precision")) and (key, given[key]) != ("train.device", "cpu"):
                raise ConfigError(
                    f"A Scorer computes on this process's CPU, and takes data.* and train.precision, not {key}."
                )
        trained = Trained.open(os.fspath(run), given)
        own = resolve_own(trained.config, Own(model))
        graphs = PredictionGraph(trained, graph, ThisHost(trained.config.cluster))
        task = trained.task(graphs.as_trained)
        self._run = LoadedRun(trained, task, own, graphs.choose(task, split=None), limits)
        self._explainer, self._vectors = Explainer(self._run), AllVectors(self._run)

    def score(
        self, ids: Any, at: Any = None, add: Mapping[str, Any] | None = None, fanouts: Sequence[int] | None = None
    ) -> pa.Table:
        """Return the rows that `predict` would write, one for each example.

        Args:
            ids: A list of ids or of (src, dst) pairs, or a table of questions with the run's keys and perhaps a time.
            at: When to ask, in a run with times.
            add: New rows by the name of their table, which count for this call alone.
            fanouts: One for each layer, to bound the time. Default: all neighbours, or with times the run's latest.
        """
        call = self._call(at, add, fanouts)
        nodes, query = self._asked(ids, call)
        rows, pairs = (None, nodes) if query.has_pairs else (nodes[:, 0], None)
        return _table(lambda: self._run.task.columns(query, rows, pairs, call))

    def top_k(
        self,
        ids: Any,
        k: int = 10,
        at: Any = None,
        add: Mapping[str, Any] | None = None,
        fanouts: Sequence[int] | None = None,
        *,
        candidates: Any = None,
        relation: str | None = None,
    ) -> pa.Table:
        """Return each source's `k` best new links, as `predict` does with `top_k`, `candidates` and `relation`.

        The first call computes all nodes' vectors, which later ones share. With `at`, `add` or `fanouts`, as for
        `score`, the candidates' vectors are computed for that call.
        """
        run, query = self._run, Query(has_nodes=True, top_k=checked_int("k", k, 1))
        run.task.check_query(query, len(run.data.sampler.fanouts))
        call = self._call(at, add, fanouts)
        listed = Listed().for_links(DataConfig(), run.store.encoding, relation, candidates=None)
        rows = read_ends(run, call.store, ids, int(listed.reverse))
        if candidates is not None:
            candidates = read_ends(run, call.store, candidates, 1 - listed.reverse)
        num_relations = 1 if relation else max(1, len(relations_of(run.store.encoding)))
        links = len(rows) * min(k, run.store.num_nodes) * num_relations
        if links > run.limits.ids:
            raise ConfigError(
                f"A call may list {run.limits.ids:,} links, and this has {links:,}. Split it, or raise most_ids."
            )
        query = replace(query, at=call.at, relations=listed.relations, candidates=candidates)
        return _table(lambda: run.task.columns(query, rows, None, call))

    def explain(
        self,
        ids: Any,
        at: Any = None,
        add: Mapping[str, Any] | None = None,
        fanouts: Sequence[int] | None = None,
        *,
        k: int = REASONS,
    ) -> pa.Table:
        """Return the `k` columns, neighbours, relations and neighbours' columns that moved each score most.

        The other arguments are those of `score`. An example's strongest column or neighbour comes first.
        """
        k, call = checked_int("k", k, 1), self._call(at, add, fanouts)
        nodes, query = self._asked(ids, call)
        most = max(1, self._run.limits.ids // EXPLAINING_COST)
        if len(nodes) > most:
            raise ConfigError(f"A call may explain {most:,} examples, and this has more. Split it, or raise most_ids.")
        return _table(lambda: self._explainer.columns(lambda: call, call.store, query, nodes, k))

    def _call(self, at: Any, add: Any, fanouts: Any) -> Call:
        run = self._run
        if fanouts is not None:
            fanouts, layers = checked_fanouts("fanouts", fanouts), len(run.data.sampler.fanouts)
            require(len(fanouts) == layers, "fanouts", list(fanouts), f"a list of {layers}, one for each layer")
        ticks = None if at is None else ticks_of(at, clock_of(run.store.encoding), "at")
        return Call(run, None if add is None else run.added_tables.read(add), fanouts or None, ticks, self._vectors)

    def _asked(self, ids: Any, call: Call) -> tuple[np.ndarray, Query]:
        nodes, query = read_asked(self._run, call.store, ids, call.at)
        self._run.task.check_query(query, len(self._run.data.sampler.fanouts))
        return nodes, query


def _table(parts: Callable[[], Iterable[Columns]]) -> pa.Table:
    with silenced():
        tables = list(map(as_table, parts()))
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables)
