"""Tables and lists as plain lines."""

from collections.abc import Sequence

from rich.cells import cell_len

Rows = list[list[str]]

MOST_LISTED = 8
LONGEST_NAME = 40


def one_line(text: str) -> str:
    """Spell out control characters and line breaks, so that users' text cannot steer a terminal or forge a line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def short(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 3] + "..."


def listing(names: Sequence[object]) -> str:
    rest = f" and {len(names) - MOST_LISTED:,} more" if len(names) > MOST_LISTED else ""
    return ", ".join(short(str(name)) for name in names[:MOST_LISTED]) + rest


def shortened(names: list[str]) -> str:
    """A longer `listing`, of whole names, which a user may have to type."""
    return ", ".join(names[:20]) + (f" and {len(names) - 20:,} more" if len(names) > 20 else "")


def with_share(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.1%})" if count else "0"


def size(count: float) -> str:
    unit = next((power for power in (4, 3, 2) if count >= 0.9995 * 1000**power), 1)
    return f"{count / 1000**unit:,.1f} {'kMGT'[unit - 1]}B"


def table(rows: Rows, text_columns: int = 1) -> list[str]:
    """The first columns are aligned left, and the others, which hold numbers, right."""
    rows = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, column: int) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return cell + space if column < text_columns else space + cell

    return ["  ".join(padded(cell, column) for column, cell in enumerate(row)).rstrip() for row in rows]
