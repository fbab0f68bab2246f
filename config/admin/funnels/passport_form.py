from typing import Any

from django.urls import reverse
from django.utils.html import format_html
from django.utils.translation import gettext as _

from config.funnel_file.forms import FunnelForm
from scheduling.models import Schedule

CALENDAR = ["holidays", "days_off", "days_on"]


class PassportForm(FunnelForm):
    """It is saved alone, so it must suit the schedule and the steps as they are. A file brings those along."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if not self.instance.pk:
            page, offer = reverse("admin:funnels_funnel_examples"), _("Start from an example")
            advice = _("A new funnel has no steps.")
            self.fields["name"].help_text = format_html('{} <a href="{}">{}</a>', advice, page, offer)

    def clean(self) -> dict[str, Any]:
        super().clean()
        values, funnel = self.cleaned_data, self.instance
        if funnel.pk and not any(values.get(name) or name in self.errors for name in CALENDAR):
            users = [_("Schedule")] if Schedule.objects.filter(funnel=funnel, skip_holidays=True).exists() else []
            users += [step.name for step in funnel.processors.present().filter(window_skip_holidays=True)]
            if users:
                problem = _("These skip holidays, so switch that off first: %(names)s.")
                self.add_error("holidays", problem % {"names": ", ".join(users)})
        return values
