from django import forms
from django.utils.translation import gettext_lazy as _

from processors import paths
from processors.contract import Item, Outcome, Step
from processors.failures import Invalid
from processors.fields import MappingField
from processors.forms import SettingsForm

MOST_PARTS = 10_000


class SplitForm(SettingsForm):
    field = forms.CharField(label=_("List"), help_text=_("The field that holds it, such as order.items."))
    save_as = forms.CharField(
        label=_("Save each member as"),
        required=False,
        help_text=_("If empty, an object's fields join the record's, and any other member is called item."),
    )
    default = MappingField(
        label=_("Default member"),
        required=False,
        help_text=_("If given, it stands in for an empty list. Otherwise such a record is filtered out."),
    )


class Split(Step):
    name = "split"
    title = _("Split a list")
    help = _(
        "Each member of a list goes on by itself, with the record's other fields, keyed KEY/1, KEY/2 and so on. "
        "Reconciliation still counts one record."
    )
    form = SplitForm

    def handle(self, item: Item) -> Outcome:
        field, name = self.config["field"], self.config["save_as"]
        if not isinstance(members := paths.find(item.data, field), list):
            raise Invalid(_("The field “%(field)s” is not a list.") % {"field": field})
        if len(members) > MOST_PARTS:
            raise Invalid(_("The list has more than 10,000 members."))
        if not members and self.config["default"]:
            members = [item.fill(self.config["default"])]
        if not members:
            return Outcome(filtered=True, note=str(_("The list is empty.")))
        # Or every part would carry the whole list.
        rest = paths.replaced(item.data, field, None)
        rest.pop(paths.spelling(rest, field), None)
        joining = (member if isinstance(member, dict) and not name else {name or "item": member} for member in members)
        return Outcome(parts=[{**rest, **fields} for fields in joining])
