"""Decoders: from two nodes' embeddings to the score of a link between them, as a logit."""

import math

import torch
from torch import Tensor, nn


class Decoder(nn.Module):
    """`forward(src, dst)` maps `[..., dim]` twice, which broadcast, to `[...]`."""

    def all_pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        """`[n, m]` from `[n, dim]` and `[m, dim]`."""
        return self(src.unsqueeze(1), dst)

    def numbers_per_pair(self, dim: int) -> int:
        """How many numbers `all_pairs` holds at once for each pair."""
        return dim


class DotDecoder(Decoder):
    """`score = src · dst`."""

    def forward(self, src: Tensor, dst: Tensor) -> Tensor:
        return (src * dst).sum(-1)

    def all_pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        return src @ dst.T

    def numbers_per_pair(self, dim: int) -> int:
        return 1


class ComplexDecoder(DotDecoder):
    """`score = Re(sum(src * relation * conj(dst)))`, as in ComplEx, which tells (a, b) from (b, a).

    An embedding holds its real parts, and then its imaginary ones. With an odd width, the last number is real.
    With one relation there is no need to learn it, since the embeddings can choose among its components.
    """

    relation: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        # Near angle 0 a component scores both directions alike, and near a right angle oppositely.
        # No checkpoint holds them, so they need values even where the decoder is built on the meta device.
        angles = torch.linspace(0, math.pi / 2, dim // 2 + 2, device="cpu")[1:-1]
        self.register_buffer("relation", torch.stack([angles.cos(), angles.sin()]), persistent=False)

    def forward(self, src: Tensor, dst: Tensor) -> Tensor:
        return super().forward(self._turned(src), dst)

    def all_pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        return super().all_pairs(self._turned(src), dst)

    def _turned(self, src: Tensor) -> Tensor:
        cos, sin = self.relation.to(src)
        real, imaginary, rest = src.tensor_split([len(cos), 2 * len(cos)], dim=-1)
        return torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos, rest], dim=-1)


class MLPDecoder(Decoder):
    """`score = MLP(src * dst)`, with ReLU between its layers, as in OGB's baselines."""

    def __init__(self, dim: int, layers: int) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(nn.Linear(dim, dim) for _ in range(layers - 1))
        self.out = nn.Linear(dim, 1)

    def forward(self, src: Tensor, dst: Tensor) -> Tensor:
        h = src * dst
        for layer in self.hidden:
            h = layer(h).relu()
        return self.out(h).squeeze(-1)


class PairHead(nn.Module):
    """`outputs = MLP([src, dst, src * dst, own])`, from `[..., dim]` twice and the pair's `[..., own_dim]` columns."""

    def __init__(self, dim: int, own_dim: int, out_dim: int) -> None:
        super().__init__()
        self.ends = nn.Linear(3 * dim, dim)
        # A layer of their own, so that a few columns start out with as much say as the wide embeddings.
        self.own = nn.Linear(own_dim, dim) if own_dim > 0 else None
        self.hidden = nn.Linear(dim, dim)
        self.out = nn.Linear(dim, out_dim)

    def forward(self, src: Tensor, dst: Tensor, own: Tensor) -> Tensor:
        h = self.ends(torch.cat([src.expand_as(dst), dst, src * dst], dim=-1))
        if self.own is not None:
            h = h + self.own(own)
        return self.out(self.hidden(h.relu()).relu())


class HistoryDecoder(Decoder):
    """A decoder's score, plus a `PairHead`'s where the pair has `[..., history_dim]` columns that are not all 0.

    Nearly all pairs have no history, so `all_pairs` stays the decoder's.
    """

    def __init__(self, decoder: Decoder, dim: int, history_dim: int) -> None:
        super().__init__()
        self.decoder, self.history = decoder, PairHead(dim, history_dim, 1)

    def forward(self, src: Tensor, dst: Tensor, history: Tensor) -> Tensor:
        return self.decoder(src, dst) + history.any(-1) * self.history(src, dst, history).squeeze(-1)

    def all_pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        return self.decoder.all_pairs(src, dst)

    def numbers_per_pair(self, dim: int) -> int:
        return self.decoder.numbers_per_pair(dim)
