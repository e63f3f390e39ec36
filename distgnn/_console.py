"""What a user watches. It goes to standard error, and users' text is never read as markup."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, Protocol

# Without a terminal, long work prints a line this often.
PLAIN_SECONDS = 15

_is_silenced = ContextVar("is_silenced", default=False)


class Advance(Protocol):
    def __call__(self, completed: float, note: str = "") -> None: ...


def on_terminal() -> bool:
    """Whether a bar can be redrawn. An editor's console may be a terminal that cannot move its cursor."""
    return os.isatty(2) and os.environ.get("TERM", "").lower() not in ("dumb", "unknown")


def printable(text: str) -> str:
    """Spell out the characters by which text could command a terminal, or reorder what it shows."""
    return re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda match: ascii(match[0])[1:-1], text)


@contextmanager
def silenced() -> Iterator[None]:
    """This thread shows no line and no bar while the block runs."""
    token = _is_silenced.set(True)
    try:
        yield
    finally:
        _is_silenced.reset(token)


def say(text: str) -> None:
    if not _is_silenced.get():
        print(printable(text), file=sys.stderr, flush=True)  # while a bar is shown, rich puts this above it


@contextmanager
def progress(title: str, total: float | None, keep: bool = False) -> Iterator[Advance]:
    """Show a bar while the block runs, and with `keep` afterwards too. A note's part after "; " gets its own line."""
    terminal, printed = on_terminal(), time.monotonic()

    def print_line(completed: float, note: str = "") -> None:
        nonlocal printed
        if not terminal and time.monotonic() - printed > PLAIN_SECONDS:
            printed = time.monotonic()
            say(f"{title}: {f'{completed / total:.0%} ' if total else ''}{note}".rstrip())

    if _is_silenced.get() or not (terminal or keep):
        yield print_line
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
    from rich.text import Text

    class Display(Progress):
        def get_renderables(self) -> Iterator[Any]:
            yield self.make_tasks_table(self.tasks)
            yield from (Text(task.fields["more"], overflow="fold") for task in self.tasks if task.fields["more"])

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(24),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[note]}", markup=False),
    )
    with Display(*columns, console=_rich_console(), transient=not keep, refresh_per_second=4) as bar:
        task = bar.add_task(title, total=total, note="", more="")

        def advance(completed: float, note: str = "") -> None:
            brief, _, more = printable(note).partition("; ")
            bar.update(task, completed=completed, note=brief, more=more)
            print_line(completed, note)

        yield advance


@cache
def _rich_console() -> Any:
    """One for all bars, so that they can nest."""
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
