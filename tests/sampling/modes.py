"""Every path through the samplers, for graphs with the edge data `w` and `keep`, and one such graph."""

from functools import partial

import numpy as np

from distgnn import Graph
from distgnn.sampling import LaborSampler, NeighborSampler
from distgnn.sampling.request import HopRequest

MODES = {
    "uniform": NeighborSampler,
    "replace": partial(NeighborSampler, replace=True),
    "prob": partial(NeighborSampler, prob="w"),
    "mask": partial(NeighborSampler, mask="keep"),
    "prob-mask-replace": partial(NeighborSampler, prob="w", mask="keep", replace=True),
    "quickselect": partial(NeighborSampler, prob="w", mask="keep", pick="quickselect"),
    "quickselect-replace": partial(NeighborSampler, prob="w", pick="quickselect", replace=True),
    "rejection": partial(NeighborSampler, prob="w", mask="keep", pick="rejection"),
    "rejection-replace": partial(NeighborSampler, prob="w", pick="rejection", replace=True),
    "labor": LaborSampler,
    "labor-prob-kappa": partial(LaborSampler, prob="w", kappa=4),
    "labor-fixed": partial(LaborSampler, mask="keep", fixed_fanout=True),
    "labor-fixed-prob": partial(LaborSampler, prob="w", fixed_fanout=True),
    "labor-importance": partial(LaborSampler, prob="w", importance_iterations=2),
}


def first_hop(sampler, nodes, engine=None):
    """The picks before they are relabelled, for ids of any type."""
    picker, request = sampler._picker, HopRequest(sampler.seed, step=0, hop=0, fanout=sampler.fanouts[0])
    if engine is None:
        return picker.pick(picker.history.stored, nodes, request)
    return engine.pick(picker, picker.history.stored, nodes, request)


def stars(weights, copies, shared_sources=True, **edge_data):
    """`copies` targets with the same in-edge weights. Edge e is neighbour e % degree of target e // degree."""
    degree = len(weights)
    sources = copies + (np.tile(np.arange(degree), copies) if shared_sources else np.arange(copies * degree))
    indptr = np.minimum(np.arange(sources.max() + 2), copies) * degree
    return Graph.from_csc(indptr, sources, {k: np.tile(v, copies) for k, v in {"w": weights, **edge_data}.items()})
