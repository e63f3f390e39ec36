"""The losses of links, against each edge's own negatives or against those that edges share."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from distgnn.nn.link_decoders import Decoder, DotDecoder
from distgnn.ops.pattern import Pattern
from distgnn.sampling.link_config import LinkConfig
from distgnn.training.tasks.own_loss import checked_losses
from distgnn.training.tasks.task import Step


def against_own(step: Step, scores: Tensor, link: LinkConfig) -> Tensor:
    """The summed loss, from `[n, 1 + k]` scores of each edge and its negatives."""
    positive, negative = scores[:, 0], scores[:, 1:]
    if step.own_loss is None:
        return _losses(positive, negative, link).sum()
    return checked_losses(step.own_loss(positive, negative), scores, [len(scores)]).sum()


def _losses(positive: Tensor, negative: Tensor, link: LinkConfig) -> Tensor:
    if link.loss == "bce":  # an edge weighs as much as its negatives together
        return softplus(-positive) + softplus(negative).mean(1)
    lead = negative - positive.unsqueeze(1)
    if link.loss == "softmax":
        return softplus(lead.logsumexp(1))
    if link.loss == "bpr":
        return softplus(lead).mean(1)
    return (lead + link.margin).relu().mean(1)


def cubes(step: Step, relations: np.ndarray, src: Tensor, targets: Tensor) -> Tensor:
    """The summed N3 penalty of the edges' ends and relations. An edge's dst is the first of its `targets`."""
    decoder = step.head
    assert isinstance(decoder, Decoder)
    of_relations = decoder.relation_cubes(step.tensor(relations))
    return (decoder.cubes(src[:, 0]) + decoder.cubes(targets[:, 0]) + of_relations).sum()


def shared_softmax(step: Step, relations: np.ndarray, num_relations: int, penalty: float) -> Tensor:
    """The summed loss of the step's edges, each the mean over the ends that its negatives replace.

    Edges with the same src and relation have the same negatives' scores, so those are computed once.
    """
    decoder, seeds, outputs = step.head, step.seeds, step.outputs
    assert isinstance(decoder, DotDecoder)
    nodes, vectors = seeds.all_nodes, decoder.vectors(outputs)
    row_of = np.empty(nodes[-1] + 1, np.int64)  # only the rows that are set are ever touched
    row_of[nodes] = np.arange(len(nodes))
    ends, total = row_of[seeds.nodes], outputs.new_zeros(())
    for end, negatives in enumerate(seeds.shared):
        directed, shape = relations + end * num_relations, (len(negatives.nodes), len(nodes), 2 * num_relations)
        of_edges = np.ravel_multi_index((seeds.nodes[:, end] % shape[0], ends[:, end], directed), shape)
        keys, places = np.unique(of_edges, return_inverse=True)
        groups, rows, query_relations = map(np.ascontiguousarray, np.unravel_index(keys, shape))
        queries = decoder.queries(vectors.index_select(0, step.tensor(rows)), step.tensor(query_relations))
        query_of, others = step.tensor(places), step.tensor(ends[:, 1 - end].copy())
        positive = Pattern(query_of, others, False, len(keys), len(nodes)).dots(queries[:, None], vectors[:, None])
        negative = _LogSumExp.apply(
            queries,
            vectors.index_select(0, step.tensor(row_of[negatives.nodes.ravel()])).unflatten(0, negatives.nodes.shape),
            step.tensor(np.log(negatives.weights)).to(outputs.dtype),
            np.searchsorted(groups, np.arange(shape[0] + 1)).tolist(),
        )
        total = total + softplus(negative.index_select(0, query_of) - positive[:, 0]).sum()
        if penalty > 0:
            total = total + penalty * decoder.relation_cubes(step.tensor(directed)).sum()
    total = total / len(seeds.shared)
    if penalty > 0:
        uses = step.tensor(np.bincount(ends.ravel(), minlength=len(nodes))).to(outputs.dtype)
        total = total + penalty * (decoder.cubes(outputs) @ uses)
    return total


class _LogSumExp(torch.autograd.Function):
    """`logsumexp(queries @ targets[g].T + offsets[g], dim=1)` for the queries from `starts[g]` to `starts[g + 1]`.

    It keeps one matrix of all scores, which its backward only reads. A group's part of it stays in the cache.
    """

    @staticmethod
    def forward(ctx: Any, queries: Tensor, targets: Tensor, offsets: Tensor, starts: list[int]) -> Tensor:
        shares = queries.new_empty(len(queries), targets.shape[1])
        highest, sums = queries.new_empty(2, len(queries), 1)
        ctx.parts = [slice(*ends) for ends in pairwise(starts)]
        for group, part in enumerate(ctx.parts):
            scores = torch.addmm(offsets[group], queries[part], targets[group].T, out=shares[part])
            torch.amax(scores, 1, keepdim=True, out=highest[part])
            torch.sum(scores.sub_(highest[part]).exp_(), 1, keepdim=True, out=sums[part])
        ctx.save_for_backward(queries, targets, shares, sums)
        return (highest + sums.log()).squeeze(1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        queries, targets, shares, sums = ctx.saved_tensors
        scale, of_queries, of_targets = grad.unsqueeze(1) / sums, torch.empty_like(queries), torch.empty_like(targets)
        for group, part in enumerate(ctx.parts):
            torch.mm(shares[part], targets[group], out=of_queries[part])
            torch.mm(shares[part].T, queries[part] * scale[part], out=of_targets[group])
        return of_queries.mul_(scale), of_targets, None, None
