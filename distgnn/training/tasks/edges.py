"""A class, several labels or a number for each row of the edge table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from distgnn.errors import ConfigError, require
from distgnn.graph import Outline
from distgnn.sampling.link_config import LinkConfig
from distgnn.sampling.schedule import Order, forward_relations
from distgnn.training.tasks import link_defaults
from distgnn.training.tasks.asked import asked_seeds, key_columns
from distgnn.training.tasks.classes import Classes
from distgnn.training.tasks.labels import SeveralLabels
from distgnn.training.tasks.node_columns import embedding_columns
from distgnn.training.tasks.nodes import NodeTask
from distgnn.training.tasks.number import Number
from distgnn.training.tasks.pair_history import HISTORY_DIM, TIMED_PAIR_DEFAULTS, history_columns
from distgnn.training.tasks.query import Columns, Predictor, Query
from distgnn.training.tasks.task import Options, Step, Wording
from distgnn.training.tasks.two_classes import TwoClasses

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True, kw_only=True)
class EdgeTask(NodeTask):
    """Goes before a node task among a class's bases. That task then gets the head's outputs in place of a node's.

    Attributes:
        dim: The width of the model's output, an embedding of each end.
        num_features: The width of an edge's own encoded columns.
        num_relations: Of those that the head tells apart, or 0 where all examples have the same.
        span: The time that the training edges cover, in ticks. None without times.
    """

    reads: ClassVar[str] = "edge"
    wording: ClassVar[Wording] = Wording(
        seed="labelled edge", seeds="edges", nodes="ends", seeds_have="edges have an end with"
    )

    dim: int = LinkConfig.dim
    num_features: int = 0
    num_relations: int = 0
    span: int | None = None

    @classmethod
    def check_options(cls, options: Options, samples_on_cpu: bool) -> None:
        replace(options.link, dim=LinkConfig.dim).check_unused()

    @classmethod
    def fit(cls, store: Outline, options: Options) -> Self:
        train = store.seeds["train"]
        has_relations = train.relations is not None and len(forward_relations(store)) > 1
        return replace(
            super().fit(store, options),
            dim=options.link.dim,
            num_features=0 if train.features is None else train.features.shape[1],
            num_relations=store.num_relations if has_relations else 0,
            span=None if store.clock is None else store.clock.span,
        )

    def default_keys(self, store: Outline, given: Mapping[str, Any]) -> dict[str, Any]:
        return {} if self.span is None else TIMED_PAIR_DEFAULTS

    @property
    def out_dim(self) -> int:
        return self.dim

    @property
    def nodes_per_seed(self) -> int:
        return 2

    def order(self, store: Outline, seed: int) -> Order:
        order = super().order(store, seed)
        order.forward_relations = forward_relations(store)
        return order

    def build_head(self) -> nn.Module:
        from distgnn.nn.link_decoders import PairHead

        return PairHead(self.dim, self._own_dim, self.num_outputs)

    @property
    def _own_dim(self) -> int:
        return self.num_features + self.num_relations + (0 if self.span is None else HISTORY_DIM)

    def answers(self, step: Step) -> Tensor:
        assert step.head is not None
        src, dst = step.outputs.reshape(len(step.seeds), 2, self.dim).unbind(1)
        return step.head(src, dst, step.tensor(self._own_columns(step)).to(src.dtype))

    def _own_columns(self, step: Step) -> np.ndarray:
        seeds = step.seeds
        columns = [np.zeros((len(seeds), self.num_features)) if seeds.features is None else seeds.features]
        if self.num_relations > 0:
            assert seeds.relations is not None
            columns.append(seeds.relations[:, None] == np.arange(self.num_relations))
        if self.span is not None:
            columns.append(history_columns(step, self.span)[:, 0])
        return np.concatenate(columns, axis=1)

    def loss(self, step: Step) -> tuple[Tensor, float]:
        return super().loss(replace(step, outputs=self.answers(step)))  # type: ignore[safe-super]

    def check_query(self, query: Query, layers: int) -> None:
        require(query.top_k is None, "top_k", query.top_k, "left out, unless a link run is asked for scores")
        if query.output == "embeddings":
            require(query.split is None, "split", query.split, "left out for embeddings, since the splits are edges")
            require(not query.has_pairs, "pairs", "given", "left out for embeddings")
        elif query.has_nodes:
            raise ConfigError("This run labels edges. Leave out the list of nodes, or ask for output=embeddings.")
        elif query.has_pairs:
            require(query.split is None, "split", query.split, "left out where pairs are given")
            lacks_features = self.num_features > 0 and query.features is None
            lacks_relations = self.num_relations > 0 and query.relations is None
            if lacks_features or lacks_relations:
                raise ConfigError(
                    "This run reads each edge's own columns, and pairs has none. Add the new rows to their table, "
                    "and name that with data.edges, or its folder with data.tables. A Scorer takes the rows themselves."
                )
        elif query.at is not None:
            raise ConfigError("This run answers about pairs, so at= needs them too. List them in pairs=FILE.")

    def columns(
        self, query: Query, rows: np.ndarray | None, pairs: np.ndarray | None, predictor: Predictor
    ) -> Iterator[Columns]:
        store = predictor.store
        if query.output == "embeddings":
            return embedding_columns(store, rows, predictor)
        seeds = asked_seeds(store, query, pairs)
        return self.answer_columns(seeds, partial(key_columns, store, query), query, predictor)


@dataclass(frozen=True, kw_only=True)
class EdgeClasses(EdgeTask, Classes):
    kind: ClassVar[str] = "edge-classes"


@dataclass(frozen=True, kw_only=True)
class EdgeTwoClasses(EdgeTask, TwoClasses):
    kind: ClassVar[str] = "edge-binary"


@dataclass(frozen=True, kw_only=True)
class EdgeLabels(EdgeTask, SeveralLabels):
    kind: ClassVar[str] = "edge-labels"


@dataclass(frozen=True, kw_only=True)
class EdgeNumber(EdgeTask, Number):
    """`by_factors` is `link.decoder=dot`, which puts biases and a product of the ends in place of the MLP."""

    kind: ClassVar[str] = "edge-number"

    by_factors: bool = False

    @classmethod
    def fit(cls, store: Outline, options: Options) -> Self:
        by_factors = options.link.decoder == "dot"
        require(options.link.dim > 2 or not by_factors, "link.dim", options.link.dim, "above 2, for the two biases")
        return replace(super().fit(store, options), by_factors=by_factors)

    def default_keys(self, store: Outline, given: Mapping[str, Any]) -> dict[str, Any]:
        if self.span is None and link_defaults.takes_recipe(given, link_defaults.has_ratings(store)):
            return link_defaults.for_ratings(store, given)
        return super().default_keys(store, given)

    def build_head(self) -> nn.Module:
        from distgnn.nn.link_decoders import FactorHead

        return FactorHead(self._own_dim) if self.by_factors else super().build_head()
