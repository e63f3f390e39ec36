"""Decoders: from two nodes' embeddings to the score of a link between them, as a logit."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from distgnn.sampling.link_config import LinkConfig


class Decoder(nn.Module):
    """`forward(src, dst)` maps `[..., dim]` twice, which broadcast, to `[...]`.

    For many pairs at once it is `all_pairs(queries(vectors(src), relations), vectors(dst))`. Of R relations, number
    R + r is the reverse of r, which scores a dst's possible sources. Without `relations`, all are 0.
    """

    def vectors(self, embeddings: Tensor) -> Tensor:
        return embeddings

    def queries(self, src: Tensor, relations: Tensor | None = None) -> Tensor:
        """`relations` is like src without its last dimension."""
        return src

    def all_pairs(self, queries: Tensor, dst: Tensor) -> Tensor:
        """`[n, m]` from `[n, dim]` and `[m, dim]`."""
        return self(queries.unsqueeze(1), dst)

    def numbers_per_pair(self, dim: int) -> int:
        """How many numbers `all_pairs` holds at once for each pair."""
        return dim

    def cubes(self, embeddings: Tensor) -> Tensor:
        """Each one's N3 penalty (Lacroix et al. 2018): the sum of its components' cubed sizes."""
        return embeddings.abs().pow(3).sum(-1)

    def relation_cubes(self, relations: Tensor) -> Tensor:
        """The same for learned relations."""
        return torch.zeros_like(relations)


class DotDecoder(Decoder):
    """`score = src · dst`."""

    def forward(self, src: Tensor, dst: Tensor, relations: Tensor | None = None) -> Tensor:
        return (self.queries(self.vectors(src), relations) * self.vectors(dst)).sum(-1)

    def all_pairs(self, queries: Tensor, dst: Tensor) -> Tensor:
        return queries @ dst.T

    def numbers_per_pair(self, dim: int) -> int:
        return 1


class CosineDecoder(DotDecoder):
    """`score = cos(src[1:], dst[1:]) / temperature + 3 dst[0]`: taste, and apart from it the dst's popularity.

    Without a `temperature` it is learned. It starts high, where popularity decides, and falls as the tastes fit the
    training edges, so that stopping at the best validation also chooses it.
    """

    POPULARITY, FIRST_TEMPERATURE = 3.0, 0.6

    def __init__(self, temperature: float | None) -> None:
        super().__init__()
        self.temperature = temperature or self.FIRST_TEMPERATURE
        self.sharpness = 1 if temperature is not None else nn.Parameter(torch.ones(()))

    def vectors(self, embeddings: Tensor) -> Tensor:
        popularity, taste = embeddings.tensor_split([1], dim=-1)
        return torch.cat([popularity, taste * (taste.square().sum(-1, keepdim=True) + 1e-12).rsqrt()], dim=-1)

    def queries(self, src: Tensor, relations: Tensor | None = None) -> Tensor:
        return functional.pad(src[..., 1:] * (self.sharpness / self.temperature), (1, 0), value=self.POPULARITY)


class DistMultDecoder(DotDecoder):
    """`score = sum(src * relation * dst)`. With `learns_reverses`, a relation's reverse has a vector of its own."""

    def __init__(self, dim: int, num_relations: int, learns_reverses: bool) -> None:
        super().__init__()
        self.num_relations, self.learns_reverses = num_relations, learns_reverses
        self.relations = nn.Parameter(torch.randn(num_relations * (1 + learns_reverses), dim) * 0.1)

    def queries(self, src: Tensor, relations: Tensor | None = None) -> Tensor:
        return src * self._of(self.relations, relations)

    def relation_cubes(self, relations: Tensor) -> Tensor:
        return self._of(self.cubes(self.relations).unsqueeze(1), relations).squeeze(-1)

    def _of(self, table: Tensor, relations: Tensor | None) -> Tensor:
        return table[0] if relations is None else functional.embedding(relations % len(table), table)


class ComplexDecoder(DistMultDecoder):
    """`score = Re(sum(src * relation * conj(dst)))`, as in ComplEx, which tells (a, b) from (b, a).

    An embedding holds its real parts, and then its imaginary ones. With an odd width, the last number is real.
    """

    def queries(self, src: Tensor, relations: Tensor | None = None) -> Tensor:
        real, imaginary, rest = _parts(self._of(self.relations, relations))
        if relations is not None and not self.learns_reverses:
            imaginary = _conjugated(imaginary, relations >= self.num_relations)
        return _product(src, real, imaginary, rest)

    def cubes(self, embeddings: Tensor) -> Tensor:
        real, imaginary, rest = _parts(embeddings)
        return (real.square() + imaginary.square()).pow(1.5).sum(-1) + super().cubes(rest)


class RotationDecoder(DotDecoder):
    """`ComplexDecoder` for one relation. It need not be learned, since embeddings can choose among its components."""

    relation: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        # Near angle 0 a component scores both directions alike, and near a right angle oppositely.
        # No checkpoint holds them, so they need values even where the decoder is built on the meta device.
        angles = torch.linspace(0, math.pi / 2, dim // 2 + 2, device="cpu")[1:-1]
        self.register_buffer("relation", torch.stack([angles.cos(), angles.sin()]), persistent=False)

    def queries(self, src: Tensor, relations: Tensor | None = None) -> Tensor:
        cos, sin = self.relation.to(src)
        return _product(src, cos, sin if relations is None else _conjugated(sin, relations > 0), 1)


def _parts(numbers: Tensor) -> tuple[Tensor, ...]:
    half = numbers.shape[-1] // 2
    return numbers.split([half, half, numbers.shape[-1] % 2], dim=-1)


def _conjugated(imaginary: Tensor, where: Tensor) -> Tensor:
    return torch.where(where.unsqueeze(-1), -imaginary, imaginary)


def _product(numbers: Tensor, real: Tensor, imaginary: Tensor, rest: Tensor | int) -> Tensor:
    a, b, last = _parts(numbers)
    return torch.cat([a * real - b * imaginary, a * imaginary + b * real, last * rest], dim=-1)


class MLPDecoder(Decoder):
    """`score = MLP(src * dst)`, with ReLU between its layers, as in OGB's baselines."""

    def __init__(self, dim: int, layers: int) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(nn.Linear(dim, dim) for _ in range(layers - 1))
        self.out = nn.Linear(dim, 1)

    def forward(self, src: Tensor, dst: Tensor, relations: Tensor | None = None) -> Tensor:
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


class FactorHead(nn.Module):
    """`output = src[0] + dst[1] + src[2:] · dst[2:] + linear(own)`: a bias of each end, and their factors' product."""

    def __init__(self, own_dim: int) -> None:
        super().__init__()
        self.own, self.bias = nn.Parameter(torch.zeros(own_dim)), nn.Parameter(torch.zeros(()))

    def forward(self, src: Tensor, dst: Tensor, own: Tensor) -> Tensor:
        biases = src[..., 0] + dst[..., 1] + self.bias
        return (biases + (src[..., 2:] * dst[..., 2:]).sum(-1) + own @ self.own).unsqueeze(-1)


class HistoryDecoder(Decoder):
    """A decoder's score, plus a `PairHead`'s where the pair has `[..., history_dim]` columns that are not all 0.

    Nearly all pairs have no history, so `all_pairs` stays the decoder's.
    """

    def __init__(self, decoder: Decoder, dim: int, history_dim: int) -> None:
        super().__init__()
        self.decoder, self.history = decoder, PairHead(dim, history_dim, 1)

    def forward(self, src: Tensor, dst: Tensor, history: Tensor) -> Tensor:
        return self.decoder(src, dst) + history.any(-1) * self.history(src, dst, history).squeeze(-1)

    def vectors(self, embeddings: Tensor) -> Tensor:
        return self.decoder.vectors(embeddings)

    def queries(self, src: Tensor, relations: Tensor | None = None) -> Tensor:
        return self.decoder.queries(src, relations)

    def all_pairs(self, queries: Tensor, dst: Tensor) -> Tensor:
        return self.decoder.all_pairs(queries, dst)

    def numbers_per_pair(self, dim: int) -> int:
        return self.decoder.numbers_per_pair(dim)


def build_decoder(link: LinkConfig, num_relations: int, learns_reverses: bool) -> Decoder:
    if link.decoder == "mlp":
        return MLPDecoder(link.dim, link.decoder_layers)
    if link.decoder == "cosine":
        return CosineDecoder(link.temperature)
    if link.decoder == "distmult":
        return DistMultDecoder(link.dim, num_relations, learns_reverses)
    if link.decoder == "complex" and num_relations > 1:
        return ComplexDecoder(link.dim, num_relations, learns_reverses)
    return RotationDecoder(link.dim) if link.decoder == "complex" else DotDecoder()
