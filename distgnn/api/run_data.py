"""Which store a config asks for, given what a run that it goes on from, or starts from, was trained on."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from distgnn._console import say
from distgnn.api.saved import read_saved
from distgnn.cluster.stores import StoreSpec
from distgnn.cluster.trained_on import TrainedOn
from distgnn.config import Config, compose, parse_overrides
from distgnn.data.config import DataConfig
from distgnn.graph import Outline, node_ids
from distgnn.graph.derived import Arrays
from distgnn.nn.config import KINDS
from distgnn.training.folder.checkpoint import Checkpoint

if TYPE_CHECKING:
    import pyarrow as pa

# Each checkpoint repeats the ids, so beyond this size they stay in the store alone.
MOST_ID_BYTES = 64 << 20


def store_spec(config: Config, in_memory: Any = None, resumed: Checkpoint | None = None) -> StoreSpec:
    masks = tuple(name for name in (config.sampler.mask, config.sampler.prob) if name is not None)
    spec = StoreSpec(config.data, config.store_kind, own=in_memory, masks=masks, run_dir=config.run.dir)
    if resumed is None:
        return spec
    if config.train.init_from is not None:  # what it took from that run is now its own
        spec = warm_started(spec, resumed)
    data = trained_on(resumed)
    return replace(spec, trained_on=data, warm=spec.warm or data.earlier_encoding)


def store_spec_without_run(config: Config, resumed: Checkpoint | None) -> StoreSpec:
    """The store that `train` would use, for a command that starts no run."""
    spec = replace(store_spec(config, resumed=resumed), run_dir=None)
    if resumed is None and config.train.init_from is not None:
        return warm_started(spec, read_saved("train.init_from", config.train.init_from).checkpoint)
    return spec


def warm_started(spec: StoreSpec, earlier: Checkpoint) -> StoreSpec:
    """Read the data so that the earlier run's weights mean the same."""
    return replace(spec, warm=earlier.encoding or None, ids=numbered_ids(earlier, spec.config))


def trained_on(checkpoint: Checkpoint) -> TrainedOn:
    keys = compose(Config, parse_overrides({"data": checkpoint.config["data"]})).data
    return TrainedOn(checkpoint.data, checkpoint.encoding or {}, keys.absolute())


def numbered_ids(checkpoint: Checkpoint, keys: DataConfig) -> pa.Array | None:
    """The run's ids in the order of its node numbers, if another graph must keep those. `keys` name a cache."""
    if not _numbers_matter(checkpoint.config["model"].get("kind"), checkpoint.encoding or {}):
        return None
    if checkpoint.ids:
        count = len(checkpoint.ids["ids"]) if "ids" in checkpoint.ids else len(checkpoint.ids["ids/offsets"]) - 1
        return node_ids.from_arrays(checkpoint.ids, count)
    data = trained_on(checkpoint)
    store = StoreSpec(replace(data.config, cache=keys.cache), trained_on=data).open_stored()
    if store is None:
        say(
            "warning: the run's store is gone, so nodes are numbered as the new tables list them. A model that looks "
            "nodes up by number needs them in the order of the run's tables."
        )
        return None
    return store.ids(np.arange(store.num_rows))


def ids_to_save(config: Config, store: Outline) -> Arrays:
    """What `numbered_ids` needs in a checkpoint."""
    if not _numbers_matter(config.model.kind, store.encoding):
        return {}
    arrays = node_ids.to_arrays(store.ids(np.arange(store.num_rows)))
    return arrays if sum(array.nbytes for array in arrays.values()) <= MOST_ID_BYTES else {}


def _numbers_matter(model_kind: str | None, encoding: dict[str, Any]) -> bool:
    """An own model may index by node number, and store format 2 made some features from it. Only tables have ids."""
    is_own_model = model_kind is not None and model_kind not in KINDS
    has_features_by_number = (encoding.get("derived") or {}).get("signatures") is True
    return "columns" in encoding and (is_own_model or has_features_by_number)
