"""One HTML page about one or several runs."""

import os
from collections.abc import Sequence
from pathlib import Path

from distgnn._files import write_atomically
from distgnn.api.paths import expanded, unwritable
from distgnn.api.report.page import render
from distgnn.api.report.runs import read_runs
from distgnn.errors import require


def write_report(runs: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str]) -> Path:
    """Do what `distgnn report` does, and return the page's path."""
    path = expanded(out)
    require(path.suffix.lower() in (".html", ".htm"), "out", str(out), "a file that ends in .html")
    page = render(read_runs([os.fspath(run) for run in runs]))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, page.encode(errors="replace"))  # a folder's name need not be valid Unicode
    except OSError as error:
        raise unwritable(path, error) from None
    return path
