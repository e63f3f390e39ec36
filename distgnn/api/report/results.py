"""The sections that judge runs: their scores, what the graph added, and where to put a threshold."""

from typing import Any

from distgnn.api.report.charts import Curve, line_chart, run_label
from distgnn.api.report.html import Html, join, note, number, table, tag
from distgnn.api.report.runs import RunRecord, differing_keys, numbers_in, object_at

SPLITS = ("valid", "test")
# Beyond this many, the keys that differ stand only under "Config".
MOST_KEYS = 6


def results(runs: list[RunRecord]) -> Html:
    metrics = {run.metric: run.lower_is_better for run in runs if run.metric is not None}
    columns = [(metric, split) for metric in metrics for split in SPLITS]
    keys = differing_keys(runs)

    def cell(run: RunRecord, metric: str, split: str) -> object:
        score = run.scores(split).get(metric)
        rivals = [other.scores(split)[metric] for other in runs if metric in other.scores(split)]
        leads = split == "valid" and len(rivals) > 1 and score == (min if metrics[metric] else max)(rivals)
        return tag("strong", number(score)) if leads else number(score)

    rows = []
    for i, run in enumerate(runs):
        planned = run.config["train.epochs"]
        state = "unfinished"
        if run.result:
            state = "finished" if run.epoch == planned else "stopped early"
        row = [run_label(runs, i), *(cell(run, *column) for column in columns)]
        row += [tag("code", run.setting(key)) for key in keys[:MOST_KEYS]]
        row += [tag("span", state, class_=state), f"{run.epoch} of {planned}"]
        rows.append([*row, f"{run.steps[-1] if run.steps else 0:,.0f}", run.best_epoch or ""])
    header = ["Run", *(f"{split} {metric}" for metric, split in columns), *keys[:MOST_KEYS]]
    text = "Scores are those of the best validation epoch. An unfinished run shows its best validation so far."
    if len(runs) > 1:
        text = f"Best first, by validation: a choice by test scores would make them too hopeful. {text}"
    if len(keys) > MOST_KEYS:
        text += f" {len(keys) - MOST_KEYS} more keys differ: see Config."
    return join([table([*header, "State", "Epoch", "Steps", "Best epoch"], rows), note(text), *_early_ends(runs)])


def _early_ends(runs: list[RunRecord]) -> list[Html]:
    paragraphs = []
    for i, run in enumerate(runs):
        if too_early := object_at(run.result, "too_early"):
            text = f" may have ended too early: {too_early.get('reason')}. Raise "
            key = tag("code", too_early.get("key"))
            paragraphs.append(tag("p", run_label(runs, i), text, key, ".", class_="advice"))
    return paragraphs


def graph_gains(runs: list[RunRecord]) -> Html:
    rows, methods = [], []
    for i, run in enumerate(runs):
        guessing = numbers_in(run.result.get("guessing"))
        without = numbers_in(run.result.get("without_graph"))
        gains = numbers_in(run.result.get("graph_gain"))
        for split in guessing:
            scores = [guessing[split], without.get(split), run.scores(split).get(run.metric or "")]
            gain = tag("strong", ("+" if gains[split] > 0 else "") + number(gains[split])) if split in gains else ""
            rows.append([run_label(runs, i), f"{split} {run.metric}", *map(number, scores), gain])
        if guessing:
            methods.append(note(run_label(runs, i), f", without the graph: {run.result.get('without_graph_method')}."))
    if not rows:
        return Html()
    header = ["Run", "Metric", "Always guessing", "Without the graph", "With the graph", "Gain"]
    text = (
        "The gain is the lead over the better of the two others, and below 0 where the run is behind. "
        "The model without the graph is small and not tuned, so a small gain may be none."
    )
    return join([table(header, rows), note(text), *methods])


def precision_recall(runs: list[RunRecord]) -> Html:
    """One chart for all runs, of the test split where all have one, and each run's thresholds."""
    found = {i: object_at(run.details, "precision_recall") for i, run in enumerate(runs)}
    curves = {i: object_at(own, "curves") for i, own in found.items() if own}
    split = "test" if all("test" in own for own in curves.values()) else "valid"
    lines = [_in_steps(i, runs[i].name, own[split]) for i, own in curves.items() if split in own]
    parts = [line_chart(f"Precision by recall, {split}", "recall", lines, from_zero=True, is_share=True)]
    for i, own in found.items():
        if own.get("thresholds"):
            caption = tag("figcaption", run_label(runs, i), ", flagging at ", tag("code", f"score_{own['positive']}"))
            parts.append(tag("figure", caption, _thresholds(own["thresholds"]), class_="wide"))
    if not any(parts):
        return Html()
    text = "Each threshold is chosen on validation. Its test figures are what to expect of scores at or above it."
    return join([tag("div", *parts, class_="grid"), note(text)])


def _in_steps(run: int, name: str, curve: dict[str, list[float]]) -> Curve:
    """A straight line between two points would promise precisions that no threshold has."""
    recall, precision = curve["recall"], curve["precision"]
    corners = [x for ends in zip([0, *recall], recall, strict=False) for x in ends]
    return Curve(run, name, corners, [y for y in precision for _ in range(2)])


def _thresholds(thresholds: list[dict[str, Any]]) -> Html:
    splits = [split for split in SPLITS if split in thresholds[0]]
    columns = [(split, figure) for split in splits for figure in ("precision", "recall")]
    rows = []
    for each in thresholds:
        shares = ("" if each[split][figure] is None else f"{each[split][figure]:.3f}" for split, figure in columns)
        rows.append([each["aim"], each["threshold"], *shares, f"{each[splits[-1]]['flagged']:,}"])
    return table(["Aim", "Threshold", *(" ".join(column) for column in columns), f"{splits[-1]} flagged"], rows)
