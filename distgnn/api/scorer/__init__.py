"""A trained model in this process, for a few examples at a time."""

from distgnn.api.scorer.scorer import Scorer

__all__ = ["Scorer"]
