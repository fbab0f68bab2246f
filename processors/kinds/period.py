from collections.abc import Iterator
from datetime import timedelta

from django import forms
from django.utils.translation import gettext_lazy as _

from processors import periods
from processors.contract import Arrival, Page, PollingSource
from processors.paths import Data
from processors.sources import SourceForm


class PeriodForm(SourceForm):
    period = forms.ChoiceField(
        label=_("Period"),
        initial="week",
        choices=[("day", _("Day")), ("week", _("Week")), ("month", _("Month")), ("slot", _("Every slot"))],
    )


class Period(PollingSource):
    name = "period"
    title = _("Period")
    help = _(
        "Gives one record a period, to start a report. Its fields are period, start and end, "
        "and previous_period, previous_start and previous_end."
    )
    form = PeriodForm
    repeat_means_sent = True

    def read(self, position: Data, size: int) -> Iterator[Page]:
        period, moment = self.config["period"], self.context.moment
        start, end = periods.bounds(moment.date(), period)
        previous_start, previous_end = periods.bounds(start - timedelta(days=1), period)
        label = moment.isoformat() if period == "slot" else periods.label(start, period)
        data = {
            "period": label,
            "start": start.isoformat(),
            "end": end.isoformat(),
            "previous_period": periods.label(previous_start, period),
            "previous_start": previous_start.isoformat(),
            "previous_end": previous_end.isoformat(),
        }
        yield Page([Arrival(data, label, {"period": label})], position)
