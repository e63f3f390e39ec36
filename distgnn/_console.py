"""What a user watches. It goes to standard error, and users' text is never read as markup."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Protocol

# Without a terminal, long work prints a line this often.
PLAIN_SECONDS = 15


class Advance(Protocol):
    def __call__(self, completed: float, note: str = "") -> None: ...


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)  # while a bar is shown, rich puts this above it


@contextmanager
def progress(title: str, total: float | None, keep: bool = False) -> Iterator[Advance]:
    """Show a bar while the block runs, and with `keep` afterwards too."""
    terminal, printed = os.isatty(2), time.monotonic()

    def print_line(completed: float, note: str = "") -> None:
        nonlocal printed
        if not terminal and time.monotonic() - printed > PLAIN_SECONDS:
            printed = time.monotonic()
            say(f"{title}: {f'{completed / total:.0%} ' if total else ''}{note}".rstrip())

    if not (terminal or keep):
        yield print_line
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[note]}", markup=False),
    )
    with Progress(*columns, console=_rich_console(), transient=not keep, refresh_per_second=4) as bar:
        task = bar.add_task(title, total=total, note="")

        def advance(completed: float, note: str = "") -> None:
            bar.update(task, completed=completed, note=note)
            print_line(completed, note)

        yield advance


@cache
def _rich_console() -> Any:
    """One for all bars, so that they can nest."""
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
