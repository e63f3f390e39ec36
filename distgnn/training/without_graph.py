"""What the examples' own columns achieve without the graph: a small network that is fitted when a run has ended.

Hiding the edges from the run's model would flatter the graph, since that model has learnt to rely on them. This one has
the task's examples, negatives, head, loss and metric. One trainer fits it, on the CPU and in float64, so that it is the
same on any shape.
"""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from distgnn.errors import WorkerLost
from distgnn.features.table import Table
from distgnn.graph import Outline, Seeds
from distgnn.graph.arrays import divide_up, slices
from distgnn.sampling.schedule import Schedule
from distgnn.training.group import Group
from distgnn.training.plain_adam import PlainAdam
from distgnn.training.replica import seeded
from distgnn.training.tasks.query import Lookup, Reduce
from distgnn.training.tasks.task import SCORED_SPLITS, Reporting, Scored, Step, Task
from distgnn.training.verdict import Baseline

HIDDEN, BATCH, LR = 64, 512, 0.02
MOST_BINS, MOST_RAMPS, EXAMPLES_PER_RAMP = 16, 256, 30
# The weight decay is this, divided by the number of training examples.
PRIOR = 4
# It takes as many steps as the run, within these bounds, and fewer if their forward passes exceed this many products.
FEWEST_STEPS, MOST_STEPS, MOST_PRODUCTS = 16, 1024, 1 << 32
# Numbers in a piece of work, and in the outputs of all scored nodes.
NUMBERS_AT_ONCE, MOST_OUTPUTS = 1 << 21, 1 << 27


def without_graph(task: Task, store: Outline, table: Table, seed: int, run_steps: int) -> Reporting[Baseline]:
    """No fault here may cost a finished run its result, not even one in a user's own task."""
    if store.own_widths is None:
        return Baseline.missing("the store is from a release that did not record which columns come from edges")
    features = store.seeds["train"].features
    width = sum(store.own_widths[number] for number in set(store.seed_types))
    width += 0 if features is None else features.shape[1]
    if width == 0:
        return Baseline("the examples have no columns of their own, so all that is left is guessing", {})
    try:
        return (yield from _measure(task, store, table, seed, run_steps, width))
    except WorkerLost:
        raise
    except Exception as error:
        return Baseline.missing(f"a model of the own columns failed with {error!r}")


def _measure(task: Task, store: Outline, table: Table, seed: int, run_steps: int, width: int) -> Reporting[Baseline]:
    splits = [name for name in SCORED_SPLITS if len(store.seeds[name]) > 0]
    if len(task.scored_nodes(store, splits)) * task.out_dim > MOST_OUTPUTS:
        return Baseline.missing(f"the scored nodes have over {MOST_OUTPUTS:,} outputs")
    with seeded(seed):
        model = _Model(task, store, _Columns(store, table))
    count = len(store.seeds["train"])
    schedule = Schedule(task.order(store, seed), divide_up(count, divide_up(count, BATCH)))
    products = schedule.seeds(1).nodes.size * sum(parameter.numel() for parameter in model.parameters())
    steps = max(FEWEST_STEPS, min(run_steps, MOST_STEPS, MOST_PRODUCTS // products))
    best, best_step = yield from _fit(model, task, schedule, count, steps, validates="valid" in splits)
    scores = dict(best.scores)
    if "test" in splits:
        scores |= (yield from model.score(best.task, "test")).scores
    method = (
        f"a network with {HIDDEN} hidden units on the examples' {width:,} own input columns, none made from edges, "
        f"after {best_step:,} of at most {steps:,} steps"
    )
    return Baseline(method, {name: found[task.metric] for name, found in scores.items()})


def _fit(
    model: "_Model", task: Task, schedule: Schedule, count: int, steps: int, validates: bool
) -> Reporting[tuple[Scored, int]]:
    """Leave the model at its best validation. Those come at steps that double, and only once examples recur."""
    lr = LR * min(1, 10 / model.width**0.5)  # Adam moves each weight alike, however many add up
    optimizer = PlainAdam(model.parameters(), lr, weight_decay=PRIOR / count)
    checks = {steps >> halvings for halvings in range(1, 10) if steps >> halvings >= max(4, schedule.steps_per_epoch)}
    sign = -1 if task.lower_is_better else 1
    best, best_step, weights = Scored(task), steps, None
    for step in range(1, steps + 1):
        optimizer.param_groups[0]["lr"] = lr * min(1, 2 * (steps + 1 - step) / steps)
        model.zero_grad()
        loss, weight = task.loss(model.step(schedule.seeds(step)))
        (loss / max(weight, 1e-12)).backward()
        optimizer.step()
        if validates and (step == steps or step in checks):
            scored = yield from model.score(task, "valid")
            if weights is None or sign * _valid(scored) >= sign * _valid(best):
                best, best_step, weights = scored, step, deepcopy(model.state_dict())
            elif step >= 4 * max(best_step, 8):
                break
        if step % 128 == 0:
            yield f"without the graph, step {step:,}"
    if weights is not None:
        model.load_state_dict(weights)
    return best, best_step


def _valid(scored: Scored) -> float:
    return scored.scores["valid"][scored.task.metric]


class _Columns:
    """Nodes' own columns, scaled by some training examples. Each type that examples have gets a span, and a flag."""

    def __init__(self, store: Outline, table: Table) -> None:
        assert store.own_widths is not None
        self._store, self._table = store, table
        self._widths = {number: store.own_widths[number] for number in store.seed_types}
        self.rows_at_once = max(1, NUMBERS_AT_ONCE // max(len(self._widths) * store.num_features, MOST_RAMPS))
        nodes = store.seeds["train"].nodes
        sample = self._unscaled(nodes[:: divide_up(nodes.size, self.rows_at_once)].ravel())
        # By its deviation alone, a rare word or category would outweigh all else.
        spread = np.maximum(sample.std(0), np.ptp(sample, axis=0) / 2)
        self._mean, self._scale = sample.mean(0), np.where(spread > 1e-9 * np.abs(sample).max(0), spread, np.inf)
        # In a narrow table, each bin of a number gets a ramp, so that steps and bumps are as easy to learn as slopes.
        bins = min(MOST_BINS, min(MOST_RAMPS, len(nodes) // EXAMPLES_PER_RAMP) // len(self._mean))
        knots = np.quantile(sample, np.linspace(0, 1, bins + 1), axis=0) if bins > 1 else sample[:0]
        place, self._binned = np.nonzero(np.diff(knots, axis=0) > 1e-6 * self._scale)
        low, high = knots[place, self._binned], knots[place + 1, self._binned]
        self._middle, self._length = (low + high) / 2, high - low
        self.width = len(self._mean) + len(self._binned)

    def __call__(self, nodes: np.ndarray) -> Tensor:
        rows = self._unscaled(nodes)
        ramps = np.clip((rows[:, self._binned] - self._middle) / self._length, -0.5, 0.5)
        return torch.from_numpy(np.concatenate([(rows - self._mean) / self._scale, ramps], axis=1))

    def _unscaled(self, nodes: np.ndarray) -> np.ndarray:
        rows, types = self._table.read(nodes).in_order(), self._store.types_of(nodes)[:, None]
        spans = []
        for number, width in self._widths.items():
            spans += [rows[:, :width] * (types == number), types == number]
        return np.concatenate(spans, axis=1, dtype=np.float64)


class _Model(nn.Module):
    """The network and the task's head, which is also a `Model` for the task's scoring.

    That gets float32, in which equal rows tie however the threads have shared them out.
    """

    def __init__(self, task: Task, store: Outline, columns: _Columns) -> None:
        super().__init__()
        self._task, self._store, self._columns = task, store, columns
        self.width: int = columns.width
        self.splits: list[str] = []
        self.group = Group()
        self.network = nn.Sequential(nn.Linear(columns.width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, task.out_dim))
        self.head = task.build_head()
        self.double()

    def step(self, seeds: Seeds) -> Step:
        """A pair has no history here, since that is made of edges."""
        nodes, places = np.unique(seeds.all_nodes, return_inverse=True)
        outputs = self.network(self._columns(nodes))[torch.from_numpy(places)]
        return Step(outputs, seeds, torch.tensor, self.head)

    def score(self, task: Task, split: str) -> Reporting[Scored]:
        self.splits = [split]
        self.eval()
        scored = yield from task.score(self, self._store, [split], every_metric=False)
        self.train()
        return scored

    def outputs(self, reduce: Reduce | None = None) -> Reporting[Lookup]:
        nodes, parts = self._task.scored_nodes(self._store, self.splits), []
        for part in slices(len(nodes), self._columns.rows_at_once):
            with torch.no_grad():
                parts.append(_for_scoring(self.network(self._columns(nodes[part])), reduce))
            if part.stop < len(nodes):
                yield f"without the graph, {part.stop / len(nodes):.0%}"
        table = np.concatenate(parts)
        return lambda some: table[np.searchsorted(nodes, some)]

    def answers(self, seeds: Seeds, reduce: Reduce | None = None) -> Reporting[np.ndarray]:
        parts = []
        for part in slices(len(seeds), max(1, self._columns.rows_at_once // seeds.nodes.shape[1])):
            with torch.no_grad():
                parts.append(_for_scoring(self._task.answers(self.step(seeds[part])), reduce))
            if part.stop < len(seeds):
                yield f"without the graph, {part.stop / len(seeds):.0%}"
        return np.concatenate(parts)


def _for_scoring(outputs: Tensor, reduce: Reduce | None) -> np.ndarray:
    outputs = outputs.float()
    if not outputs.isfinite().all():
        raise FloatingPointError("outputs that are not finite")
    return (outputs if reduce is None else reduce(outputs)).numpy()
