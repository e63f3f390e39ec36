"""The softmax loss of links over negatives that the whole batch shares."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from distgnn.graph.arrays import slices
from distgnn.nn.link_decoders import DotDecoder
from distgnn.ops.pattern import Pattern
from distgnn.training.tasks.task import Step

# On the CPU, this many scores stay in the cache between the passes over them.
SCORES_AT_ONCE = 1 << 17


def shared_softmax(step: Step, relations: np.ndarray, num_relations: int, penalty: float) -> Tensor:
    """The summed loss of the step's edges, each the mean over the ends that its negatives replace.

    Edges with the same src and relation have the same negatives' scores, so those are computed once.
    """
    decoder, seeds, outputs = step.head, step.seeds, step.outputs
    assert isinstance(decoder, DotDecoder)
    nodes = seeds.all_nodes
    ends, vectors = np.searchsorted(nodes, seeds.nodes), decoder.vectors(outputs)
    total = outputs.new_zeros(())
    for end, negatives in enumerate(seeds.shared):
        directed = relations + end * num_relations
        keys, query_of = np.unique(ends[:, end] * 2 * num_relations + directed, return_inverse=True)
        rows, query_relations = map(step.tensor, np.divmod(keys, 2 * num_relations))
        queries = decoder.queries(vectors.index_select(0, rows), query_relations)
        query_of, others = step.tensor(query_of), step.tensor(ends[:, 1 - end].copy())
        positive = Pattern(query_of, others, False, len(keys), len(nodes)).dots(queries[:, None], vectors[:, None])
        negative = _LogSumExp.apply(
            queries,
            vectors.index_select(0, step.tensor(np.searchsorted(nodes, negatives.nodes))),
            step.tensor(np.log(negatives.weights)).to(outputs.dtype),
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
    """`logsumexp(queries @ targets.T + offsets, dim=1)`. It keeps one such matrix, which its backward only reads."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, targets: Tensor, offsets: Tensor) -> Tensor:
        shares = queries.new_empty(len(queries), len(targets))
        highest, sums = queries.new_empty(2, len(queries), 1)
        size = len(queries) if queries.is_cuda else max(256, SCORES_AT_ONCE * torch.get_num_threads() // len(targets))
        for part in slices(len(queries), size):
            scores = torch.addmm(offsets, queries[part], targets.T, out=shares[part])
            torch.amax(scores, 1, keepdim=True, out=highest[part])
            torch.sum(scores.sub_(highest[part]).exp_(), 1, keepdim=True, out=sums[part])
        ctx.save_for_backward(queries, targets, shares, sums)
        return (highest + sums.log()).squeeze(1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, targets, shares, sums = ctx.saved_tensors
        scale = grad.unsqueeze(1) / sums
        return (shares @ targets).mul_(scale), shares.T @ (queries * scale), None
