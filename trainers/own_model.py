"""Train a model, a loss and an optimizer of your own. Settings may follow, as in `cluster.trainers=2`."""

import sys

import torch
from torch import Tensor, nn

from distgnn import Block, ops, train
from distgnn.nn import neighbor_weights


class Attention(nn.Module):
    """h_v = W x_v + Σ softmax_u(q_v · k_u) m_u, over v's sources u."""

    def __init__(self, in_dim: int, out_dim: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(in_dim, 16), nn.Linear(in_dim, 16)
        self.message, self.own = nn.Linear(in_dim, out_dim), nn.Linear(in_dim, out_dim)

    def forward(self, block: Block, x: Tensor) -> Tensor:
        x_dst = x[: block.num_dst]
        scores = ops.sddmm(block, self.query(x_dst), self.key(x)) / 4
        # With sampler.prob or LABOR, some edges count for more than others.
        attention = ops.edge_softmax(block, scores + neighbor_weights(block, dtype=scores.dtype).log())
        return self.own(x_dst) + ops.spmm(block, self.message(x), values=attention)


class Net(nn.Module):
    def __init__(self, in_dim: int, out_dim: int, hidden: int = 64) -> None:
        super().__init__()
        self.layers = nn.ModuleList([Attention(in_dim, hidden), Attention(hidden, out_dim)])

    def forward(self, blocks: list[Block], x: Tensor) -> Tensor:
        for i, block in enumerate(blocks):
            x = self.forward_layer(i, block, x)
        return x

    def forward_layer(self, i: int, block: Block, x: Tensor) -> Tensor:
        """With this method, evaluation goes layer by layer and computes each node once."""
        x = self.layers[i](block, x)
        if i == len(self.layers) - 1:
            return x
        # Keyed by node, this dropout is the same on any number of trainers.
        return ops.dropout(x, 0.2, block.dst_nodes, block.key, relu=True) if self.training else x.relu()


def smoothed(logits: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits, labels, reduction="none", label_smoothing=0.1)


if __name__ == "__main__":
    settings = ["train.epochs=5", "model.args.hidden=32", *sys.argv[1:]]
    result = train("demo", settings, model=Net, loss=smoothed, optimizer=torch.optim.NAdam)
    print(f"test accuracy on generated data: {result.test['accuracy']:.3f}")
