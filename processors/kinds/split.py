from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from processors import paths, xml_data
from processors.contract import Item, Outcome, Step
from processors.failures import Invalid, Missing
from processors.fields import MappingField, TemplateField
from processors.forms import SettingsForm
from processors.kinds.shared import xml_replies
from processors.templates import template
from storage.text import storable

MOST_PARTS = 10_000


class SplitForm(SettingsForm):
    field = forms.CharField(label=_("List"), help_text=_("The field that holds it, such as order.items."))
    key = TemplateField(
        label=_("Key of a member"),
        required=False,
        help_text=_("Such as {{ sku }}. If empty, its place in the list, which shifts when an earlier one is removed."),
    )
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
        "Each member of a list goes on by itself, with the record's other fields, keyed KEY/1, KEY/2 or by a key of "
        "its own. One that a later revision lacks goes to Removed. Reconciliation still counts one record."
    )
    form = SplitForm
    summary_fields = ("field",)
    splits = True
    key_settings = ("key",)

    @classmethod
    def numbers_parts(cls, config: dict[str, Any]) -> bool:
        return not config.get("key")

    def handle(self, item: Item) -> Outcome:
        field, name = self.config["field"], self.config["save_as"]
        find = xml_replies.members if xml_data.is_marked(item.meta) else paths.find
        members = find(item.data, field)
        if not isinstance(members, list):
            message = _("The field “%(field)s” is not a list.") % {"field": field}
            raise Missing(message, field) if members is paths.MISSING else Invalid(message)
        if len(members) > MOST_PARTS:
            raise Invalid(_("The list has more than 10,000 members."))
        if not members and self.config["default"]:
            members = [item.fill(self.config["default"])]
        if not members:
            return Outcome(filtered=True, parts=[], note=str(_("The list is empty.")))
        # The list is taken out, so that each part does not carry all of it.
        rest = paths.replaced(item.data, field, None)
        rest.pop(paths.spelling(rest, field), None)
        parts = [{**rest, **_as_fields(member, name)} for member in members]
        return Outcome(parts=parts, part_keys=self._keys(item, parts) if self.config["key"] else None)

    def _keys(self, item: Item, parts: list[paths.Data]) -> list[str]:
        places: dict[str, int] = {}
        for place, part in enumerate(parts, 1):
            key = storable(template(self.config["key"]).for_key.text(part, item.meta).strip())
            if not key:
                raise Invalid(_("The key of member %(place)s is empty.") % {"place": place})
            if key in places:
                problem = _("Members %(first)s and %(second)s have the same key: “%(key)s”.")
                raise Invalid(problem % {"first": places[key], "second": place, "key": key[:80]})
            places[key] = place
        return list(places)


def _as_fields(member: Any, save_as: str) -> paths.Data:
    if save_as:
        return {save_as: member}
    return member if isinstance(member, dict) else {"item": member}
