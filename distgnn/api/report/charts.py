"""Line charts, as SVG that needs no script."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distgnn.api.report.html import Html, number, tag
from distgnn.api.report.runs import RunRecord

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 520, 300, 62, 22, 12, 42
# A longer curve shows the means of up to this many windows. A short one also gets a dot per point.
MAX_POINTS, MAX_DOTS = 240, 40
COLOURS = 8


@dataclass(frozen=True)
class Curve:
    """`run` is the run's place in the report, and `marked` the x of a point to ring."""

    run: int
    name: str
    x: Sequence[float]
    y: Sequence[float]
    marked: float | None = None


def colour(run: int) -> str:
    """CSS classes. When the colours run out, they come again with dashes."""
    return f"c{run % COLOURS}" + (" dashed" if run // COLOURS % 2 else "")


def run_label(runs: list[RunRecord], i: int) -> Html:
    """Its name, after a stroke in its colour."""
    return tag("span", runs[i].name, class_=f"run {colour(i)}", title=runs[i].location)


def line_chart(title: str, x_name: str, curves: list[Curve], from_zero: bool = False, is_share: bool = False) -> Html:
    """x is a count, or with `is_share` from 0 to 1. Such a curve is drawn point for point, without dots."""
    curves = [curve for curve in curves if len(curve.x) > 0]
    if not curves:
        return Html()
    drawn = np.asarray if is_share else _shortened
    points = [(drawn(curve.x), drawn(curve.y)) for curve in curves]
    all_y = np.concatenate([ys for _, ys in points])
    last = max(max(curve.x) for curve in curves)
    x_ticks = [x for x in _ticks(0, last, least_gap=0 if is_share else 1) if x <= last]
    y_ticks = _ticks(0 if from_zero else all_y.min(), all_y.max())

    def across(x: float) -> str:
        return f"{LEFT + (WIDTH - LEFT - RIGHT) * x / max(last, 1):.1f}"

    def down(y: float) -> str:
        return f"{TOP + (HEIGHT - TOP - BOTTOM) * (y_ticks[-1] - y) / (y_ticks[-1] - y_ticks[0]):.1f}"

    parts = [tag("text", x_name, x=(WIDTH + LEFT - RIGHT) / 2, y=HEIGHT - 5, text_anchor="middle")]
    parts += [tag("text", _label(x), x=across(x), y=HEIGHT - BOTTOM + 18, text_anchor="middle") for x in x_ticks]
    for y in y_ticks:
        parts.append(tag("line", x1=LEFT, x2=WIDTH - RIGHT, y1=down(y), y2=down(y)))
        parts.append(tag("text", _label(y), x=LEFT - 8, y=down(y), dy=4, text_anchor="end"))
    for curve, (xs, ys) in zip(curves, points, strict=True):
        shapes = [tag("polyline", points=" ".join(f"{across(x)},{down(y)}" for x, y in zip(xs, ys, strict=True)))]
        dots = [(x, y, "spot" if is_share or len(xs) > MAX_DOTS else "dot") for x, y in zip(xs, ys, strict=True)]
        dots += [(x, y, "ring") for x, y in zip(curve.x, curve.y, strict=True) if x == curve.marked]
        for x, y, kind in dots:
            hint = tag("title", f"{curve.name}, {x_name} {x:,.{3 if is_share else 0}f}: {number(y)}")
            shapes.append(tag("circle", hint, cx=across(x), cy=down(y), r=2.5 if kind == "dot" else 5, class_=kind))
        parts.append(tag("g", *shapes, class_=colour(curve.run)))
    picture = tag("svg", *parts, viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", aria_label=f"{title}, by {x_name}")
    return tag("figure", tag("figcaption", title), picture)


def _shortened(values: Sequence[float]) -> np.ndarray:
    starts = np.arange(0, len(values), math.ceil(len(values) / MAX_POINTS))
    return np.add.reduceat(np.asarray(values, float), starts) / np.diff(starts, append=len(values))


def _ticks(low: float, high: float, least_gap: float = 0) -> list[float]:
    """About six round numbers, from at most `low` to at least `high`."""
    if high - low <= 1e-9 * max(abs(low), abs(high)):
        margin = abs(high) / 20 or 1
        high += margin
        if low != 0:
            low -= margin
    rough = max((high - low) / 6, least_gap)
    power = 10.0 ** math.floor(math.log10(rough))
    gap = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * (1 - 1e-9))
    return [i * gap for i in range(math.floor(low / gap), math.ceil(high / gap) + 1)]


def _label(value: float) -> str:
    if 1000 <= abs(value) < 1e6:
        return f"{value:,.0f}"
    return f"{value / 1e6:.4g}M" if 1e6 <= value < 1e10 else f"{value:.6g}"
