"""Several runs' tables as one, in which each number that differs between them becomes a range."""

import re
from collections.abc import Sequence

NUMBER = re.compile(r"(\d+(?:,\d{3})*(?:\.\d+)?)")
CELL_BORDER = re.compile(r"( ?\| ?)")


def merge(outputs: Sequence[str]) -> str:
    """The outputs must have the same lines and cells."""
    merged = []
    for lines in zip(*(output.splitlines() for output in outputs), strict=True):
        cells = zip(*(CELL_BORDER.split(line) for line in lines), strict=True)
        merged.append("".join(map(_merge_cells, cells)))
    return "\n".join(merged) + "\n"


def _merge_cells(cells: Sequence[str]) -> str:
    """Cells whose words differ, as when another peer was the fastest, stand side by side."""
    by_words: dict[tuple[str, ...], list[list[str]]] = {}
    for cell in cells:
        pieces = NUMBER.split(cell)  # words and numbers in turn
        by_words.setdefault(tuple(pieces[::2]), []).append(pieces)
    return " or ".join("".join(map(_span, zip(*alike, strict=True))) for alike in by_words.values())


def _span(pieces: Sequence[str]) -> str:
    if len(set(pieces)) == 1:
        return pieces[0]
    ordered = sorted(pieces, key=lambda number: float(number.replace(",", "")))
    return f"{ordered[0]}–{ordered[-1]}"


def gains(cell: str) -> tuple[float, float]:
    """The lowest and the highest speed-up in a cell such as `DGL 70–77 ms, 4.0–5.1×`."""
    found = [float(number) for span in re.findall(r"([\d.–]+)×", cell) for number in span.split("–")]
    return min(found), max(found)
