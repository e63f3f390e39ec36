"""Checks of the arguments that users give to samplers, loaders and runs."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from distgnn.errors import require

LARGEST_INT = 2**63 - 1


def checked_int(key: str, value: Any, low: int, high: int = LARGEST_INT) -> int:
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    whole = isinstance(number, Integral) and not isinstance(number, bool)
    rule = f"an integer of at least {low}" if high == LARGEST_INT else f"an integer from {low} to {high}"
    require(whole and low <= number <= high, key, value, rule)
    return int(number)


def checked_flag(key: str, value: Any) -> bool:
    require(isinstance(value, Integral | np.bool_) and value in (0, 1), key, value, "True or False")
    return bool(value)


def checked_fanouts(key: str, fanouts: Any) -> tuple[int, ...]:
    values = fanouts.tolist() if hasattr(fanouts, "tolist") else fanouts
    valid = isinstance(values, Sequence) and len(values) > 0 and all(map(_is_fanout, values))
    require(valid, key, fanouts, "a list with a positive integer, or -1 for all neighbours, for each layer")
    return tuple(int(fanout) for fanout in values)


def _is_fanout(value: Any) -> bool:
    if not isinstance(value, Integral) or isinstance(value, bool):
        return False
    return value == -1 or 0 < int(value) < 2**31
