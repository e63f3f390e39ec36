"""Batches on which a user's model is tried outside a run."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from distgnn.errors import ConfigError
from distgnn.graph import Block, Outline, Seeds, Store
from distgnn.partition import PartitionSpec
from distgnn.training.workers import TrainerSpec

T = TypeVar("T")

SEEDS = 6


class Trial(NamedTuple):
    """A model's arguments, and real seeds for the loss with the output row that each gets."""

    blocks: list[Block]
    x: Tensor
    seeds: Seeds
    rows: Tensor


def has_real_batch(data: PartitionSpec) -> bool:
    """On a cluster, a process may have only the store's outline."""
    return data.spread is None and isinstance(data.store, Store)


def attempt(action: Callable[[Trial], T], data: PartitionSpec, dtype: torch.dtype, halved: bool = False) -> T:
    """Try a tiny made-up batch. A model may rely on real sizes or values, so the run's first batch decides.

    A `halved` batch has half the seeds, as a trainer's share might.
    """
    try:
        return action(_made_up(data, dtype, halved))
    except Exception:
        if not has_real_batch(data):
            raise
    return action(_first(data, dtype, halved))


def _made_up(data: PartitionSpec, dtype: torch.dtype, halved: bool) -> Trial:
    """Each hop reaches new nodes, so that a model which mixes up src and dst rows does not fit by chance."""
    store, size = data.store, SEEDS * 2 ** min(len(data.sampler.fanouts) + 1, 12)
    count = SEEDS // 2 if halved else SEEDS
    nodes = store.seed_types[0] * size + np.arange(count)
    batch = data.build_sampler(1, data.trial_graph(size)).sample(nodes).to("cpu")
    x = torch.from_numpy(np.random.default_rng(int(halved)).random((len(batch.input_nodes), store.num_features)))
    for number, node_type in enumerate(store.node_types):
        x[batch.input_nodes // size == number, node_type.num_features :] = 0
    real_ids = _real_ids(store, size)
    for block in batch.blocks:  # a model may look nodes and edges up by id
        block.src_nodes.copy_(real_ids[block.src_nodes])
        if block.edge_ids is not None:
            block.edge_ids.remainder_(max(1, store.num_edge_ids))
    seeds = _first_seeds(data)[:count]
    return Trial(
        list(batch.blocks), _with_learned(x.to(dtype), data), seeds, torch.arange(len(seeds.all_nodes)) % count
    )


def _real_ids(store: Outline, size: int) -> Tensor:
    """For each node of the trial graph, a node of the store that has its type."""
    ids = []
    for node_type in store.node_types:
        start, stop = max(node_type.ranges, key=lambda ends: ends[1] - ends[0], default=(0, 0))
        ids.append(start + torch.arange(size) % max(1, stop - start))
    return torch.cat(ids)


def _first(data: PartitionSpec, dtype: torch.dtype, halved: bool) -> Trial:
    seeds = _first_seeds(data)
    if halved:
        seeds = seeds[len(seeds) // 2 :]
    times = None if seeds.times is None else np.repeat(seeds.times, seeds.nodes.shape[1])
    sampled = data.build_sampler(torch.get_num_threads()).sample(seeds.all_nodes, 1, times=times)
    x, batch = torch.from_numpy(data.features()[sampled.input_nodes]).to(dtype), sampled.to("cpu")
    return Trial(list(batch.blocks), _with_learned(x, data), seeds, batch.seed_index)


def _with_learned(x: Tensor, data: PartitionSpec) -> Tensor:
    learned = np.random.default_rng(0).uniform(-0.1, 0.1, (len(x), data.embeddings))
    return torch.cat([x, torch.from_numpy(learned).to(x.dtype)], dim=1)


def _first_seeds(data: PartitionSpec) -> Seeds:
    if len(data.store.seeds["train"]) == 0:  # a new graph, on which lazy layers need their sizes to predict
        return Seeds(np.arange(min(data.batch_size, data.store.num_nodes))[:, None])
    return data.schedule().seeds(1)


def materialise(model: nn.Module, spec: TrainerSpec) -> None:
    """Give lazy layers their parameters."""

    def lazy() -> dict[str, Tensor]:
        named = (*model.named_parameters(), *model.named_buffers())
        return {name: tensor for name, tensor in named if nn.parameter.is_lazy(tensor)}

    if not (waiting := lazy()):
        return
    dtype = next(iter(waiting.values())).dtype
    model.to("cpu", dtype).eval()
    with torch.no_grad():
        attempt(lambda trial: model(trial.blocks, trial.x), spec.data, dtype)
    if waiting := lazy():
        raise ConfigError(
            f"{next(iter(waiting))} of {spec.model.kind} is lazy, and a forward pass in eval mode did not reach it. "
            "Give that layer its input size."
        )


def check_output(who: str, output: object, wanted: list[int], formula: str) -> None:
    if isinstance(output, Tensor) and list(output.shape) == wanted:
        return
    got, remedy = f"a {type(output).__name__}", "Return that one tensor."
    if isinstance(output, Tensor):
        got, remedy = f"shape {list(output.shape)}", "End it with a layer of out_dim columns."
        if list(output.shape[:1]) != wanted[:1]:
            remedy = "It needs one layer per fanout, and a block's dst nodes are its first num_dst src nodes."
    raise ConfigError(f"{who} returned {got}, but must return a tensor of {formula}, here {wanted}.\n{remedy}")
