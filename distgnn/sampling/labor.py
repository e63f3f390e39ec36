"""Layer-neighbor sampling (Balın and Çatalyürek 2023)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distgnn import _native
from distgnn.errors import require
from distgnn.graph import Graph
from distgnn.graph.batch import Scheme
from distgnn.sampling.arguments import checked_flag, checked_int
from distgnn.sampling.picker import Hop, Picker, PickOptions, SegmentRule
from distgnn.sampling.request import HopRequest, step_key
from distgnn.sampling.sampler import Sampler
from distgnn.sampling.weights import Weights

MOST_ITERATIONS = 100


class LaborSampler(Sampler):
    """Targets share their sources' random numbers, so a batch reads far fewer nodes for the same variance.

    Each source t draws one r_t per layer, and edge t -> s is kept if r_t <= min(1, c_s * pi_t). c_s gives s the
    variance of neighbor sampling with the same fanout, so s keeps about `fanout` edges, or fewer if their weights
    differ. `Block.edge_weights` makes the sum over them an unbiased estimate of the (weighted) mean.

    Args:
        importance_iterations: 0 is LABOR-0, where pi is the edge's weight. Each iteration raises pi for sources
            that many targets share, which reads fewer nodes still. Picks then depend on the batch's other seeds
            of the same time.
        fixed_fanout: Keep exactly the `fanout` edges of lowest r_t / weight. Repeated edges share their r_t, which
            biases this pick.
        layer_dependency: Use the same r_t in every layer.
        kappa: Let r_t drift to a new value over this many steps, so that nearby steps read mostly the same nodes.

    The other arguments are `NeighborSampler`'s.
    """

    def __init__(
        self,
        graph: Graph,
        fanouts: Sequence[int],
        *,
        prob: str | None = None,
        mask: str | None = None,
        importance_iterations: int = 0,
        fixed_fanout: bool = False,
        layer_dependency: bool = False,
        kappa: int = 1,
        unbiased: bool = True,
        seed: int = 0,
        threads: int | None = None,
        edge_ids: bool = False,
        edge_data: Sequence[str] = (),
        values: str | None = None,
        by_time: str = "uniform",
        window: int | None = None,
        degrees: bool = True,
    ) -> None:
        options = PickOptions(prob, mask, unbiased, threads, edge_ids, edge_data, values, by_time, window, degrees)
        picker = LaborPicker(
            graph,
            options,
            iterations=importance_iterations,
            fixed_fanout=fixed_fanout,
            layer_dependency=layer_dependency,
            kappa=kappa,
        )
        super().__init__(picker, fanouts, seed)


class LaborKey(NamedTuple):
    """As in ops/sampling/rules.h."""

    key: int
    next_key: int
    cosine: float
    sine: float
    drift: bool


class LaborPicker(Picker):
    def __init__(
        self,
        graph: Graph,
        options: PickOptions,
        *,
        iterations: int,
        fixed_fanout: bool,
        layer_dependency: bool,
        kappa: int,
    ) -> None:
        check_labor_options("", iterations, fixed_fanout, kappa)
        self.iterations, self._kappa = int(iterations), int(kappa)
        self.fixed_fanout = checked_flag("fixed_fanout", fixed_fanout)
        self._layer_dependency = checked_flag("layer_dependency", layer_dependency)
        super().__init__(graph, options)

    def pick(self, weights: Weights, nodes: np.ndarray, request: HopRequest) -> Hop:
        arrays = _native.pick_labor(
            graph=weights.native,
            nodes=nodes,
            fanout=request.fanout,
            want_edges=self.needs_positions,
            want_weights=self.weighs_fixed_fanout(weights),
            threads=self.threads,
            key=self.key(request),
            iterations=self.iterations,
            fixed_fanout=self.fixed_fanout,
        )
        return Hop(*arrays)

    def segment_rule(self, weights: Weights, request: HopRequest) -> SegmentRule:
        return SegmentRule(
            want_weights=self.weighs_fixed_fanout(weights),
            labor=(*self.key(request), self.iterations, self.fixed_fanout),
            shares_work=self.iterations > 0,
        )

    def scheme(self, weights: Weights, fanout: int) -> Scheme:
        # With prob, a fixed fanout's edge weights are uncorrelated, which is all that estimates need of independence.
        return "distinct" if self.fixed_fanout and weights.prob is None else "independent"

    def weighs_fixed_fanout(self, weights: Weights) -> bool:
        return self.fixed_fanout and self.unbiased and weights.prob is not None

    def key(self, request: HopRequest) -> LaborKey:
        period, phase = divmod(request.step, self._kappa)
        layer = 0 if self._layer_dependency else request.hop
        # Native code rounds the cosine and sine to float32, which hides the last bits, in which math libraries differ.
        angle = math.pi / 2 * phase / self._kappa
        return LaborKey(
            key=step_key(request.seed, _native.Stream.labor, period, layer),
            next_key=step_key(request.seed, _native.Stream.labor, period + 1, layer),
            cosine=math.cos(angle),
            sine=math.sin(angle),
            drift=self._kappa > 1,
        )


def check_labor_options(prefix: str, importance_iterations: int, fixed_fanout: bool, kappa: int) -> None:
    key = f"{prefix}importance_iterations"
    checked_int(key, importance_iterations, 0, MOST_ITERATIONS)
    checked_int(f"{prefix}kappa", kappa, 1)
    require(not (fixed_fanout and importance_iterations), key, importance_iterations, f"0 with {prefix}fixed_fanout")
