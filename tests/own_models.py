"""Models, losses and optimizers such as users write."""

import numpy as np
import torch
from torch import nn

from distgnn import ops


class Net(nn.Module):
    def __init__(self, in_dim, out_dim, hidden=8):
        super().__init__()
        self.first, self.last = nn.Linear(in_dim, hidden), nn.Linear(hidden, out_dim)

    def hidden(self, block, x):
        return self.first(ops.spmm(block, x, "mean") + x[: block.num_dst]).tanh()

    def forward(self, blocks, x):
        h = self.hidden(blocks[0], x)
        return self.last(ops.spmm(blocks[1], h, "mean") + h[: blocks[1].num_dst])


class Assorted(Net):
    """Has every awkward kind of parameter that leaves a run independent of the cluster's shape."""

    def __init__(self, in_dim, out_dim, nodes=1500):
        super().__init__(in_dim, out_dim)
        self.unused, self.frozen = nn.Linear(3, 3), nn.Linear(8, 8).requires_grad_(False)
        self.shared, self.twin = nn.Linear(8, 8), nn.Linear(8, 8)
        self.twin.weight = self.shared.weight
        self.transposed = nn.Parameter(torch.randn(8, 8).t() / 3)
        self.by_id = nn.Embedding(nodes, 8, sparse=True)
        self.rare = nn.Parameter(torch.ones(out_dim))  # used in some steps, and then mostly by one trainer

    def hidden(self, block, x):
        h = super().hidden(block, x) + self.by_id(block.dst_nodes) / 4
        return h + self.twin(self.shared(self.frozen(h)).tanh()) @ self.transposed

    def forward(self, blocks, x):
        outputs, chosen = super().forward(blocks, x), blocks[-1].dst_nodes % 50 == 0
        return outputs + chosen[:, None] * self.rare if chosen.any() else outputs


class Stateful(Net):
    """Has every awkward kind of buffer, and torch's own dropout."""

    def __init__(self, in_dim, out_dim):
        super().__init__(in_dim, out_dim)
        self.norm, self.drop = nn.BatchNorm1d(8), nn.Dropout(0.5)
        self.register_buffer("steps", torch.tensor(0))
        self.register_buffer("peak", torch.tensor([-torch.inf, torch.nan]))
        self.register_buffer("flags", torch.zeros(3, dtype=torch.bool))
        self.register_buffer("scale", torch.tensor(2.0), persistent=False)
        self.register_buffer("table", torch.tensor(np.random.rand(1500, 64), dtype=torch.float32))
        self.register_buffer("seen", torch.zeros(1500, 64))

    def hidden(self, block, x):
        h = super().hidden(block, x) + self.table[block.dst_nodes, :8]
        if self.training:
            self.steps = self.steps + 1
            self.peak[0] = self.peak[0].maximum(h.detach().max())
            self.flags[self.steps % 3] = True
            self.seen[block.dst_nodes] += 1
        else:
            h = h + self.seen[block.dst_nodes, :8] / 50
        return self.drop(self.norm(h)) * self.scale * (1 + self.steps / 100)


def focal(logits, labels):
    plain = nn.functional.cross_entropy(logits, labels, reduction="none")
    return (1 - (-plain).exp()) ** 2 * plain


class Homemade(torch.optim.Optimizer):
    """Keeps state in all the places that published optimizers do."""

    def __init__(self, params, lr=1.0):
        super().__init__(params, {"lr": lr, "k": 0, "rule": torch.sign})

    @torch.no_grad()
    def step(self):
        self.state["calls"] = self.state.get("calls", 0) + 1
        for group in self.param_groups:
            group["k"] += 1
            group["lr"] *= 0.99
            for p in (p for p in group["params"] if p.grad is not None):
                state = self.state[p]
                state["votes"] = state.get("votes", 0) // 2 + group["rule"](p.grad).long() * 8
                state["n"] = state.get("n", 0) + 1
                p -= group["lr"] * state["votes"] / (group["k"] + state["n"] + self.state["calls"])
        self.zero_grad()
