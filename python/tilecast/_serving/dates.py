"""Turns a column of dates and times, in the spellings of spreadsheets, into seconds."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

_MOMENT = re.compile(
    r"(?P<day>.+?)[T,\s]+(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"\s*(?P<half>[AP]M)?\s*(?:Z|UTC|(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?",
    re.IGNORECASE,
)
_DAY_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%d %b %Y", "%d %b %y", "%b %d %Y")
_DAY_S = 86400
REMEDY = "format the column as yyyy-mm-dd hh:mm:ss.000 and save it again, or give the file as it was published"


def split_moment(text: str) -> tuple[str, float]:
    """The day as it is written, and the seconds since its start. A ValueError says what is wrong."""
    found = _MOMENT.fullmatch(text)
    if found is None:
        raise ValueError(f"is not a date with a time; {REMEDY}")
    if found["second"] is None:
        raise ValueError(f"has lost its seconds; {REMEDY}")
    hours = int(found["hour"])
    if found["half"]:
        hours = hours % 12 + (12 if found["half"].upper() == "PM" else 0)
    minutes = 60 * hours + int(found["minute"])
    if found["sign"]:
        minutes -= int(f"{found['sign']}1") * (60 * int(found["zone_hour"]) + int(found["zone_minute"] or 0))
    return found["day"], 60 * minutes + float(found["second"].replace(",", "."))


class DayError(ValueError):
    """Holds the day that is at fault, and what is wrong with it."""


def day_starts(days: Collection[str]) -> dict[str, int]:
    """Seconds from the earliest day. Whether the month comes first matters only where it changes these."""
    readings: dict[str, dict[str, int]] = {spelling: {} for spelling in _DAY_FORMATS}
    for day in days:
        parts = " ".join(re.split(r"[-/.,\s]+", day.rstrip(".")))
        for spelling, numbers in readings.items():
            with suppress(ValueError):
                numbers[day] = datetime.strptime(parts, spelling).toordinal()
        readings = {spelling: numbers for spelling, numbers in readings.items() if day in numbers}
        if not readings:
            raise DayError(day, f"is not a day, or is not written as those before it are; {REMEDY}")
    first, *others = map(_from_earliest, readings.values())
    for day in days:
        if any(other[day] != first[day] for other in others):
            raise DayError(day, f"could have its day or its month first; {REMEDY}")
    return first


def _from_earliest(numbers: dict[str, int]) -> dict[str, int]:
    earliest = min(numbers.values())
    return {day: (number - earliest) * _DAY_S for day, number in numbers.items()}
