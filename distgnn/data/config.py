"""The `data` section of a config."""

from dataclasses import dataclass

from distgnn.data.generator import GeneratorConfig
from distgnn.data.ogb_catalog import lookup
from distgnn.errors import ConfigError, require


@dataclass
class DataConfig:
    path: str | None = None
    """A store, or a folder in OGB's raw layout. It takes the place of `data.generate` and of a download."""
    name: str | None = None
    """An OGB node data set, such as `ogbn-products`. Sets the defaults, and scores with OGB's Evaluator."""
    root: str = "dataset"
    """Where `data.name` is looked for and downloaded to, as `ogb` does."""
    mirror: str | None = None
    """A URL that serves OGB's zip files, in place of OGB's own."""
    generate: GeneratorConfig | None = None
    """Train on a generated graph."""
    undirected: bool | None = None
    """Add each edge's reverse, unless the input has it. Default: as OGB does for `data.name`, or else false."""
    split: str | None = None
    """The folder under `split/`. Default: the only one, or OGB's for `data.name`."""
    random_edge_seed: int | None = None
    """Add generated edge data: `prob`, uniform in [0, 1) with half set to 0, and `mask`, which is `prob > 0.2`."""
    cache: str | None = None
    """Where prepared stores go. Default: `distgnn` in `$XDG_CACHE_HOME` or `~/.cache`."""

    def check(self) -> None:
        if self.path is None and self.name is None and self.generate is None:
            raise ConfigError(
                "No data is given. Set data.path to a store or to a folder in OGB's raw layout, set data.name to an "
                "OGB data set, or try config=demo."
            )
        if self.name is not None:
            lookup(self.name)
            require(self.generate is None, "data.name", self.name, "null with data.generate")
        if self.generate is not None:
            self.generate.check("data.generate.")
        seed = self.random_edge_seed
        require(seed is None or 0 <= seed < 2**63, "data.random_edge_seed", seed, "at least 0 and below 2**63")
        web = self.mirror is None or self.mirror.startswith(("http://", "https://"))
        require(web, "data.mirror", self.mirror, "an http or https URL")
