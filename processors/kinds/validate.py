from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from processors import paths, summaries
from processors.contract import Item, Outcome, Step
from processors.failures import Invalid, Missing
from processors.fields import ListField, MappingField, date_order_field, decimal_field
from processors.forms import SettingsForm
from processors.templates import as_text
from processors.values import numbers
from processors.values.cleaners import CLEANERS


class ValidateForm(SettingsForm):
    required = ListField(label=_("Required fields"), required=False, help_text=_("One a line."))
    fields = MappingField(  # type: ignore[assignment]
        label=_("Types"),
        required=False,
        choices=[(name, label) for name, (label, _clean) in CLEANERS.items()],
        help_text=_("An empty field passes, unless it is required."),
    )
    region = forms.CharField(
        label=_("Region"), initial="RU", help_text=_("The country of phone numbers that have no code: RU, DE, US.")
    )
    decimal = decimal_field()
    date_order = date_order_field()

    def clean_region(self) -> str:
        import phonenumbers

        region = str(self.cleaned_data["region"]).upper()
        if region not in phonenumbers.SUPPORTED_REGIONS:
            raise ValidationError(_("Enter a two-letter country code, such as RU or DE."))
        return region


class Validate(Step):
    name = "validate"
    title = _("Validate")
    help = _(
        "Cleans phones, e-mail addresses, numbers and dates, and checks required fields. A record that fails goes "
        "to the queue."
    )
    form = ValidateForm
    instant = True
    reads_named_fields = True

    @classmethod
    def summary(cls, config: dict[str, Any]) -> str:
        names = dict.fromkeys([*config.get("required", []), *config.get("fields", {})])
        return summaries.titled(cls.title, ", ".join(names))

    def handle(self, item: Item) -> Outcome:
        data: Any = item.data
        missing = [name for name in self.config["required"] if paths.is_blank(paths.find(data, name))]
        problems = [_("The field “%(field)s” is missing.") % {"field": name} for name in missing]
        for name, type_name in self.config["fields"].items():
            if paths.is_blank(value := paths.find(data, name)):
                continue
            try:
                if type_name in ("number", "integer") and self.config["decimal"] == "comma" and "row" in item.meta:
                    _refuse_second_reading(value)
                _label, clean = CLEANERS[type_name]
                data = paths.replaced(data, name, clean(value, self.config))
            except Invalid as problem:
                problems.append(f"{name}: “{as_text(value)[:80]}” {problem.message}")
        if problems:
            message = " ".join(problems)
            raise Missing(message, *missing) if len(problems) == len(missing) else Invalid(message)
        return Outcome(data)


def _refuse_second_reading(value: Any) -> None:
    """A file's reader has turned 1,250 into 1.250, which with a decimal comma would be a thousand times as much."""
    if (plain := numbers.number(value)) is not None and numbers.readings(value, ",") != [plain]:
        raise Invalid(_("comes from a file: set `decimal` on the source, and leave it empty at this step."))
