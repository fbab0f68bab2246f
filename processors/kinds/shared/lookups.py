"""What the kinds that look up a row share: two settings, and how the row joins the record."""

from django import forms
from django.utils.translation import gettext_lazy as _

from processors import paths
from processors.paths import Data
from processors.values.conditions import same


def save_as_field() -> forms.CharField:
    return forms.CharField(
        label=_("Save the row as"),
        required=False,
        help_text=_("If empty, the row's fields that the record lacks are added."),
    )


def if_missing_field() -> forms.ChoiceField:
    return forms.ChoiceField(
        label=_("If there is no such row"),
        initial="invalid",
        choices=[("invalid", _("Queue the record")), ("pass", _("Go on")), ("no", _("Go to No; if there is, to Yes"))],
    )


def with_row(data: Data, row: Data, save_as: str) -> Data:
    if save_as:
        return {**data, save_as: row}
    lacking = [name for name in row if paths.is_blank(paths.child(data, name))]
    return {**data, **{paths.spelling(data, name): row[name] for name in lacking}}


def note_on_unused(data: Data, row: Data, save_as: str) -> str:
    """For the trace. A price that came with an order would otherwise pass for the one that was looked up."""
    if save_as:
        return ""
    own = {name: paths.child(data, name) for name, value in row.items() if not paths.is_blank(value)}
    unused = [name for name, value in own.items() if not paths.is_blank(value) and not same(value, row[name])]
    if not unused:
        return ""
    note = _("The record keeps its own values of: %(names)s. To use the row's, fill in “Save the row as”.")
    return note % {"names": ", ".join(unused[:10])}
