"""HTML in which all text is escaped unless it came from `tag`."""

from collections.abc import Iterable, Sequence
from html import escape


class Html(str):
    """Markup, which needs no more escaping."""


def tag(name: str, *children: object, **attributes: object) -> Html:
    """An attribute loses a trailing underscore, as in `class_`, and its other underscores become hyphens."""
    pairs = "".join(f' {key.rstrip("_").replace("_", "-")}="{escape(str(x))}"' for key, x in attributes.items())
    return Html(f"<{name}{pairs}>{join(children)}</{name}>")


def join(parts: Iterable[object]) -> Html:
    return Html("".join(part if isinstance(part, Html) else escape(str(part)) for part in parts))


def note(*parts: object) -> Html:
    return tag("p", *parts, class_="note")


def table(header: Sequence[object], rows: Iterable[Sequence[object]], kind: str = "numbers") -> Html:
    head = tag("thead", tag("tr", *(tag("th", cell, scope="col") for cell in header)))
    body = (tag("tr", tag("th", row[0], scope="row"), *(tag("td", cell) for cell in row[1:])) for row in rows)
    return tag("div", tag("table", head, tag("tbody", *body), class_=kind), class_="scroll", tabindex=0)


def number(value: float | None) -> str:
    if value is None:
        return ""
    size = abs(value)
    if size == 0 or 1e-3 <= size < 100:
        return f"{value:.4f}"
    return f"{value:,.1f}" if 100 <= size < 1e9 else f"{value:.3e}"
