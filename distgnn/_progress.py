"""Signs of life from long work. On Ray the driver reads them with each ping, and each restarts its deadline."""

from typing import NamedTuple


class Report(NamedTuple):
    """How many reports this process has made, and the text of the latest."""

    number: int
    note: str


_latest = Report(0, "")


def report_progress(note: str) -> None:
    """Call this from any thread after each piece of work that grows with the data, such as "pinning features, 40%"."""
    global _latest
    _latest = Report(_latest.number + 1, note)


def latest_report() -> Report:
    return _latest
