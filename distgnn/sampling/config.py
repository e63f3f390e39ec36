"""The `sampler` section of a config."""

from dataclasses import dataclass, field
from typing import Any

from distgnn.errors import require, require_choice
from distgnn.graph import Graph
from distgnn.sampling.arguments import checked_fanouts
from distgnn.sampling.labor import LaborSampler, check_labor_options
from distgnn.sampling.neighbor import PICKS, NeighborSampler
from distgnn.sampling.sampler import Sampler

KINDS: dict[str, tuple[type[NeighborSampler] | type[LaborSampler], tuple[str, ...]]] = {
    "neighbor": (NeighborSampler, ("replace", "pick")),
    "labor": (LaborSampler, ("importance_iterations", "fixed_fanout", "layer_dependency", "kappa")),
}
SHARED_OPTIONS = ("prob", "mask", "unbiased", "edge_ids", "edge_data")


@dataclass
class SamplerConfig:
    kind: str = "neighbor"
    """`neighbor` or `labor`."""
    fanouts: list[int] = field(default_factory=lambda: [15, 10])
    """In-edges per node and hop, from the seeds outward; -1 for all."""
    prob: str | None = None
    """The edge data that holds sampling weights."""
    mask: str | None = None
    """The edge data that is false for edges to leave out."""
    unbiased: bool = True
    """Make samples estimate, without bias, what scoring computes. If false, neighbor picks all count alike."""
    edge_ids: bool = False
    """Give an own model `block.edge_ids`."""
    edge_data: list[str] = field(default_factory=list)
    """The edge data to give an own model in `block.edge_data`."""
    replace: bool = False
    """Neighbor: sample with replacement."""
    pick: str = "auto"
    """Neighbor: `index` for fixed weights, `quickselect` for changing ones, or `auto`."""
    importance_iterations: int = 0
    """LABOR: rounds that favour shared sources; 0 is LABOR-0."""
    fixed_fanout: bool = False
    """LABOR: keep exactly the fanout."""
    layer_dependency: bool = False
    """LABOR: share random numbers across layers."""
    kappa: int = 1
    """LABOR: the steps over which random numbers drift to new values."""

    def check(self) -> None:
        require_choice("sampler.kind", self.kind, KINDS)
        checked_fanouts("sampler.fanouts", self.fanouts)
        require_choice("sampler.pick", self.pick, PICKS)
        check_labor_options("sampler.", self.importance_iterations, self.fixed_fanout, self.kappa)
        for kind, (_, options) in KINDS.items():
            if kind == self.kind:
                continue
            for option in options:
                value, default = getattr(self, option), getattr(SamplerConfig, option)
                require(value == default, f"sampler.{option}", value, f"{default!r} unless sampler.kind={kind}")

    def build(self, graph: Graph, **arguments: Any) -> Sampler:
        sampler, options = KINDS[self.kind]
        arguments |= {option: getattr(self, option) for option in (*SHARED_OPTIONS, *options)}
        return sampler(graph, self.fanouts, **arguments)
