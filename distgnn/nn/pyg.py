"""The bridge to PyTorch Geometric. PyG is optional: only `accelerate` imports it."""

from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from distgnn._system import keep_freed_memory
from distgnn.graph.batch import Batch, Block
from distgnn.ops.arguments import pattern_of

__all__ = ["Bipartite", "accelerate", "from_batch", "from_block"]

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model, keep_memory: bool = True) -> Model:
    """Make the `GCNConv` and `SAGEConv` layers of a PyG model propagate through distgnn's ops, in place.

    Parameters, `state_dict` and results stay as they are, up to rounding. A call that our ops have no equal for (an
    LSTM aggregator, an explanation, hooks on messages) is left to PyG.

    Args:
        model: Raises ValueError if it has no such layer.
        keep_memory: Tell glibc, for the whole process, to keep freed memory for the next step's tensors.
    """
    try:
        from distgnn.nn._pyg_layers import REPLACEMENTS
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"accelerate needs PyG: pip install torch-geometric ({error})") from error

    # Exact types only: a subclass may have messages of its own.
    layers = [layer for layer in model.modules() if type(layer) in (*REPLACEMENTS, *REPLACEMENTS.values())]
    if not layers:
        raise ValueError(f"{type(model).__name__} has no PyG GCNConv or SAGEConv, so there is nothing to accelerate.")
    for layer in layers:
        layer.__class__ = REPLACEMENTS.get(type(layer), type(layer))
        layer.__dict__.pop("propagate", None)  # PyG pins its own there when `explain` is switched
    if keep_memory:
        keep_freed_memory(all_of_it=True)
    return model


class Bipartite(NamedTuple):
    """A block as PyG's bipartite layers take it: `conv((x, x[: size[1]]), edge_index, size=size)`.

    A layer that adds up messages by `edge_weight`, such as `GraphConv`, estimates the whole neighbourhood when given
    `nn.neighbor_weights(block)`.

    Attributes:
        edge_index: `[2, E]` int64, sources and then targets, in the order of the block's entries.
        size: `(num_src, num_dst)`.
    """

    edge_index: Tensor
    size: tuple[int, int]


def from_block(block: Block) -> Bipartite:
    """Convert a block of tensors, on their device, or of NumPy arrays."""
    pattern = pattern_of(block if isinstance(block.indptr, Tensor) else block.to("cpu"))
    assert pattern.cols is not None
    return Bipartite(torch.stack([pattern.cols.long(), pattern.entry_rows().long()]), (block.num_src, block.num_dst))


def from_batch(batch: Batch) -> list[Bipartite]:
    """Convert each block, input layer first."""
    return [from_block(block) for block in batch.blocks]
