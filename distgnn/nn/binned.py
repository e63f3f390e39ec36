"""Turns features into how far each has passed through its bins, which `data/bins.py` has fitted."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

# A bin's column spans this much, so that it spreads about as widely as a standardised feature.
_SPAN = 2.0


class Binned(nn.Module):
    """`[n, width]`: `2 (clamp((x[column] - low) / (high - low), 0, 1) - mean)` for each bin, then x's `others` columns.

    The bins are saved with the weights, so a model reads any later graph as it read its own.
    """

    columns: Tensor
    lows: Tensor
    slopes: Tensor
    means: Tensor

    def __init__(self, bins: Mapping[str, Sequence[float]], others: slice) -> None:
        super().__init__()
        lows, highs = (torch.tensor(bins[end], dtype=torch.float64) for end in ("low", "high"))
        self.register_buffer("columns", torch.tensor(bins["column"], dtype=torch.int64))
        self.register_buffer("lows", lows.float())
        self.register_buffer("slopes", (_SPAN / (highs - lows)).float())
        self.register_buffer("means", _SPAN * torch.tensor(bins["mean"], dtype=torch.float32))
        self.others, self.width = others, len(lows) + others.stop - others.start

    def forward(self, x: Tensor) -> Tensor:
        values = x.detach().gather(1, self.columns.expand(len(x), -1))
        code = values.sub_(self.lows).mul_(self.slopes).clamp_(0, _SPAN).sub_(self.means)
        return code if self.others.start == self.others.stop else torch.cat([code, x[:, self.others]], dim=1)
