from collections.abc import Sequence

from django import forms
from django.utils.translation import gettext_lazy as _

from processors import models
from processors.contract import Item, LocalStep, Outcome
from processors.fields import TemplateField
from processors.forms import SettingsForm
from storage.text import storable

LONGEST = 1000


class NoticeForm(SettingsForm):
    text = TemplateField(label=_("Message"), widget=forms.Textarea(attrs={"rows": 2}))
    level = forms.ChoiceField(
        label=_("Shown as"),
        initial="info",
        choices=[("info", _("Information")), ("warning", _("Warning")), ("error", _("Error"))],
    )


class Notice(LocalStep):
    name = "notice"
    title = _("On-screen notice")
    help = _("Shows a message in the admin to whoever started the run, or else to the funnel's owner.")
    form = NoticeForm
    summary_fields = ("text",)
    delivers = True
    inline = True

    def handle(self, item: Item) -> Outcome:
        return Outcome(note=item.text(self.config["text"])[:LONGEST])

    def store(self, items: Sequence[Item], outcomes: Sequence[Outcome]) -> None:
        models.Notice.objects.bulk_create(
            models.Notice(user_id=self.context.user_id, level=self.config["level"], text=storable(outcome.note))
            for outcome in outcomes
        )
