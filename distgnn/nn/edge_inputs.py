"""What a message carries besides its src node's row: its edge's features and its age."""

import math

import torch
from torch import Tensor, nn

from distgnn.graph.batch import Block
from distgnn.nn.description import Description

# Each column covers this many doublings of the age. In seconds, they reach from 4 ms to 136 years.
AGE_WIDTH, DOUBLINGS, _FIRST_DOUBLING = 16, 2.5, -8
_LEARNED_WIDTH = 32
# A column between 0 and this can spread as widely as a standardised feature, and so is learned as fast.
AGE_SCALE = 2


def encode_ages(ages: Tensor, ticks_per_unit: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """`[..., 16]` from ages in ticks. Each column falls from 1 to 0 over its own stretch of a logarithmic scale.

    So a linear layer can weigh minutes as freely as years, and an age beyond those of training is no surprise to it.
    """
    steps = (ages.to(dtype).log2() - first_doubling(ticks_per_unit)) / DOUBLINGS
    ends = torch.arange(1, AGE_WIDTH + 1, dtype=dtype, device=ages.device)
    return (ends - steps.unsqueeze(-1)).clamp_(0, 1)


def first_doubling(ticks_per_unit: int) -> float:
    """The base-2 logarithm of the age in ticks at which the first column starts to fall."""
    return math.log2(ticks_per_unit) + _FIRST_DOUBLING


def varying_ages(youngest: int, oldest: int, ticks_per_unit: int) -> range:
    """For ages between these two, the columns before this range are 0, and those after it equal its last."""
    low, high = ((math.log2(max(age, 1)) - first_doubling(ticks_per_unit)) / DOUBLINGS for age in (youngest, oldest))
    return range(min(max(math.floor(low), 0), AGE_WIDTH), min(max(math.ceil(high), 0) + 1, AGE_WIDTH))


class EdgeInputs(nn.Module):
    """`[E, width]`: `e = [features, 2 * encode_ages(age)]` and, where edges have features, `relu(W e + b)` beside it.

    That last part lets a mean tell one large amount from several small ones, and a recent one from an old one.
    """

    def __init__(self, description: Description) -> None:
        super().__init__()
        self.num_features, self.ticks_per_unit = description.num_edge_features, description.ticks_per_unit
        self.width = self.num_features + (AGE_WIDTH if description.timed else 0)
        self.learned = None
        if self.num_features > 0:
            self.learned = nn.Linear(self.width, _LEARNED_WIDTH)
            self.width += _LEARNED_WIDTH

    def check(self, block: Block) -> None:
        if self.ticks_per_unit is not None and block.ages is None:
            raise ValueError("The model is for a graph with times, but the block has no ages.")
        if self.learned is not None and "features" not in block.edge_data:
            raise ValueError('The model reads edge features. Give the sampler edge_data=["features"].')

    def forward(self, block: Block, dtype: torch.dtype) -> Tensor | None:
        ages = None
        if self.ticks_per_unit is not None:
            assert block.ages is not None
            ages = encode_ages(block.ages, self.ticks_per_unit, dtype).mul_(AGE_SCALE)
        if self.learned is None:
            return ages
        given = block.edge_data["features"].reshape(block.num_edges, self.num_features).to(dtype)
        if ages is not None:
            given = torch.cat([given, ages], dim=1)
        return torch.cat([given, self.learned(given).relu().to(dtype)], dim=1)
