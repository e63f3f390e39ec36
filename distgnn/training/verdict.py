"""What a finished run says of itself: how much the graph helped, and whether training ended too early."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # trainers import this module, and need no library for checkpoints
    from distgnn.training.plan import Plan

# Validation still improves if the last quarter of the epochs gains this share of the model's lead over guessing.
NOTABLE_GAIN = 0.01
# A model that has not left its start behind may need this many steps to show a better score.
FEWEST_STEPS_WAITED = 100


@dataclass(frozen=True)
class Baseline:
    """`scores` has the deciding metric by split, of the model that `method` describes. None: `method` says why not."""

    method: str
    scores: dict[str, float] | None

    @classmethod
    def missing(cls, reason: str) -> Baseline:
        return cls(f"not measured, since {reason}", None)


def verdict(
    plan: Plan, result: Mapping[str, Any], baseline: Baseline, validations: Mapping[int, float]
) -> dict[str, Any]:
    """The entries of result.json that judge the others. `validations` has the deciding metric by epoch."""
    task, store = plan.spec.task, plan.spec.data.store
    sign = -1 if task.lower_is_better else 1
    scores = {name: result[name][task.metric] for name in ("valid", "test") if result[name]}
    guessing = {name: float(task.guessing(store, name)) for name in scores}
    own_columns = baseline.scores or {}
    gains = {
        name: min(sign * (score - other[name]) for other in (guessing, own_columns) if name in other)
        for name, score in scores.items()
    }
    too_early = None
    if "valid" in scores and validations:
        lead = sign * (scores["valid"] - guessing["valid"])
        rising = {epoch: sign * score for epoch, score in validations.items()}
        too_early = _too_early(plan, result, rising, lead, is_behind=lead <= 0 or gains["valid"] < 0)
    return {
        "metric": task.metric,
        "lower_is_better": task.lower_is_better,
        "guessing": guessing,
        "without_graph": own_columns,
        "without_graph_method": baseline.method,
        "graph_gain": {} if baseline.scores is None else gains,
        "too_early": too_early,
    }


def _too_early(
    plan: Plan, result: Mapping[str, Any], rising: Mapping[int, float], lead: float, is_behind: bool
) -> dict[str, str] | None:
    """In `rising`, higher is better. `lead` is over guessing, and a model `is_behind` that or the own columns."""
    is_at_limit, best_epoch = result["step"] >= plan.last_step, result["best_epoch"]
    key = "train.epochs" if is_at_limit else "train.patience"
    epochs = sorted(rising)
    quarter = max(1, len(epochs) // 4)
    last, before = epochs[-quarter:], epochs[-2 * quarter : -quarter]
    if is_at_limit and not before:
        return {"key": key, "reason": "it was validated only once, so nothing shows that it had stopped improving"}
    if is_at_limit and best_epoch in last:
        gain = fmean(rising[epoch] for epoch in last) - fmean(rising[epoch] for epoch in before)
        if gain > NOTABLE_GAIN * abs(lead):
            return {"key": key, "reason": f"validation was still improving, by {gain:.2g} in its last quarter"}
    waited = result["step"] if is_at_limit else (plan.spec.train.patience or 0) * plan.eval.every * plan.steps_per_epoch
    if is_behind and waited < FEWEST_STEPS_WAITED:
        return {"key": key, "reason": f"it does not beat having no graph, and was given only {waited} steps to improve"}
    return None


def summary(result: Mapping[str, Any]) -> list[str]:
    """The verdict in result.json, as lines for the console. That of an earlier release has none."""
    lines, metric = [], result.get("metric")
    if result.get("guessing"):
        split = "test" if "test" in result["guessing"] else "valid"
        others = [f"{result['guessing'][split]:.4f} by always guessing"]
        if split in result["without_graph"]:
            others.insert(0, f"{result['without_graph'][split]:.4f} without the graph")
        line = f"{split} {metric} {result[split][metric]:.4f}, against {' and '.join(others)}"
        if split in result["graph_gain"]:
            gain = result["graph_gain"][split]
            line += f": the graph helped by {gain:.4f}" if round(gain, 4) > 0 else ": the graph did not help"
        lines += [line, f"without the graph: {result['without_graph_method']}"]
    if too_early := result.get("too_early"):
        lines.append(f"training may have ended too early: {too_early['reason']}. Raise {too_early['key']}.")
    return lines
