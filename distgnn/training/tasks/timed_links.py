"""Link prediction where edges have times: whether a pair gets an edge at some time, given all that came before."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from distgnn.errors import ConfigError, require
from distgnn.graph import Outline, Seeds
from distgnn.graph.arrays import slices
from distgnn.graph.store import SPLITS
from distgnn.sampling.negatives import EVALUATION, Candidates, WithEarlierNegatives, example_bits, has_new_dst, link_key
from distgnn.sampling.schedule import Order
from distgnn.training.tasks import link_metrics
from distgnn.training.tasks.asked import asked_seeds
from distgnn.training.tasks.links import Links
from distgnn.training.tasks.metric_names import is_of_lists
from distgnn.training.tasks.pair_history import HISTORY_DIM, TIMED_PAIR_DEFAULTS, history_columns
from distgnn.training.tasks.query import Columns, Predictor, Query
from distgnn.training.tasks.task import Model, Options, Reporting, Scored, Step

if TYPE_CHECKING:
    from torch import Tensor

    from distgnn.nn.link_decoders import Decoder

PAIRS_AT_ONCE = 1 << 21


@dataclass(frozen=True, kw_only=True)
class TimedLinks(Links):
    """The head also sees a pair's own earlier edges. `span` is the time that the training edges cover, in ticks."""

    kind: ClassVar[str] = "timed-link"
    holds_out_edges: ClassVar[bool] = False

    span: int = 1

    @classmethod
    def fit(cls, store: Outline, options: Options) -> Self:
        task, link = super().fit(store, options), options.link
        assert store.clock is not None
        if is_of_lists(task.metric):
            raise ConfigError(
                f"eval.metric={task.metric} ranks one list for each src, but these edges have times, and each is asked "
                "at its own. Set data.time=none, or use eval.metric=hits@K with link.eval_negatives."
            )
        rule = "uniform or degree for timed edges, since a batch's other targets may come from the future"
        require(link.negative_kind in ("uniform", "degree"), "link.negative_kind", link.negative_kind, rule)
        require(link.corrupt == "dst", "link.corrupt", link.corrupt, "dst for timed edges")
        require(link.exclude, "link.exclude", link.exclude, "left out for timed edges, which never see themselves")
        return replace(task, span=store.clock.span)

    def default_keys(self, store: Outline, given: Mapping[str, Any]) -> dict[str, Any]:
        return TIMED_PAIR_DEFAULTS

    def order(self, store: Outline, seed: int) -> Order:
        return WithEarlierNegatives(store, seed, self.link)

    def build_head(self) -> Decoder:
        from distgnn.nn.link_decoders import HistoryDecoder

        return HistoryDecoder(super().build_head(), self.link.dim, HISTORY_DIM)

    def answers(self, step: Step) -> Tensor:
        assert step.head is not None
        history = step.tensor(history_columns(step, self.span)).to(step.outputs.dtype)
        return step.head(*self._ends(step), history)

    def _with_negatives(self, store: Outline, split: str) -> Iterator[Seeds]:
        """The split's edges in parts, each as `src, dst, negative, ...`."""
        rows, drawn = _scored_rows(store, split), self.link.eval_negatives
        candidates, key = Candidates.existing(store), link_key(0, EVALUATION, SPLITS.index(split))
        for part in slices(len(rows), max(1, PAIRS_AT_ONCE // (1 + (drawn or 1)))):
            some = store.seeds[split][rows[part]]
            if drawn is None:
                targets = store.negative_pairs[split][rows[part], 1:]
            else:
                targets = candidates.draw_others(some, example_bits(key, some, drawn))
            yield Seeds(np.concatenate([some.nodes, targets], axis=1), times=some.times)

    def score(self, model: Model, store: Outline, splits: list[str], every_metric: bool) -> Reporting[Scored]:
        scored = Scored(self)
        for name in model.splits:
            names = self._metrics(self._negatives(store, name).count, every_metric)
            measure = self._against_all if self.link.eval_negatives is None else self._against_own
            scored.scores[name] = yield from measure(model, store, name, names)
        return scored

    def _against_all(self, model: Model, store: Outline, split: str, names: list[str]) -> Reporting[dict[str, float]]:
        parts = []
        for seeds in self._with_negatives(store, split):
            parts.append((yield from model.answers(seeds)))
        positive, negative = np.concatenate(parts).T
        return link_metrics.against_shared(names, positive, negative)

    def _against_own(self, model: Model, store: Outline, split: str, names: list[str]) -> Reporting[dict[str, float]]:
        edges = store.seeds[split][_scored_rows(store, split)]
        ascending = np.sort((yield from model.answers(edges)).ravel())
        totals: Counter[str] = Counter()
        for seeds in self._with_negatives(store, split):
            scores = yield from model.answers(seeds)
            found = link_metrics.against_own(names, scores[:, 0], scores[:, 1:], ascending)
            totals.update({name: len(seeds) * score for name, score in found.items()})
        return {name: total / len(edges) for name, total in totals.items()}

    def check_query(self, query: Query, layers: int) -> None:
        super().check_query(query, layers)
        rule = "left out with top_k, since a split's edges have times of their own. Ask as of a time with at="
        require(query.top_k is None or query.split is None, "split", query.split, rule)

    def columns(
        self, query: Query, rows: np.ndarray | None, pairs: np.ndarray | None, predictor: Predictor
    ) -> Iterator[Columns]:
        if pairs is not None:
            require(query.split is None, "split", query.split, "left out, since time decides what pairs see")
            return _pair_columns(predictor, pairs, query)
        if query.split is not None:
            return self._split_columns(predictor, query.split)
        return super().columns(query, rows, pairs, predictor)

    def _split_columns(self, predictor: Predictor, split: str) -> Iterator[Columns]:
        """Each edge, followed by its negatives."""
        store, edges = predictor.store, predictor.store.seeds[split]
        has_negatives = split != "train" and len(edges) > 0
        for seeds in self._with_negatives(store, split) if has_negatives else [edges]:
            assert seeds.times is not None
            targets = seeds.nodes[:, 1:]
            labels = np.zeros(targets.shape, np.int8)
            labels[:, 0] = 1
            yield {
                "src": store.ids(np.repeat(seeds.nodes[:, 0], targets.shape[1])),
                "dst": store.ids(targets.ravel()),
                **_time_column(store, np.repeat(seeds.times, targets.shape[1])),
                "label": labels.ravel(),
                "score": predictor.answers(seeds).ravel(),
            }


def _scored_rows(store: Outline, split: str) -> np.ndarray:
    """Those whose dst could have been a negative, unless there are none. Any other gives itself away by being new."""
    is_new = has_new_dst(store, store.seeds[split])
    return np.arange(len(is_new)) if is_new.all() else np.flatnonzero(~is_new)


def _pair_columns(predictor: Predictor, pairs: np.ndarray, query: Query) -> Iterator[Columns]:
    store = predictor.store
    asked = asked_seeds(store, query, pairs)
    for part in list(slices(len(pairs), PAIRS_AT_ONCE)) or [slice(0, 0)]:  # an empty file has its columns too
        scores = predictor.answers(asked[part])
        yield {"src": store.ids(pairs[part, 0]), "dst": store.ids(pairs[part, 1]), "score": scores.ravel()}


def _time_column(store: Outline, times: np.ndarray) -> Columns:
    """Under the name that the edge table gave it."""
    if store.clock is None:
        return {}
    return {store.encoding.get("time", {}).get("column") or "time": store.clock.values(times)}
