"""Fields for times as people write them."""

import re
from datetime import time, timedelta
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from funnels.windows import WEEKDAYS

_UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_SPAN = re.compile(r"(\d{1,8})\s*([wdhms])\s*")
LONGEST_SPAN = timedelta(days=3660)


def span_text(span: timedelta) -> str:
    """`3d`, `1h 30m`."""
    seconds, parts = int(span.total_seconds()), []
    for unit in "dhms":
        count, seconds = divmod(seconds, _UNITS[unit])
        parts += [f"{count}{unit}"] if count else []
    return " ".join(parts) or "0s"


class SpanField(forms.CharField):
    def prepare_value(self, value: Any) -> Any:
        return span_text(value) if isinstance(value, timedelta) else value

    def to_python(self, value: Any) -> Any:
        if isinstance(value, timedelta):
            return value
        text = (super().to_python(value) or "").lower()
        if text in ("", "0"):
            return None
        span = timedelta(seconds=sum(int(count) * _UNITS[unit] for count, unit in _SPAN.findall(text)))
        if _SPAN.sub("", text) or span > LONGEST_SPAN:
            raise ValidationError(_("Write a time such as 5s, 10m, 2h or 3d, of ten years at most."))
        return span or None


class ClockField(forms.TimeField):
    widget = forms.TimeInput(format="%H:%M", attrs={"type": "time"})
    default_error_messages = {"invalid": _("Write a time of day, such as 09:00.")}

    def to_python(self, value: Any) -> time | None:
        clock = super().to_python("00:00" if value == "24:00" else value)
        if clock and (clock.second or clock.microsecond):
            raise ValidationError(self.error_messages["invalid"])
        return clock


class WeekdaysField(forms.MultipleChoiceField):
    takes_structure = True
    widget = forms.CheckboxSelectMultiple(attrs={"class": "weekdays"})
    default_error_messages = {"required": _("Choose at least one weekday.")}

    def __init__(self, **options: Any) -> None:
        super().__init__(choices=list(WEEKDAYS.items()), **options)

    def to_python(self, value: Any) -> list[str]:
        names = re.findall(r"[^\s,]+", value) if isinstance(value, str) else super().to_python(value)
        return [name.lower()[:3] if name.lower().endswith("day") else name.lower() for name in names or []]

    def clean(self, value: Any) -> list[str]:
        chosen = super().clean(value)
        return [day for day in WEEKDAYS if day in chosen]
