from contextlib import suppress
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from processors import paths, summaries
from processors.contract import Item, Outcome, Step
from processors.failures import Invalid
from processors.fields import ListField, MappingField
from processors.forms import SettingsForm
from processors.templates import as_text, fill_key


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
    instant = True
    reads_named_fields = True

    @classmethod
    def summary(cls, config: dict[str, Any]) -> str:
        removed = [f"−{name}" for name in config.get("remove", [])]
        return summaries.titled(cls.title, ", ".join([*config.get("fields", {}), *removed]))

    @classmethod
    def computed_fields(cls, config: dict[str, Any]) -> dict[str, Any]:
        return dict(config.get("fields", {}))

    def handle(self, item: Item) -> Outcome:
        data, note = dict(item.data), ""
        for name, shape in self.config["fields"].items():
            if name in self.context.key_fields:
                value = fill_key(shape, item.data, item.meta)
                note = note or _difference(item, name, shape, value)
            else:
                value = item.fill(shape)
            data[paths.spelling(data, name)] = value
        for name in self.config["remove"]:
            data.pop(paths.spelling(data, name), None)
        return Outcome(data, note=note)


def _difference(item: Item, name: str, shape: Any, kept: Any) -> str:
    with suppress(Invalid):
        if item.fill(shape) == kept:
            return ""
    note = _("“%(field)s” goes into a key, so it is “%(value)s”, as in 0.1.0, and not what it is elsewhere.")
    return note % {"field": name, "value": as_text(kept)[:80]}
