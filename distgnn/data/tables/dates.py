"""Reads dates and times from text, as seconds since 1970. A time without a zone is in UTC."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
YEAR_LAST = r"^(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)[-/.](\d{4})"
DATE = (
    r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}"
    rf"|(\d\d?[- ]({'|'.join(MONTHS)})[a-z]*|({'|'.join(MONTHS)})[a-z]* \d\d?,?)[- ]\d{{2,4}})([ T].*)?$"
)


def day_comes_first(text: pa.Array) -> bool | None:
    """What dates such as 31/01/2024, 1/31/2024 or 01.02.2024 prove about their column, if anything."""
    parts = pc.extract_regex(text, YEAR_LAST.replace(r"(\d{4})", r"\d{4}")).drop_null()
    first, second = (pc.max(parts.field(name).cast(pa.int8())).as_py() or 0 for name in ("first", "second"))
    if max(first, second) > 12:
        return first > 12
    return True if pc.any(pc.equal(parts.field("mark"), ".")).as_py() else None


def parse_times(text: pa.Array, day_first: bool | None = None) -> np.ndarray:
    """NaN for null. Raises ArrowInvalid, also for a date like 01/02/2024 unless `day_first` is known."""
    afternoon = np.zeros(1)
    try:
        text.slice(0, 100).cast(pa.timestamp("us"))  # failing is slow, so fail early
        micros = text.cast(pa.timestamp("us")).cast(pa.int64())
    except pa.ArrowInvalid:
        text = pc.utf8_upper(text)
        afternoon = pc.ends_with(text, "PM").fill_null(False).to_numpy(zero_copy_only=False)
        text = _as_iso(text, day_first)
        zoned = pc.match_substring_regex(text, r":\d\d(\.\d+)?(Z|[-+]\d\d(:?\d\d)?)$")
        with_zone = pc.if_else(zoned, text, None).cast(pa.timestamp("us", "UTC")).cast(pa.int64())
        micros = pc.coalesce(with_zone, pc.if_else(zoned, None, text).cast(pa.timestamp("us")).cast(pa.int64()))
    return micros.to_numpy(zero_copy_only=False) / 1e6 + afternoon * 12 * 3600.0


def _as_iso(text: pa.Array, day_first: bool | None) -> pa.Array:
    rules = [(r"^(\d{4})[/.](\d\d?)[/.](\d\d?)", r"\1-\2-\3"), (r"(\.\d{6})\d+| UTC$", r"\1")]
    if pc.any(pc.ends_with(text, "M")).as_py():  # the hours within their half of the day
        rules += [(r" 12(:[\d:.]+) ?[AP]M$", r" 00\1"), (r"( (?:0?\d|1[01]):[\d:.]+) ?[AP]M$", r"\1")]
    if day_first is not None:
        rules.append((YEAR_LAST, r"\4-\3-\1" if day_first else r"\4-\1-\3"))
    if pc.any(pc.match_substring_regex(text, "[A-Z]{3}")).as_py():
        for number, name in enumerate(MONTHS, 1):
            named = rf"^(?:(\d\d?)[- ]{name}[A-Z]*|{name}[A-Z]* (\d\d?),?)[- ](\d{{4}})"
            rules.append((named, rf"\3-{number}-\1\2"))
    rules += [(r"^(\d{4})-(\d)-", r"\1-0\2-"), (r"^(\d{4}-\d\d)-(\d)($|\D)", r"\1-0\2\3"), (r" (\d):", r" 0\1:")]
    for pattern, replacement in rules:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text
