"""Graphs, the blocks and batches sampled from them, and their form on disk."""

from distgnn.graph.batch import Batch, Block
from distgnn.graph.graph import Graph
from distgnn.graph.outline import Outline
from distgnn.graph.seeds import Seeds
from distgnn.graph.store import Store

__all__ = ["Batch", "Block", "Graph", "Outline", "Seeds", "Store"]
