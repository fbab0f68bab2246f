"""Dates as people type them: `2027-03-04`, `04.03.2027 10:30`, `3/4/27`, `4 March 2027`, `4 марта 2027`."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo
from typing import Any

_MONTH_NAMES = (
    "january february march april may june july august september october november december",
    "январь февраль март апрель май июнь июль август сентябрь октябрь ноябрь декабрь",
    "января февраля марта апреля мая июня июля августа сентября октября ноября декабря",
)
# A name may be cut anywhere after its third letter.
_MONTHS = {
    name[:length]: number
    for names in _MONTH_NAMES
    for number, name in enumerate(names.split(), 1)
    for length in range(3, len(name) + 1)
}
ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_CLOCK = re.compile(r"(.+?)[,T ]+(\d{1,2}):(\d\d)(?::(\d\d))?\s*([ap]m)?", re.IGNORECASE)
_YEAR_FIRST = re.compile(r"(\d{4})([./-])(\d{1,2})\2(\d{1,2})")
_YEAR_LAST = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d\d)")
_DAY_NAME = re.compile(r"(?P<day>\d{1,2})[ .-]+(?P<month>[^\W\d]{3,9})[ .,-]+(?P<year>\d{4}|\d\d)(?: ?г\.?)?")
_NAME_DAY = re.compile(r"(?P<month>[^\W\d]{3,9})[ .]+(?P<day>\d{1,2})(?:st|nd|rd|th)?,? +(?P<year>\d{4})")


def readings(value: Any, order: str = "") -> list[date]:
    """What `value` may mean: nothing if it is no date, two dates for `03/04/2027`.

    `order` is `dmy` or `mdy`, where known. A value with a time of day gives a datetime.
    """
    text = value.strip() if isinstance(value, str) else ""
    if not 6 <= len(text) <= 40:
        return []
    try:
        if iso := ISO.fullmatch(text):
            with suppress(ValueError):
                return [datetime.fromisoformat(text) if iso[1] else date.fromisoformat(text)]
        if clock := _CLOCK.fullmatch(text):
            hour = int(clock[2])
            if clock[5]:
                is_afternoon = clock[5].lower() == "pm"
                # People do write 13:00 pm.
                if hour > (23 if is_afternoon else 12):
                    return []
                hour = hour % 12 + (12 if is_afternoon else 0)
            at = time(hour, int(clock[3]), int(clock[4] or 0))
            return [datetime.combine(day, at) for day in _days(clock[1], order)]
    except ValueError:
        return []
    return _days(text, order)


def _days(text: str, order: str) -> list[date]:
    # Each is a year as it was typed, a month and a day.
    candidates: list[tuple[str, int, int]] = []
    if match := _YEAR_FIRST.fullmatch(text):
        candidates = [(match[1], int(match[3]), int(match[4]))]
    elif match := _YEAR_LAST.fullmatch(text):
        day_first = (match[4], int(match[3]), int(match[1]))
        month_first = (match[4], int(match[1]), int(match[3]))
        # No country that writes dates with dots puts the month first.
        order = order or ("dmy" if match[2] == "." else "")
        candidates = {"dmy": [day_first], "mdy": [month_first]}.get(order, [day_first, month_first])
    elif match := _DAY_NAME.fullmatch(text) or _NAME_DAY.fullmatch(text):
        candidates = [(match["year"], _MONTHS.get(match["month"].lower(), 0), int(match["day"]))]
    days = []
    for year, month, day in candidates:
        century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
        with suppress(ValueError):
            days.append(date(century + int(year), month, day))
    return list(dict.fromkeys(days))


def comes_back_as(sent: Any, held: Any) -> bool:
    """Whether `held` is the day or time `sent`, in one of the forms in which receivers store it."""
    if re.fullmatch(r"[0-9]{12,13}", str(sent)):
        # A Unix time in milliseconds.
        sent = datetime.fromtimestamp(int(sent) / 1000, UTC).isoformat()
    return any(_stored_as(ours, theirs) for ours in readings(sent) for theirs in readings(held))


def _stored_as(ours: date, theirs: date) -> bool:
    moment = as_moment(theirs, UTC).replace(microsecond=0)
    if as_moment(ours, UTC).replace(microsecond=0) == moment:
        return True
    if not isinstance(ours, datetime):
        # A day is given a time of day in the receiver's zone.
        return ours == moment.date()
    # So is a time that names no zone.
    return as_moment(ours, moment.tzinfo or UTC).replace(microsecond=0) == moment


def as_moment(value: date, tz: tzinfo) -> datetime:
    """`value` as an instant; one without an offset is local time in `tz`."""
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return moment if moment.tzinfo else moment.replace(tzinfo=tz)
