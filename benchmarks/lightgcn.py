"""The time that LightGCN trains until it has a given validation recall@20, beside PyG's, on a generated graph.

Both sides have 2 layers and 64 numbers per node, the same training edges, and the same validation users. distgnn runs
with its defaults. PyG's `LightGCN` has its usual recipe, which is BPR with one uniform negative, L2 on the batch's rows
and Adam, over a normalised CSR adjacency that is built once. Validations are not timed on either side.
"""

import json
import math
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.listening import generate

USERS, ITEMS, EDGES = 30_000, 40_000, 1_000_000
LAYERS, WIDTH, K = 2, 64, 20
# The soonest at that recall of the rates 0.04, 0.06 and 0.1. The batch size was chosen on a smaller graph.
PYG_BATCH, PYG_RATE = 220_000, 0.06
# As distgnn does, PyG validates after this many steps.
PYG_STEPS_PER_VALIDATION = 10

Curve = list[tuple[int, float, float]]  # after each validation: steps, seconds of training, and recall


def settings_of(folder: str, threads: int) -> dict[str, Any]:
    data = {"edges": f"{folder}/edges.csv", "cache": f"{folder}/stores"}
    return {"train.task": "link", "data": data, "cluster": {"mode": "local", "trainer_cpus": threads}}


def export(folder: str) -> None:
    """Write the table, and for PyG the edges of its split, with users first and then items."""
    from distgnn import prepare
    from distgnn.training.tasks.link_ranking import Lists

    np.savetxt(f"{folder}/edges.csv", generate(USERS, ITEMS, EDGES), "%d", ",", header="user,item", comments="")
    store = prepare(None, settings_of(folder, 1))
    users, valid = Lists(store, "valid", 1, is_final=False).sources.nodes, store.splits["valid"]
    sizes = [kind.num_nodes for kind in store.node_types]
    np.savez(f"{folder}/split.npz", train=store.splits["train"], valid=valid[np.isin(valid[:, 0], users)], sizes=sizes)


def ours(folder: str, level: float, seconds: float, threads: int) -> Curve:
    from distgnn import Run
    from distgnn.training.folder.run_files import TIMINGS

    curve: Curve = []
    shape = {"sampler.fanouts": [-1] * LAYERS, "link.dim": WIDTH, "run.dir": f"{folder}/run"}
    with Run(None, settings_of(folder, threads) | shape) as run:
        while _goes_on(curve, level, seconds) and run.step < run.last_step:
            step = run.step
            run.train(step + run.steps_per_epoch)
            if run.step == step:  # it has stopped early
                break
            spent = sum(epoch["seconds"] for epoch in _records(run.dir / TIMINGS))
            curve.append((run.step, spent, _records(run.dir / "metrics.jsonl")[-1]["valid"][f"recall@{K}"]))
    return curve


def _records(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def pyg(folder: str, level: float, seconds: float, batch_size: int = PYG_BATCH, rate: float = PYG_RATE) -> Curve:
    import torch
    from torch_geometric.nn import LightGCN
    from torch_geometric.nn.conv.gcn_conv import gcn_norm
    from torch_geometric.utils import to_torch_csr_tensor

    torch.manual_seed(0)
    with np.load(f"{folder}/split.npz") as split:
        train, valid, (users, items) = (
            *(torch.tensor(split[name]).long() for name in ("train", "valid")),
            split["sizes"],
        )
    size = int(users + items)
    adjacency = to_torch_csr_tensor(*gcn_norm(torch.cat([train, train.flip(1)]).T, None, size, False, False), size)
    model = LightGCN(size, WIDTH, LAYERS, normalize=False)
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)

    curve: Curve = []
    batches: list[Any] = []
    steps, spent = 0, 0.0
    while _goes_on(curve, level, seconds):
        started = time.perf_counter()
        for _ in range(PYG_STEPS_PER_VALIDATION):
            batches = batches or list(torch.randperm(len(train)).tensor_split(math.ceil(len(train) / batch_size)))
            positive = train[batches.pop()].T
            negative = torch.stack([positive[0], torch.randint(users, size, positive[0].shape)])
            pairs = torch.cat([positive, negative], dim=1)
            optimizer.zero_grad()
            model.recommendation_loss(*model(adjacency, pairs).chunk(2), node_id=pairs.unique()).backward()
            optimizer.step()
        steps, spent = steps + PYG_STEPS_PER_VALIDATION, spent + time.perf_counter() - started
        with torch.no_grad():
            curve.append((steps, spent, _recall(model.get_embedding(adjacency), train, valid, int(users))))
    return curve


def _recall(embeddings: Any, train: Any, valid: Any, num_users: int) -> float:
    import torch

    users, rows, counts = valid[:, 0].unique(return_inverse=True, return_counts=True)
    scores, known = embeddings[users] @ embeddings[num_users:].T, train[torch.isin(train[:, 0], users)]
    scores[torch.searchsorted(users, known[:, 0].contiguous()), known[:, 1] - num_users] = -math.inf
    hits = (scores.topk(K).indices[rows] + num_users == valid[:, 1:]).any(1)
    return float((hits / counts[rows]).sum() / len(users))


def _goes_on(curve: Curve, level: float, seconds: float) -> bool:
    return not curve or (curve[-1][2] < level and curve[-1][1] < seconds)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--recall", type=float, default=0.09, help="the level to train to")
    parser.add_argument("--seconds", type=float, default=180, help="when a side gives up")
    options = parser.parse_args()
    if options.pyg is None:
        parser.error("--pyg is needed")
    threads, goal = options.threads, (options.recall, options.seconds)
    with tempfile.TemporaryDirectory() as folder:
        harness.measure(None, "benchmarks.lightgcn:export", folder, threads=threads)
        mine = harness.measure(None, "benchmarks.lightgcn:ours", folder, *goal, threads, threads=threads)[-1]
        theirs = harness.measure(options.pyg, "benchmarks.lightgcn:pyg", folder, *goal, threads=threads, tuned=True)[-1]
    ratio = f"{'' if theirs[2] >= options.recall else 'over '}{theirs[1] / mine[1]:.1f}×"
    sides = (harness.OURS, mine, ""), ("PyG, tuned", theirs, ratio if mine[2] >= options.recall else "")
    rows = [[name, f"{recall:.3f}", steps, f"{seconds:.1f} s", by] for name, (steps, seconds, recall), by in sides]
    harness.print_machine(threads)
    harness.print_table(
        [f"To a recall@{K} of {options.recall}", "Recall", "Steps", "Time", "distgnn is faster by"], rows
    )


if __name__ == "__main__":
    main()
