from collections.abc import Sequence
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from processors import paths, zones
from processors.contract import Item, Outcome
from processors.failures import Invalid
from processors.fields import ListField, TemplateField
from processors.forms import SettingsForm
from processors.gathering import Grouping
from processors.paths import Data
from processors.values import numbers, spans


class GroupForm(SettingsForm):
    by = TemplateField(
        label=_("One group for each"),
        required=False,
        help_text=_("Such as {{ manager }}. If empty, all records are one group."),
    )
    sum = ListField(label=_("Fields to add up"), required=False, help_text=_("One on each line."))
    close_at = forms.TimeField(
        label=_("Close at"), required=False, help_text=_("A time of day, such as 18:00, in the funnel's time zone.")
    )
    close_after = forms.CharField(
        label=_("Close after"), required=False, help_text=_("Such as 10m or 2h, from the group's first record.")
    )
    close_size = forms.IntegerField(
        label=_("Close at this many records"),
        required=False,
        min_value=1,
        help_text=_("With none of these three, a group closes when nothing more is on its way to the step."),
    )

    def clean_close_at(self) -> str:
        at = self.cleaned_data["close_at"]
        return at.isoformat("seconds" if at.second else "minutes") if at is not None else ""

    def clean_close_after(self) -> str:
        if (text := str(self.cleaned_data["close_after"])) and not spans.parse(text):
            raise ValidationError(_("Write a time longer than zero."))
        return text


class Group(Grouping):
    name = "group"
    title = _("Group records")
    help = _(
        "Collects records, and gives one for each group, with the fields group, count, sums and items. "
        "A late record joins the next group."
    )
    form = GroupForm
    summary_fields = ("by", "close_at", "close_after", "close_size")

    @classmethod
    def closes_when_quiet(cls, config: dict[str, Any]) -> bool:
        return not any(config.get(name) for name in ("close_at", "close_after", "close_size"))

    @property
    def most(self) -> int | None:
        size: int | None = self.config["close_size"]
        return size

    def handle(self, item: Item) -> Outcome:
        for field in self.config["sum"]:
            _number(item, field)
        return Outcome()

    def label(self, item: Item) -> str:
        return item.text(self.config["by"]).strip()

    def closes_at(self, opened: datetime) -> datetime | None:
        ends = [opened + spans.parse(self.config["close_after"])] if self.config["close_after"] else []
        if self.config["close_at"]:
            zone, at = self.context.zone, time.fromisoformat(self.config["close_at"])
            days = (opened.astimezone(zone).date() + timedelta(days=ahead) for ahead in (0, 1))
            ends += [moment for day in days if (moment := zones.instant(day, at, zone)) > opened]
        return min(ends, default=None)

    def whole(self, members: Sequence[Item]) -> Data:
        sums = {
            field: numbers.as_json(sum((_number(item, field) for item in members), Decimal()))
            for field in self.config["sum"]
        }
        items = [item.data for item in members]
        return {"group": self.label(members[0]), "count": len(members), "sums": sums, "items": items}


def _number(item: Item, field: str) -> Decimal:
    value = paths.find(item.data, field)
    if value is paths.MISSING:
        raise Invalid(_("The field “%(field)s” is to be added up, but the record lacks it.") % {"field": field})
    number = Decimal() if paths.is_blank(value) else numbers.number(value)
    if number is None:
        problem = _("The field “%(field)s” is to be added up, but is not clearly a number: “%(value)s”.")
        raise Invalid(problem % {"field": field, "value": str(value)[:80]})
    return number
