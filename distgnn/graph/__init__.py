"""Graphs, the blocks and batches sampled from them, and their form on disk."""

from distgnn.graph.batch import Batch, Block

__all__ = ["Batch", "Block"]
