"""What decides a hop's picks besides its nodes, and the random keys that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from distgnn import _native
from distgnn.sampling.exclusion import Exclusion


@dataclass(frozen=True)
class HopRequest:
    """It travels to whichever host has the rows. Hop 0 is the one from the seeds, and a fanout of -1 keeps all.

    A graph with relations leaves the `excluded` edges out as it picks. In a plain one they are dropped afterwards.
    """

    seed: int
    step: int
    hop: int
    fanout: int
    excluded: Exclusion | None = None

    def key(self, stream: Any) -> int:
        return step_key(self.seed, stream, self.step, self.hop)


def hop_requests(seed: int, step: int, fanouts: Sequence[int], hops: range | None = None) -> list[HopRequest]:
    """The requests of a batch, from the seeds outward. `hops` are all by default."""
    if hops is None:
        hops = range(len(fanouts))
    return [HopRequest(seed, step, hop, fanouts[hop]) for hop in hops]


def step_key(seed: int, stream: Any, step: int, hop: int) -> int:
    return _native.draw(_native.draw(_native.stream_key(seed, stream), step), hop)


def evaluation_seed(seed: int) -> int:
    """The seed of evaluation's draws, which are apart from training's."""
    return _native.stream_key(seed, _native.Stream.evaluation)
