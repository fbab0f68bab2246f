"""Lengths of time as people write them: `5s`, `3d`, `1h 30m`."""

import re
from datetime import timedelta

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

_UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_PART = re.compile(r"(\d{1,8})\s*([wdhms])\s*")
LONGEST = timedelta(days=3660)


def parse(text: str) -> timedelta:
    span = timedelta(seconds=sum(int(count) * _UNITS[unit] for count, unit in _PART.findall(text.lower())))
    if _PART.sub("", text.lower()) or span > LONGEST:
        raise ValidationError(_("Write a time such as 5s, 10m, 2h or 3d, of ten years at most."))
    return span


def as_text(span: timedelta) -> str:
    seconds, parts = int(span.total_seconds()), []
    for unit in "dhms":
        count, seconds = divmod(seconds, _UNITS[unit])
        if count:
            parts.append(f"{count}{unit}")
    return " ".join(parts) or "0s"
