from datetime import timedelta

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from processors import paths
from processors.contract import Item
from processors.failures import Invalid
from processors.fields import TemplateField
from processors.forms import SettingsForm
from processors.gathering import Awaiting
from processors.paths import Data
from processors.values import spans


class AwaitForm(SettingsForm):
    event = forms.CharField(label=_("Source of the events"), help_text=_("The name of another source of this funnel."))
    match = TemplateField(label=_("In the record"), help_text=_("Such as {{ id }}."))
    event_match = TemplateField(label=_("Equal to, in the event"), help_text=_("Such as {{ order_id }}."))
    timeout = forms.CharField(
        label=_("Wait for"), help_text=_("Such as 2h or 3d. An event that comes first is kept for as long.")
    )
    save_as = forms.CharField(label=_("Save the event as"), initial="event")

    def clean_timeout(self) -> str:
        if not spans.parse(text := str(self.cleaned_data["timeout"])):
            raise ValidationError(_("Write a time longer than zero."))
        return text


class Await(Awaiting):
    name = "await"
    title = _("Wait for an event")
    help = _(
        "Goes to Yes when the record's event comes, such as an order's payment, and to No if it has not come in time. "
        "An event that no record takes goes to the queue."
    )
    form = AwaitForm
    summary_fields = ("event", "timeout")
    second_input = "event"

    @property
    def timeout(self) -> timedelta:
        return spans.parse(self.config["timeout"])

    def match(self, item: Item, *, is_event: bool) -> str:
        source = self.config["event_match" if is_event else "match"]
        if not (value := item.text(source).strip()):
            raise Invalid(_("There is nothing to match by: %(template)s is empty.") % {"template": source})
        return value

    def whole(self, item: Item, event: Item) -> Data:
        return paths.replaced(item.data, self.config["save_as"], event.data)

    def event_in(self, data: Data) -> Data | None:
        event = paths.find(data, self.config["save_as"])
        return event if isinstance(event, dict) else None
