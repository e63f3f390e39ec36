"""Brings times onto one line of whole ticks, and cuts that line into splits."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn.data.config import DataConfig
from distgnn.data.tables.dates import DATE, day_comes_first, parse_times
from distgnn.errors import ConfigError, DataError
from distgnn.graph.clock import END_OF_TIME, Clock
from distgnn.graph.store import SPLITS

ALWAYS = np.iinfo(np.int64).min  # the time of an edge that has always been there
MICRO = 10**6
MOST_TICKS = 2**62  # so that the difference of two times fits
MOST_TIMES = 1 << 24  # default cuts come from this many times, evenly spaced in the input
MOST_LATE_SHARE = 0.2  # of examples that are out of order, in a split that still follows time
FEWEST_TO_EXCUSE = 10  # examples in a split. Fewer may be nearly in order by chance.
EPOCH_UNITS = {1: "seconds", 10**3: "milliseconds", 10**6: "microseconds", 10**9: "nanoseconds"}
EPOCH_SECONDS = (3e8, 4.2e9)  # about 1980 to 2100


@dataclass(frozen=True)
class GivenTimes:
    """A column of times as it was read: int64 or float64 `numbers`, NaN for none, or ALWAYS. Dates are in seconds."""

    name: str
    numbers: np.ndarray
    is_date: bool = False

    def sample(self) -> np.ndarray:
        some = self.numbers[:: 1 + len(self.numbers) // MOST_TIMES].astype(np.float64)
        return some[some > ALWAYS]

    def epoch_unit(self) -> int | None:
        """How many of these numbers make a second, if they look like times since 1970."""
        if self.is_date:
            return 1
        sample, (low, high) = self.sample(), EPOCH_SECONDS
        counts = {unit: np.count_nonzero((sample >= low * unit) & (sample < high * unit)) for unit in EPOCH_UNITS}
        found = [unit for unit, count in counts.items() if count > 0]
        if not found or sum(counts.values()) < 0.9 * len(sample):
            return None
        if len(found) > 1:
            units = " and ".join(EPOCH_UNITS[unit] for unit in found)
            raise DataError(f"{self.name} mixes {units} since 1970. Save all its times in one unit.")
        return found[0]

    def example(self) -> str:
        first = self.sample()[0]
        return f"{self.unit_name()} such as {np.datetime64(int(first), 's') if self.is_date else f'{first:.15g}'}"

    def unit_name(self) -> str:
        return "dates" if self.is_date else EPOCH_UNITS.get(self.epoch_unit() or 0, "plain numbers")

    def ticks(self, clock: Clock) -> np.ndarray:
        """END_OF_TIME for none. Rounding keeps the order, so it never makes a later edge an earlier one."""
        is_timeless = self.numbers == ALWAYS
        numbers = np.where(is_timeless, 0, self.numbers)
        if np.nanmax(np.abs(numbers, dtype=np.float64), initial=0) * clock.ticks_per_unit >= MOST_TICKS:
            raise DataError(f"{self.name} has times that are too large. Save them in a coarser unit.")
        if numbers.dtype.kind == "f":
            scaled = np.floor(numbers) if clock.ticks_per_unit == 1 else np.round(numbers * clock.ticks_per_unit)
            ticks = np.where(np.isnan(scaled), END_OF_TIME, np.nan_to_num(scaled).astype(np.int64))
        else:
            ticks = numbers.astype(np.int64) * clock.ticks_per_unit
        ticks[is_timeless] = ALWAYS
        return ticks


def choose_clock(given: list[GivenTimes], like: dict[str, Any] | None) -> Clock:
    """The run's clock, where `like` is its encoding, or else one that holds these times exactly."""
    columns = [times for times in given if len(times.sample())]
    for other in columns[1:]:
        _require_one_unit(columns[0], other)
    if like is not None and "time" in like:
        clock = Clock(**like["time"]["clock"])
        for times in columns:
            _require_unit_of_run(times, clock)
        return clock
    first = (columns or given)[0]
    if first.is_date:
        return Clock(is_date=True, ticks_per_unit=MICRO, ticks_per_second=MICRO)
    per_unit = 1
    if any(times.numbers.dtype.kind == "f" and (times.numbers % 1 > 0).any() for times in columns):
        largest = max(1.0, *(2 * float(np.abs(times.sample()).max()) for times in columns))
        per_unit = min(MICRO, 10 ** max(0, math.floor(math.log10(MOST_TICKS / largest))))
    unit = first.epoch_unit()
    return Clock(ticks_per_unit=per_unit, ticks_per_second=None if unit is None else unit * per_unit)


def with_span(clock: Clock, seen_in_training: np.ndarray) -> Clock:
    times = seen_in_training[seen_in_training != ALWAYS]
    span = int(times.max()) - int(times.min()) if len(times) else 0
    return replace(clock, span=max(1, span))


def _require_one_unit(one: GivenTimes, other: GivenTimes) -> None:
    units = {one.epoch_unit(), other.epoch_unit()}
    differ = one.is_date != other.is_date or (len(units) == 2 and None not in units)
    if not differ and not one.is_date:  # such as years beside seconds
        small, large = sorted((one.sample(), other.sample()), key=np.max)
        differ = small.max() > 0 and np.median(large) > 100 * small.max() and (len(units) == 2 or len(small) > 20)
    if differ:
        raise DataError(
            f"{one.name} has {one.example()}, but {other.name} has {other.example()}, so they cannot be compared. "
            "Save both in one unit."
        )


def _require_unit_of_run(times: GivenTimes, clock: Clock) -> None:
    unit = None if clock.ticks_per_second is None else clock.ticks_per_second // clock.ticks_per_unit
    if times.is_date != clock.is_date or (unit is not None and times.epoch_unit() != unit):
        earlier = "dates" if clock.is_date else EPOCH_UNITS.get(unit or 0, "plain numbers")
        raise DataError(f"{times.name} has {times.unit_name()}, but the run's times were {earlier}. Save it as before.")


def given_cuts(config: DataConfig, clock: Clock) -> np.ndarray:
    """The times before which the three splits end, as far as the config says. An open one is the test's."""
    cuts = [_cut(config, f"{name}_until", clock) for name in SPLITS]
    if config.train_until is None:
        return np.full(len(SPLITS), cuts[-1])
    if not cuts[0] <= cuts[1] <= cuts[2]:
        raise ConfigError("data.train_until, data.valid_until and data.test_until must not decrease.")
    return np.array(cuts)


def time_cuts(config: DataConfig, task: str, clock: Clock, times: np.ndarray, notes: list[str]) -> np.ndarray:
    """As `given_cuts`, but those that the config leaves open share out the examples' `times`."""
    cuts = given_cuts(config, clock)
    if config.train_until is None:
        some = times[:: 1 + len(times) // MOST_TIMES]
        (valid, test), ordered = config.shares(task), np.append(np.sort(some[some < cuts[-1]]), cuts[-1])
        cuts = ordered[[round((len(ordered) - 1) * share) for share in (1 - valid - test, 1 - test, 1)]]
    if len(times) and times.min() >= cuts[0]:
        raise DataError(
            f"No example is before {'the end' if cuts[0] == END_OF_TIME else clock.shown(cuts[0])}, so there is no "
            "training example. Set data.train_until and data.valid_until, or data.split=random, or data.time=none."
        )
    shown = [f"{name} before {clock.shown(cut)}" for name, cut in zip(SPLITS, cuts, strict=True) if cut < END_OF_TIME]
    notes.append(f"time cuts: {', '.join(shown)}")
    return cuts


def periods_of(times: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """The place in SPLITS of each time's split, or NEVER. A missing time is after all cuts."""
    return np.searchsorted(cuts, times, side="right").astype(np.int8)


def time_between(earlier: list[np.ndarray], later: list[np.ndarray]) -> int:
    """The time at which the `later` splits start, or END_OF_TIME if they do not follow the others. Each is sorted.

    A node's first edge comes some while after the date by which it was split, so a few may be on the wrong side.
    """
    earlier, later = [times for times in earlier if len(times)], [times for times in later if len(times)]
    if not earlier or not later:
        return END_OF_TIME
    starts = np.unique(np.concatenate(later))
    too_late = np.max([1 - np.searchsorted(times, starts) / len(times) for times in earlier], axis=0)
    too_early = np.max([np.searchsorted(times, starts) / len(times) for times in later], axis=0)
    misplaced = too_late + too_early
    allowed = MOST_LATE_SHARE if min(map(len, earlier + later)) >= FEWEST_TO_EXCUSE else 0
    return int(starts[misplaced.argmin()]) if misplaced.min() <= allowed else END_OF_TIME


def splits_among(periods: np.ndarray) -> list[str]:
    return [name for period, name in enumerate(SPLITS) if (periods == period).any()]


def deal_by_time(times: np.ndarray, shares: tuple[float, float]) -> np.ndarray | None:
    """The latest rows are held out, and those of one time stay together. None if there are too few different times."""
    distinct, counts = np.unique(times, return_counts=True)
    if len(distinct) <= np.count_nonzero(shares):
        return None
    earlier = np.append(0, np.cumsum(counts)) / len(times)
    valid, test = shares
    needs_valid, needs_test = int(valid > 0), int(test > 0)
    first_test = np.clip(np.abs(earlier - (1 - test)).argmin(), 1 + needs_valid, len(distinct) - needs_test)
    first_valid = np.clip(np.abs(earlier - (1 - test - valid)).argmin(), 1, first_test - needs_valid)
    return periods_of(times, np.append(distinct, END_OF_TIME)[[first_valid if needs_valid else first_test, first_test]])


def _cut(config: DataConfig, key: str, clock: Clock) -> int:
    given = getattr(config, key)
    return END_OF_TIME if given is None else ticks_of(given, clock, f"data.{key}")


def ticks_of(given: Any, clock: Clock, key: str) -> int:
    """A time as a user types it, or a Python date. Where the data's numbers count from 1970, a date will do too."""
    text = str(given).strip()
    try:
        if clock.is_date or (clock.ticks_per_second is not None and re.match(DATE, text)):
            ticks = round(_seconds(text) * MICRO) * (clock.ticks_per_second or 0) // MICRO
        else:
            ticks = _ticks_of_number(text, clock, key)
    except (ValueError, OverflowError):
        like = "a date that can be read in just one way, such as 2024-01-31" if clock.is_date else "a number"
        raise ConfigError(f"{key} is {given!r}, but must be {like}, like the data's times.") from None
    return max(-MOST_TICKS, min(ticks, MOST_TICKS))


def _seconds(date: str) -> float:
    cells = pa.array([re.sub(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3", date)])
    return float(parse_times(cells, day_comes_first(cells))[0])


def _ticks_of_number(text: str, clock: Clock, key: str) -> int:
    number = float(text)
    unit = GivenTimes(key, np.array([number])).epoch_unit()
    if unit is not None and clock.ticks_per_second not in (None, unit * clock.ticks_per_unit):
        raise ConfigError(f"{key} is in {EPOCH_UNITS[unit]}, but the data's times are in another unit. Use theirs.")
    if text.lstrip("-").isdecimal():  # a float cannot hold nanoseconds
        return int(text) * clock.ticks_per_unit
    return math.ceil(number) if clock.ticks_per_unit == 1 else round(number * clock.ticks_per_unit)
