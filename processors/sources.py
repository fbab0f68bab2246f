"""The settings that every source shares."""

from django import forms
from django.utils.translation import gettext_lazy as _

from processors.fields import TemplateField
from processors.forms import SettingsForm


def repeats_field(default: str) -> forms.ChoiceField:
    return forms.ChoiceField(
        label=_("Take a known key again"),
        initial=default,
        choices=[("changed", _("When its content has changed")), ("never", _("Never")), ("always", _("Always"))],
    )


class SourceForm(SettingsForm):
    key = TemplateField(
        label=_("Key"),
        required=False,
        help_text=_("What makes a record the same one, such as {{ id }}. If empty, the source decides."),
    )
    repeats = repeats_field("changed")
    version = TemplateField(
        label=_("Version"),
        required=False,
        help_text=_("A number or date that orders the revisions of a key. If empty, arrival does."),
    )
