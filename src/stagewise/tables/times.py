"""Dates, times of day and durations, in one form whatever their unit or zone."""

import datetime
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from stagewise.runtime.spans import Floats, Integers

TimeKind = Literal["datetime", "duration", "time"]
CALENDAR_PARTS = ("month", "day", "weekday", "hour", "time of day")
DAY = 86_400
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_SECOND = datetime.timedelta(seconds=1)


@dataclass(frozen=True, eq=False)
class Times:
    """Seconds since 1970 (in UTC if there is a zone), since midnight, or in all."""

    kind: TimeKind
    seconds: Integers
    nanoseconds: Integers
    gaps: NDArray[np.bool_]
    zone: str | None = None

    def missing(self) -> NDArray[np.bool_]:
        return self.gaps

    def take(self, rows: NDArray[Any]) -> "Times":
        """Row -1 stands for a missing value."""
        gaps = self.gaps[rows] | (rows < 0)
        return replace(
            self, seconds=self.seconds[rows], nanoseconds=self.nanoseconds[rows], gaps=gaps
        )

    def since(self, origin: int) -> Floats:
        """Seconds from an origin among the values, so that a float has digits to spare."""
        return np.where(self.gaps, np.nan, (self.seconds - origin) + self.nanoseconds / 1e9)

    def as_text(self) -> NDArray[np.str_]:
        whole = self.seconds.astype("M8[s]" if self.kind == "datetime" else "m8[s]").astype(str)
        fractions = np.strings.add(".", np.strings.zfill(self.nanoseconds.astype(str), 9))
        return np.asarray(np.strings.add(whole, np.where(self.nanoseconds > 0, fractions, "")))

    def calendar(self, zone: str | None) -> list[NDArray[np.float32]]:
        """`CALENDAR_PARTS`, as a clock in `zone` shows them."""
        seconds = np.where(self.gaps, 0, self.seconds)
        days, within = np.divmod(seconds + _offsets(seconds, zone) if zone else seconds, DAY)
        months = days.astype("M8[D]").astype("M8[M]")
        day = days - months.astype("M8[D]").astype(np.int64) + 1
        parts = months.astype(np.int64) % 12 + 1, day, (days + 3) % 7, within // 3600, within
        return [np.where(self.gaps, np.nan, part.astype(np.float32)) for part in parts]


def times_from_array(values: NDArray[Any], zone: Any = None) -> Times:
    """From datetime64 or timedelta64 values of any unit."""
    gaps, letter = np.isnat(values), values.dtype.kind
    seconds = values.astype(f"{letter}8[s]")
    nanoseconds = (values - seconds).astype("m8[ns]").astype(np.int64)
    kind: TimeKind = "datetime" if letter == "M" else "duration"
    whole = np.where(gaps, 0, seconds.astype(np.int64))
    return Times(kind, whole, np.where(gaps, 0, nanoseconds), gaps, _zone_name(zone))


def times_from_objects(values: Sequence[Any]) -> Times:
    kinds, seconds, nanoseconds, zones = zip(*map(_parts, values), strict=True)
    if len(set(kinds)) > 1 or len({zone is None for zone in zones}) > 1:
        raise ValueError("it mixes dates, times and durations, or times with and without a zone")
    names = set(map(_zone_name, {id(zone): zone for zone in zones}.values()))
    zone = names.pop() if len(names) == 1 else "UTC"
    return Times(
        kinds[0], np.array(seconds), np.array(nanoseconds), np.zeros(len(values), bool), zone
    )


def _parts(value: Any) -> tuple[TimeKind, int, int, Any]:
    if isinstance(value, np.generic):
        times = times_from_array(np.array([value]))
        return times.kind, times.seconds[0], times.nanoseconds[0], None
    if isinstance(value, datetime.timedelta):
        fraction = value.microseconds * 1000 + getattr(value, "nanoseconds", 0)
        return "duration", value.days * DAY + value.seconds, fraction, None
    if not isinstance(value, datetime.datetime | datetime.time):
        return "datetime", (value.toordinal() - _EPOCH.toordinal()) * DAY, 0, None
    seconds = value.hour * 3600 + value.minute * 60 + value.second
    fraction = value.microsecond * 1000 + getattr(value, "nanosecond", 0)
    if isinstance(value, datetime.time):
        return "time", seconds, fraction, None
    seconds += (value.toordinal() - _EPOCH.toordinal()) * DAY
    return (
        "datetime",
        seconds - (value.utcoffset() or 0 * _SECOND) // _SECOND,
        fraction,
        value.tzinfo,
    )


def _zone_name(zone: Any) -> str | None:
    """A name that `find_zone` knows: an IANA one, or else an offset such as +05:30."""
    if zone is None or isinstance(zone, str):
        return zone
    # As zoneinfo, pytz and dateutil keep it.
    for name in (
        getattr(zone, "key", None),
        getattr(zone, "zone", None),
        getattr(zone, "_filename", None),
    ):
        if name and not str(name).endswith("localtime"):
            return str(name).rpartition("zoneinfo/")[2]
    offset = datetime.datetime(2000, 1, 1, tzinfo=zone).strftime("%z")
    return "UTC" if offset == "+0000" else f"{offset[:3]}:{offset[3:5]}"


def find_zone(name: str) -> datetime.tzinfo:
    if name == "UTC":
        return datetime.UTC
    if re.fullmatch(r"[+-]\d\d:?\d\d", name):
        return datetime.datetime.strptime(name, "%z").tzinfo or datetime.UTC
    try:
        return ZoneInfo(name)
    except (KeyError, OSError) as error:
        raise ValueError(f"the time zone {name!r} is not known here") from error


def _offsets(seconds: Integers, name: str) -> Integers:
    """Looked up for each day, and for each moment only on the days when the clocks change."""
    zone = find_zone(name)

    def offset(second: int) -> int:
        moment = _EPOCH + min(max(second, -6 * 10**10), 25 * 10**10) * _SECOND  # Years 68 to 9892.
        return (moment.astimezone(zone).utcoffset() or 0 * _SECOND) // _SECOND

    midnights = seconds - seconds % DAY
    result = _for_each_distinct(offset, midnights)
    changing = result != _for_each_distinct(offset, midnights + DAY)
    result[changing] = _for_each_distinct(offset, seconds[changing])
    return result


def _for_each_distinct(function: Callable[[int], int], values: Integers) -> Integers:
    distinct, places = np.unique(values, return_inverse=True)
    return np.array([function(value) for value in distinct.tolist()], np.int64)[places]
