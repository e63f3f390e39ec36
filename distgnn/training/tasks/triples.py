"""Link prediction where each edge has a relation: which nodes complete a triple of a knowledge graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from distgnn._text import Rows
from distgnn.errors import ConfigError, require
from distgnn.graph import Outline
from distgnn.sampling.schedule import forward_relations
from distgnn.training.tasks import link_defaults
from distgnn.training.tasks.link_ranking import FilteredRanks
from distgnn.training.tasks.links import Links
from distgnn.training.tasks.metric_names import cutoff, family, is_of_lists
from distgnn.training.tasks.query import Columns, Predictor, Query
from distgnn.training.tasks.task import Model, Options, Reporting, Scored, Task

USUAL_METRICS = ("mrr", "hits@1", "hits@3", "hits@10", "auroc")


@dataclass(frozen=True, kw_only=True)
class Triples(Links):
    """`mrr`, `hits@K` and `auroc` rank both ends of each triple among all nodes."""

    kind: ClassVar[str] = "triples"

    @classmethod
    def fit(cls, store: Outline, options: Options) -> Self:
        link = options.link
        require(store.seeds["train"].relations is not None, "train.task", options.train.task, "link without relations")
        rule = "left out, since a triple is ranked among all nodes"
        require(link.eval_negatives is None, "link.eval_negatives", link.eval_negatives, rule)
        link = replace(link, decoder=link.decoder or ("distmult" if store.undirected else "complex"))
        require(link.temperature is None or link.decoder == "cosine", "link.temperature", link.temperature, "left out")
        return replace(
            super().fit(store, replace(options, link=link, metric=options.metric or "mrr")),
            num_relations=len(forward_relations(store)),
            learns_reverses=link.corrupt == "either" and not store.undirected,
        )

    def default_keys(self, store: Outline, given: Mapping[str, Any]) -> dict[str, Any]:
        if link_defaults.has_users_and_items(store):
            return super().default_keys(store, given)
        return link_defaults.for_triples(store, given) if link_defaults.takes_recipe(given, True) else {}

    def check(self, store: Outline) -> None:
        Task.check(self, store)
        fewest = min(store.node_types[number].num_nodes for number in store.seed_types)
        if family(self.metric) == "hits@K":
            require(cutoff(self.metric) < fewest, "eval.metric", self.metric, f"given a K below the {fewest:,} nodes")

    @property
    def title(self) -> str:
        return f"triples of {self.num_relations:,} relations"

    def split_figures(self, store: Outline) -> Rows:
        return []

    def scored_nodes(self, store: Outline, splits: list[str]) -> np.ndarray:
        return self._all_ends(store)

    def score(self, model: Model, store: Outline, splits: list[str], every_metric: bool) -> Reporting[Scored]:
        from distgnn.training.tasks.link_search import Ranker

        embeddings = yield from model.outputs()
        scored = yield from self._of_lists(model, embeddings, store, every_metric)
        wanted = dict.fromkeys([self.metric, *(USUAL_METRICS if every_metric else ())])
        names = [name for name in wanted if not is_of_lists(name)]
        if not names:
            return scored
        for split in model.splits:
            ranks = FilteredRanks(store, split, self.num_relations, every_metric)
            found = yield from ranks.measure(names, Ranker(model.head, embeddings, model.group))
            scored.scores[split] = scored.scores.get(split, {}) | found
        return scored

    def guessing(self, store: Outline, split: str) -> float:
        if is_of_lists(self.metric):
            return super().guessing(store, split)
        return FilteredRanks(store, split, self.num_relations).guessing(self.metric)

    def check_query(self, query: Query, layers: int) -> None:
        super().check_query(query, layers)
        if query.has_pairs and query.relations is None:
            raise ConfigError(
                "This run scores triples. Give pairs a column of relations, or (src, relation, dst) in each entry, "
                "or name one for all with relation=NAME."
            )

    def columns(
        self, query: Query, rows: np.ndarray | None, pairs: np.ndarray | None, predictor: Predictor
    ) -> Iterator[Columns]:
        from distgnn.training.tasks.link_columns import scored_pairs

        if pairs is not None and query.relations is not None:
            return scored_pairs(predictor, pairs, self.out_dim, relations=np.resize(query.relations, len(pairs)))
        if query.split is not None and query.top_k is None:
            triples = predictor.store.seeds[query.split]
            return scored_pairs(predictor, triples.nodes, self.out_dim, relations=triples.relations)
        return super().columns(query, rows, pairs, predictor)
