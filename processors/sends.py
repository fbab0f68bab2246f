"""The settings that every blind send shares."""

from django import forms
from django.utils.translation import gettext_lazy as _

from processors.fields import TemplateField
from processors.forms import SettingsForm


class SendForm(SettingsForm):
    once_per = forms.ChoiceField(
        label=_("Send once per"),
        required=False,
        choices=[
            ("", _("Revision of the record")),
            ("day", _("Day")),
            ("week", _("Week")),
            ("month", _("Month")),
            ("ever", _("Ever")),
        ],
    )
    once_key = TemplateField(
        label=_("Once key"),
        required=False,
        help_text=_("Who or what gets one send in each period. If empty, the recipient."),
    )
    if_unknown = forms.ChoiceField(
        label=_("If the reply is lost"),
        initial="hold",
        choices=[("hold", _("Ask a person")), ("resend", _("Send again"))],
        help_text=_("Send again only if the receiver drops duplicates by the idempotency key."),
    )
