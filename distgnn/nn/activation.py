"""The activation and dropout that follow a hidden layer, and the names by which dropout tells rows apart."""

from torch import Tensor
from torch.nn import functional

from distgnn.graph.batch import Block
from distgnn.ops import direct
from distgnn.ops.rectified import Rectifier

# Large and odd, so that different nodes or edges are unlikely to get the same name.
NAME_MULTIPLIER = 0x2545F4914F6CDD1D


def node_names(block: Block) -> Tensor:
    """`[num_src]`: for dropout, a number for each (node, time) that is the same in any batch."""
    return block.src_nodes if block.src_times is None else block.src_times * NAME_MULTIPLIER + block.src_nodes


def activated(h: Tensor, activation: str, p: float, names: Tensor, key: int, site: int) -> Tensor:
    """The activation, and then dropout, which is keyed by a name for each row."""
    if activation == "relu":
        return Rectifier(p, names, key, site)(h)
    h = getattr(functional, activation)(h)
    return direct.dropout(h, None, names, key, site, p) if p > 0 else h
