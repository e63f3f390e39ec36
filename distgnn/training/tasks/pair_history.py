"""A pair's own earlier edges, as columns for a head."""

import numpy as np

from distgnn.training.tasks.task import Step

# An age is compared with each of these shares of the time that training spans, so that no unit of time matters.
SCALES = 10.0 ** np.arange(-6, 1)
HISTORY_DIM = 2 * (2 + len(SCALES))

# Pairs at different times share no neighbours, so a step costs far more than without times. They need less, too: the
# head has their own history, and the latest few edges say the most about a node.
TIMED_PAIR_DEFAULTS = {"sampler.fanouts": [5, 2], "model.hidden": 64, "model.dropout": 0.1}


def history_columns(step: Step, span: int) -> np.ndarray:
    """`[n, k - 1, HISTORY_DIM]`. Each way: whether there are edges, how many, and how recent the latest is.

    A pair without earlier edges has zeros, as have all pairs of a trial step.
    """
    count, size = step.seeds.nodes.shape
    if step.history is None:
        return np.zeros((count, size - 1, HISTORY_DIM))
    counts, ages = step.history[..., :1], step.history[..., 1:]
    recency = SCALES / (SCALES + ages / span)
    columns = np.concatenate([counts > 0, np.log1p(counts), np.where(counts > 0, recency, 0)], axis=-1)
    return columns.reshape(count, size - 1, HISTORY_DIM)
