"""Fields for times as people write them."""

import re
from datetime import time, timedelta
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from funnels.windows import WEEKDAYS
from processors import spans


class SpanField(forms.CharField):
    def prepare_value(self, value: Any) -> Any:
        return spans.as_text(value) if isinstance(value, timedelta) else value

    def to_python(self, value: Any) -> Any:
        if isinstance(value, timedelta):
            return value
        text = super().to_python(value) or ""
        return None if text == "0" else spans.parse(text) or None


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
