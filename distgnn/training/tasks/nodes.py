"""What the tasks that label single nodes have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from distgnn._console import progress, say
from distgnn.errors import require
from distgnn.graph import Outline, Seeds
from distgnn.graph.arrays import id_dtype, slices
from distgnn.sampling.schedule import Order, shuffled_training_seeds
from distgnn.training.tasks.asked import asked_seeds, key_columns, split_rows
from distgnn.training.tasks.node_columns import node_columns
from distgnn.training.tasks.query import Columns, Predictor, Query, Reduce
from distgnn.training.tasks.task import Model, Reporting, Task, Wording

# A table of outputs holds at most this many numbers, unless it is no wider than a hidden layer tends to be. Outputs
# beyond that are computed in several passes.
TABLE_NUMBERS, LAYER_WIDTH = 1 << 25, 256


@dataclass(frozen=True, kw_only=True)
class NodeTask(Task):
    """`names` has one for each of a seed's outputs."""

    reads: ClassVar[str] = "node"
    wording: ClassVar[Wording] = Wording(seed="labelled node", seeds="nodes", nodes="nodes", seeds_have="nodes have")

    names: list[str]

    @property
    def out_dim(self) -> int:
        return self.num_outputs

    @property
    def num_outputs(self) -> int:
        return len(self.names)

    def order(self, store: Outline, seed: int) -> Order:
        return shuffled_training_seeds(store, seed)

    def scored_nodes(self, store: Outline, splits: list[str]) -> np.ndarray:
        needed = np.zeros(store.num_nodes, bool)
        for name in splits:
            needed[store.seeds[name].nodes] = True
        return np.flatnonzero(needed).astype(id_dtype(store.num_nodes))

    def split_outputs(
        self, model: Model, store: Outline, reduce: Reduce | None = None
    ) -> Reporting[Callable[[str], np.ndarray]]:
        """Run inference, and return what gives a split's outputs, with a row for each of its seeds."""
        seeds = store.seeds[model.splits[0]]
        if seeds.nodes.shape[1] == 1 and seeds.times is None:
            outputs_of = yield from model.outputs(reduce)
            return lambda name: outputs_of(store.seeds[name].nodes[:, 0])
        answers = {}
        for name in model.splits:
            answers[name] = yield from model.answers(store.seeds[name], reduce)
        return lambda name: answers[name]

    def check_query(self, query: Query, layers: int) -> None:
        require(not query.has_pairs, "pairs", "given", "left out, unless a link run is asked for scores")
        require(query.top_k is None, "top_k", query.top_k, "left out, unless a link run is asked for scores")
        require(layers > 1 or query.output != "embeddings", "output", query.output, "scores for a model of one layer")

    def columns(
        self, query: Query, rows: np.ndarray | None, pairs: np.ndarray | None, predictor: Predictor
    ) -> Iterator[Columns]:
        store = predictor.store
        if store.timed or store.has_questions:
            seeds = asked_seeds(store, query, None if rows is None else rows[:, None])
            is_at_own_times = query.split is None and query.at is None and query.times is None
            earlier = 0 if seeds.times is None else np.count_nonzero(seeds.times < store.end_time)
            if is_at_own_times and earlier > 0:
                say(
                    f"{earlier:,} {'rows' if store.has_questions else 'nodes'} see only the edges before their own "
                    "time, as in training. To ask at another time, give at=."
                )
            return self.answer_columns(seeds, partial(key_columns, store, query), query, predictor)
        if query.split is not None:
            rows = store.rows_of_nodes(split_rows(store, query.split).nodes[:, 0])
        elif rows is None:
            rows = store.existing(store.seed_types[0])
        earlier = np.count_nonzero(store.nodes_of(rows) < store.num_nodes - store.num_rows)
        if earlier > 0:
            say(
                f"{earlier:,} nodes see only the edges before their split's time cut, as in training. "
                "To use all edges, name the edge table again with data.edges."
            )
        if query.output == "embeddings":
            return node_columns(store, rows, partial(predictor.outputs, hidden=True), lambda x: {"embedding": x})
        return self.predictions(rows, predictor, with_scores=query.output == "scores")

    def answer_columns(
        self, seeds: Seeds, keys_of: Callable[[Seeds], Columns], query: Query, predictor: Predictor
    ) -> Iterator[Columns]:
        """For seeds that are more than a node: each one's keys, and what the query asks of it."""
        parts = self._answered(seeds, keys_of, query, predictor)
        if seeds.edge_ids is None or query.split not in (None, "test") or not predictor.store.unasked:
            return parts
        from distgnn.training.tasks.unasked import with_unasked_rows  # which imports pyarrow

        return with_unasked_rows(parts, predictor.store, seeds.edge_ids, query.split)

    def _answered(
        self, seeds: Seeds, keys_of: Callable[[Seeds], Columns], query: Query, predictor: Predictor
    ) -> Iterator[Columns]:
        hidden = query.output == "embeddings"
        rows_per_pass = max(1, TABLE_NUMBERS // max(self.num_outputs, LAYER_WIDTH if hidden else 8))
        with progress("writing", len(seeds)) as bar:
            for part in list(slices(len(seeds), rows_per_pass)) or [slice(0, 0)]:  # an empty file has its columns too
                some = seeds[part]
                answers = predictor.answers(some, hidden)
                found = {"embedding": answers} if hidden else self.columns_of(answers, query.output == "scores")
                yield {**keys_of(some), **found}
                bar(part.stop)

    def predictions(self, rows: np.ndarray, predictor: Predictor, with_scores: bool) -> Iterator[Columns]:
        rows_per_pass = max(1, TABLE_NUMBERS // self.out_dim) if self.out_dim > LAYER_WIDTH else None
        columns_of = partial(self.columns_of, with_scores=with_scores)
        return node_columns(predictor.store, rows, predictor.outputs, columns_of, rows_per_pass)

    @abstractmethod
    def columns_of(self, outputs: np.ndarray, with_scores: bool) -> Columns:
        """The `prediction` for `[n, num_outputs]` outputs, and any scores."""
