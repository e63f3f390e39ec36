"""What a user watches. It goes to standard error, and users' text is never read as markup."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

# Without a terminal, long work prints a line this often.
PLAIN_SECONDS = 15

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class Advance(Protocol):
    def __call__(self, completed: float, note: str = "") -> None: ...


def say(text: str) -> None:
    console.print(text)


@contextmanager
def progress(title: str, total: float | None, keep: bool = False) -> Iterator[Advance]:
    """Show a bar while the block runs, and with `keep` afterwards too."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[note]}", markup=False),
    )
    hidden = not (keep or console.is_terminal)
    with Progress(*columns, console=console, transient=not keep, refresh_per_second=4, disable=hidden) as bar:
        task, printed = bar.add_task(title, total=total, note=""), time.monotonic()

        def advance(completed: float, note: str = "") -> None:
            nonlocal printed
            bar.update(task, completed=completed, note=note)
            if not console.is_terminal and time.monotonic() - printed > PLAIN_SECONDS:
                printed = time.monotonic()
                amount = f"{completed / total:.0%} " if total else ""
                say(f"{title}: {amount}{note}".rstrip())

        yield advance
