"""The schedule form as a browser shows it, and what saving it would lead to."""

from datetime import date
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.utils.formats import date_format
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config.funnel_file.forms import ScheduleForm
from funnels import tokens
from funnels.models import Funnel
from funnels.windows import every_day
from scheduling.models import Schedule
from scheduling.triggers import schedules
from scheduling.triggers.slots import Holiday

MOST_HOLIDAYS_SHOWN = 10


class SwitchedScheduleForm(ScheduleForm):
    repeat = forms.BooleanField(
        label=gettext_lazy("Repeat during the day"), required=False, widget=forms.CheckboxInput({"role": "switch"})
    )
    by = forms.ChoiceField(
        label=gettext_lazy("Fires on"),
        required=False,
        choices=[("week", gettext_lazy("Days of the week")), ("month", gettext_lazy("Days of the month"))],
        widget=forms.RadioSelect({"class": "weekdays"}),
    )

    def __init__(self, data: QueryDict | None, schedule: Schedule) -> None:
        initial = {"repeat": bool(schedule.every_minutes), "by": "month" if schedule.month_days else "week"}
        super().__init__(data and _without_hidden(data), instance=schedule, initial=initial)

    def clean_month_days(self) -> list[int | str]:
        month_days = super().clean_month_days()
        if not month_days and self.data.get("by") == "month":
            raise ValidationError(_("Name at least one day of the month."))
        return month_days

    def clean_every_minutes(self) -> int | None:
        minutes: int | None = self.cleaned_data["every_minutes"]
        if minutes is None and self.data.get("repeat"):
            raise ValidationError(self.fields["every_minutes"].error_messages["invalid"])
        return minutes


def _without_hidden(posted: QueryDict) -> QueryDict:
    """A field that a switch hides is still posted."""
    data = posted.copy()
    if not data.get("repeat"):
        data["every_minutes"] = ""
    if data.get("by") == "month":
        data.setlist("days", every_day())
    elif data.get("by"):
        data["month_days"] = ""
    return data


def outlook(form: SwitchedScheduleForm) -> dict[str, Any]:
    """What the form's preview shows. Nothing is written."""
    if form.errors:
        return {"problems": [(form[name].label, errors[0]) for name, errors in form.errors.items()]}
    schedule, again = form.instance, form.is_bound and form.cleaned_data["again_today"]
    if not schedule.enabled:
        return {}
    preview, funnel = schedules.preview(schedule, again_today=again), schedule.funnel
    slots = [slot.astimezone(schedule.zone) for slot in preview.slots]
    takes_events = funnel.processors.present().taking_events().exists()
    estimate = preview.tokens_a_day
    return {
        "slots": [f"{date_format(slot, 'D')} {slot:%Y-%m-%d %H:%M %Z}" for slot in slots],
        "holidays": _holiday_notes(preview.holidays),
        "zone": schedule.time_zone or funnel.time_zone,
        "fired_today": preview.fired_today and f"{preview.fired_today.astimezone(schedule.zone):%H:%M %Z}",
        "suggest_wait": takes_events and schedule.overlap != Schedule.Overlap.WAIT,
        "cost": _cost_note(funnel, estimate),
        "over_budget": funnel.daily_budget is not None and (estimate or 0) > funnel.daily_budget,
    }


def _cost_note(funnel: Funnel, estimate: int | None) -> str:
    if estimate is None:
        return _("Tokens a day can be estimated once the whole funnel has run.")
    note = _("Tokens a day: about %(tokens)s, at a price of %(price)s.")
    return note % {"tokens": estimate, "price": tokens.price(funnel, estimate)}


def _holiday_notes(holidays: list[Holiday]) -> list[str]:
    moved = _("%(day)s is a holiday, so its slot moves to %(other)s.")
    notes = [moved % {"day": _day(each.day), "other": _day(each.moved_to)} for each in holidays if each.moved_to]
    if skipped := [_day(each.day) for each in holidays if not each.moved_to]:
        more = "…" if len(skipped) > MOST_HOLIDAYS_SHOWN else ""
        notes.append(_("Skipped as holidays: %(days)s") % {"days": ", ".join(skipped[:MOST_HOLIDAYS_SHOWN]) + more})
    return notes


def _day(day: date) -> str:
    return date_format(day, "D\u00a0Y-m-d")
