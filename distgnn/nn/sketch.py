"""Sketches of neighbourhoods, by which a decoder can tell whether two nodes have neighbours in common."""

import torch
from torch import Tensor, nn

from distgnn.nn.aggregate import Features, dst_rows, gathered
from distgnn.nn.arrangement import ArrangedBlock
from distgnn.nn.estimates import neighbor_mean
from distgnn.ops.pattern import Pattern

OWN_SHARE = 0.25  # without it, the sketches of a bipartite graph's two sides would have nothing in common
LONGEST, CLUSTERED = 6.0, 0.4  # the first length, where at least this share of the paths of two are closed


class Sketch(nn.Module):
    """`s[v] = OWN_SHARE s[v] + Σ_r mean(s[u] for u → v in r)` at each layer, from a fixed random projection of x.

    The dot product of two sketches grows with the overlap of their neighbourhoods. Learned layers could find that too,
    but recent activity explains the training edges so much sooner that they never do. Only the length is learned,
    and it starts in proportion to how often the training edges close triangles.
    """

    projection: Tensor

    def __init__(self, in_dim: int, width: int, closed_share: float) -> None:
        super().__init__()
        self.width = width
        self.register_buffer("projection", nn.init.orthogonal_(torch.empty(in_dim, width)))
        self.length = nn.Parameter(torch.tensor(LONGEST * min(1.0, closed_share / CLUSTERED)))

    def of_inputs(self, x: Features) -> Tensor:
        return gathered(x) @ self.projection

    def forward(self, block: ArrangedBlock, sketches: Tensor) -> Tensor:
        """From `[num_src, width]` to `[num_dst, width]`."""
        groups, means = block.groups, neighbor_mean(block.by_group(), sketches)
        each = torch.arange(len(means), dtype=groups.dst.dtype, device=means.device)
        sums = Pattern(groups.dst, each, False, block.num_dst, len(means)).multiply(means)
        return sums + OWN_SHARE * dst_rows(block, sketches)

    def scaled(self, sketches: Tensor) -> Tensor:
        return self.length * nn.functional.normalize(sketches, dim=1)
