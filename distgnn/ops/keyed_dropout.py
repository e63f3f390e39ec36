"""Dropout that drops the same elements of a node's row in whatever batch, process or device the node turns up."""

from torch import Tensor

from distgnn.errors import require
from distgnn.ops import direct
from distgnn.ops.arguments import check_floats, check_index, with_heads


def dropout(x: Tensor, p: float, nodes: Tensor, key: int, *, site: int = 0, relu: bool = False) -> Tensor:
    """Zero each element with probability `p`, and divide the others by `1 - p`. Call it only while training.

    Whether an element is dropped is a hash of `key`, `site`, its row's node and its column, and of nothing else.

    Args:
        x: `[n, ...]`.
        nodes: `[n]`, each row's global id: `block.dst_nodes` after a layer, `block.src_nodes` before it.
        key: `block.key`, or any other integer in `[0, 2**63)` that changes with each step.
        site: Tells apart several uses of one key.
        relu: Apply ReLU first, in the same pass.
    """
    check_index("nodes", nodes)
    require(0 <= p < 1, "p", p, "at least 0 and below 1")
    require(0 <= key <= 2**63 - 1, "key", key, "at least 0 and below 2**63")
    require(0 <= site <= 2**63 - 1, "site", site, "at least 0 and below 2**63")
    check_floats("x", x, nodes, nodes.shape[0], "node")
    rows = x if x.dim() == 2 else with_heads(x).squeeze(1)
    out = direct.dropout(rows, rows if relu else None, nodes, key, site, p)
    return out if x.dim() == 2 else out.view(x.shape)
