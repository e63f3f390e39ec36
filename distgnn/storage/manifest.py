"""The file that describes a folder of arrays, on a disk or in a bucket."""

import json
from pathlib import Path
from typing import Any

from distgnn.errors import DataError

MANIFEST = "manifest.json"


class Damaged(DataError):
    """A stored folder is not as it was written."""


def parse_manifest(manifest: bytes, place: Path | str) -> dict[str, Any]:
    try:
        parsed = json.loads(manifest)
    except (ValueError, RecursionError) as error:
        raise damaged(place, f"{MANIFEST} cannot be read ({error})") from None
    if not isinstance(parsed, dict):
        raise damaged(place, f"{MANIFEST} is not a JSON object")
    return parsed


def damaged(place: Path | str, cause: str) -> Damaged:
    return Damaged(f"{place} is damaged: {cause}. Copy it again, or delete it and prepare the data again.")
