"""What `predict` writes for a link run: the scores of given pairs, or each source's best links."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from distgnn._console import progress
from distgnn.graph import Outline, Seeds
from distgnn.graph.arrays import distinct, slices
from distgnn.training.tasks.known_links import Sources, Targets, loops, split_edges, targets_of
from distgnn.training.tasks.link_ranking import earlier_links, split_sources
from distgnn.training.tasks.query import Columns, Predictor, Query
from distgnn.training.tasks.searches import Search
from distgnn.training.tasks.task import SCORED_SPLITS

# Each fetch of embeddings is a call to a worker, so it brings many numbers. So does each search.
FETCH, LINKS_AT_ONCE = 1 << 24, 1 << 21


def scored_pairs(
    predictor: Predictor,
    pairs: np.ndarray,
    dim: int,
    labels: np.ndarray | None = None,
    relations: np.ndarray | None = None,
) -> Iterator[Columns]:
    from distgnn.training.tasks.link_scoring import PairScorer

    store, (src, dst) = predictor.store, pairs.T

    def columns(part: slice, scores: np.ndarray) -> Columns:
        known = {} if labels is None else {"label": labels[part]}
        ends = _ends(store, src[part], None if relations is None else relations[part], dst[part])
        return {**ends, **known, "score": scores}

    if len(pairs) == 0:
        yield columns(slice(0), np.empty(0, np.float32))
        return
    scorer = PairScorer(predictor.head(), predictor.outputs(pairs.ravel()), dim)
    for part in slices(len(pairs), max(FETCH // dim, 1)):
        scores = scorer.scores(src[part], dst[part, None], None if relations is None else relations[part])
        yield columns(part, scores.ravel())


def best_links(predictor: Predictor, query: Query, rows: np.ndarray | None, num_relations: int) -> Iterator[Columns]:
    """`rows` are by default all nodes of a src's type, or those with an edge in the query's split."""
    store, k = predictor.store, query.top_k
    assert k is not None
    reverse = query.relations is not None and bool((query.relations >= num_relations).any())
    src_type, dst_type = store.seed_types[::-1] if reverse else store.seed_types
    sources = _sources(store, query, rows, src_type, num_relations, reverse)
    candidates = distinct(store.existing(dst_type, query.at) if query.candidates is None else query.candidates)

    def columns(some: Sources, dst: np.ndarray, ranks: np.ndarray, scores: np.ndarray) -> Columns:
        ends = _ends(store, some.nodes, some.relations if num_relations > 1 else None, dst)
        return {**ends, "rank": ranks, "score": scores}

    if len(sources.nodes) == 0 or len(candidates) == 0:
        yield columns(sources.at(slice(0)), candidates[:0], np.empty(0, np.int64), np.empty(0, np.float32))
        return
    replies = _replies(predictor, sources, query.at) if store.timed else None
    find = predictor.searches(np.concatenate([sources.nodes, candidates]))
    with progress("ranking links", len(sources.nodes)) as bar:
        for part in slices(len(sources.nodes), max(LINKS_AT_ONCE // min(k, len(candidates)), 1)):
            some = sources.at(part)
            search = Search(some, candidates, _known(predictor, query, some, num_relations, reverse))
            if replies is not None:
                links, scores = replies
                inside = slice(*np.searchsorted(links.rows, [part.start, part.stop]))
                given = Targets(links.rows[inside] - part.start, links.nodes[inside])
                search = replace(search, given=given, given_scores=scores[inside])
            best = find(search, k)
            found, places = np.nonzero(best.scores > -np.inf)
            yield columns(some.at(found), best.nodes[found, places], places + 1, best.scores[found, places])
            bar(part.stop)


def _ends(store: Outline, src: np.ndarray, relations: np.ndarray | None, dst: np.ndarray) -> Columns:
    if relations is None:
        return {"src": store.ids(src), "dst": store.ids(dst)}
    return {"src": store.ids(src), "relation": pa.array(store.relation_names).take(relations), "dst": store.ids(dst)}


def _sources(
    store: Outline, query: Query, rows: np.ndarray | None, src_type: int, num_relations: int, reverse: bool
) -> Sources:
    relations = np.arange(num_relations) if query.relations is None else query.relations
    if query.split is not None:
        sources = split_sources(store, query.split, num_relations, reverse)
        return sources.at(np.isin(sources.relations, relations))
    nodes = store.existing(src_type, query.at) if rows is None else rows
    nodes = nodes[np.sort(np.unique(nodes, return_index=True)[1])]
    return Sources(np.repeat(nodes, len(relations)), np.tile(relations, len(nodes)))


def _known(predictor: Predictor, query: Query, sources: Sources, num_relations: int, reverse: bool) -> Targets:
    if query.split is not None:
        return earlier_links(predictor.store, query.split, sources, num_relations, reverse)
    store = predictor.store
    in_graph = predictor.graph_edges(sources.nodes, num_relations, reverse, query.at)
    held_out = split_edges(store, () if store.timed else SCORED_SPLITS, num_relations, reverse)
    return targets_of(sources, chain(in_graph, held_out, [loops(sources.nodes)] if num_relations == 1 else []))


def _replies(predictor: Predictor, sources: Sources, at: int | None) -> tuple[Targets, np.ndarray] | None:
    """The only new links with a history, which the embeddings lack: those that reverse an earlier edge."""
    store = predictor.store
    if store.undirected or store.seed_types[0] != store.seed_types[1]:
        return None
    incoming = predictor.graph_edges(sources.nodes, num_relations=1, reverse=True, before=at)
    senders = targets_of(Sources(sources.nodes, sources.relations + 1), incoming)
    if len(senders.rows) == 0:
        return None
    replies = Targets(*np.unique(np.stack(senders), axis=1))
    pairs = np.column_stack([sources.nodes[replies.rows], replies.nodes])
    times = np.full(len(pairs), store.end_time if at is None else at)
    return replies, predictor.answers(Seeds(pairs, times=times))[:, 0]
