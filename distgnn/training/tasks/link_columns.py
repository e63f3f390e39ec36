"""What `predict` writes for a link run: the scores of given pairs, or each node's best new links."""

from collections.abc import Iterator

import numpy as np
import torch

from distgnn._console import progress
from distgnn.graph.arrays import entries_of, slices
from distgnn.nn.link_decoders import Decoder
from distgnn.training.tasks.link_scoring import PairScorer
from distgnn.training.tasks.link_search import Given, best_new_links, forward_edges
from distgnn.training.tasks.query import Columns, Predictor
from distgnn.training.tasks.task import after_all_edges

# Each fetch of embeddings is a call to a worker, so it brings many numbers.
FETCH = 1 << 24


def scored_pairs(
    predictor: Predictor, pairs: np.ndarray, dim: int, labels: np.ndarray | None = None
) -> Iterator[Columns]:
    store, (src, dst) = predictor.store, pairs.T

    def columns(part: slice, scores: np.ndarray) -> Columns:
        known = {} if labels is None else {"label": labels[part]}
        return {"src": store.ids(src[part]), "dst": store.ids(dst[part]), **known, "score": scores}

    if len(pairs) == 0:
        yield columns(slice(0), np.empty(0, np.float32))
        return
    scorer = PairScorer(predictor.head(), predictor.outputs(pairs.ravel()), dim)
    for part in slices(len(pairs), max(FETCH // dim, 1)):
        yield columns(part, scorer.scores(src[part], dst[part, None]).ravel())


def best_links(predictor: Predictor, sources: np.ndarray | None, k: int, dim: int) -> Iterator[Columns]:
    """`sources` are by default all nodes of a src's type."""
    store, decoder = predictor.whole_store(), predictor.head()
    assert isinstance(decoder, Decoder)
    if sources is None:
        sources = store.input_rows[store.types_of(store.input_rows) == store.seed_types[0]]
    _, first_places = np.unique(sources, return_index=True)
    sources = sources[np.sort(first_places)]
    if len(sources) == 0:
        yield {"src": store.ids(sources), "dst": store.ids(sources), "rank": sources, "score": np.empty(0, np.float32)}
        return
    replies = _replies(predictor, sources) if store.timed else None
    nodes = np.arange(store.num_nodes)
    embeddings = predictor.outputs(nodes)
    table = np.empty((len(nodes), dim), embeddings(nodes[:1]).dtype)
    for part in slices(len(nodes), max(FETCH // dim, 1)):
        table[part] = embeddings(nodes[part])
    decoder.to(torch.from_numpy(table).dtype)  # train.precision may be another than the run's
    with progress("ranking links", len(sources)) as bar:
        for done, found in best_new_links(store, decoder, table, sources, k, replies):
            yield {"src": store.ids(found.src), "dst": store.ids(found.dst), "rank": found.ranks, "score": found.scores}
            bar(done)


def _replies(predictor: Predictor, sources: np.ndarray) -> Given | None:
    """The only new links with a history, which the embeddings lack: those that reverse an earlier edge."""
    store = predictor.whole_store()
    if store.undirected:
        return None
    starts = store.indptr[sources]
    degrees = store.indptr[sources + 1] - starts
    dst, src = forward_edges(store, entries_of(starts, degrees), np.repeat(sources, degrees))
    is_target = store.types_of(dst) == store.seed_types[1]
    if not is_target.any():
        return None
    dst, src = np.unique(np.stack([dst[is_target], src[is_target]]), axis=1)
    return Given(src, dst, predictor.answers(after_all_edges(store, np.column_stack([src, dst])))[:, 0])
