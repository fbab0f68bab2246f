from django.utils.translation import gettext_lazy as _

from processors import paths
from processors.contract import Item, Outcome, Step
from processors.fields import ListField, MappingField
from processors.forms import SettingsForm


class SetForm(SettingsForm):
    fields = MappingField(  # type: ignore[assignment]
        label=_("Fields"), nested=True, help_text=_("Each template sees the record as it reached this step.")
    )
    remove = ListField(label=_("Remove"), required=False, help_text=_("Fields to drop afterwards, one a line."))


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
