"""Rewrite the tables at the end of config.md from the config dataclasses: python -m docs.write_config_tables"""

import ast
import dataclasses
import inspect
import json
import typing
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from distgnn.config import Config

PAGE, HEADING = Path(__file__).with_name("config.md"), "## Keys\n"


def rows(schema: Any, prefix: str = "") -> Iterator[str]:
    (definition,) = ast.parse(inspect.getsource(schema)).body
    meanings = {
        ast.unparse(field.target): ast.literal_eval(text.value)
        for field, text in pairwise(typing.cast(ast.ClassDef, definition).body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }
    for name, hint in typing.get_type_hints(schema).items():
        sections = [kind for kind in (hint, *typing.get_args(hint)) if dataclasses.is_dataclass(kind)]
        if name in meanings or not sections:
            default = json.dumps(getattr(schema(), name)).strip('"')
            yield f"| `{prefix}{name}` | `{default}` | {meanings[name]} |\n"
        for section in sections:
            yield from rows(section, f"{prefix}{name}.")


def page() -> str:
    prose = PAGE.read_text().partition(HEADING)[0]
    return f"{prose}{HEADING}\n| Key | Default | Meaning |\n|---|---|---|\n{''.join(rows(Config))}"


if __name__ == "__main__":
    PAGE.write_text(page())
