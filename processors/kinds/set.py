from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from processors import paths
from processors.contract import Item, Outcome, Step
from processors.fields import ListField, MappingField
from processors.forms import SettingsForm


class SetForm(SettingsForm):
    fields = MappingField(  # type: ignore[assignment]
        label=_("Fields"),
        required=False,
        nested=True,
        help_text=_("Each template sees the record as it reached this step."),
    )
    remove = ListField(label=_("Remove"), required=False, help_text=_("Fields to drop afterwards, one a line."))

    def clean(self) -> dict[str, Any]:
        if not (self.errors or self.cleaned_data["fields"] or self.cleaned_data["remove"]):
            self.add_error("fields", ValidationError(_("Name a field to set or to remove.")))
        return self.cleaned_data


class Set(Step):
    name = "set"
    title = _("Set fields")
    help = _("Adds or changes fields, using templates.")
    form = SetForm

    def handle(self, item: Item) -> Outcome:
        data = dict(item.data)
        for name, shape in self.config["fields"].items():
            data[paths.spelling(data, name)] = item.fill(shape)
        for name in self.config["remove"]:
            data.pop(paths.spelling(data, name), None)
        return Outcome(data)
