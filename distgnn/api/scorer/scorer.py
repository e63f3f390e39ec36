"""The public face: opening a run, and the calls."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn._console import silenced
from distgnn.api.listed_ids import clock_of
from distgnn.api.prediction_graph import PredictionGraph
from distgnn.api.resolve import resolve_own
from distgnn.api.scorer.asking import read_asked
from distgnn.api.scorer.call import Call
from distgnn.api.scorer.explanations import REASONS, Explainer
from distgnn.api.scorer.loaded_run import Limits, LoadedRun
from distgnn.api.table_file import as_table
from distgnn.api.trained import Trained
from distgnn.cluster.this_host import ThisHost
from distgnn.config import Overrides, parse_overrides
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
        self._explainer = Explainer(self._run)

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
        call, nodes, query = self._begin(ids, at, add, fanouts)
        self._run.task.check_query(query, len(self._run.fanouts))
        rows, pairs = (None, nodes) if query.has_pairs else (nodes[:, 0], None)
        return _table(lambda: self._run.task.columns(query, rows, pairs, call))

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
        k, (call, nodes, query) = checked_int("k", k, 1), self._begin(ids, at, add, fanouts)
        self._run.task.check_query(query, len(self._run.fanouts))
        most = max(1, self._run.limits.ids // EXPLAINING_COST)
        if len(nodes) > most:
            raise ConfigError(f"A call may explain {most:,} examples, and this has more. Split it, or raise most_ids.")
        return _table(lambda: self._explainer.columns(lambda: call, call.store, query, nodes, k))

    def _begin(
        self, ids: Any, at: Any, add: Any, fanouts: Any, size: int | None = None
    ) -> tuple[Call, np.ndarray, Query]:
        run = self._run
        size = size or len(run.store.seed_types)
        if fanouts is not None:
            fanouts, layers = checked_fanouts("fanouts", fanouts), len(run.data.sampler.fanouts)
            require(len(fanouts) == layers, "fanouts", list(fanouts), f"a list of {layers}, one for each layer")
        ticks = None if at is None else ticks_of(at, clock_of(run.store.encoding), "at")
        call = Call(run, None if add is None else run.added_tables.read(add), fanouts, ticks)
        return call, *read_asked(run, call.store, ids, size, ticks)


def _table(parts: Callable[[], Iterable[Columns]]) -> pa.Table:
    with silenced():
        return pa.concat_tables(map(as_table, parts()))
