from collections.abc import Iterator

from django import forms
from django.utils.translation import gettext_lazy as _

from processors.contract import Arrival, Page, PollingSource
from processors.paths import Data
from processors.sources import SourceForm
from processors.values import periods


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
    summary_fields = ("period",)
    repeat_means_sent = True

    def read(self, position: Data, size: int) -> Iterator[Page]:
        period, moment = self.config["period"], self.context.moment
        data = periods.describe(moment.date(), period)
        if period == "slot":
            data["period"] = moment.isoformat()
        yield Page([Arrival(data, data["period"], {"period": data["period"]})], position)
