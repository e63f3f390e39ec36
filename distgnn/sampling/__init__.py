"""Samplers: from seed nodes to a batch of blocks."""

from distgnn.sampling.labor import LaborSampler
from distgnn.sampling.neighbor import NeighborSampler

__all__ = ["LaborSampler", "NeighborSampler"]
