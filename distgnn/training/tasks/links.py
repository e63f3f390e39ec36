"""Link prediction: whether a pair of nodes has an edge."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from distgnn._text import Rows
from distgnn.errors import ConfigError, require
from distgnn.graph import Outline, Seeds
from distgnn.graph.arrays import SLICE, id_dtype
from distgnn.graph.store import SPLITS
from distgnn.sampling.link_config import LinkConfig
from distgnn.sampling.negatives import WithNegatives
from distgnn.sampling.schedule import Order, Schedule
from distgnn.sampling.shared_negatives import WithSharedNegatives
from distgnn.training.tasks import link_defaults, link_metrics
from distgnn.training.tasks.link_negatives import Negatives
from distgnn.training.tasks.link_ranking import Lists
from distgnn.training.tasks.metric_names import cutoff, family, is_of_lists
from distgnn.training.tasks.node_columns import embedding_columns
from distgnn.training.tasks.query import Columns, Lookup, Predictor, Query
from distgnn.training.tasks.task import SCORED_SPLITS, Model, Options, Reporting, Scored, Step, Task, Wording

if TYPE_CHECKING:
    from torch import Tensor

    from distgnn.nn.link_decoders import Decoder

# Every result has hits@K for those of these that are below the number of negatives.
USUAL_CUTOFFS = (1, 10, 100)
USUAL_LIST_METRIC = "recall@20"


@dataclass(frozen=True, kw_only=True)
class Links(Task):
    """The model's outputs are embeddings, and the head is the decoder.

    An own loss gets the scores of `[n]` edges and of their `[n, k]` negatives.

    Attributes:
        num_relations: Those that the decoder tells apart.
        learns_reverses: Whether each one's reverse has a vector of its own.
    """

    kind: ClassVar[str] = "link"
    reads: ClassVar[str] = "link"
    holds_out_edges: ClassVar[bool] = True
    wording: ClassVar[Wording] = Wording(seed="edge", seeds="edges", nodes="ends", seeds_have="edges have an end with")
    metric_choices: ClassVar[tuple[str, ...]] = ("auroc", "mrr", "hits@K", "recall@K", "ndcg@K")

    link: LinkConfig
    num_relations: int = 1
    learns_reverses: bool = False

    @classmethod
    def check_options(cls, options: Options, samples_on_cpu: bool) -> None:
        train, link = options.train, options.link
        if link.exclude and not samples_on_cpu:
            raise ConfigError(
                "gpu.sampling must be cpu for link prediction, since only the CPU excludes a step's edges."
            )
        weights = train.class_weights
        require(weights is None, "train.class_weights", weights, "left out, since this task has no classes")
        require(not train.balanced_seeds, "train.balanced_seeds", True, "false unless train.task=node")
        require(train.loss is None or link.loss == LinkConfig.loss, "link.loss", link.loss, "left out for an own loss")

    @classmethod
    def fit(cls, store: Outline, options: Options) -> Self:
        link = options.link
        # Either the graph lacks the held-out edges, or their times hide them.
        is_fit = store.timed != cls.holds_out_edges
        require(is_fit, "train.task", options.train.task, "a subclass of TimedLinks if, and only if, edges have times")
        if link.temperature is not None:
            link = replace(link, decoder="cosine")
        decoder = link.decoder or ("complex" if link_defaults.is_directed(store) else "dot")
        has_two_types = store.seed_types[0] != store.seed_types[1] and not store.timed
        metric = options.metric or (USUAL_LIST_METRIC if has_two_types else "auroc")
        return cls(metric=metric, link=replace(link, decoder=decoder))

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        return super().from_fields(fields | {"link": LinkConfig(**fields["link"])})

    def settled_keys(self) -> dict[str, Any]:
        return super().settled_keys() | {"link.decoder": self.link.decoder}

    def default_keys(self, store: Outline, given: Mapping[str, Any]) -> dict[str, Any]:
        is_of_ids = len(store.node_types) == 1 and is_of_lists(self.metric)
        if not link_defaults.takes_recipe(given, is_of_ids or link_defaults.has_users_and_items(store)):
            return {}
        return link_defaults.for_lists(store, given, self.num_relations)

    def check(self, store: Outline) -> None:
        super().check(store)
        for name in SCORED_SPLITS:
            if family(self.metric) == "hits@K" and len(store.seeds[name]) > 0:
                count = self._negatives(store, name).count
                if count <= cutoff(self.metric):
                    raise ConfigError(
                        f"eval.metric={self.metric} needs more than {cutoff(self.metric):,} negatives, and a {name} "
                        f"edge has {count:,}. Lower K, or draw more with link.eval_negatives."
                    )

    def warnings(self, store: Outline, batch_size: int) -> list[str]:
        notes, size = [], len(store.seeds["train"])
        schedule = Schedule(self.order(store, 0), batch_size)
        excluded = schedule.exclusion(schedule.seeds(1))
        if excluded is not None:
            # Repeats go with their edge, but are not counted in `excluded`.
            removed = max(excluded.num_edges / store.num_edges, min(batch_size / size, 1))
            if removed > 0.5:
                notes.append(
                    f"train.batch_size={batch_size} leaves {removed:.0%} of the graph's edges out of a step's blocks, "
                    "so the model trains on a much sparser graph than it is evaluated on. "
                    f"Set train.batch_size to {max(size // 10, 1)} or less."
                )
        if self.link.negative_kind == "in-batch" and batch_size == 1:
            notes.append(
                "A batch of one edge has no other targets, so its negatives are uniform. Raise train.batch_size."
            )
        return notes

    @property
    def title(self) -> str:
        return "link prediction"

    def split_figures(self, store: Outline) -> Rows:
        row = ["negatives"]
        for name in SPLITS:
            if name in store.negatives:
                row.append(f"{store.negatives[name].shape[1]:,} per edge")
            else:
                row.append(f"{len(store.negative_pairs[name]):,}" if name in store.negative_pairs else "-")
        return [row]

    @property
    def out_dim(self) -> int:
        return self.link.dim

    @property
    def nodes_per_seed(self) -> int:
        return 2 if self.link.negative_kind == "shared" else 2 + self.link.negatives

    def order(self, store: Outline, seed: int) -> Order:
        if self.link.negative_kind == "shared":
            return WithSharedNegatives(store, seed, self.link)
        return WithNegatives(store, seed, self.link)

    def build_head(self) -> Decoder:
        from distgnn.nn.link_decoders import build_decoder

        return build_decoder(self.link, self.num_relations, self.learns_reverses)

    def answers(self, step: Step) -> Tensor:
        """The scores of the links from each seed's first node to each of its others."""
        assert step.head is not None
        relations = step.tensor(self._relations(step.seeds)).unsqueeze(1) if self.num_relations > 1 else None
        return step.head(*self._ends(step), relations)

    def _relations(self, seeds: Seeds) -> np.ndarray:
        if self.num_relations == 1 or seeds.relations is None:
            return np.zeros(len(seeds), np.int64)
        return seeds.relations.astype(np.int64)

    def _ends(self, step: Step) -> tuple[Tensor, ...]:
        """`[n, 1, dim]` for the sources, and `[n, k - 1, dim]` for their targets."""
        count, size = step.seeds.nodes.shape
        return step.outputs.reshape(count, size, self.out_dim).split([1, size - 1], dim=1)

    def loss(self, step: Step) -> tuple[Tensor, float]:
        from distgnn.training.tasks import link_losses

        count, penalty, relations = len(step.seeds), self.link.penalty, self._relations(step.seeds)
        if step.seeds.shared:
            return link_losses.shared_softmax(step, relations, self.num_relations, penalty), count
        total = link_losses.against_own(step, self.answers(step), self.link)
        if penalty > 0:
            total = total + penalty * link_losses.cubes(step, relations, *self._ends(step))
        return total, count

    def _negatives(self, store: Outline, split: str) -> Negatives:
        return Negatives(store, split, self.link.eval_negatives)

    def scored_nodes(self, store: Outline, splits: list[str]) -> np.ndarray:
        if is_of_lists(self.metric):
            return self._all_ends(store)
        needed = np.zeros(store.num_nodes, bool)
        for name in splits:
            needed[store.seeds[name].nodes] = True
            negatives = self._negatives(store, name)
            if negatives.shared is not None:
                needed[negatives.shared] = True
            else:
                for _, targets in negatives.own(SLICE):
                    needed[targets] = True
        return np.flatnonzero(needed).astype(id_dtype(store.num_nodes))

    def _all_ends(self, store: Outline) -> np.ndarray:
        nodes = [store.node_types[number].nodes() for number in set(store.seed_types)]
        return np.sort(np.concatenate(nodes)).astype(id_dtype(store.num_nodes))

    def score(self, model: Model, store: Outline, splits: list[str], every_metric: bool) -> Reporting[Scored]:
        from distgnn.training.tasks.link_scoring import PairScorer

        assert model.head is not None
        embeddings = yield from model.outputs()
        scored = yield from self._of_lists(model, embeddings, store, every_metric)
        scorer = PairScorer(model.head, embeddings, self.out_dim)
        for name in splits:
            negatives = self._negatives(store, name)
            names = [metric for metric in self._metrics(negatives.count, every_metric) if not is_of_lists(metric)]
            if negatives.count > 0 and names:
                found = yield from scorer.measure(names, name, store.seeds[name].nodes, negatives)
                scored.scores[name] = scored.scores.get(name, {}) | found
        return scored

    def _of_lists(self, model: Model, embeddings: Lookup, store: Outline, every_metric: bool) -> Reporting[Scored]:
        """Nothing, unless `metric` is of lists. NDCG breaks ties, since with few candidates recall soon reaches 1."""
        from distgnn.training.tasks.link_search import Ranker

        scored = Scored(self)
        if not is_of_lists(self.metric):
            return scored
        recall, ndcg = f"recall@{cutoff(self.metric)}", f"ndcg@{cutoff(self.metric)}"
        for split in model.splits:
            lists = Lists(store, split, self.num_relations, every_metric)
            found = yield from lists.measure([recall, ndcg], Ranker(model.head, embeddings, model.group))
            scored.scores[split] = {self.metric: found[self.metric]} | (found if every_metric else {})
            if split == "valid":
                scored.tie_break = -found[ndcg]
        return scored

    def _metrics(self, num_negatives: int, every_metric: bool) -> list[str]:
        if not every_metric:
            return [self.metric]
        hits = [f"hits@{k}" for k in USUAL_CUTOFFS if k < num_negatives]
        return list(dict.fromkeys([self.metric, "auroc", "mrr", *hits]))

    def guessing(self, store: Outline, split: str) -> float:
        if self.metric == "auroc":
            return 0.5
        if is_of_lists(self.metric):
            return Lists(store, split, self.num_relations).guessing(self.metric)
        count = self._negatives(store, split).count
        return link_metrics.of_ranks(self.metric, above=np.array([0]), tied=np.array([count]))

    def check_query(self, query: Query, layers: int) -> None:
        if query.output == "embeddings":
            require(query.split is None, "split", query.split, "left out for embeddings, since the splits are edges")
            require(not query.has_pairs, "pairs", "given", "left out, unless a link run is asked for scores")
            require(query.top_k is None, "top_k", query.top_k, "left out, unless a link run is asked for scores")
        elif query.top_k is not None:
            require(not query.has_pairs, "top_k", query.top_k, "left out where pairs are given")
        elif not query.has_pairs and query.split is None:
            raise ConfigError(
                "This run predicts links. Give either pairs=FILE to score those pairs, top_k=K to list each node's "
                "K best new links, or split=test for that split's edges and negatives."
            )
        elif query.has_nodes:
            raise ConfigError("pairs names its own nodes. Leave out the list of nodes, or use it with top_k.")

    def columns(
        self, query: Query, rows: np.ndarray | None, pairs: np.ndarray | None, predictor: Predictor
    ) -> Iterator[Columns]:
        from distgnn.training.tasks.link_columns import best_links, scored_pairs

        store = predictor.store
        if pairs is not None:
            return scored_pairs(predictor, pairs, self.out_dim)
        if query.top_k is not None:
            return best_links(predictor, query, rows, self.num_relations)
        if query.split is not None:
            edges = store.seeds[query.split].nodes
            negatives = edges[:0] if query.split == "train" else self._negatives(store, query.split).pairs()
            labels = np.repeat(np.array([1, 0], np.int8), [len(edges), len(negatives)])
            return scored_pairs(predictor, np.concatenate([edges, negatives]), self.out_dim, labels)
        return embedding_columns(store, rows, predictor)
