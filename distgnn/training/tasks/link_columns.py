"""What `predict` writes for a link run: the scores of given pairs, or each node's best new links."""

from collections.abc import Iterator

import numpy as np
import torch

from distgnn._console import progress
from distgnn.graph.arrays import slices
from distgnn.nn.link_decoders import Decoder
from distgnn.training.tasks.link_scoring import PairScorer
from distgnn.training.tasks.link_search import best_new_links
from distgnn.training.tasks.query import Columns, Predictor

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


def best_links(predictor: Predictor, sources: np.ndarray, k: int, dim: int) -> Iterator[Columns]:
    store, decoder = predictor.whole_store(), predictor.head()
    assert isinstance(decoder, Decoder)
    _, first_places = np.unique(sources, return_index=True)
    sources = sources[np.sort(first_places)]
    if len(sources) == 0:
        yield {"src": store.ids(sources), "dst": store.ids(sources), "rank": sources, "score": np.empty(0, np.float32)}
        return
    nodes = np.arange(store.num_nodes)
    embeddings = predictor.outputs(nodes)
    table = np.empty((len(nodes), dim), embeddings(nodes[:1]).dtype)
    for part in slices(len(nodes), max(FETCH // dim, 1)):
        table[part] = embeddings(nodes[part])
    decoder.to(torch.from_numpy(table).dtype)  # train.precision may be another than the run's
    with progress("ranking links", len(sources)) as bar:
        for done, found in best_new_links(store, decoder, table, sources, k):
            yield {"src": store.ids(found.src), "dst": store.ids(found.dst), "rank": found.ranks, "score": found.scores}
            bar(done)
