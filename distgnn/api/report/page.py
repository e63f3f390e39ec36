"""The report's page, and its sections on how runs went."""

from importlib.resources import files
from typing import Any

from distgnn.api.report.charts import MAX_POINTS, Curve, colour, line_chart, run_label
from distgnn.api.report.html import Html, join, note, number, table, tag
from distgnn.api.report.results import graph_gains, precision_recall, results
from distgnn.api.report.runs import PLACES, RunRecord, differing_keys, numbers_in
from distgnn.training.folder.stages import BACKGROUND, REMEDIES, STAGES, bottleneck, milliseconds

# Even if some text escaped its quotes, the browser would run nothing and fetch nothing.
_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def render(runs: list[RunRecord]) -> str:
    title = runs[0].name if len(runs) == 1 else f"{len(runs)} runs"
    style = Html(files(__package__).joinpath("style.css").read_text())
    head = tag("head", Html(_HEAD), tag("title", f"distgnn report: {title}"), tag("style", style))
    sections = {
        "Results": results(runs),
        "How much the graph helped": graph_gains(runs),
        "Precision and recall": precision_recall(runs),
        "All metrics": _all_metrics(runs),
        "Curves": _curves(runs),
        "Time per step": _stages(runs),
        "Results by class": _classes(runs),
        "Config": _config(runs),
    }
    body = (tag("section", tag("h2", name), content) for name, content in sections.items() if content)
    heading = tag("header", tag("p", "distgnn report"), tag("h1", title))
    return "<!DOCTYPE html>\n" + tag("html", head, tag("body", tag("main", heading, *body)), lang="en")


def _all_metrics(runs: list[RunRecord]) -> Html:
    found = {}
    for i, run in enumerate(runs):
        for split in ("valid", "test"):
            scores = numbers_in(run.result.get(split))
            if len(scores) > 1:
                found[i, split] = scores
    metrics = list(dict.fromkeys(metric for scores in found.values() for metric in scores))
    rows = [
        [run_label(runs, i), split, *(number(scores.get(metric)) for metric in metrics)]
        for (i, split), scores in found.items()
    ]
    return table(["Run", "Split", *metrics], rows) if rows else Html()


def _curves(runs: list[RunRecord]) -> Html:
    charts = [line_chart("Training loss", "step", [Curve(i, x.name, x.steps, x.losses) for i, x in enumerate(runs)])]
    for metric in dict.fromkeys(metric for run in runs for metric in run.validations):
        curves = [
            Curve(i, run.name, list(scores), list(scores.values()), run.best_epoch)
            for i, run in enumerate(runs)
            if (scores := run.validations.get(metric))
        ]
        charts.append(line_chart(f"Validation {metric}", "epoch", curves))
    seconds = [numbers_in({epoch: x.get("seconds") for epoch, x in run.timings.items()}) for run in runs]
    curves = [Curve(i, runs[i].name, [*map(float, own)], [*own.values()]) for i, own in enumerate(seconds)]
    charts.append(line_chart("Seconds per epoch", "epoch", curves, from_zero=True))
    if not any(charts):
        return note("No step has been recorded yet.")
    legend = tag("p", *(run_label(runs, i) for i in range(len(runs))), class_="legend")
    text = "A ring marks the best epoch. Point at a curve for its values."
    if any(len(run.steps) > MAX_POINTS for run in runs):
        text += " A long curve shows the means of neighbouring points."
    return join([legend if len(runs) > 1 else "", tag("div", *charts, class_="grid"), note(text)])


def _bar(share: float, kind: str = "") -> Html:
    return tag("span", tag("i", style=f"width:{100 * min(max(share, 0), 1):.1f}%"), class_=f"bar {kind}")


def _stages(runs: list[RunRecord]) -> Html:
    timed = {i: seconds for i, run in enumerate(runs) if any((seconds := run.stage_seconds()).values())}
    if not timed:
        return note("No epoch has been timed.")
    longest, cards = max(max(seconds.values()) for seconds in timed.values()), []
    for i, seconds in timed.items():
        slowest = bottleneck(seconds)
        rows = [
            tag(
                "div",
                tag("span", stage),
                _bar(seconds[stage] / longest, "ahead" if stage in BACKGROUND else ""),
                tag("span", f"{milliseconds(seconds[stage])} ms"),
                class_="stage slowest" if stage == slowest else "stage",
            )
            for stage in STAGES
        ]
        facts = f"A step takes {milliseconds(sum(seconds[x] for x in STAGES if x not in BACKGROUND))} ms"
        facts += f" and fetches {fetched / 1e6:,.2f} MB." if (fetched := runs[i].median("bytes")) else "."
        advice = [" The bottleneck is ", tag("strong", slowest), f": {REMEDIES[slowest]}."] if slowest else []
        cards.append(
            tag("figure", tag("figcaption", run_label(runs, i)), *rows, note(facts, *advice), class_=colour(i))
        )
    text = (
        "Medians of the epochs. Wait, compute and sync add up to the step. "
        "Sample and fetch, hatched, run ahead of it or while it waits."
    )
    return join([tag("div", *cards, class_="grid"), note(text)])


def _classes(runs: list[RunRecord]) -> Html:
    cards = []
    for i, run in enumerate(runs):
        split = next((name for name in ("test", "valid") if isinstance(run.details.get(name), dict)), None)
        if split is None:
            continue
        parts = []
        if rows := [_class_row(row) for row in run.details[split].get("classes", ()) if isinstance(row, dict)]:
            parts.append(table(["Class", "Nodes", "Precision", "Recall", "F1"], rows))
        if (threshold := numbers_in(run.details.get("outputs")).get("threshold")) is not None:
            parts.append(note(f"At a probability of {threshold:.4g} or more, as chosen on validation."))
        if parts:
            cards.append(tag("figure", tag("figcaption", run_label(runs, i), f", {split}"), *parts, class_=colour(i)))
    return tag("div", *cards, class_="grid") if cards else Html()


def _class_row(row: dict[str, Any]) -> list[object]:
    numbers = numbers_in(row)
    shares = (numbers.get(key, 0) for key in ("precision", "recall", "f1"))
    return [row.get("class", ""), f"{numbers.get('support', 0):,}", *(join([f"{x:.3f}", _bar(x)]) for x in shares)]


def _config(runs: list[RunRecord]) -> Html:
    differing = differing_keys(runs)
    keys = sorted(runs[0].config.keys() - {*differing, *PLACES})
    shared = [[key, runs[0].setting(key)] for key in keys if runs[0].config[key] is not None]
    if len(runs) == 1:
        return table(["Key", "Value"], shared, "config")
    header = ["Key", *(run_label(runs, i) for i in range(len(runs)))]
    rows = [[key, *(run.setting(key) for run in runs)] for key in differing]
    differences = table(header, rows, "config") if rows else note("The configs are the same.")
    rest = tag("details", tag("summary", "What all runs share"), table(["Key", "Value"], shared, "config"))
    return join([differences, rest])
