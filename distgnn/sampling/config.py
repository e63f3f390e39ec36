"""The `sampler` section of a config."""

from dataclasses import dataclass, field
from typing import Any

from distgnn.errors import ConfigError, require, require_choice
from distgnn.graph import Graph
from distgnn.graph.clock import Clock
from distgnn.sampling.arguments import checked_fanouts
from distgnn.sampling.labor import LaborSampler, check_labor_options
from distgnn.sampling.neighbor import CHANGED_PICKS, PICKS, NeighborSampler
from distgnn.sampling.picker import BY_TIME
from distgnn.sampling.sampler import Sampler

KINDS: dict[str, tuple[type[NeighborSampler] | type[LaborSampler], tuple[str, ...]]] = {
    "neighbor": (NeighborSampler, ("replace", "pick", "changed_pick")),
    "labor": (LaborSampler, ("importance_iterations", "fixed_fanout", "layer_dependency", "kappa")),
}
SHARED_OPTIONS = ("prob", "mask", "unbiased", "edge_ids", "edge_data")


@dataclass
class SamplerConfig:
    kind: str = "neighbor"
    """`neighbor` or `labor`."""
    fanouts: list[int] = field(default_factory=lambda: [15, 10])
    """In-edges per node, relation and hop, from the seeds outward; -1 for all. `[]` gives a model no neighbours."""
    prob: str | None = None
    """The edge data that holds sampling weights."""
    mask: str | None = None
    """The edge data that is false for edges to leave out."""
    by_time: str | None = None
    """Which earlier edges to pick: `latest` or `uniform`. Default: latest, unless LABOR or `replace` is asked for."""
    window: float | int | str | None = None
    """Only edges this recent are seen, such as `30d`."""
    unbiased: bool = True
    """Make samples estimate, without bias, what scoring computes. If false, neighbor picks all count alike."""
    edge_ids: bool = False
    """Give an own model `block.edge_ids`."""
    edge_data: list[str] = field(default_factory=list)
    """The edge data to give an own model in `block.edge_data`."""
    replace: bool = False
    """Neighbor: sample with replacement."""
    pick: str = "auto"
    """Neighbor: `index` for fixed weights, `rejection` or `quickselect` for any, or `auto`."""
    changed_pick: str = "rejection"
    """Neighbor: what follows `auto`'s index once weights change."""
    importance_iterations: int = 0
    """LABOR: rounds that favour shared sources; 0 is LABOR-0."""
    fixed_fanout: bool = False
    """LABOR: keep exactly the fanout."""
    layer_dependency: bool = False
    """LABOR: share random numbers across layers."""
    kappa: int = 1
    """LABOR: the steps over which random numbers drift to new values."""

    @property
    def hops(self) -> tuple[int, ...]:
        """The fanout of each block. Without any fanout, a batch has one block with no entries."""
        return tuple(self.fanouts) or (0,)

    @property
    def takes_latest(self) -> bool:
        """Whether, in a graph with times, a node keeps its latest edges rather than drawn ones."""
        if self.by_time is None:
            return self.kind == "neighbor" and not self.replace
        return self.by_time == "latest"

    def check(self) -> None:
        require_choice("sampler.kind", self.kind, KINDS)
        if self.fanouts != []:
            checked_fanouts("sampler.fanouts", self.fanouts)
        require_choice("sampler.pick", self.pick, PICKS)
        require_choice("sampler.changed_pick", self.changed_pick, CHANGED_PICKS)
        if self.by_time is not None:
            require_choice("sampler.by_time", self.by_time, BY_TIME)
        if self.window is not None:  # its unit can be judged only against the data's times
            ticks = Clock(ticks_per_second=1).duration(self.window, "sampler.window")
            require(ticks > 0, "sampler.window", self.window, "above 0")
        check_labor_options("sampler.", self.importance_iterations, self.fixed_fanout, self.kappa)
        for kind, (_, options) in KINDS.items():
            if kind == self.kind:
                continue
            for option in options:
                value, default = getattr(self, option), getattr(SamplerConfig, option)
                require(value == default, f"sampler.{option}", value, f"{default!r} unless sampler.kind={kind}")

    def build(self, graph: Graph, clock: Clock | None = None, **arguments: Any) -> Sampler:
        """`clock` gives the unit of the graph's times."""
        if graph.times is not None:
            arguments["by_time"] = "latest" if self.takes_latest else "uniform"
            if self.window is not None:
                arguments["window"] = max(1, (clock or Clock()).duration(self.window, "sampler.window"))
        elif self.by_time == "latest" or self.window is not None:
            key = "sampler.by_time=latest" if self.window is None else "sampler.window"
            raise ConfigError(f"{key} needs edges with times, and these have none. Name their column in data.time.")
        sampler, options = KINDS[self.kind]
        arguments |= {option: getattr(self, option) for option in (*SHARED_OPTIONS, *options)}
        built = sampler(graph, self.fanouts or [-1], **arguments)
        built.fanouts = self.hops
        return built
