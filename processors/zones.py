"""Time zones as people name them, and local times as instants."""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

_MSK = re.compile(r"(?:MSK|МСК)\s*([+-]\d{1,2})?", re.IGNORECASE)


def default_zone_name() -> str:
    return settings.TIME_ZONE


@lru_cache(maxsize=256)
def zone(name: str) -> tzinfo:
    """An IANA zone, or Moscow time with an offset in hours: `MSK`, `MSK+2`."""
    if match := _MSK.fullmatch(name):
        hours_from_utc = 3 + int(match[1] or 0)
        if -12 <= hours_from_utc <= 14:
            return timezone(timedelta(hours=hours_from_utc), name.upper())
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValidationError(
            _("Unknown time zone “%(name)s”. Use a name such as Europe/Berlin, MSK or MSK+2."), params={"name": name}
        ) from None


def validate_zone(name: str) -> None:
    zone(name)


def instant(day: date, at: time, tz: tzinfo) -> datetime:
    """When local clocks first show `at` on `day`, in UTC. A time that they skip gives the end of the gap."""
    wall = datetime.combine(day, at)
    while True:
        moment = wall.replace(tzinfo=tz).astimezone(UTC)
        if moment.astimezone(tz).replace(tzinfo=None) == wall:
            return moment
        wall += timedelta(minutes=1)


def midnight(day: date, tz: tzinfo) -> datetime:
    return instant(day, time(), tz)


def show(moment: datetime, tz: tzinfo) -> str:
    return f"{moment.astimezone(tz):%Y-%m-%d %H:%M} ({tz})"
