from distgnn.training.tasks.link_scoring import PART, PairScorer  # noqa: F401
from distgnn.training.tasks.links import Links


def build_decoder(config):  # type: ignore[no-untyped-def]
    return Links(metric="auroc", link=config).build_head()


def decode(decoder, embeddings, src, targets):  # type: ignore[no-untyped-def]
    return PairScorer(decoder, embeddings, 1).scores(src, targets)
