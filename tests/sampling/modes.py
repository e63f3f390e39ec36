"""Every path through the samplers, for graphs with the edge data `w` and `keep`."""

from functools import partial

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
