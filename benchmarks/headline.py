"""The README's table and chart, from the tables in the docs: python -m benchmarks.headline"""

from typing import NamedTuple

from benchmarks import harness, pages, ranges

README, CHART = pages.Slot(pages.ROOT / "README.md", "benchmarks.headline"), "docs/speed.svg"
STEPS = {"step": "GraphSAGE training step", "link": "Link prediction step", "inference": "Exact inference (PyG alone)"}
SAMPLING = {
    "uniform": "Sampling a batch",
    "prob, fixed": "Sampling by edge weights",
    "mask, fixed": "Sampling with an edge mask",
    "LABOR-0": "LABOR sampling",
}


Gains = tuple[float, float]  # the lowest and the highest of several runs


class Line(NamedTuple):
    work: str
    time: str
    gains: list[Gains | None]  # over the fastest peer, for each of harness.ALLOCATORS


def lines() -> list[Line]:
    tables = {slot.name: slot.rows() for slot in pages.slots() if slot.runs > 1}
    found = []
    for name, work in STEPS.items():
        rows = tables[name]
        found.append(Line(work, rows[harness.OURS][0], [_over_fastest(rows, each) for each in harness.ALLOCATORS]))
    for mode, work in SAMPLING.items():
        time, installed, tuned = tables["sampling"][mode]
        found.append(Line(work, time, [ranges.gains(installed), ranges.gains(tuned)]))
    return found


def _over_fastest(rows: dict[str, list[str]], allocator: str) -> Gains | None:
    gains = [ranges.gains(cells[-1]) for peer, cells in rows.items() if peer.endswith(allocator)]
    if not gains:
        return None
    lowest, highest = zip(*gains, strict=True)
    return min(lowest), min(highest)


def label(gains: Gains) -> str:
    lowest, highest = gains
    return f"{lowest}×" if lowest == highest else f"{lowest}–{highest}×"


def text() -> str:
    header = ["Work", "distgnn", "Against the fastest peer, as installed", "With the peer's allocator tuned"]
    rows = ([work, time, *(label(gain) if gain else "not run" for gain in gains)] for work, time, gains in lines())
    return f"![A bar chart of the table below]({CHART})\n\n{harness.table(header, rows)}"


def draw() -> None:
    import matplotlib
    from matplotlib.figure import Figure

    shown, figure = lines(), Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for i, (allocator, colour) in enumerate(zip(harness.ALLOCATORS, ("#2166ac", "#92c5de"), strict=True)):
        measured = {row + 0.4 * i - 0.2: gains for row, line in enumerate(shown) if (gains := line.gains[i])}
        lowest, highest = zip(*measured.values(), strict=True)
        bars = axes.barh(list(measured), highest, 0.38, color=colour, alpha=0.35)
        axes.barh(list(measured), lowest, 0.38, color=colour, label=f"Peer {allocator}")
        axes.bar_label(bars, [label(gains) for gains in measured.values()], padding=3)
    axes.margins(x=0.15)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(shown)), [line.work for line in shown])
    axes.set_xlabel("Times as fast as the faster of DGL and PyG, worst to best run, on two cores")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    with matplotlib.rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):  # so that equal figures give equal bytes
        figure.savefig(pages.ROOT / CHART, metadata={"Date": None, "Creator": None})


def write() -> None:
    README.write(text())
    draw()


if __name__ == "__main__":
    write()
