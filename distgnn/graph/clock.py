"""What a store's times, which are whole ticks, mean in the user's units."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import numpy as np

from distgnn.errors import ConfigError

if TYPE_CHECKING:
    import pyarrow as pa

END_OF_TIME = np.iinfo(np.int64).max
YEAR_9000 = 221_845_392_000  # seconds since 1970
SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}


@dataclass(frozen=True)
class Clock:
    """Dates are microseconds since 1970, and whole numbers are ticks as they stand.

    Attributes:
        is_date: Whether the user gave dates rather than numbers.
        ticks_per_unit: For a second of dates, or for 1 of the user's numbers.
        ticks_per_second: None for numbers that are not plainly a time since 1970.
        span: The ticks from the first to the last edge that training sees, and at least 1.
    """

    is_date: bool = False
    ticks_per_unit: int = 1
    ticks_per_second: int | None = None
    span: int = 1

    @property
    def never(self) -> int:
        """Times from this one on stand for "not yet", as 9999-12-31 does, and so are not the data's end."""
        return END_OF_TIME if self.ticks_per_second is None else min(END_OF_TIME, YEAR_9000 * self.ticks_per_second)

    def duration(self, given: float | str, key: str) -> int:
        """The ticks in a length of time such as `30d`, or in a number of the times' own units. Rounds up."""
        parts = re.fullmatch(r"\s*(\d+\.?\d*(?:e[-+]?\d{1,2})?)\s*([a-z]*)\s*", str(given).lower())
        if parts is None or (parts[2] and parts[2] not in SECONDS_IN):
            raise ConfigError(f"{key} is {given!r}, but must be a number, or a length of time such as 90s, 12h or 30d.")
        number, unit = float(parts[1]), parts[2]
        if not unit:
            if self.is_date and number > 0:
                raise ConfigError(f"{key} is {given!r}, but the times are dates. Give a unit, as in {parts[1]}d.")
            ticks = number * self.ticks_per_unit
        elif self.ticks_per_second is None:
            raise ConfigError(f"{key} is {given!r}, but the times are plain numbers. Give a number in their unit.")
        else:
            ticks = number * SECONDS_IN[unit] * self.ticks_per_second
        return math.ceil(round(min(ticks, 2.0**62), 3))

    def values(self, ticks: np.ndarray) -> pa.Array:
        """These times as the user would write them: timestamps in UTC, integers or decimals."""
        import pyarrow as pa

        if self.is_date:
            whole = np.ascontiguousarray(ticks, np.int64)
            return pa.Array.from_buffers(pa.timestamp("us"), len(whole), [None, pa.py_buffer(whole)])
        return pa.array(ticks if self.ticks_per_unit == 1 else ticks / self.ticks_per_unit)

    def shown(self, tick: int) -> str:
        number = int(tick) / self.ticks_per_unit
        if self.is_date and -6e10 < number < 2.5e11:
            moment = datetime.fromtimestamp(0, UTC) + timedelta(seconds=number)
            return f"{moment:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
        return str(tick) if self.ticks_per_unit == 1 else f"{number:.15g}"
