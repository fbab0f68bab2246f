"""The forms for a funnel and its parts. The admin and the funnel file both use them."""

import re
from datetime import datetime, time, timedelta
from typing import Any

from django import forms
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from config.funnel_file.calendar_fields import DatesField, MonthDaysField
from funnels.models import Branch, Funnel, Processor
from funnels.windows import WEEKDAYS
from processors.contract import Upsert
from processors.models import Connection
from processors.values import spans
from scheduling.models import Schedule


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


def _needing_calendar(skips_holidays: bool, funnel: Funnel) -> bool:
    if skips_holidays and funnel.calendar.is_empty:
        raise ValidationError(_("The funnel has no holidays to skip. Name a country for them in its passport."))
    return skips_holidays


class FunnelForm(forms.ModelForm):
    work_days = WeekdaysField(label=_("Working days"))
    days_off = DatesField(label=_("More days off"), required=False, help_text=_("One date a line, as 2027-01-11."))
    days_on = DatesField(
        label=_("More working days"), required=False, help_text=_("Weekend days or holidays on which you work.")
    )

    class Meta:
        model = Funnel
        fields = [
            "slug", "name", "description", "owner", "deputy", "time_zone", "work_days", "work_from", "work_to",
            "holidays", "days_off", "days_on",
            "execution", "siblings", "amount_field", "hourly_limit", "auto_reprocess", "daily_budget", "token_price",
            "alert_failed_runs", "alert_failure_percent", "alert_queue_size", "alert_queue_hours",
            "alert_paused_hours", "alert_silent_hours",
        ]  # fmt: skip
        field_classes = {"work_from": ClockField, "work_to": ClockField}
        widgets = {"description": forms.Textarea(attrs={"rows": 2})}
        help_texts = {"amount_field": _("Reconciliation adds this field up, as it arrives from the source.")}

    def clean_deputy(self) -> User | None:
        deputy: User | None = self.cleaned_data["deputy"]
        if deputy and deputy == self.cleaned_data.get("owner"):
            raise ValidationError(_("The deputy must be someone other than the owner."))
        return deputy

    def clean_holidays(self) -> str:
        return str(self.cleaned_data["holidays"]).upper()

    def clean_days_on(self) -> list[str]:
        days: list[str] = self.cleaned_data["days_on"]
        if both := set(days) & set(self.cleaned_data.get("days_off", [])):
            raise ValidationError(_("%(date)s is also among the days off."), params={"date": min(both)})
        return days


class ScheduleForm(forms.ModelForm):
    days = WeekdaysField(label=_("Days"))
    month_days = MonthDaysField(
        label=_("Days of the month"),
        required=False,
        help_text=_("Such as 1, 15, last. In a shorter month, 29 to 31 mean its last day."),
    )
    again_today = forms.BooleanField(
        label=_("Run again today"),
        required=False,
        help_text=_("A once-a-day schedule that has fired today does not fire again today unless this is ticked."),
    )

    class Meta:
        model = Schedule
        fields = [
            "enabled", "days", "month_days", "skip_holidays", "at", "every_minutes", "time_zone", "late_minutes",
            "overlap",
        ]  # fmt: skip
        field_classes = {"at": ClockField}
        error_messages = {
            "every_minutes": dict.fromkeys(["invalid", "min_value"], _("Enter whole minutes, one or more."))
        }

    def clean_month_days(self) -> list[int | str]:
        month_days: list[int | str] = self.cleaned_data["month_days"]
        if month_days and len(self.cleaned_data.get("days", WEEKDAYS)) < len(WEEKDAYS):
            raise ValidationError(_("Choose weekdays or days of the month, not both."))
        return month_days

    def clean_skip_holidays(self) -> bool:
        return _needing_calendar(self.cleaned_data["skip_holidays"], self.instance.funnel)


class ProcessorForm(forms.ModelForm):
    """What every processor has. Set the instance's funnel and kind first, and bind it in the funnel's zone."""

    delay = SpanField(
        label=_("Wait after the previous step"), required=False, help_text=_("Such as 5s, 10m, 2h or 3d.")
    )
    window_days = WeekdaysField(label=_("Window days"), error_messages={"required": _("This window never opens.")})

    class Meta:
        model = Processor
        fields = [
            "name", "mode", "delay", "run_at", "window_from", "window_to", "window_days", "window_time_zone",
            "window_skip_holidays",
            "run_size", "parallel_runs", "parallel_calls", "read_back", "hourly_limit", "tokens_per_record",
        ]  # fmt: skip
        field_classes = {"window_from": ClockField, "window_to": ClockField}
        widgets = {"run_at": forms.DateTimeInput(format="%Y-%m-%dT%H:%M", attrs={"type": "datetime-local"})}

    def clean_name(self) -> str:
        name = str(self.cleaned_data["name"])
        # Released funnels may have a name that ends in `.removed`. In a file, such a name outranks the branch.
        if name.endswith(tuple(f".{branch}" for branch in Branch.values if branch != Branch.REMOVED)):
            raise ValidationError(_("A name cannot end like a branch."))
        return name

    def clean_run_at(self) -> datetime | None:
        moment: datetime | None = self.cleaned_data["run_at"]
        if moment and not 1970 <= moment.year < 3000:
            raise ValidationError(_("Check the year."))
        return moment

    def clean_window_skip_holidays(self) -> bool:
        return _needing_calendar(self.cleaned_data["window_skip_holidays"], self.instance.funnel)

    def clean(self) -> dict[str, Any]:
        super().clean()
        values, processor = self.cleaned_data, self.instance
        if values.get("delay") and values.get("run_at"):
            self.add_error("run_at", _("Choose a wait or a date, not both."))
        opens, closes = values.get("window_from"), values.get("window_to")
        # From midnight to midnight is the whole day.
        if opens and opens == closes and opens != time():
            self.add_error("window_to", _("This window never opens."))
        if processor.is_inline and any(map(values.get, ("delay", "run_at", "window_from", "window_skip_holidays"))):
            self.add_error(None, _("This kind of step always runs at once, so it cannot wait."))
        if values.get("hourly_limit") and processor.is_source:
            self.add_error("hourly_limit", _("Sources are paced by the funnel's own limit."))
        if values.get("read_back") and not processor.is_a(Upsert):
            self.add_error("read_back", _("Only a step that creates or updates records by key can be read back."))
        if values.get("parallel_runs", 1) > 1 and processor.is_source:
            self.add_error("parallel_runs", _("A source has one run at a time."))
        return values


class ConnectionForm(forms.ModelForm):
    class Meta:
        model = Connection
        fields = ["name", "calls_per_second"]
