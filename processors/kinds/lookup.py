import json
from functools import cached_property
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from processors import paths
from processors.contract import Item, Outcome, Step
from processors.failures import Broken, Invalid
from processors.fields import MappingField, TemplateField
from processors.forms import SettingsForm
from processors.kinds.shared import lookups, tables
from processors.models import Table
from processors.values.matching import likeness
from storage import bulk


class LookupForm(SettingsForm):
    table = tables.TableField(must_exist=True)
    value = TemplateField(
        label=_("Look for"),
        help_text=_("Such as {{ region }}. Case, spaces and the spelling of a phone number do not matter."),
    )
    column = forms.CharField(label=_("In the column"), required=False, help_text=_("The row's key if empty."))
    save_as = lookups.save_as_field()
    if_missing = lookups.if_missing_field()
    default = MappingField(
        label=_("Default row"), required=False, help_text=_("If given, it stands in for a missing row.")
    )


class Lookup(Step):
    name = "lookup"
    title = _("Look up")
    help = _("Adds the fields of a built-in table's row, such as a region's manager, or asks whether there is one.")
    form = LookupForm
    summary_fields = ("table", "value")

    @classmethod
    def decides_with(cls, config: dict[str, Any]) -> bool:
        return config.get("if_missing") == "no"

    def handle(self, item: Item) -> Outcome:
        value = item.text(self.config["value"])
        decides = self.decides_with(self.config)
        if (found := self.rows.get(likeness(value))) is not None:
            row = json.loads(found)
            note = lookups.note_on_unused(item.data, row, self.config["save_as"])
            return Outcome(self._with(item.data, row), "yes" if decides else "next", note=note)
        default = item.fill(self.config["default"])
        if not default and self.config["if_missing"] == "invalid":
            problem = _("The table %(table)s has no row for: “%(value)s”")
            raise Invalid(self._nothing_to_find() or problem % {"table": self.config["table"], "value": value[:80]})
        data = self._with(item.data, default) if default else None
        return Outcome(data, "no" if decides else "next", note=self._nothing_to_find())

    def _nothing_to_find(self) -> str:
        """A misspelt column finds nobody, and so does one that is still empty. Only a person can tell which it is."""
        if self.rows or not self.config["column"]:
            return ""
        return _("No row of the table %(table)s has a value in “%(column)s”.") % self.config

    @cached_property
    def rows(self) -> dict[str, str]:
        """Each row's JSON by what it is found by, read once a run. If several match, the oldest counts."""
        if not (table := Table.objects.filter(name=self.config["table"]).first()):
            raise Broken(_("There is no table “%(name)s”.") % {"name": self.config["table"]})
        found, column = {}, self.config["column"]
        for key, text in table.rows.order_by("-id").values_list("key", bulk.raw("data")).iterator(2000):
            value = paths.find(json.loads(text), column) if column else key
            if not paths.is_blank(value):
                found[likeness(value)] = text
        return found

    def _with(self, data: paths.Data, row: paths.Data) -> paths.Data:
        return lookups.with_row(data, row, self.config["save_as"])
