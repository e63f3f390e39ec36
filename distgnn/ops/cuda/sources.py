"""Where the kernels' sources are."""

import hashlib
import re
from pathlib import Path

_INCLUDE = re.compile(rb'^#include "([^"]+)"', re.MULTILINE)


def root() -> Path:
    """The checkout's ops/, if this is a checkout, and otherwise the wheel's copy of it."""
    package = Path(__file__).parents[2]
    return package.parent / "ops" if (package.parent / "CMakeLists.txt").exists() else package / "_sources"


def path_of(source: str) -> Path:
    return root() / "cuda" / source


def files_of(source: str) -> dict[Path, bytes]:
    """A source and all that it includes."""
    found: dict[Path, bytes] = {}
    waiting = [path_of(source)]
    while waiting:
        path = waiting.pop()
        if path not in found:
            found[path] = path.read_bytes()
            waiting += [root() / name.decode() for name in _INCLUDE.findall(found[path])]
    return found


def fingerprint(source: str, *settings: object) -> str:
    """Changes with `settings` and with any file that the source includes."""
    return hashlib.sha256(repr((list(files_of(source).values()), settings)).encode()).hexdigest()[:32]
